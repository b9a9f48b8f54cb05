"""The view's pure parts."""

import math

import numpy as np
import pytest
from rclpy.serialization import serialize_message

from carla_air_ros.client import LEAST_HEIGHT_M, station_of
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import BadInput, build
from carla_air_ros.tools.overhangs import UNSURVEYED_HEIGHT_M
from carla_air_ros.tools.view import stage
from carla_air_ros.tools.view.frame_tree import FrameTree
from carla_air_ros.tools.view.hand_control import twist_of
from carla_air_ros.tools.view.picking import first_hit
from carla_air_ros.tools.view.readers import StampedTransform, read_markers, read_path, read_transforms
from carla_air_ros.tools.view.samples import MOST_POINTS, cloud_points, height_colours, picture_rgb
from carla_air_ros.tools.view.server import is_foreign
from carla_air_ros.tools.view.stage import node_name
from carla_air_ros.tools.view.urdf import read_urdf

QUARTER_LEFT = (0.0, 0.0, math.sqrt(0.5), math.sqrt(0.5))
URDF = """<robot name="car">
  <link name="mast"><visual>
    <origin xyz="1 0 0"/><geometry><cylinder radius="0.1" length="2"/></geometry>
    <material name=""><color rgba="1 0.5 0 1"/></material>
  </visual></link>
  <link name="base"><visual><geometry><box size="4 2 1"/></geometry></visual></link>
  <link name="gimbal"><visual><geometry><sphere radius="0.3"/></geometry></visual></link>
  <joint name="a" type="fixed">
    <parent link="base"/><child link="mast"/><origin xyz="1 2 3" rpy="0 0 1.5707963268"/>
  </joint>
  <joint name="b" type="floating"><parent link="mast"/><child link="gimbal"/></joint>
</robot>"""


def serialized(type_name, **fields):
    return serialize_message(build(type_name, fields))


def test_a_fixed_link_moves_with_the_root_and_a_floating_link_by_itself():
    model = read_urdf(URDF)
    (mast, body), (ball,) = model.shapes["base"], model.shapes["gimbal"]
    assert model.root == "base" and len(model.shapes) == 2
    assert (mast.kind, mast.size_m, mast.rgba) == ("cylinder", (0.1, 2), (1, 0.5, 0, 1))
    assert mast.pose.position == pytest.approx((1, 3, 3))
    assert mast.pose.orientation == pytest.approx(QUARTER_LEFT)
    assert (body.size_m, ball.size_m, ball.pose) == ((4, 2, 1), (0.3,), Pose())


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [("4 2 1", "4 nan 1", "size"), ('"0.3"', '"big"', "radius"), ('child link="mast"', "child", "2 root")],
)
def test_a_bad_urdf_is_refused_with_its_cause(good, bad, cause):
    with pytest.raises(BadInput, match=cause):
        read_urdf(URDF.replace(good, bad))


def test_a_sensors_pose_is_that_of_its_stamp_also_after_the_clock_has_jumped_back():
    tree = FrameTree()
    tree.add([StampedTransform(0, "car", "lidar", Pose((1, 0, 2)))])
    assert tree.pose("lidar") is None
    tree.add(StampedTransform(t, "map", "car", Pose((t, 5, 0), QUARTER_LEFT)) for t in (10, 20, 30))
    assert tree.pose("lidar", 20).position == pytest.approx((20, 6, 2))
    assert tree.pose("lidar").position == pytest.approx((30, 6, 2))
    assert tree.pose("lidar", parent="car").position == pytest.approx((1, 0, 2))
    tree.add([StampedTransform(15, "map", "car", Pose((-7, 0, 0)))])
    assert tree.pose("lidar", 12).position == tree.pose("lidar").position == (-6, 0, 2)


def test_a_loop_of_transforms_is_not_connected_to_the_map():
    tree = FrameTree()
    tree.add([StampedTransform(0, "a", "b", Pose()), StampedTransform(0, "b", "a", Pose())])
    assert tree.pose("a") is None


def test_a_click_hits_the_nearest_triangle_ahead_or_else_the_ground():
    roofs = np.array([[(0, 0, z), (10, 0, z), (0, 10, z)] for z in (2, 6, 30)], float)
    assert first_hit((1, 2, 10), (0.25, 0.5, -1), roofs) == pytest.approx((2, 4, 6))
    assert first_hit((8, 7, 10), (0, 0.1, -1), roofs) == pytest.approx((8, 8, 0))
    assert first_hit((1, 2, 6), (1, 0, 0), roofs) is None
    assert first_hit((1, 2, 3), (0, 0, 1), roofs[:0]) is None


def test_the_readers_agree_with_rclpy():
    header, pose = {"stamp": (3, 4), "frame_id": "odom"}, Pose((1, 2, 3), QUARTER_LEFT)
    transforms = [
        {"header": header, "child_frame_id": name, "transform": Pose((x, 2, 3), QUARTER_LEFT)}
        for name, x in (("broken", math.nan), ("a/b", 1))
    ]
    ((*names, found),) = read_transforms(serialized("tf2_msgs/TFMessage", transforms=transforms))
    assert names == [3_000_000_004, "odom", "a/b"] and sum(found, ()) == pytest.approx(sum(pose, ()))
    poses = [{"header": {"frame_id": "x" * n}, "pose": Pose((n, 2, 3))} for n in range(9)]
    frame, points = read_path(path := serialized("nav_msgs/Path", header=header, poses=poses))
    assert frame == "odom" and points.tolist() == [[n, 2, 3] for n in range(9)]
    with pytest.raises(BadInput, match="not a Path"):
        read_path(path[:-9])
    markers = [{"action": 3, "type": 1}, {"type": 1, "ns": "cube", "scale": (4, 2, 1)}, {"type": 2}]
    (cube,) = read_markers(serialized("visualization_msgs/MarkerArray", markers=markers), 1)
    assert (cube.ns, cube.scale.y) == ("cube", 2)


