"""AirSim's side: flight, sensors, images and fleets."""

import json
import math
import os

import carla
import cv2
import numpy as np
import pytest
from sandbox.clients import (
    FIELD,
    FREE_YAW,
    ORIGIN,
    image_request,
    ned_pose,
    rotation,
    run_script,
    until,
    xyz,
)

from carla_air_ros.sandbox import Sandbox

QUICK = {"ClockSpeed": 5}


def test_the_official_client_flies(tmp_path):
    if not os.environ.get("AIRSIM_CLIENT_PATH"):
        pytest.skip("the official AirSim client is absent: run the tests with scripts/test")
    camera = {"CaptureSettings": [{"Width": 320, "Height": 200}, {"ImageType": -1, "FOV_Degrees": 75}]}
    (tmp_path / "settings.json").write_text(json.dumps(QUICK | {"CameraDefaults": camera}))
    with Sandbox(settings=tmp_path / "settings.json", ned_origin=FIELD + (0, 0, 25)) as sandbox:
        line = run_script(
            "official_airsim.py", sandbox.airsim_port, python_path=os.environ["AIRSIM_CLIENT_PATH"]
        )
    report = json.loads(line)
    assert report["vehicles"] == ["SimpleFlight"] and report["armed"]
    assert report["fallen"] == pytest.approx([0, 0, 24.9], abs=0.05)
    assert report["took_off"] == [False, pytest.approx([0, 0, 23.4], abs=0.15)]  # as on AirLib
    assert report["arrived"][1] == pytest.approx([3, -2, 15], abs=1.5)
    assert report["velocity"] == pytest.approx([1.5, -1, 0], abs=0.05)
    assert math.degrees(report["yaw_rad"]) == pytest.approx(60, abs=1)
    assert (report["scene"], report["png"], report["fov"]) == ([320, 200, 320 * 200 * 3], "PNG", 75)
    assert report["altitudes"] == pytest.approx([122 + 25 - report["down_m"]] * 3, abs=1.5)
    assert report["gauss"] == pytest.approx(0.445, abs=0.025)
    assert report["landed"] == [True, pytest.approx(1)] and report["touched"] == "Ground"


def test_the_default_drone_has_carla_airs_camera(sim):
    (image,) = sim.over_a_tick("simGetImages", [image_request()], "", False)
    assert list(json.loads(sim.air("getSettingsString"))["Vehicles"]) == ["SimpleFlight"]
    assert (image["width"], image["height"]) == (1280, 960)
    blue, green, red = image["image_data_uint8"][:3]  # of the sky
    assert blue > green > red


def test_it_tilts_into_a_command_and_follows_it_with_a_lag(fresh):
    sim = fresh(airsim={"ClockSpeed": 3})
    sim.hover_at(FIELD + (0, 0, 30), yaw=90)
    sim.air("simPause", True)
    start_ns = sim.state()["timestamp"]
    sim.begin("moveByVelocityBodyFrame", 1.0, 0, 0, 1e6, *FREE_YAW, "")
    sim.begin("simContinueForTime", 0.2)
    until(lambda: sim.air("simIsPaused"))
    state = sim.state()
    north, east, _ = xyz(state["kinematics_estimated"]["linear_velocity"])
    assert state["timestamp"] - start_ns == pytest.approx(0.6e9, abs=4e6)
    assert abs(north) < 0.02 and east == pytest.approx(0.428, abs=0.02)  # measured on AirLib
    assert rotation(state["kinematics_estimated"]["orientation"]).apply([1, 0, 0])[2] > 0.05  # nose down


