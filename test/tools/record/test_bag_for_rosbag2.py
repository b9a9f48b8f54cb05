"""What the reader and the player of rosbag2 need of a bag. CI cannot run them, since they are not on PyPI."""

import pytest
import yaml
from mcap.reader import make_reader

from carla_air_ros.tools.record.bag import BagWriter, recover
from carla_air_ros.tools.record.images import Packing
from carla_air_ros.tools.record.rows import Row, Sample
from carla_air_ros.tools.record.statistics import Times
from carla_air_ros.tools.record.streams import Stream, Timing

CLOCK = Stream("clock", "rosgraph_msgs/msg/Clock", "clock", Timing.PROMPT)
STATIC = Stream("tf_static", "tf2_msgs/msg/TFMessage", "tf_static", Timing.STATE)
# The only form that Humble reads. Later versions recognize it by the number in `history`.
NEVER = {"sec": 0x7FFFFFFF, "nsec": 0xFFFFFFFF}
RELIABLE = {
    "history": 1,
    "depth": 10,
    "reliability": 1,
    "liveliness": 1,
    "avoid_ros_namespace_conventions": False,
}
RELIABLE |= dict.fromkeys(("deadline", "lifespan", "liveliness_lease_duration"), NEVER)
TRANSIENT_LOCAL, VOLATILE = 1, 2


@pytest.fixture(params=["plain", "compressed", "recovered"])
def summary(request, tmp_path):
    path = tmp_path / "drive.mcap"
    writer = BagWriter(path, [CLOCK, STATIC], {}, Packing(compress=request.param == "compressed"), Times())
    for tick_id, stamp_ns in ((7, 350), (8, 400), (9, 450)):
        streams = (CLOCK, STATIC) if tick_id == 7 else (CLOCK,)
        writer.write(Row(tick_id, stamp_ns, [Sample(s, tick_id, stamp_ns, bytes(12)) for s in streams]))
    unfinished = path.read_bytes()
    writer.close()
    if request.param == "recovered":
        path.write_bytes(unfinished + b"\x06\x40")  # a kill has cut the next chunk short
        recover(path)
    with path.open("rb") as file:
        return make_reader(file).get_summary()


def test_each_topic_offers_a_whole_qos_profile_in_numbers(summary):
    offers = {c.topic: yaml.safe_load(c.metadata["offered_qos_profiles"]) for c in summary.channels.values()}
    assert offers == {
        "/clock": [RELIABLE | {"durability": VOLATILE}],
        "/tf_static": [RELIABLE | {"durability": TRANSIENT_LOCAL}],
    }


def test_the_summary_has_what_rosbag2_takes_in_place_of_its_metadata_file(summary):
    total = summary.statistics
    topics = {
        c.topic: (summary.schemas[c.schema_id].name, c.message_encoding, total.channel_message_counts[c.id])
        for c in summary.channels.values()
    }
    assert topics == {"/clock": (CLOCK.type_name, "cdr", 3), "/tf_static": (STATIC.type_name, "cdr", 1)}
    assert (total.message_count, total.message_start_time, total.message_end_time) == (4, 350, 450)
    # Without these indexes, the player does not sort the messages by time.
    assert [len(chunk.message_index_offsets) for chunk in summary.chunk_indexes] == [2, 1, 1]
