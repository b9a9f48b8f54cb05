"""The changes of axes, against the carla module's own matrices and published vectors."""

import carla
import numpy as np
import pytest
from pyproj import Geod
from scipy.spatial.transform import Rotation

from carla_air_ros import frames
from carla_air_ros.aerial.calibration import Calibration
from carla_air_ros.frames import Pose
from carla_air_ros.geo import AirSimGeography, Fix, Geography
from carla_air_ros.ros.frame_lookup import pose_in_root

ANGLES_DEG = np.random.default_rng(7).uniform((-180, -89, -180), (180, 89, 180), (1000, 3))
TOWN10_ORIGIN = (-172.20, -183.86, 27.45)


def axes(quaternion):
    return Rotation.from_quat(quaternion).as_matrix()


def test_1000_rotations_have_carlas_forward_left_and_up_mirrored_in_y():
    at_once = np.array(frames.ros_from_carla_rotations(ANGLES_DEG.T)).T
    for (roll, pitch, yaw), vectorised in zip(ANGLES_DEG, at_once, strict=True):
        rotation = carla.Rotation(pitch=pitch, yaw=yaw, roll=roll)
        vectors = rotation.get_forward_vector(), rotation.get_right_vector() * -1, rotation.get_up_vector()
        expected = np.array([(v.x, -v.y, v.z) for v in vectors]).T
        converted = frames.ros_from_carla_rotation(roll, pitch, yaw)
        assert np.abs(axes(converted) - expected).max() < 1e-5
        assert np.abs(axes(vectorised) - expected).max() < 1e-5
        assert frames.carla_from_ros_rotation(converted) == pytest.approx((roll, pitch, yaw))


def test_a_rate_converts_as_the_rotation_that_it_makes():
    rate_rad_s = frames.ros_from_carla_rate(np.radians((0.03, -0.05, 0.11)))
    # Unreal's rate about x and y is against its roll and pitch.
    turn = Rotation.from_quat(frames.ros_from_carla_rotation(-0.03, 0.05, 0.11)).as_rotvec()
    assert rate_rad_s == pytest.approx(turn, abs=2e-6)


def test_poses_compose_as_matrices_do():
    a = Pose((1.0, -2.0, 3.5), frames.quaternion_from_rpy(0.3, -0.7, 1.9))
    b = Pose((0.4, 5.0, -0.6), frames.quaternion_from_rpy(-1.1, 0.2, 0.8))
    assert axes(a.orientation) == pytest.approx(Rotation.from_euler("xyz", (0.3, -0.7, 1.9)).as_matrix())
    both = frames.compose(a, b)
    assert both.position == pytest.approx(a.position + axes(a.orientation) @ b.position)
    assert axes(both.orientation) == pytest.approx(axes(a.orientation) @ axes(b.orientation))
    assert np.concatenate(frames.relative(a, both)) == pytest.approx(np.concatenate(b))


def test_the_optical_frame_has_z_ahead_x_right_and_y_down():
    assert (
        pytest.approx(np.array([(0, -1, 0), (0, 0, -1), (1, 0, 0)]))
        == axes(frames.OPTICAL_IN_LINK.orientation).T
    )


def test_the_published_attitude_of_roll_10_pitch_20_and_yaw_30():
    ned = (0.038135, 0.189308, 0.239298, 0.951549)
    in_map = frames.map_from_ned_pose(Pose(orientation=ned), TOWN10_ORIGIN).orientation
    assert in_map == pytest.approx((0.038135, -0.189308, -0.239298, 0.951549), abs=1e-6)
    assert in_map == pytest.approx(frames.ros_from_carla_rotation(10, 20, 30), abs=1e-6)


