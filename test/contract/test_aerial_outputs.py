"""The drone's state and sensors, against CARLA's actor and AirSim's own getters."""

import numpy as np
import pytest
from pyproj import Geod

from support.optics import pixel_of
from support.ros import ns, pixels, xyz
from support.system import CAR, DRONE, matrix, moved, true_matrix, yaw
from support.tree import Tree


def listen(system, *names):
    return [system.ros.listen(f"{DRONE}/{name}") for name in names]


def values(struct):
    return np.array([struct[key] for key in ("x_val", "y_val", "z_val")])


def metres_between(a, b):
    return np.hypot(
        Geod(ellps="WGS84").inv(a.longitude, a.latitude, b.longitude, b.latitude)[2], a.altitude - b.altitude
    )


def test_both_odometries_have_their_own_axes_and_a_twist_in_the_child_frame(system):
    heard = listen(system, "odometry", "odom_local_ned")
    (samples,) = listen(system, "imu/imu")
    for _ in range(12):
        system.ros.send(f"{DRONE}/cmd_vel", {"linear": (1.5, 0.6, 0.9), "angular.z": 0.3})
        system.step(5)
    enu, ned = system.capture(*heard)
    truth = system.air("simGetGroundTruthKinematics", "")
    assert (enu.header.frame_id, enu.child_frame_id) == ("map", "SimpleFlight")
    assert matrix(enu.pose.pose) == pytest.approx(true_matrix(system.drone), abs=1e-4)
    assert xyz(enu.twist.twist.linear) == pytest.approx((1.5, 0.6, 0.9), abs=0.2)
    assert enu.twist.twist.angular.z == pytest.approx(0.3, abs=0.02)

    assert (ned.header.frame_id, ned.child_frame_id) == ("SimpleFlight/odom_ned", "SimpleFlight/base_frd")
    assert xyz(ned.pose.pose.position) == pytest.approx(values(truth["position"]), abs=0.001)
    assert abs(xyz(ned.pose.pose.orientation)) == pytest.approx(abs(values(truth["orientation"])), abs=1e-4)
    in_ned = matrix(ned.pose.pose)[:3, :3] @ xyz(ned.twist.twist.linear)
    assert in_ned == pytest.approx(values(truth["linear_velocity"]), abs=0.001)
    assert xyz(ned.twist.twist.angular) == pytest.approx(values(truth["angular_velocity"]), abs=0.001)

    def has_imu_sample():
        """The IMU is polled, so a step of a busy machine may have no sample."""
        system.ros.send(f"{DRONE}/cmd_vel", {"linear": (1.5, 0.6, 0.9), "angular.z": 0.3})
        return samples and ns(samples[-1]) > ns(enu) - 50_000_000

    system.step_until(has_imu_sample)
    imu = samples[-1]
    enu = system.ros.wait(lambda: next((odometry for odometry in heard[0] if ns(odometry) >= ns(imu)), None))
    assert imu.angular_velocity.z == pytest.approx(0.3, abs=0.03)
    assert abs(xyz(imu.orientation)) == pytest.approx(abs(xyz(enu.pose.pose.orientation)), abs=0.01)


def test_a_hovering_imu_reads_plus_g_with_its_noise_as_stated(system):
    heard, odometry = listen(system, "imu/imu", "odometry")

    def has_hovered():
        """When the physics catches up after a stall, the setpoint can expire, and the drone really dips."""
        if len(heard) <= 100:
            return False
        since_ns = min(ns(heard[-101]) - 50_000_000, ns(odometry[-2]))
        return np.ptp([each.twist.twist.linear.z for each in odometry if ns(each) >= since_ns]) < 0.02

    system.step(40)
    heard.clear()
    system.step_until(has_hovered)
    samples = heard[-101:]
    forces, rates = (
        np.array([xyz(getattr(s, name)) for s in samples])
        for name in ("linear_acceleration", "angular_velocity")
    )
    assert forces.mean(axis=0) == pytest.approx((0, 0, 9.81), abs=0.1)
    assert rates[:, 2].std() == pytest.approx(samples[0].angular_velocity_covariance[8] ** 0.5, rel=0.3)
    assert forces[:, 0].std() == pytest.approx(samples[0].linear_acceleration_covariance[0] ** 0.5, rel=0.3)
    assert samples[0].header.frame_id == "SimpleFlight"


