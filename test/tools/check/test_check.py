"""`check` passes a real recording, and fails each fact when that is spoilt."""

import struct
import tracemalloc

import numpy as np
import pytest
from matplotlib.image import imread
from mcap.writer import CompressionType, IndexType
from rosbags import interfaces, rosbag2, typesys

from carla_air_ros.errors import ConfigError
from support.ros import assign, ns, xyz
from support.system import CAR, DRONE

PHYSICAL = {"tf", "clock", "skew", "rates", "gravity", "twist", "turn rate", "gnss", "camera_info", "depth"}


def scale(path, *factors):
    def change(message):
        vector = message
        for name in path.split("."):
            vector = getattr(vector, name)
        assign(message, {path: tuple(xyz(vector) * factors)})

    return change


def setting(fields):
    return lambda message: assign(message, fields)


def set_time(time, nanoseconds):
    time.sec, time.nanosec = divmod(int(nanoseconds), 10**9)


def edges(child, change):
    def apply(message):
        message.transforms = [
            e for e in message.transforms if e.child_frame_id != child or change(e) is not False
        ]

    return apply


def later(seconds):
    return lambda message: set_time(message.header.stamp, ns(message) + seconds * 10**9)


def floats(change):
    def apply(message):
        numbers = np.frombuffer(message.data, "<f4").copy()
        change(numbers)
        message.data = numbers.tobytes()

    return apply


def mirror_y(numbers):
    numbers[1::6] *= -1


def lengthen(numbers):
    numbers *= 1.2


def zoom(info):
    info.k[[0, 4]] *= 1.6
    info.p[[0, 5]] *= 1.6


def mirror_north(fix):
    fix.latitude = -fix.latitude


def twist_in_map(odometry):
    q = odometry.pose.pose.orientation
    yaw, speed = 2 * np.arctan2(q.z, q.w), odometry.twist.twist.linear.x
    assign(odometry, {"twist.twist.linear": (speed * np.cos(yaw), speed * np.sin(yaw), 0)})


def second_of(message):
    return ns(message) // 10**9


SPOILT = {
    "no static frames": ("/tf_static", lambda _: False, "tf", "is not in the tree"),
    "two trees": (
        "/tf.*",
        edges("SimpleFlight/odom", setting({"header.frame_id": "world"})),
        "tf",
        "not joined",
    ),
    "two parents": (
        "/tf",
        edges("car", lambda e: assign(e, {"header.frame_id": "map"}) if second_of(e) % 2 else None),
        "tf",
        "two parents",
    ),
    "loop": ("/tf.*", edges("ego_vehicle/odom", setting({"header.frame_id": "car"})), "tf", "loop"),
    "hole in tf": ("/tf", edges("car", lambda e: second_of(e) % 4 > 1), "tf", "cannot place"),
    "zero quaternion": (
        "/tf",
        edges("car", setting({"transform.rotation": (0, 0, 0, 0)})),
        "tf",
        "unit length",
    ),
    "mirrored tf": ("/tf", edges("car", scale("transform.translation", 1, -1, 1)), "tf", "disagree"),
    "no clock": ("/clock", lambda _: False, "clock", "no /clock"),
    "frozen clock": ("/clock", lambda m: set_time(m.clock, 10**9), "clock", "stands still"),
    "clock goes back": ("/clock", lambda m: set_time(m.clock, ns(m) % (3 * 10**9)), "clock", "backwards"),
    "wall-time stamps": (f"{CAR}/gnss", later(1_700_000_000), "clock", f"stamps of {CAR}/gnss"),
    "fast drones": (".*/time_reference", lambda m: set_time(m.time_ref, ns(m) * 1.3), "skew", "1.30 times"),
    "lost samples": (f"{CAR}/imu", lambda m: second_of(m) % 2 == 0, "rates", "silent"),
    "coarse stamps": (f"{CAR}/imu", setting({"header.stamp.nanosec": 0}), "rates", "repeated a stamp"),
    "gravity down": (f"{DRONE}/imu/imu", scale("linear_acceleration", 1, -1, -1), "gravity", DRONE),
    "gravity in g": (f"{CAR}/imu", scale("linear_acceleration", *[1 / 9.81] * 3), "gravity", CAR),
    "level attitude": (f"{CAR}/imu", setting({"orientation": (0, 0, 0, 1)}), "gravity", CAR),
    "twist in map": (f"{CAR}/odometry", twist_in_map, "twist", CAR),
    "twist to the right": (f"{DRONE}/odometry", scale("twist.twist.linear", 1, -1, 1), "twist", DRONE),
    "no twist": (f"{CAR}/odometry", scale("twist.twist.linear", 0, 0, 0), "twist", CAR),
    "left-handed turn": (f"{CAR}/odometry", scale("twist.twist.angular", 1, 1, -1), "turn rate", CAR),
    "NED's turn": (f"{DRONE}/odometry", scale("twist.twist.angular", 1, -1, -1), "turn rate", DRONE),
    "mirrored fixes": (f"{CAR}/gnss", mirror_north, "gnss", CAR),
    "fixes of NaN": (f"{CAR}/gnss", setting({"latitude": np.nan}), "gnss", CAR),
    "another altitude": (f"{DRONE}/gps/gps", setting({"altitude": 1220}), "gnss", DRONE),
    "resized image": (".*/rgb/camera_info", setting({"width": 320}), "camera_info", "says 320x90"),
    "no calibration": (".*/rgb/camera_info", setting({"k": [0.0] * 9}), "camera_info", "no pinhole"),
    "restamped info": (".*/rgb/camera_info", later(0.01), "camera_info", "shares no stamp"),
    "short image": (".*/rgb/image", setting({"data": b"few"}), "camera_info", "does not fit"),
    "body axes": (
        "/tf_static",
        edges("ego_vehicle/rgb", setting({"transform.rotation": (0, 0, 0, 1)})),
        "camera_info",
        "optical frame",
    ),
    "long depth": (".*/depth/image", floats(lengthen), "depth", "agrees with only"),
    "mirrored lidar": (f"{CAR}/lidar", floats(mirror_y), "depth", "agrees with only"),
    "wrong focal length": (".*/depth/camera_info", zoom, "depth", "agrees with only"),
}


