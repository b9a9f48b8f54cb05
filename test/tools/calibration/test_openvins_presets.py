"""A scripted client reads the presets' topics, and holds them to what the real OpenVINS needs."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from carla_air_ros.resources import config_file
from support.ros import ns, xyz
from support.system import CAR, DRONE, System, matrix

IMU_QUEUE = 5  # OpenVINS subscribes with the sensor data profile


def started(system, preset):
    system.start(arguments=["--params-file", str(config_file(f"{preset}.yaml"))])
    return system.ros


def assert_stereo_can_be_tracked(ros, cameras, config, imus):
    """OpenVINS pairs images by their stamps, converts them to grey, and needs IMU samples beyond each."""
    left, right = (ros.listen(camera["rostopic"], keep=lambda m: (ns(m), m.encoding)) for camera in cameras)
    first = max(left[0], right[0])
    ros.wait(lambda: all(first in side and len(side) - side.index(first) >= 8 for side in (left, right)))
    pairs = left[left.index(first) :][:8]
    assert pairs == right[right.index(first) :][:8] and first[1] == "bgra8"
    periods_s = np.diff([stamp_ns for stamp_ns, _ in pairs]) / 1e9
    assert 1 / config["track_frequency"] < periods_s.min() <= periods_s.max() < 0.051
    ros.wait(lambda: ns(imus[-1]) > pairs[-1][0])
    assert np.diff([ns(imu) for imu in imus]).min() > 0


def test_the_cars_imu_integrates_to_its_true_motion_in_a_bend(calibrate):
    with System(start=False) as system:
        ros = started(system, "openvins_car")
        imu, cameras, config = calibrate(system.domain_id, "--vehicle=ego_vehicle")
        assert (imu["update_rate"], config["use_stereo"]) == (200, True)
        imus, odometry = ros.listen(imu["rostopic"]), ros.listen(f"{CAR}/odometry")
        ros.wait(lambda: ns(imus[-1]) >= ns(odometry[0]))  # older IMU samples may still wait in the queue
        first = len(imus)
        ros.send(f"{CAR}/vehicle_control_cmd", {"throttle": 0.6, "steer": -0.3})
        ros.wait(lambda: odometry[-1].twist.twist.linear.x > 3)
        samples = imus[first:]
        start, end = (
            matrix(ros.wait(lambda m=m: odometry.at(ns(m))).pose.pose) for m in samples[:: len(samples) - 1]
        )
        assert_stereo_can_be_tracked(ros, cameras, config, imus)
    turn, position, velocity = Rotation.from_matrix(start[:3, :3]), start[:3, 3], np.zeros(3)
    for sample in samples[1:]:
        turn = turn * Rotation.from_rotvec(xyz(sample.angular_velocity) / 200)
        velocity = (
            velocity + (turn.apply(xyz(sample.linear_acceleration)) - (0, 0, config["gravity_mag"])) / 200
        )
        position = position + velocity / 200
    true_turn = Rotation.from_matrix(end[:3, :3])
    assert (true_turn * Rotation.from_matrix(start[:3, :3]).inv()).magnitude() > 0.05
    assert (true_turn * turn.inv()).magnitude() < 2e-3
    assert position == pytest.approx(end[:3, 3], abs=0.05)


def test_the_drones_imu_samples_of_one_tick_fit_into_openvinss_queue(calibrate):
    with System(start=False) as system:
        ros = started(system, "openvins_drone")
        imu, cameras, config = calibrate(system.domain_id, "--vehicle=SimpleFlight")
        assert (imu["rostopic"], imu["update_rate"]) == (f"{DRONE}/imu/imu", 200) and config["use_stereo"]
        imus, ticks = ros.listen(imu["rostopic"]), ros.listen("/clock")
        assert_stereo_can_be_tracked(ros, cameras, config, imus)
        tick_s = (ns(ticks[1]) - ns(ticks[0])) / 1e9
        assert tick_s * imu["update_rate"] <= IMU_QUEUE
        assert tick_s / 0.003 == pytest.approx(round(tick_s / 0.003), abs=1e-3)
