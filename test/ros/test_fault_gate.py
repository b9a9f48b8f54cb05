"""The gate between a faulty sensor and its topic, with real publishers."""

import contextlib
import math

import pytest
from sensor_msgs.msg import Image

from carla_air_ros.ros.fault_gate import Fault, FaultGates
from carla_air_ros.ros.publisher import LazyPublisher
from carla_air_ros.span import Span
from support.domains import new_domain
from support.ros import Ros, ns

S = 10**9


@pytest.fixture
def ros():
    with contextlib.closing(Ros(new_domain())) as client:
        yield client


def test_delays_share_one_limit_of_memory_and_an_ended_fault_leaves_nothing_behind(ros):
    gates = FaultGates(pytest.fail, max_held_bytes=55_000)
    left, right = (LazyPublisher(ros.node.create_publisher(Image, name, 20)) for name in ("left", "right"))
    heard = ros.listen("/left")
    ros.wait(lambda: left.has_subscribers)
    gates.add("left", left, Fault(Span(0, 6 * S), delay_ns=4 * S))
    gates.add("right", right, Fault(Span(0, 2 * S), delay_ns=9 * S))
    for second in range(1, 14):
        gates.on_tick(second * S)
        gates.await_released()
        for publisher in (left, right) if second < 3 or second > 11 else (left,):
            publisher.publish({"header": {"stamp": (second, 0)}, "data": bytes([second]) * 10_000})
        assert gates.held_bytes <= 55_000
    gates.close()
    ros.wait(lambda: heard and ns(heard[-1]) == 13 * S)
    # Five images fit. Two of them are the other topic's, so the fourth of this one finds no room.
    assert [(ns(image) // S, image.data[-1]) for image in heard][:5] == [(s, s) for s in (1, 2, 3, 5, 6)]
    assert left.drops.total == 13 - len(heard) and "filled" in left.drops.take_recent()[0].seen
    assert (gates.by_topic, left.gate, right.gate) == ({}, None, None)


def test_a_closed_topic_loses_its_faults(ros):
    gates, publisher = FaultGates(pytest.fail), LazyPublisher(ros.node.create_publisher(Image, "image", 1))
    gates.add("image", publisher, Fault(Span(0, math.inf)))
    gates.on_closed_publisher("image")
    gates.on_new_publisher("image", successor := LazyPublisher(publisher.ros_publisher))
    successor.publish({"header": {"stamp": (1, 0)}})
    assert successor.sent == 1