@pytest.mark.parametrize("case", SPOILT)
def test_a_spoilt_recording_fails_with_a_remedy(recording, check, case):
    topics, change, fact, words = SPOILT[case]
    result = check(recording.changed(topics, change))
    failures = [line for line in result.text.splitlines() if line.startswith(f"FAIL  {fact} ")]
    assert result.code == 1 and any(words in line for line in failures), result.text
    assert fact not in result.facts("PASS") and "Remedy: " in result.text


def test_a_rosbag2_folder_passes_and_is_plotted(recording, check, tmp_path):
    store = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    never = interfaces.QosTime(0, 0)
    latched = interfaces.Qos(
        *(interfaces.QosHistory.KEEP_LAST, 1, interfaces.QosReliability.RELIABLE),
        *(
            interfaces.QosDurability.TRANSIENT_LOCAL,
            never,
            never,
            interfaces.QosLiveliness.AUTOMATIC,
            never,
            False,
        ),
    )
    standard, folder = recording.without(".*/origin_geo_point"), tmp_path / "my $bag é"
    with rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
        connections = {
            topic: writer.add_connection(topic, name, typestore=store, offered_qos_profiles=[latched])
            for topic, name in standard.types.items()
        }
        for index, (topic, raw) in enumerate(standard.messages):
            writer.write(connections[topic], index, raw)
    result = check(folder, "--plot", tmp_path / "plot.png")
    assert result.code == 0 and result.facts("PASS") == {*PHYSICAL, "messages", "qos"}, result.text
    colour = np.ptp(imread(tmp_path / "plot.png")[..., :3], axis=2) > 0.2
    assert colour[:, :500].sum() > 150 and colour[:, 600:].sum() > 20_000


@pytest.mark.parametrize(
    "options",
    [
        {"compression": CompressionType.ZSTD},
        {"use_chunking": False},
        {"index_types": IndexType.NONE, "repeat_channels": False, "repeat_schemas": False},
    ],
)
def test_each_layout_of_a_file_passes(recording, check, tmp_path, options):
    result = check(recording.save(tmp_path / "a.mcap", **options))
    assert (result.code, result.facts("SKIP")) == (0, {"qos"}), result.text
    assert result.facts("PASS") >= PHYSICAL


def test_a_split_bag_is_read_in_order(recording, check, tmp_path):
    size = len(recording.messages) // 11 + 1
    for part in range(11):
        recording._replace(messages=recording.messages[part * size :][:size]).save(
            tmp_path / f"b_{part}.mcap"
        )
    assert check(tmp_path).text == check(recording).text


def test_duration_limits_a_bag(recording, check):
    assert "PASS  messages     501 on" in check(recording, "--duration", "0.5").text


def test_mirrored_fixes_fail_without_the_origin(recording, check):
    result = check(recording.without(".*/origin_geo_point").changed(f"{CAR}/gnss", mirror_north))
    assert result.facts("FAIL") == {"gnss"}, result.text


def test_a_topic_that_stops_fails(recording, check):
    cut = len(recording.messages) // 2
    rest = [message for message in recording.messages[cut:] if message[0] != f"{CAR}/imu"]
    assert check(recording._replace(messages=recording.messages[:cut] + rest)).facts("FAIL") == {"rates"}


def test_bytes_of_another_type_fail(recording, check):
    junk = [(topic, b"\0\1\0\0x") for topic in (f"{CAR}/imu", "/tf")]
    assert check(recording._replace(messages=recording.messages + junk)).facts("FAIL") == {"messages"}


