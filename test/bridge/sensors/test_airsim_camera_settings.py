"""AirSim's cameras, where the server does not do what its settings seem to say."""

import numpy as np
import pytest

from support.optics import unprojected
from support.system import System, moved
from support.tree import Tree

DRONE = "/airsim_node/D"
MOUNT = {"X": 0.3, "Y": 0.1, "Z": 0.15, "Pitch": -50, "Roll": 0, "Yaw": 0}
DEPTH = {"ImageType": 2, "Width": 160, "Height": 120}
CAMERAS = {
    "part": {**MOUNT, "CaptureSettings": [{"ImageType": 2, "FOV_Degrees": 70}]},
    "nofov": {**MOUNT, "CaptureSettings": [DEPTH]},
    "two": {**MOUNT, "CaptureSettings": [DEPTH, {"ImageType": 0, "Width": 24, "Height": 16}]},
    "zoom": {**MOUNT, "CaptureSettings": [DEPTH | {"FOV_Degrees": 60}]},
    "stab": {**MOUNT, "CaptureSettings": [DEPTH], "Gimbal": {"Stabilization": 1, "Pitch": -70, "Roll": 0}},
}
POLE = {"X": 402, "Y": -297, "Z": -9, "Pitch": -60, "Roll": 0, "Yaw": 30}
SETTINGS = {
    "ClockSpeed": 5,
    "CameraDefaults": {"CaptureSettings": [{"ImageType": 2, "Width": 320, "Height": 240, "FOV_Degrees": 40}]},
    "DefaultSensors": {"late": {"SensorType": 1, "Enabled": True, "StartupDelay": 3}},
    "ExternalCameras": {"pole": {**POLE, "CaptureSettings": [DEPTH | {"FOV_Degrees": 50}]}},
    "Vehicles": {"D": {"VehicleType": "SimpleFlight", "Cameras": CAMERAS}},
}


@pytest.fixture(scope="module")
def running():
    with System(rig="empty", settings=SETTINGS, lockstep=True) as system:
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.place("D", (405, 300, 8), 42)
    running.step(6)
    running.tree = Tree(running.ros)
    yield running
    running.ros.forget()


def look_at_the_ground(system, camera):
    """The camera's pose and info, once its depth image has been found to show level ground."""
    topic = f"{camera}/DepthPerspective"
    depth, info = system.capture(system.ros.listen(topic), system.ros.listen(f"{topic}/camera_info"))
    pose = system.tree.of(depth)
    heights_m = moved(pose, unprojected(depth, info).reshape(-1, 3))[:, 2]
    assert np.percentile(np.abs(heights_m), 90) < 0.03
    return pose, info


def test_an_image_type_has_its_info_while_only_another_type_of_its_camera_is_read(system):
    topics = (f"{DRONE}/two/DepthPerspective", f"{DRONE}/two/Scene/camera_info")
    _, info = system.capture(*map(system.ros.listen, topics))
    assert (info.width, info.height) == (24, 16)


def towards(yaw_deg, down_deg):
    yaw, down = np.radians([yaw_deg, down_deg])
    return np.cos(down) * np.cos(yaw), np.cos(down) * np.sin(yaw), -np.sin(down)


@pytest.mark.parametrize("name, size, focal_px", [("part", (256, 144), 182.8), ("nofov", (160, 120), 80.13)])
def test_a_listed_camera_has_its_own_field_of_view_and_no_defaults(system, name, size, focal_px):
    _, info = look_at_the_ground(system, f"{DRONE}/{name}")
    assert (info.width, info.height) == size and info.k[0] == pytest.approx(focal_px, abs=0.01)


def test_camera_info_follows_another_clients_zoom(system):
    infos = system.ros.listen(f"{DRONE}/zoom/DepthPerspective/camera_info")
    assert system.capture(infos)[0].k[0] == pytest.approx(138.56, abs=0.01)
    system.play()  # the call needs a tick
    system.air("simSetCameraFov", "zoom", 30.0, "D", False)
    system.pause()
    system.step(15)
    assert look_at_the_ground(system, f"{DRONE}/zoom")[1].k[0] == pytest.approx(298.56, abs=0.01)


def test_a_gimbal_holds_its_angles_with_and_without_images_and_takes_commands(system):
    infos = system.ros.listen(f"{DRONE}/stab/DepthPerspective/camera_info")
    assert system.tree.of(system.capture(infos)[0])[:3, 2] == pytest.approx(towards(42, 70), abs=0.01)
    assert look_at_the_ground(system, f"{DRONE}/stab")[0][:3, 2] == pytest.approx(towards(42, 70), abs=0.01)
    command = {"vehicle_name": "D", "camera_name": "stab", "pitch": -55, "yaw": 20}
    system.ros.send("/airsim_node/gimbal_angle_euler_cmd", command)
    system.step(4)
    assert look_at_the_ground(system, f"{DRONE}/stab")[0][:3, 2] == pytest.approx(towards(22, 55), abs=0.01)


def test_default_sensors_replace_the_built_in_ones(system):
    (pressure,) = system.capture(system.ros.listen(f"{DRONE}/altimeter/late"))
    assert 90_000 < pressure.pressure < 105_000
    assert not [topic for topic in system.ros.topics() if topic.startswith((f"{DRONE}/imu", f"{DRONE}/gps"))]
    assert "lost AirSim" not in system.log


def test_a_sensor_that_is_read_before_its_first_sample_still_gets_a_topic(system):
    pressures = system.ros.listen(f"{DRONE}/altimeter/late")
    system.capture(pressures)
    system.play()
    system.air("reset")
    system.pause()
    system.step(2)
    assert system.air("getBarometerData", "late", "D")["time_stamp"] > 2**62
    system.step(65)
    assert 90_000 < system.capture(pressures)[0].pressure < 105_000


def test_an_external_camera_is_placed_from_the_origin_of_the_world(system):
    pose, info = look_at_the_ground(system, "/airsim_node/external/pole")
    assert pose[:3, 3] == pytest.approx((402, 297, 9), abs=1e-3)
    assert pose[:3, 2] == pytest.approx(towards(-30, 60), abs=1e-3)
    assert info.k[0] == pytest.approx(171.56, abs=0.01)


def test_the_bridge_restores_the_fields_of_view_that_are_still_its_own(system):
    def fov_deg(camera, vehicle="D", external=False):
        return system.air("simGetCameraInfo", camera, vehicle, external)["fov"]

    system.play()
    system.air("simSetCameraFov", "zoom", 35.0, "D", False)
    system.run(3)
    assert (fov_deg("part"), fov_deg("pole", "", True)) == (70, 50)
    assert system.stop() == [0]
    system.ros.wait(lambda: [fov_deg("part"), fov_deg("pole", "", True)] == pytest.approx([89.9036] * 2))
    assert fov_deg("zoom") == 35
    system.start()
