"""Each probe fails, on the right figure, against a simulator that breaks its assumption."""

import contextlib
import json
import math
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tools.probe.faults import (
    changed,
    floats,
    header_shifted,
    one_late,
    packed,
    pixels,
    reply,
    request,
    rgba,
    served_as,
    stale,
)

from carla_air_ros.tools.probe.verdict import Result
from carla_air_ros.tools.probe.worker import PROBES
from support.proxy import HOST, Fault, Proxy

DEPTH, GNSS, IMU, RADAR, SEMANTIC_LIDAR, LIDAR, SEMANTIC, INSTANCE = 1, 4, 5, 9, 10, 11, 14, 15
BLUE, GREEN, RED = range(3)


def times(factor):
    return lambda vector: {key: factor * value for key, value in vector.items()}


def north_and_east_swapped(vector):
    return {**vector, "x_val": vector["y_val"], "y_val": vector["x_val"]}


def inverted(quaternion):
    return {**quaternion, "w_val": -quaternion["w_val"]}


def as_rgb(data):
    return np.frombuffer(data, np.uint8).reshape(-1, 3)[:, ::-1].tobytes()


def wheels_in_metres(wheels):
    return [[*wheel[:-1], [value / 100 for value in wheel[-1]]] for wheel in wheels]


def late(result):
    time.sleep(0.04)
    return result


def without_sensor_tick(attributes):
    return [attribute for attribute in attributes if attribute[0] != "sensor_tick"]


