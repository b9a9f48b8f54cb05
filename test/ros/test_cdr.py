"""Packed CDR must decode to the values that went in, by rclpy and by rosbags."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message, serialize_message
from rosbags.typesys import Stores, get_typestore

from carla_air_ros.ros.cdr import Element, Rows, Template, pack_point_lists
from carla_air_ros.ros.fields import build, find_type

STORES = [get_typestore(store) for store in (Stores.ROS2_HUMBLE, Stores.ROS2_JAZZY)]
quick = settings(max_examples=40, derandomize=True, deadline=None)
names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=17)
stamps = st.tuples(st.integers(0, 2**31 - 1), st.integers(0, 999_999_999))


def doubles(count):
    return st.lists(st.floats(allow_nan=False), min_size=count, max_size=count)


def decodings(data, type_name):
    return [
        deserialize_message(data, find_type(type_name)),
        *(s.deserialize_cdr(data, type_name) for s in STORES),
    ]


def with_blob(template, values, blob):
    message = np.empty(template.size(len(blob)), np.uint8)
    template.blob_of(message)[:] = blob
    template.pack_around(values, message)
    assert template.pack_with(values, blob) == message.tobytes()
    return message.tobytes()


def numbers(*parts):
    return [getattr(part, axis) for part in parts for axis in "xyzw" if hasattr(part, axis)]


def header_of(message):
    return ((message.header.stamp.sec, message.header.stamp.nanosec), message.header.frame_id)


@quick
@given(stamps, names, names, doubles(13))
def test_odometry(stamp, frame, child, values):
    fixed = {"header": {"frame_id": frame}, "child_frame_id": child, "twist": {"covariance": [*range(36)]}}
    template = Template(build("nav_msgs/Odometry", fixed), ("header.stamp", "pose.pose", "twist.twist"))
    for message in decodings(template.pack((*stamp, *values)), "nav_msgs/msg/Odometry"):
        pose, twist = message.pose.pose, message.twist.twist
        assert (*header_of(message), message.child_frame_id) == (stamp, frame, child)
        assert numbers(pose.position, pose.orientation, twist.linear, twist.angular) == values
        assert list(message.twist.covariance) == [*range(36)]


@quick
@given(stamps, names, st.sampled_from([-1, 0]), doubles(12))
def test_a_fix_whose_numbers_have_mixed_sizes(stamp, frame, status, values):
    fixed = {"header": {"frame_id": frame}, "status": {"service": 1}, "position_covariance_type": 2}
    slots = ("header.stamp", "status.status", "latitude", "longitude", "altitude", "position_covariance")
    data = Template(build("sensor_msgs/NavSatFix", fixed), slots).pack((*stamp, status, *values))
    for fix in decodings(data, "sensor_msgs/msg/NavSatFix"):
        assert (*header_of(fix), fix.status.status, fix.status.service) == (stamp, frame, status, 1)
        assert [fix.latitude, fix.longitude, fix.altitude, *fix.position_covariance] == values
        assert fix.position_covariance_type == 2


@quick
@given(stamps, names, names, st.binary(max_size=70))
def test_an_image_and_a_cloud(stamp, frame, text, payload):
    header, blob = {"header": {"frame_id": frame}}, np.frombuffer(payload, np.uint8)
    image = Template(
        build("sensor_msgs/Image", {**header, "encoding": text, "step": 7}), ("header.stamp",), "data"
    )
    for message in decodings(with_blob(image, stamp, blob), "sensor_msgs/msg/Image"):
        assert (*header_of(message), message.encoding, message.step) == (stamp, frame, text, 7)
        assert bytes(message.data) == payload
    fixed = {**header, "fields": [{"name": text, "offset": 12, "datatype": 7, "count": 1}], "is_dense": True}
    cloud = Template(build("sensor_msgs/PointCloud2", fixed), ("header.stamp", "width", "row_step"), "data")
    for message in decodings(with_blob(cloud, (*stamp, 3, 5), blob), "sensor_msgs/msg/PointCloud2"):
        assert (message.fields[0].name, message.fields[0].offset, message.width, message.row_step) == (
            text,
            12,
            3,
            5,
        )
        assert (bytes(message.data), message.is_dense) == (payload, True)


@quick
@given(stamps, st.lists(st.tuples(names, names, doubles(7)), max_size=5))
def test_transforms_of_any_alignment(stamp, edges):
    prototypes = [
        build("geometry_msgs/TransformStamped", {"header": {"frame_id": a}, "child_frame_id": b})
        for a, b, _ in edges
    ]
    rows = Rows(
        build("tf2_msgs/TFMessage", {}), (), [Element(p, ("header.stamp", "transform")) for p in prototypes]
    )
    for message in decodings(rows.pack((), (stamp, [pose for *_, pose in edges])), "tf2_msgs/msg/TFMessage"):
        decoded = [
            (t.header.frame_id, t.child_frame_id, numbers(t.transform.translation, t.transform.rotation))
            for t in message.transforms
        ]
        assert decoded == edges and all(header_of(t)[0] == stamp for t in message.transforms)


@quick
@given(names, st.lists(st.tuples(names, doubles(3)), min_size=1, max_size=5))
def test_rows_are_read_back_from_what_rclpy_packs(frame, poses):
    def pose(name, position=(0, 0, 0)):
        return build(
            "geometry_msgs/PoseStamped", {"header": {"frame_id": name}, "pose": {"position": position}}
        )

    path = build("nav_msgs/Path", {"header": {"frame_id": frame}})
    rows = Rows(path, (), [Element(pose(name), ("pose.position",)) for name, _ in poses])
    path.poses = [pose(*both) for both in poses]
    assert rows.unpack(serialize_message(path))["pose.position"].tolist() == [place for _, place in poses]


@quick
@given(stamps, st.lists(st.tuples(names, doubles(7)), max_size=4))
def test_markers(stamp, cubes):
    prototypes = [build("visualization_msgs/Marker", {"ns": name, "text": "end"}) for name, _ in cubes]
    rows = Rows(
        build("visualization_msgs/MarkerArray", {}),
        (),
        [Element(p, ("header.stamp", "pose")) for p in prototypes],
    )
    data = rows.pack((), (stamp, [pose for _, pose in cubes]))
    for message in decodings(data, "visualization_msgs/msg/MarkerArray"):
        assert [(m.ns, numbers(m.pose.position, m.pose.orientation)) for m in message.markers] == cubes
        assert all(marker.text == "end" for marker in message.markers)


def test_a_slot_that_the_type_lacks_is_refused():
    with pytest.raises(ValueError, match="pose.twist"):
        Template(build("nav_msgs/Odometry", {}), ("pose.twist",))


@pytest.mark.parametrize("count", [4, 6])
def test_a_wrong_count_of_packed_values_is_refused(count):
    template = Template(build("geometry_msgs/PointStamped", {}), ("header.stamp", "point"))
    with pytest.raises(ValueError, match=f"takes 5 values, not {count}"):
        template.pack([1] * count)


@pytest.mark.parametrize("values", [(1, 2), (1, 2, 3, 4)])
def test_a_wrong_count_of_a_vectors_values_is_refused(values):
    with pytest.raises(ValueError, match=f"x, y, z, not {len(values)}"):
        build("geometry_msgs/Twist", {"linear": values})


def test_other_messages_are_filled_only_by_field_name():
    with pytest.raises(TypeError, match="stamp, frame_id"):
        build("geometry_msgs/PointStamped", {"header": ((1, 2), "map")})


@pytest.mark.parametrize("names", [["a"], ["four", "sixsix", "", "1234567"]])
def test_point_lists_of_any_length_and_alignment(names):
    rng = np.random.default_rng(3)
    lists = [rng.normal(size=(3 * count + 1, 3)) for count in range(len(names))]
    markers = [build("visualization_msgs/Marker", {"ns": name, "text": name[::-1]}) for name in names]
    for message in decodings(pack_point_lists(markers, lists), "visualization_msgs/msg/MarkerArray"):
        assert [(m.ns, m.text) for m in message.markers] == [(name, name[::-1]) for name in names]
        for marker, points in zip(message.markers, lists, strict=True):
            assert [[p.x, p.y, p.z] for p in marker.points] == points.tolist()