@pytest.mark.parametrize(
    "offer", ["reliability: 1\n  durability: 2", "reliability: reliable\n  durability: volatile"]
)
def test_static_frames_recorded_as_volatile_fail(recording, check, tmp_path, offer):
    result = check(recording.save(tmp_path / "a.mcap", {"/tf_static": f"- history: 3\n  {offer}"}))
    assert result.facts("FAIL") == {"qos"} and "transient_local" in result.text


def test_what_is_missing_is_skipped_and_never_passed(recording, check):
    result = check(recording.without("/(carla|airsim_node)/.*"))
    assert result.facts("PASS") == {"messages", "clock"}
    assert result.facts("SKIP") == PHYSICAL - {"clock"} | {"qos"}


def test_a_vehicle_at_rest_proves_no_twist(recording, check):
    at_rest = {"pose.pose.position": (1, 2, 0), "pose.pose.orientation": (0, 0, 0, 1)}
    at_rest |= {"twist.twist.linear": (0, 0, 0), "twist.twist.angular": (0, 0, 0)}
    result = check(recording.without("/airsim_node/.*").changed(f"{CAR}/odometry", setting(at_rest)))
    assert {"twist", "turn rate"} <= result.facts("SKIP") - result.facts("PASS") - result.facts("FAIL")


@pytest.mark.parametrize("model, skipped", [("equidistant", {"depth"}), ("", {"depth", "camera_info"})])
def test_a_wide_angle_lens_is_not_held_to_a_pinhole(recording, check, model, skipped):
    def change_lens(info):
        info.distortion_model = model
        info.k, info.p = (np.multiply(matrix, bool(model)) for matrix in (info.k, info.p))

    result = check(recording.changed(".*/camera_info", change_lens))
    assert result.code == 0 and PHYSICAL - result.facts("PASS") == skipped, result.text


def test_an_edge_left_to_a_localizer_is_skipped(recording, check):
    def rename(message):
        for part in getattr(message, "transforms", [message]):
            part.header.frame_id = part.header.frame_id.replace("car", "base_link")
            part.child_frame_id = part.child_frame_id.replace("car", "base_link")

    result = check(
        recording.changed("/tf", edges("car", lambda _: False)).changed("/tf.*|.*/odometry", rename)
    )
    assert result.code == 0 and result.facts("PASS") >= PHYSICAL - {"tf"}, result.text
    assert "SKIP  tf           needs the edge to base_link" in result.text


def test_a_namespace_picks_one_of_two_simulations(recording, check):
    one, two = recording.moved("/one"), recording.changed(f"{CAR}/gnss", mirror_north).moved("/two")
    both = one._replace(types=one.types | two.types, messages=one.messages + two.messages)
    assert [check(both, "--namespace", name).code for name in ("one", "/two/", "three")] == [0, 1, 1]
    assert check(one).facts("PASS") >= PHYSICAL
    with pytest.raises(ConfigError, match="/one, /two; choose one with --namespace"):
        check(both)


def test_an_empty_bag_fails(recording, check):
    result = check(recording._replace(messages=[]))
    assert (result.code, result.facts("PASS")) == (1, set())


def test_memory_does_not_grow_with_the_bag(recording, check, tmp_path):
    latest = dict(recording.messages)

    def peak_bytes(seconds):
        messages = (
            (
                topic,
                latest[topic][:4] + struct.pack("<iI", tick // 5, tick % 5 * 2 * 10**8) + latest[topic][12:],
            )
            for tick in range(seconds * 5)
            for topic in ("/clock", f"{CAR}/depth/image", f"{CAR}/odometry")
        )
        path = recording._replace(messages=messages).save(tmp_path / "long.mcap")
        tracemalloc.start()
        assert f"{seconds * 15} on 3 topics" in check(path).text
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(20) + 500_000 > peak_bytes(160)  # the long one holds 46 MB of images


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda good: good[: len(good) // 2], "is cut short"),
        (lambda good: good[:8], "is cut short"),
        (lambda good: good[:9000] + bytes(64 * [7]) + good[9064:], "is damaged"),
        (lambda good: good[:8] + good[-8:], "is damaged"),
        (lambda good: b"", "is empty"),
        (lambda good: b"\x89PNG\r\n\x1a\n", "is not an MCAP file"),
        (lambda good: b"SQLite format 3\0", "ros2 bag convert"),
        (lambda good: b"#ROSBAG V2.0\n", "ROS 1"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(recording, check, tmp_path, spoil, words):
    path = recording.save(tmp_path / "a.mcap")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ConfigError, match=f"a.mcap .*{words}"):
        check(path)


def test_other_things_than_a_bag_are_refused(recording, check, tmp_path):
    for path, words in [(tmp_path, "no .mcap file"), (tmp_path / "none.mcap", "No such file")]:
        with pytest.raises(ConfigError, match=words):
            check(path)
    with pytest.raises(ConfigError, match="protobuf messages, but no ROS 2 messages"):
        check(recording.save(tmp_path / "a.mcap", encoding="protobuf"))
