"""The drone's own sensors, from AirSim."""

import numpy as np
import pytest

from support.optics import outside_m, pixel_of, unprojected
from support.ros import coordinates, ns, pixels, xyz
from support.sensor_scene import (
    TYPES,
    capture,
    on_ground_or_parked,
    rear_of_parked,
    set_both_moving,
)
from support.system import DRONE, moved


def test_the_drones_image_types(system):
    images = dict(
        zip([*TYPES, "info"], capture(system, f"{DRONE}/nose", *TYPES, "Scene/camera_info"), strict=True)
    )
    camera, info = system.tree.of(images["Scene"]), images["info"]
    truck, ground = pixel_of(rear_of_parked(system), camera, info), pixel_of((411, 304, 0), camera, info)
    planar, perspective = pixels(images["DepthPlanar"]), pixels(images["DepthPerspective"])
    assert np.isposinf(planar[0]).all() and np.isposinf(perspective[0]).all()
    assert perspective[planar < 100] == pytest.approx(planar[planar < 100], rel=0.003)
    seen = unprojected(images["DepthPerspective"], info)[planar < 30]
    on_ground_or_parked(system, moved(camera, seen))
    assert pixels(images["Infrared"])[truck][0] == 15  # the sandbox's id of a truck
    assert (pixels(images["Segmentation"])[truck] != pixels(images["Segmentation"])[ground]).any()
    assert pixels(images["SurfaceNormals"])[ground].tolist() == [255, 128, 128]


def test_tf_follows_a_camera_that_another_client_has_moved(system):
    down = dict(zip(("x_val", "y_val", "z_val", "w_val"), (0.0, -(0.5**0.5), 0.0, 0.5**0.5), strict=True))
    pose = {"position": {"x_val": 0.3, "y_val": 0.0, "z_val": 0.4}, "orientation": down}
    system.play()  # the call needs a tick
    system.air("simSetCameraPose", "3", pose, "", False)
    system.pause()
    depth, info = capture(system, f"{DRONE}/camera_3", "DepthPlanar", "DepthPlanar/camera_info")
    assert system.tree.of(depth)[:3, 2] == pytest.approx((0, 0, -1), abs=0.01)
    seen = moved(system.tree.of(depth), unprojected(depth, info).reshape(-1, 3))
    assert np.median(seen[:, 2]) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("name", ["world", "local"])
def test_airsims_lidar_is_in_its_own_frame_in_either_data_frame(system, name):
    clouds = system.ros.listen(f"{DRONE}/lidar/{name}")
    set_both_moving(system)
    system.ros.wait(lambda: len(clouds) > 5)
    assert clouds[-1].header.frame_id == f"SimpleFlight/{name}"
    in_map = moved(system.tree.of(clouds[-1]), coordinates(clouds[-1]))
    on_ground_or_parked(system, in_map[outside_m(in_map, system.ego) > 1])
    assert len({ns(cloud) for cloud in clouds}) == len(clouds) <= 12


def test_the_distance_sensor_reads_the_height_and_infinity_out_of_range(system):
    def last_readings(count):
        stamp_ns = system.step(count + 2)
        system.ros.wait(lambda: readings.at(stamp_ns))
        return readings[-count:]

    readings = system.ros.listen(f"{DRONE}/distance/down")
    system.capture(readings)
    hits = [moved(system.tree.of(reading), np.array([reading.range, 0, 0])) for reading in last_readings(60)]
    assert np.mean(hits, axis=0)[2] == pytest.approx(0, abs=0.1)  # each has 0.2 m of noise
    system.place("SimpleFlight", (405, 300, 15))
    assert {reading.range for reading in last_readings(20)} == {np.inf}


def test_a_drone_that_hits_the_truck_says_where(system):
    hits = system.ros.listen(f"{DRONE}/collision")
    system.place("SimpleFlight", (416, 309.5, 4.5))
    system.step(5)
    assert not hits
    system.step_until(lambda: system.ros.send(f"{DRONE}/cmd_vel", {"linear.z": -2}) or hits)
    assert hits[0].header.frame_id == "map" and xyz(hits[0].point) == pytest.approx(
        (416, 309.5, 2.47), abs=0.1
    )