def test_it_lands_on_a_car_and_stays_in_the_air_when_that_drives_off(fresh):
    sim = fresh(airsim=QUICK)
    car = sim.car(yaw=90)
    sim.hover_at(FIELD + (0, 0, 1.9))
    landing = sim.begin("land", 60, "")
    sim.tick_until(lambda: landing in sim.air.replies)
    assert sim.air.receive(landing) and not sim.state()["collision"]["time_stamp"]
    contact = sim.air("simGetCollisionInfo", "")
    assert contact["has_collided"] and contact["object_id"] == car.id
    assert not sim.air("simGetCollisionInfo", "")["has_collided"]
    assert ORIGIN[2] - xyz(contact["impact_point"])[2] == pytest.approx(
        2 * car.bounding_box.extent.z, abs=0.03
    )
    stood = sim.kinematics("position")
    car.enable_constant_velocity(carla.Vector3D(4, 0, 0))
    sim.tick_until(lambda: car.get_location().y - FIELD[1] > 5)
    assert sim.kinematics("position") == pytest.approx(stood, abs=0.01)


def test_asking_for_collisions_at_every_tick_lets_the_physics_sink_through_the_ground(fresh):
    sim = fresh(airsim=QUICK)
    sim.hover_at(FIELD + (0, 0, 0.5))
    sim.begin("moveByVelocity", 0, 0, 1, 1e6, *FREE_YAW, "")
    sim.tick_until(
        lambda: sim.air("simGetCollisionInfo", "") and sim.kinematics("position")[2] > ORIGIN[2] + 2
    )
    assert sim.drone_actor().get_location().z == pytest.approx(0.1, abs=0.03)
    sim.tick_until(lambda: not sim.kinematics("linear_velocity").any())
    assert sim.kinematics("position")[2] == pytest.approx(ORIGIN[2] - 0.1, abs=0.03)


def test_lidars_in_both_frames_and_the_distance_sensor_find_the_ground(fresh):
    lidar = {"SensorType": 6, "Enabled": True, "Z": 0.5, "Pitch": -10, "PointsPerSecond": 10000}
    sensors = {"inertial": lidar, "local": lidar | {"DataFrame": "SensorLocalFrame"}}
    sensors["down"] = {"SensorType": 5, "Enabled": True, "Pitch": -60}
    sensors["off"] = {"SensorType": 1}
    sim = fresh(airsim=QUICK | {"Vehicles": {"Scout": {"VehicleType": "SimpleFlight", "Sensors": sensors}}})
    sim.hover_at(FIELD + (0, 0, 6), yaw=50)
    sim.fly_for(0.2)
    inertial, local = (sim.air("getLidarData", name, "Scout") for name in ("inertial", "local"))
    points = rotation(local["pose"]["orientation"]).apply(np.reshape(local["point_cloud"], (-1, 3)))
    for ned in (np.reshape(inertial["point_cloud"], (-1, 3)), points + xyz(local["pose"]["position"])):
        assert len(ned) > 500 and ned[:, 2] == pytest.approx(ORIGIN[2], abs=0.02)
    distances = {}
    until(
        lambda: (
            (sample := sim.air("getDistanceSensorData", "down", "Scout"))
            and distances.setdefault(sample["time_stamp"], sample["distance"])
            and len(distances) >= 200
        )
    )
    distance, noise_m = np.mean([*distances.values()]), np.std([*distances.values()])
    assert noise_m == pytest.approx(0.2, abs=0.05)
    height_m = ORIGIN[2] - sim.kinematics("position")[2]
    assert height_m > 5 and distance == pytest.approx(height_m / math.sin(math.radians(60)), abs=0.08)
    with pytest.raises(RuntimeError, match="No barometer"):
        sim.air("getBarometerData", "", "Scout")


