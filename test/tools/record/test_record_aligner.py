"""The aligner, fed by a publisher that loses what a stalled subscriber would."""

import contextlib
import itertools
import time

from carla_air_ros.client import ClientNode
from carla_air_ros.tools.record.aligner import Aligner
from carla_air_ros.tools.record.rows import Gap
from carla_air_ros.tools.record.scene import Scene
from carla_air_ros.tools.record.streams import CLOCK, STATUS, Stream, Timing
from support.domains import new_domain

TYPES = {CLOCK: "rosgraph_msgs/msg/Clock", STATUS: "carla_msgs/msg/CarlaStatus"}


def test_a_tick_whose_status_was_lost_does_not_take_a_later_ones_frame():
    streams = [Stream(topic, type_name, topic, Timing.PROMPT) for topic, type_name in TYPES.items()]
    with (
        contextlib.closing(ClientNode("test", domain_id=new_domain())) as node,
        contextlib.closing(Aligner(node, streams, is_waited_for=False)) as aligner,
    ):
        for topic, type_name in TYPES.items():
            node.wait(node.publisher(topic, type_name).get_subscription_count, topic)

        def row(second, frame):
            node.publish(CLOCK, TYPES[CLOCK], {"clock": (second, 0)})
            time.sleep(0.01)  # too late to be surely of that tick
            node.publish(STATUS, TYPES[STATUS], {"frame": frame, "fixed_delta_seconds": 1.0})
            return aligner.next_row(30, is_recorded=True)

        first = next(n for n in range(1, 50) if row(n, 500 + n).tick_id)
        assert row(first + 1, 540 + first).tick_id is None
        resumed = row(first + 41, 541 + first)
        assert (resumed.tick_id, resumed.gaps[0]) == (541 + first, Gap("frame", 501 + first, 540 + first))


def test_an_event_cameras_lens_from_before_the_start_serves_the_first_tick():
    info = Stream("carla/car/dvs/camera_info", "sensor_msgs/msg/CameraInfo", "info", Timing.EVENT)
    streams = [info, Stream("carla/car/dvs/image", "sensor_msgs/msg/Image", "sensors/car/dvs", Timing.EVENT)]
    streams += [Stream(topic, type_name, topic, Timing.PROMPT) for topic, type_name in TYPES.items()]
    with (
        contextlib.closing(ClientNode("test", domain_id=new_domain())) as node,
        contextlib.closing(Aligner(node, streams, is_waited_for=True)) as aligner,
    ):
        for stream in streams:
            node.wait(node.publisher(stream.topic, stream.type_name).get_subscription_count, stream.topic)
        seconds = itertools.count(1)

        def row(is_recorded):
            node.publish(CLOCK, TYPES[CLOCK], {"clock": (second := next(seconds), 0)})
            node.publish(STATUS, TYPES[STATUS], {"frame": second})
            return aligner.next_row(30, is_recorded)

        node.publish(info.topic, info.type_name, {"width": 40, "height": 30})
        node.wait(lambda: row(False) and aligner.latest(info.topic) and aligner.latest(STATUS), "the lens")
        first, scene = row(True), Scene(streams, {})
    scene.take(first)
    assert scene.new_calibration()["cameras"]["sensors/car/dvs"]["width"] == 40
    assert info not in [sample.stream for sample in first.samples]