def test_car_and_drone_at_one_spot_report_one_fix_and_one_heading(system):
    ros, car_pose = system.ros, true_matrix(system.ego)
    car_fix, car_imu = system.capture(ros.listen(f"{CAR}/gnss"), ros.listen(f"{CAR}/imu"))
    system.place("SimpleFlight", moved(car_pose, np.array([1.0, 0.0, 2.0])), np.degrees(yaw(car_pose)))
    late_fixes, imus = listen(system, "gps/gps", "imu/imu")
    system.step(50)
    fix, air = system.capture(*listen(system, "global_gps", "environment"))
    ros.wait(lambda: late_fixes and ns(late_fixes[-1]) > ns(fix) - 500_000_000)
    for drone_fix in (fix, late_fixes[-1], air.geo_point):
        assert metres_between(drone_fix, car_fix) < 0.05
    assert ns(fix) - ns(late_fixes[-1]) >= 150_000_000  # it was captured that long ago
    assert late_fixes[-1].status.status == 0 and late_fixes[-1].position_covariance[0] > 0
    drone_q, car_q = ((*xyz(m.orientation), m.orientation.w) for m in (imus[-1], car_imu))
    assert np.degrees(2 * np.arccos(min(abs(np.dot(drone_q, car_q)), 1))) < 0.5


def test_the_magnetic_field_is_in_tesla_and_points_down_and_to_maps_north(system):
    tree, heard = Tree(system.ros), listen(system, "magnetometer/magnetometer")
    (message,) = system.capture(*heard)
    east, north, up = tree.of(message)[:3, :3] @ xyz(message.magnetic_field)
    gauss = values(system.air("getMagnetometerData", "", "")["magnetic_field_body"])
    assert np.linalg.norm((east, north, up)) == pytest.approx(1e-4 * np.linalg.norm(gauss))
    assert north > 2 * abs(east) and up < 0
    assert message.magnetic_field_covariance[0] == pytest.approx(5e-7**2)


def test_barometer_environment_and_origin(system):
    origins = system.ros.listen("/airsim_node/origin_geo_point")
    altimeter, air = system.capture(*listen(system, "altimeter/barometer", "environment"))
    truth = system.air("getBarometerData", "", "")
    assert (altimeter.altitude, altimeter.pressure, altimeter.qnh) == pytest.approx(
        [truth[k] for k in ("altitude", "pressure", "qnh")]
    )
    truth = system.air("simGetGroundTruthEnvironment", "")
    assert xyz(air.position) == pytest.approx(values(truth["position"]), abs=0.001)
    assert (air.air_density, air.temperature, air.gravity.z) == pytest.approx(
        (truth["air_density"], truth["temperature"], 9.81), rel=0.001
    )
    system.step_until(lambda: origins)
    assert (origins[0].latitude, origins[0].longitude, origins[0].yaw) == pytest.approx((0, 0, 0), abs=1e-9)


@pytest.mark.parametrize("gimbal", [None, "euler", "quat"])
def test_the_drones_camera_shows_the_parked_car_where_tf_and_camera_info_put_it(system, gimbal):
    tree, heard = Tree(system.ros), listen(system, "front_center/Scene", "front_center/Scene/camera_info")
    names = {"camera_name": "front_center", "vehicle_name": "SimpleFlight"}
    right, down = np.radians(14), np.radians(25)
    if gimbal == "euler":
        system.ros.send("/airsim_node/gimbal_angle_euler_cmd", {**names, "pitch": -25, "yaw": 14})
    elif gimbal == "quat":
        (sy, sp), (cy, cp) = np.sin([right / 2, -down / 2]), np.cos([right / 2, -down / 2])
        turn = (-sy * sp, cy * sp, sy * cp, cy * cp)
        system.ros.send("/airsim_node/gimbal_angle_quat_cmd", {**names, "orientation": turn})
    system.step(3)
    image, info = system.capture(*heard)
    assert (image.encoding, image.width, image.height, image.header) == ("bgr8", 1280, 960, info.header)
    view = (np.linalg.inv(true_matrix(system.drone)) @ tree.of(image))[:3]
    looks_along = (
        (np.cos(down) * np.cos(right), -np.cos(down) * np.sin(right), -np.sin(down)) if gimbal else (1, 0, 0)
    )
    assert view[:, 2] == pytest.approx(looks_along, abs=1e-3)
    assert view[:, 3] == pytest.approx((0.2, 0, 0.1), abs=1e-3)
    row, column = pixel_of(
        moved(true_matrix(system.parked), np.array([-2.2, 0.3, 0.6])), tree.of(image), info
    )
    blue, green, red = pixels(image)[row, column].astype(int)
    assert blue > 2 * max(green, red)