def image_of(encoding, pixels):
    height, width = pixels.shape[:2]
    fields = {"encoding": encoding, "height": height, "width": width, "data": pixels.tobytes()}
    return build("sensor_msgs/Image", fields)


@pytest.mark.parametrize(
    ("encoding", "pixel", "rgb"),
    [
        ("bgra8", np.uint8([1, 2, 3, 255]), (3, 2, 1)),
        ("bgr8", np.uint8([1, 2, 3]), (3, 2, 1)),
        ("rgb8", np.uint8([1, 2, 3]), (1, 2, 3)),
        ("mono8", np.uint8([7]), (7, 7, 7)),
        ("mono16", np.uint16([2]), (194, 90, 118)),
        ("32FC2", np.float32([50, 0]), (255, 0, 0)),
    ],
)
def test_an_image_becomes_a_small_rgb_picture(encoding, pixel, rgb):
    picture = picture_rgb(image_of(encoding, np.tile(pixel, (12, 1400, 1))))
    assert picture.shape == (3, 350, 3) and (picture == rgb).all()


def test_near_depths_are_red_and_far_ones_blue():
    (near, far, sky, _), *_ = picture_rgb(image_of("32FC1", np.float32([[1, 60, np.inf, np.nan]]))).astype(
        int
    )
    assert near[0] > near[2] and far[2] > far[0] and sky[2] > sky[0]


@pytest.mark.parametrize(("encoding", "cause"), [("yuv422", "encoding is 'yuv422'"), ("rgb8", "size")])
def test_an_image_that_cannot_be_shown_is_refused_with_its_cause(encoding, cause):
    with pytest.raises(BadInput, match=cause):
        picture_rgb(image_of(encoding, np.zeros((4, 4, 2), np.uint8)))


def cloud_of(names, rows):
    fields = [{"name": name, "offset": 4 * n, "datatype": 7, "count": 1} for n, name in enumerate(names)]
    data = np.float32(rows).tobytes()
    return build("sensor_msgs/PointCloud2", {"fields": fields, "point_step": 4 * len(names), "data": data})


def test_a_cloud_is_thinned_and_loses_its_nans():
    assert cloud_points(cloud_of("izyx", [(9, 3, 2, 1), (9, np.nan, 0, 0)])).tolist() == [[1, 2, 3]]
    assert MOST_POINTS / 2 < len(cloud_points(cloud_of("xyz", np.ones((MOST_POINTS + 1, 3))))) <= MOST_POINTS
    assert height_colours(cloud_points(cloud_of("xyz", []))[:, 2]).shape == (0, 3)
    with pytest.raises(BadInput, match="x, y and z"):
        cloud_points(cloud_of("xy", [(1, 2)]))


@pytest.mark.parametrize(
    ("keys", "is_drone", "signs"),
    [
        ("WA", False, (1, 0, 1)),
        ("SA", False, (-1, 0, -1)),
        ("DE", False, (0, 0, 0)),
        ("DE", True, (0, 1, -1)),
        ("SAQ", True, (-1, -1, 1)),
        ("WS", True, (0, 0, 0)),
    ],
)
def test_keys_give_the_forward_speed_the_climb_and_the_turn(keys, is_drone, signs):
    twist = twist_of(keys, is_drone)
    assert tuple(np.sign([twist["linear"][0], twist["linear"][2], twist["angular"][2]])) == signs


def test_a_slash_in_a_name_makes_no_parent_in_the_scene():
    assert not node_name("vehicles", "a/b").startswith(node_name("vehicles", "a") + "/")


@pytest.mark.parametrize(
    ("host", "origin", "is_loopback", "expected"),
    [
        ("[::1]:8080", "http://[::1]:8080", True, False),
        ("lab-pc:8080", "http://lab-pc:8080", False, False),
        ("lab-pc:8080", "http://other.example", False, True),
        ("lab-pc:8080", None, True, True),
        ("[", None, True, True),
    ],
)
def test_which_requests_are_foreign(host, origin, is_loopback, expected):
    assert is_foreign(host, origin, is_loopback) == expected


@pytest.mark.parametrize("height_m", [LEAST_HEIGHT_M, UNSURVEYED_HEIGHT_M])
def test_the_view_behind_a_car_also_shows_the_drone_that_escorts_it(height_m):
    ahead = np.subtract(stage.CHASE_TARGET_M, stage.CHASE_EYE_M)
    for place in ((0, 0, 0), station_of(Pose(), height_m).position):
        ray = np.subtract(place, stage.CHASE_EYE_M)
        off_centre_rad = np.arccos(ray @ ahead / np.linalg.norm(ray) / np.linalg.norm(ahead))
        assert off_centre_rad < 0.9 * stage.FIELD_OF_VIEW_RAD / 2
