"""The car's sensor kinds that the default rig lacks, and configured noise."""

import numpy as np
import pytest

from support.optics import outside_m, pixel_of
from support.ros import ns, pixels, xyz
from support.sensor_scene import (
    capture,
    rear_of_parked,
)
from support.system import CAR, moved, true_matrix


def test_an_imu_and_odometry_on_a_camera_have_the_cars_motion(system):
    for _ in range(8):
        system.ros.send(f"{CAR}/cmd_vel", {"linear.x": -3, "angular.z": 0.4})
        system.step(5)
    imu, odometry = capture(system, f"{CAR}/left", "imu", "odometry")
    rate = -np.radians(system.ego.get_angular_velocity().z)
    assert (
        rate > 0.3
        and imu.angular_velocity.z == pytest.approx(rate, abs=1e-3) == odometry.twist.twist.angular.z
    )
    before = true_matrix(system.actor("left"))
    system.step()
    velocity = moved(np.linalg.inv(before), true_matrix(system.actor("left"))[:3, 3]) / 0.05
    assert xyz(odometry.twist.twist.linear) == pytest.approx(velocity, abs=0.1)


def test_instances_normals_flow_and_obstacles(system):
    heard = [
        system.ros.listen(f"{CAR}/{k}/image") for k in ("instance_segmentation", "normals", "optical_flow")
    ]
    heard += [system.ros.listen(f"{CAR}/{name}") for name in ("normals/camera_info", "bumper")]
    system.place("ego_vehicle", (400, 300, 0), 30, velocity=(4 * np.cos(np.pi / 6), 2, 0))
    system.ros.send(f"{CAR}/cmd_vel", {"linear.x": 4})
    system.step(2)
    instances, normals, flow, info, obstacle = system.capture(*heard)
    camera = system.tree.of(instances)
    high, low, tag, _ = pixels(instances)[pixel_of(rear_of_parked(system), camera, info)].astype(int)
    assert (tag, 256 * high + low) == (15, system.parked.id)
    assert pixels(normals)[-1, 100, :3].tolist() == [128, 255, 128]
    assert flow.encoding == "32FC2" and pixels(flow)[-1, 0, 0] < 0 < pixels(flow)[-1, -1, 0]
    touch = moved(system.tree.of(obstacle), np.array([obstacle.range, 0, 0]))
    assert outside_m(touch, system.parked) == pytest.approx(0.2, abs=0.1) and obstacle.max_range == 25


def test_a_stereo_pair_has_its_baseline_and_one_stamp(system):
    left, right, _, _ = capture(
        system, CAR, "left/camera_info", "right/camera_info", "left/image", "right/image"
    )
    assert (left.p[3], right.p[3]) == pytest.approx((0, -0.54 * right.k[0]))
    point = rear_of_parked(system)
    u, _, w = right.p.reshape(3, 4) @ (*moved(np.linalg.inv(system.tree.of(left)), point), 1)
    assert int(u / w) == pixel_of(point, system.tree.of(right), right)[1]


def test_a_tilted_imu_reads_the_turn_about_maps_vertical(system):
    for _ in range(12):
        system.ros.send(f"{CAR}/cmd_vel", {"linear.x": -3, "angular.z": 0.4})
        system.step(5)
    (imu,) = capture(system, CAR, "tilted")
    axes, rate = system.tree.of(imu)[:3, :3], -np.radians(system.ego.get_angular_velocity().z)
    assert rate > 0.3 and axes @ xyz(imu.angular_velocity) == pytest.approx((0, 0, rate), abs=1e-3)
    assert (axes @ xyz(imu.linear_acceleration))[2] == pytest.approx(9.81, abs=0.05)


def test_configured_noise_survives_and_is_in_the_covariance(system):
    imus, fixes, exact = (system.ros.listen(f"{CAR}/{name}") for name in ("noisy", "gnss", "slow"))
    system.step(300)
    system.ros.wait(lambda: min(len(imus), len(fixes)) > 290)
    forces, rates = (
        np.array([xyz(getattr(m, name)) for m in imus])
        for name in ("linear_acceleration", "angular_velocity")
    )
    assert forces.std(axis=0) == pytest.approx((0, 0.3, 0), abs=0.04)
    assert (*rates.std(axis=0), rates[:, 1].mean()) == pytest.approx((0, 0, 0.02, 0.05), abs=0.003)
    assert (
        imus[0].linear_acceleration_covariance[4],
        imus[0].angular_velocity_covariance[8],
    ) == pytest.approx((0.09, 4e-4), rel=0.005)  # the server's rounding adds a little
    errors = np.array(
        [(m.latitude - exact[0].latitude, m.longitude - exact[0].longitude, m.altitude) for m in fixes]
    )
    assert (errors[:, 0].std(), errors[:, 1].mean(), errors[:, 2].std()) == pytest.approx(
        (2e-5, 3e-5, 0.7), rel=0.15
    )
    assert np.sqrt(fixes[0].position_covariance[[4, 8]]) == pytest.approx((2.22, 0.7), rel=0.01)
    assert np.diff([ns(fix) for fix in exact]) == pytest.approx(200_000_000, abs=10)