def test_all_ten_image_types(sim):
    sim.car()
    sim.hover_at(FIELD + (0, 0, 9))
    raw = [image_request(kind, camera="bottom_center") for kind in range(10)]
    floats = [image_request(kind, as_float=True, camera="bottom_center") for kind in (1, 2, 3, 4)]
    png = image_request(compress=True, camera="bottom_center")
    *replies, packed = sim.over_a_tick("simGetImages", [*raw, *floats, png], "", False)
    pictures = [
        np.frombuffer(reply["image_data_uint8"], np.uint8).reshape(144, 256, 3) for reply in replies[:10]
    ]
    planar, along, shown, disparity = (np.reshape(r["image_data_float"], (144, 256)) for r in replies[10:])
    on_car = planar < planar[0, 0] - 0.2
    assert planar[0, 0] == pytest.approx(ORIGIN[2] - xyz(packed["camera_position"])[2], abs=0.03)
    assert along[0, 0] / planar[0, 0] == pytest.approx(math.hypot(128, 127.5, 71.5) / 128, abs=0.005)
    assert shown == pytest.approx(along / 100, rel=0.005)
    assert disparity * planar == pytest.approx(0.125, rel=0.005)
    assert on_car.sum() > 1000
    for kind in (0, 5, 7):  # scene, segmentation, infrared
        assert np.array_equal((pictures[kind] != pictures[kind][0, 0]).any(axis=2), on_car)
    assert pictures[6][0, 0] == pytest.approx([255, 128, 128], abs=1)
    assert np.array_equal(cv2.imdecode(np.frombuffer(packed["image_data_uint8"], np.uint8), 1), pictures[0])
    sim.hover_at(FIELD + (0, 1, 9))
    for y, share_right in (
        (2, 0),
        (0, 1 / 8.95),
    ):  # the ground slides to the left, which is cut off, and back
        sim.air("simSetVehiclePose", ned_pose((FIELD + (0, y, 9) - ORIGIN) * (1, 1, -1)), True, "")
        (flow,) = sim.over_a_tick("simGetImages", [raw[8]], "", False)
        assert flow["image_data_uint8"][2] == pytest.approx(255 * share_right, abs=1.5)


def test_an_image_carries_the_camera_pose_of_its_tick(fresh):
    sim = fresh("--image-delay", 0.2)
    sim.over_a_tick("simSetCameraPose", "front_center", ned_pose((1, 2, -3), pitch=-40), "", False)
    sim.air("simSetVehiclePose", ned_pose((0, 0, -500), yaw=90), True, "")  # it keeps falling
    (image,) = sim.over_a_tick("simGetImages", [image_request(5)], "", False)
    expected = xyz(sim.drone_actor().get_location()) + (-2, 1, 3)
    assert xyz(image["camera_position"]) * (1, 1, -1) + ORIGIN == pytest.approx(expected, abs=1e-3)
    assert rotation(image["camera_orientation"]).as_euler("ZYX", degrees=True) == pytest.approx([90, -40, 0])


def test_each_drone_has_its_own_origin_and_only_the_first_an_actor(fresh, shared_file):
    sim = fresh(settings=shared_file("settings/settings_two_drones.json"))
    assert sim.over_a_tick("simAddVehicle", "Third", "simpleflight", ned_pose((0, 7, 0)), "")
    assert sim.over_a_tick("listVehicles") == ["Drone_1", "Drone_2", "Third"]
    assert xyz(sim.drone_actor().get_location())[:2] == pytest.approx(ORIGIN[:2] + (2, 0))
    for name, start in (("Drone_1", (2, 0)), ("Drone_2", (4, 0)), ("Third", (0, 7))):
        assert sim.kinematics("position", name)[:2] == pytest.approx([0, 0])
        assert xyz(sim.over_a_tick("simGetObjectPose", name)["position"])[:2] == pytest.approx(start)


def test_the_reported_origin_of_town10_gives_the_reported_home(fresh, shared_file):
    origin = np.array([-172.2, 183.86, 27.45])
    files = {
        "map": shared_file("maps/Town10HD_Opt.xodr"),
        "settings": shared_file("settings/settings_carlaair.json"),
    }
    sim = fresh(ned_origin=origin, **files)
    latitude, longitude, altitude = sim.air("getHomeGeoPoint", "").values()
    assert (latitude, longitude) == pytest.approx((47.639921, -122.137714), abs=2e-6)
    assert altitude == pytest.approx(149.45, abs=0.15)
    ned = xyz(sim.air("simGetVehiclePose", "")["position"])
    assert xyz(sim.drone_actor().get_location()) - ned * (1, 1, -1) == pytest.approx(origin, abs=1e-3)
