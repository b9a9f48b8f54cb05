"""`calibration` beside a bridge in a namespace, against the rig's own numbers and the sensors' data."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from carla_air_ros.client import SandboxConfig, connect
from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.calibration.survey import find_vehicle
from support.domains import new_domain
from support.ros import ns, xyz

KEYS = ("x", "y", "z", "roll", "pitch", "yaw")
IMU, LEFT, REAR = (0.3, -0.2, 1.1, 7, -12, 31), (4, 0.4, 5, 35, 55, -8), (-4.5, -0.6, 4, -40, 50, 171)
NOSE = (0.5, -0.25, 4, 38, 52, -15)  # on the drone, in ROS's axes
OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
NOISE = {f"noise_{k}_stddev_{axis}": value for k, value in (("accel", 0.7), ("gyro", 0.03)) for axis in "xyz"}
SIZE = {"image_size_x": 128, "image_size_y": 96}


def mounted(x, y, z, roll, pitch, yaw):
    result = np.eye(4)
    result[:3, :3] = Rotation.from_euler("ZYX", (yaw, pitch, roll), degrees=True).as_matrix()
    result[:3, 3] = x, y, z
    return result


RIGHT = (*(mounted(*LEFT) @ (0, -0.35, 0, 1))[:3], *LEFT[3:])


def sensor(type_id, name, mount, **attributes):
    spawn_point = dict(zip(KEYS, mount, strict=True))
    return {"type": f"sensor.{type_id}", "id": name, "spawn_point": spawn_point, **attributes}


def airsim_camera(x, y, z, roll, pitch, yaw, **more):
    captures = [{"ImageType": kind, "Width": 120, "Height": 90, "FOV_Degrees": 75} for kind in (0, 1)]
    pose = {"X": x, "Y": -y, "Z": -z, "Roll": roll, "Pitch": -pitch, "Yaw": -yaw}
    return {**pose, "CaptureSettings": captures, **more}


SENSORS = [
    sensor("other.imu", "body/imu", IMU, sensor_tick=0.012, **NOISE),
    sensor("camera.rgb", "rear", REAR, fov=70, **SIZE),
    sensor("camera.depth", "rear_depth", REAR, fov=70, **SIZE),
    sensor("camera.rgb", "right", RIGHT, stereo_left="left", **SIZE),
    sensor("camera.rgb", "left", LEFT, **SIZE),
    sensor("camera.depth", "left_depth", LEFT, **SIZE),
]
RIG = {
    "objects": [
        {"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": SENSORS},
        {"type": "vehicle.tesla.model3", "id": "bare"},
    ]
}
SCOUT = {
    "VehicleType": "SimpleFlight",
    "Sensors": {"0": {"SensorType": 2, "Enabled": True, "AngularRandomWalk": 9, "VelocityRandomWalk": 4}},
    "Cameras": {
        "held": airsim_camera(*NOSE, Gimbal={"Stabilization": 1, "Pitch": -30}),
        "nose": airsim_camera(*NOSE),
    },
}


@pytest.fixture(scope="module")
def sim():
    parameters = {
        "fixed_delta_seconds": 0.009,
        "imu_rate": 120.0,
        "frame_renames": "Scout=base_link,ego_vehicle/body/imu=imu_link,ego_vehicle/left=left_optical",
    }
    settings = {"SimMode": "Multirotor", "Vehicles": {"Scout": SCOUT}}
    config = SandboxConfig(rig=RIG, airsim_settings=settings, parameters=parameters, show_log=print)
    with connect(config, namespace="lab", domain_id=new_domain()) as sim:
        sim.run_for(0.5)  # the car settles
        yield sim


def one_image(vehicle, name):
    image = vehicle.read(name)
    vehicle.sensor(name).disable()
    return image


def ground_tilt_rad(camera, depth, imu_in_map):
    """The slope of the level ground, as a depth image and a calibration show it."""
    fu, fv, cu, cv = camera["intrinsics"]
    assert camera["resolution"] == list(depth.shape[::-1])
    centres = np.indices(depth.shape, float)[::-1].reshape(2, -1).T[:, None]
    k = np.array([[fu, 0, cu], [0, fv, cv], [0, 0, 1]])
    rays = cv2.undistortPoints(np.ascontiguousarray(centres), k, np.array(camera["distortion_coeffs"]))
    points = np.dstack([rays.reshape(*depth.shape, 2), np.ones(depth.shape)]) * depth[..., None]
    points = points @ (imu_in_map @ camera["T_imu_cam"])[:3, :3].T
    corners = points[:-20, :-20]
    normals = np.cross(points[20:, :-20] - corners, points[:-20, 20:] - corners).reshape(-1, 3)
    return np.hypot(*np.nanmedian(normals[:, :2] / normals[:, 2:], axis=0))


def assert_calibrated(camera, mount, imu_mount, depth):
    """The vehicle is level. Half a pixel must tilt the ground by more than the tolerance."""
    imu = mounted(*imu_mount)
    assert imu @ camera["T_imu_cam"] == pytest.approx(mounted(*mount) @ OPTICAL, abs=1e-4)
    assert ground_tilt_rad(camera, depth, imu) < 2e-4
    for shift in ((0, 0, 0.5, 0), (0, 0, 0, 0.5)):
        assert (
            ground_tilt_rad({**camera, "intrinsics": np.add(camera["intrinsics"], shift)}, depth, imu) > 5e-4
        )


def assert_noise_is_as_written(sim, imu):
    """200 samples of three axes give a standard deviation within 2.9%, so 15% is five sigma."""
    samples = []
    subscription = sim.node.subscribe(imu["rostopic"], "sensor_msgs/msg/Imu", samples.append, 500)
    sim.node.wait(lambda: len(samples) >= 200, "the IMU", 200)
    sim.node.node.destroy_subscription(subscription)
    for key, field in (("accelerometer", "linear_acceleration"), ("gyroscope", "angular_velocity")):
        stddev = np.sqrt(np.var([xyz(getattr(sample, field)) for sample in samples], axis=0).mean())
        assert imu[f"{key}_noise_density"] * np.sqrt(imu["update_rate"]) == pytest.approx(stddev, rel=0.15)
    return np.diff([ns(sample) for sample in samples]) / 1e9


def test_a_cars_stereo_pair_and_imu(sim, calibrate):
    imu, (left, right), config = calibrate(sim.domain_id, "--namespace=lab", "--vehicle=ego_vehicle")
    topics = [each["rostopic"].removeprefix("/lab/carla/ego_vehicle/") for each in (imu, left, right)]
    assert topics == ["body/imu", "left/image", "right/image"]
    assert_calibrated(left, LEFT, IMU, one_image(sim.car("ego_vehicle", sensors=()), "left_depth"))
    assert np.array(right["T_cn_cnm1"]) @ (1, 2, 3, 1) == pytest.approx((0.65, 2, 3, 1), abs=1e-4)
    assert (config["max_cameras"], config["use_stereo"], config["gravity_mag"]) == (2, True, 9.81)
    assert 1 / assert_noise_is_as_written(sim, imu).mean() == pytest.approx(imu["update_rate"], rel=0.01)


def test_a_named_camera_in_a_paused_world_replaces_older_files_when_asked(sim, calibrate, tmp_path):
    (tmp_path / "new" / "calibration").mkdir(parents=True)
    (tmp_path / "new" / "calibration" / "kalibr_imucam_chain.yaml").write_text("older")
    sim.pause()
    try:
        flags = ("--namespace=lab", "--vehicle=ego_vehicle", "--camera=rear", "--overwrite")
        _, (rear,), _ = calibrate(sim.domain_id, *flags)
        assert sim.is_paused
    finally:
        sim.play()
    assert_calibrated(rear, REAR, IMU, one_image(sim.car("ego_vehicle", sensors=()), "rear_depth"))


def test_a_drones_fixed_camera_and_imu(sim, calibrate):
    imu, (nose,), config = calibrate(sim.domain_id, "--namespace=lab", "--vehicle=Scout")
    assert nose["rostopic"] == "/lab/airsim_node/Scout/nose/Scene"
    assert (imu["update_rate"], config["max_cameras"], config["gravity_mag"]) == (120, 1, 9.80665)
    assert_noise_is_as_written(sim, imu)
    assert_calibrated(nose, NOSE, (0,) * 6, one_image(sim.drone(sensors=()), "nose/DepthPlanar"))


@pytest.mark.parametrize(
    "vehicle, imu, camera, message",
    [
        (None, None, "", "choose one of the vehicles ego_vehicle, Scout with --vehicle"),
        ("scout", None, "", "no car or drone 'scout'; did you mean 'Scout'"),
        ("bare", None, "", "bare has no IMU. Add a sensor.other.imu"),
        ("Scout", "nose", "", "Scout has no IMU 'nose'; it has imu_0"),
        ("Scout", None, "held", "held/Scene is on a stabilized gimbal"),
        ("ego_vehicle", None, "left_depth", "no colour camera 'left_depth'"),
    ],
)
def test_what_cannot_be_calibrated_is_refused_with_the_reason(sim, vehicle, imu, camera, message):
    with pytest.raises(ConfigError, match=message):
        survey = find_vehicle(sim, vehicle)
        survey.camera(camera, survey.imu(imu))


def test_a_refusal_writes_nothing(sim, calibrate, tmp_path):
    flags = ("--namespace=lab", "--vehicle=Scout", "--camera=nose", "--camera=nose/Scene")
    assert "names one camera twice" in calibrate(sim.domain_id, *flags, code=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_its_own_sandbox_has_the_default_rig(calibrate):
    imu, (front,), _ = calibrate(new_domain(), "--sandbox", "--vehicle=ego_vehicle")
    assert (imu["update_rate"], front["rostopic"]) == (20, "/carla/ego_vehicle/rgb_front/image")
    assert front["intrinsics"] == pytest.approx([400, 400, 399.5, 299.5])


@pytest.mark.long
def test_a_rig_without_a_camera_is_refused(calibrate, tmp_path):
    (settings := tmp_path / "settings.json").write_text('{"SimMode": "Multirotor"}')
    error = calibrate(new_domain(), "--sandbox", "--rig=lio", f"--settings={settings}", code=2)
    assert "ego_vehicle has no colour camera; SimpleFlight has no colour camera" in error