LIDAR_POINTS = 8 + 4 * 4  # after the angle, and the counts of four channels
FAULTS = [
    (
        "tick_cue",
        "extra_frames",
        Fault("apply_batch", request=lambda arguments: [("apply_batch", arguments)] * 2),
    ),
    ("own_clock", "rate_of_expected", reply("getMultirotorState", "timestamp", to=lambda ns: ns // 2)),
    ("free_calls", "calls_that_waited", served_as("getHomeGeoPoint", "listVehicles", [])),
    ("blocking_calls", "simGetCameraInfo_ticks", served_as("simGetCameraInfo", "ping", [])),
    ("wind", "east_drift_m_s", request("simSetWind", 0, to=north_and_east_swapped)),
    ("pause", "snapshots_in_pause", served_as("simPause", "ping", [])),
    ("parked_steps", "clock_moved_in_pause_ms", served_as("simPause", "ping", [])),
    ("lockstep", "median_skew_ms", request("simContinueForTime", 0, to=lambda s: s + 0.07)),
    (
        "server_threads",
        "answers_with_one_thread_left",
        Fault("listVehicles", request=lambda _: [("listVehicles", [])] * 2),
    ),
    ("reply_delay", "round_trip_ms", reply("simGetVehiclePose", to=late)),
    ("owner_table", "text_kept", request("add_traffic_manager_running", 1, 0, to=lambda text: text[:255])),
    ("move_replacement", "climb_m_s", request("moveByVelocity", 2, to=lambda down: max(down, 0.0))),
    (
        "position_hold",
        "drift_m",
        Fault(
            "cancelLastTask",
            request=lambda drone: [("cancelLastTask", drone), ("enableApiControl", [False, ""])],
        ),
    ),
    ("step_response", "share_of_velocity", request("moveByVelocity", 0, to=lambda north: 1.5 * north)),
    (
        "step_response",
        "share_of_yaw_rate",
        request("moveByVelocity", 5, "yaw_or_rate", to=lambda rate: rate / 2),
    ),
    ("collision_report", "has_new_stamp", reply("simGetCollisionInfo", "time_stamp", to=lambda _: 0)),
    ("collision_report", "normal_down", reply("simGetCollisionInfo", "normal", to=times(-1))),
    ("landing_and_lift_off", "climbed_m", request("moveByVelocity", 2, to=abs)),
    ("ground_lock", "moved_m", request("enableApiControl", 0, to=lambda _: True)),
    (
        "ground_clamp",
        "pawn_above_road_m",
        reply("simGetVehiclePose", "position", "z_val", to=lambda down: down + 4),
    ),
    ("teleport", "velocity_error_m_s", request("simSetKinematics", 0, "linear_velocity", to=times(0))),
    ("pawn_and_physics", "pawn_moved_m", served_as("simGetVehiclePose", "simGetGroundTruthKinematics", [""])),
    ("calibration", "origin_spread_m", reply("simGetVehiclePose", "position", to=north_and_east_swapped)),
    ("attitude", "axes_error_deg", reply("simGetVehiclePose", "orientation", to=inverted)),
    ("home_point", "level_error_m", reply("getHomeGeoPoint", "latitude", to=lambda _: -33.9)),
    ("riding_sensors", "position_error_m", header_shifted(LIDAR, "<f", 24)),
    ("flight_state", "yaw_rate_of_commanded", request("moveByVelocity", 5, "yaw_or_rate", to=math.radians)),
    ("air_imu", "force_z_m_s2", reply("getImuData", "linear_acceleration", to=times(-1))),
    ("magnetometer", "strength_gauss", reply("getMagnetometerData", "magnetic_field_body", to=times(1e-4))),
    ("barometer", "pressure_of_standard", reply("getBarometerData", "pressure", to=lambda pa: pa / 100)),
    ("gps", "position_error_m", reply("getGpsData", "time_stamp", to=lambda ns: ns + 200_000_000)),
    (
        "air_lidar",
        "share_within_beams",
        reply("getLidarData", "point_cloud", to=lambda xyz: [-v for v in xyz]),
    ),
    ("air_distance", "error_m", reply("getDistanceSensorData", "distance", to=lambda m: m / 0.3048)),
    ("camera_fov", "rendered_error_deg", served_as("simSetCameraFov", "ping", [])),
    (
        "camera_fov",
        "first_error_deg",
        reply("simGetCameraInfo", "proj_mat", "matrix", 0, 1, to=lambda scale: 0.9 * scale),
    ),
    ("listed_sensors", "missing_sensors", request("getImuData", 0, to=lambda _: "absent")),
    ("listed_cameras", "wrong_sizes", reply("simGetImages", 0, "height", to=lambda rows: rows + 1)),
    ("listed_cameras", "attitude_error_deg", reply("simGetImages", 0, "camera_orientation", to=inverted)),
    ("gimbal", "angle_error_deg", request("simGetImages", 0, 0, "camera_name", to=lambda _: "fixed")),
    (
        "external_cameras",
        "depth_of_ray",
        reply("simGetImages", 0, "image_data_float", to=lambda depths: [m + 1 for m in depths]),
    ),
    ("colour_order", "bgr_error_of_rgb_error", reply("simGetImages", 0, "image_data_uint8", to=as_rgb)),
    ("depth_array", "share_float32", reply("simGetImages", to=lambda images: images)),  # packed as doubles
    ("planar_depth", "planar_of_height", request("simGetImages", 0, 0, "image_type", to=lambda _: 2)),
    ("image_pose", "mount_change_deg", reply("simGetImages", 0, "camera_orientation", to=inverted)),
    ("sample_frames", "time_error_ms", header_shifted(GNSS, "<d", 16)),
    ("depth_coding", "off_road_m", rgba(DEPTH)),
    ("semantic_tags", "share_road", rgba(SEMANTIC)),
    ("lidar_slices", "share_within_slice", floats(LIDAR, LIDAR_POINTS + 4, 4, np.negative)),
    ("semantic_lidar_angle", "share_within_slice", floats(SEMANTIC_LIDAR, 0, 10**6, np.zeros_like)),
    ("sensor_tick", "frames_per_sample", request("spawn_actor", 1, 2, to=without_sensor_tick)),
    ("lidar_rings", "off_road_m", floats(LIDAR, LIDAR_POINTS + 4, 4, np.negative)),
    ("lidar_rings", "elevation_error_deg", floats(LIDAR, LIDAR_POINTS + 8, 4, np.flip)),
    ("radar_signs", "velocity_of_expected", floats(RADAR, 0, 4, np.negative)),
    ("radar_signs", "off_road_m", floats(RADAR, 4, 4, np.negative)),
    ("radar_signs", "off_road_m", floats(RADAR, 8, 4, np.negative)),
    ("gnss_sign", "error_per_100_m", packed(GNSS, 0, to=lambda latitude: latitude + 0.0001)),
    ("relative_mount", "position_error_m", request("set_actor_transform", 2, 0, to=lambda _: [0.0] * 3)),
    ("moved_sensors", "position_error_m", one_late("apply_batch", 1)),
    ("moved_sensors", "off_road_m", stale(LIDAR)),
    ("instance_ids", "car_pixels_with_its_id", pixels(INSTANCE, BLUE, lambda high: high + 1)),
    (
        "instance_ids",
        "rider_pixels_with_bikes_id",
        pixels(INSTANCE, RED, lambda tags: np.where(tags == 13, 12, tags)),
    ),
    ("scenery_ids", "share_with_id_of_box", pixels(INSTANCE, GREEN, lambda low: low + 1)),
    ("drone_pixels", "share_without_class", pixels(INSTANCE, RED, lambda tags: tags + 14)),
    ("drone_pixels", "depth_share_in_box", pixels(DEPTH, GREEN, lambda middle: middle + 20)),
    ("wheel_positions", "wheelbase_m", reply("get_physics_control", 0, 1, 15, to=wheels_in_metres)),
    ("steering", "turned_right_deg", request("apply_control_to_vehicle", 2, 1, to=lambda steer: -steer)),
    ("imu_rounding", "noise_m_s2", packed(IMU, 0, 0, to=lambda _: 0.0)),
    ("first_gear", "speed_after_1_s_m_s", request("apply_control_to_vehicle", 2, 5, to=lambda _: False)),
    ("physics_off", "position_error_m", request("set_actor_simulate_physics", 2, to=lambda _: True)),
    ("walker_box", "height_m", reply("spawn_actor", 0, 1, 3, 1, 2, to=lambda half: 2 * half)),
    ("walker_ways", "points_under_ai", request("set_actor_collisions", 2, to=lambda _: True)),
    ("walker_ways", "speed_of_commanded", request("apply_control_to_walker", 2, 1, to=lambda m_s: m_s / 2)),
    ("wheel_angles", "inner_error_deg", reply("get_wheel_steer_angle", 0, 1, to=lambda deg: 1.15 * deg)),
    ("physics_renewal", "speed_after_m_s", request("apply_batch", 1, to=lambda commands: commands[:1])),
    (
        "parked_cars",
        "share_with_a_car",
        reply(
            "get_all_level_BBs",
            0,
            1,
            to=lambda boxes: [changed(box, (0, 1), lambda y: y + 4) for box in boxes],
        ),
    ),
    ("car_imu", "force_error_m_s2", packed(IMU, 0, 1, to=lambda right: -right)),
    ("car_imu", "yaw_rate_of_true", packed(IMU, 1, 2, to=math.degrees)),
    ("tilted_gyroscope", "error_if_turned", packed(IMU, 1, to=lambda rate: [-rate[0], -rate[1], rate[2]])),
]


@pytest.fixture(scope="module")
def measure(sandbox):
    with contextlib.closing(Proxy(sandbox)) as proxy:
        ports = {"carla_port": proxy.carla_port, "airsim_port": proxy.airsim_port}
        job = {"host": HOST, **ports, "timeout_s": 8, "mark": "probe_test", "backup": {}}
        command = [sys.executable, Path(__file__).with_name("one_by_one.py"), json.dumps(job)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

            def event(key):
                return next(event[key] for event in map(json.loads, child.stdout) if key in event)

            def run(name, fault):
                proxy.fault = fault
                print(name, file=child.stdin, flush=True)
                return Result(*event("result"))

            event("ready")
            yield run
            child.kill()


@pytest.mark.parametrize(("name", "figure", "fault"), FAULTS, ids=[f"{row[0]}-{row[1]}" for row in FAULTS])
def test_a_probe_fails_when_its_assumption_is_false(measure, name, figure, fault):
    result = measure(name, fault)
    off = [part.split()[0] for part in result.measured.split(", ") if "should be" in part]
    assert (result.status, figure in off) == ("fail", True), result.measured
    assert result.advice


def test_the_proxy_itself_spoils_nothing(measure):
    for name in ("tick_cue", "calibration", "depth_array", "depth_coding", "radar_signs", "car_imu"):
        assert measure(name, Fault()).status == "pass", name


def test_every_probe_is_shown_failing():
    """The drone's actor is hidden in test_probe_run.py, since a client that has seen it remembers it."""
    assert {name for name, *_ in FAULTS} | {"drone_actor"} == {probe.name for probe in PROBES}


@pytest.mark.parametrize("probe", PROBES, ids=lambda probe: probe.name)
def test_what_could_not_be_measured_does_not_pass(probe):
    assert probe.judge({}).status == probe.judge(dict.fromkeys(probe.limits, math.nan)).status == "fail"


def test_the_docs_list_every_probe():
    page = (Path(__file__).parents[3] / "docs" / "simulator-check.md").read_text()
    assert re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE) == [probe.name for probe in PROBES]