def test_the_published_truck_stands_on_town10s_street(shared_file):
    x, y, z = frames.map_from_ned_pose(Pose((115.330, -43.323, 27.456)), TOWN10_ORIGIN).position
    assert (x, y, z) == pytest.approx((-56.87, -140.537, -0.006), abs=1e-3)
    assert frames.ned_from_map_pose(Pose((x, y, z)), TOWN10_ORIGIN).position == pytest.approx(
        (115.330, -43.323, 27.456)
    )
    town = carla.Map("Town10HD", shared_file("maps/Town10HD_Opt.xodr").read_text())
    assert town.get_waypoint(carla.Location(x, -y, z), project_to_road=False) is not None


def test_the_published_fixes_of_town10():
    home = Fix(47.639921, -122.137714, 149.45)
    home_ned = AirSimGeography(Fix(47.641468, -122.140165, 122.0)).position_ned(home)
    assert frames.map_from_ned_vector(home_ned) == pytest.approx(TOWN10_ORIGIN, abs=0.1)
    # These were read seconds after their positions, from a moving drone.
    for fix, near_ned in (
        (Fix(47.640236, -122.137674, 161.24), (22.36, 1.15, -10.08)),
        (Fix(47.6404, -122.1375, 150.69), (47.07, 17.95, 2.50)),
    ):
        assert np.linalg.norm(np.subtract(AirSimGeography(home).position_ned(fix), near_ned)) < 15


def test_maps_x_is_east_and_its_y_north():
    geography = Geography(Fix(49.0, 8.0, 110.0))
    fix = geography.fix((300.0, 400.0, 7.0))
    bearing_deg, _, distance_m = Geod(ellps="WGS84").inv(8.0, 49.0, fix.longitude_deg, fix.latitude_deg)
    assert (bearing_deg, distance_m, fix.altitude_m) == pytest.approx(
        (np.degrees(np.arctan2(3, 4)), 500, 117), abs=1e-3
    )
    assert geography.position_in_map(fix) == pytest.approx((300, 400, 7))


def test_calibration_ignores_readings_between_which_a_falling_drone_moved():
    calibration = Calibration()
    for tick, late_m in enumerate((0.4, 0, 0.9, 0, 0, 1.3, 0, 0)):
        assert calibration.origin_in_map is None
        calibration.add((11.0, -22.0, 30.0 - tick), (1.0, 2.0, tick + late_m), is_exact=False)
    assert calibration.is_settled and calibration.origin_in_map == pytest.approx((10, -20, 30))


@pytest.mark.parametrize("columns", [3, 4, 6, 8])
def test_a_column_of_a_cloud_is_mirrored_in_place_whatever_its_stride(columns):
    cloud = np.arange(100 * columns, dtype="f4").reshape(-1, columns)
    frames.mirror_carla_points(cloud[:, 1])
    assert cloud[:, 1].tolist() == [-(row * columns + 1) for row in range(100)]


def test_vectors_are_subtracted_and_scaled():
    assert frames.subtract((7, 11, 2), (1, 2, 5)) == (6, 9, -3) and frames.scale((1, 2, -5), 3) == (3, 6, -15)


def test_a_frame_is_followed_to_its_root_and_a_loop_ends():
    turned = Pose((1, 2, 3), tuple(Rotation.from_euler("z", 90, degrees=True).as_quat()))
    edges = {"camera": ("car", Pose((5, 0, 7))), "car": ("map", turned)}
    root, in_root = pose_in_root("camera", edges.get)
    assert root == "map" and in_root.position == pytest.approx((1, 7, 10))
    assert pose_in_root("map", edges.get) == ("map", Pose())
    assert pose_in_root("camera", {**edges, "map": ("car", Pose())}.get)[0] == "car"


@pytest.mark.parametrize("turn_rad", [(0.0, 0.0, 0.0), (0.3, -1.1, 2.0)])
def test_a_rotation_vector_gives_scipys_rotation(turn_rad):
    expected = Rotation.from_rotvec(turn_rad).as_matrix()
    assert axes(frames.quaternion_from_rotation_vector(turn_rad)) == pytest.approx(expected)
