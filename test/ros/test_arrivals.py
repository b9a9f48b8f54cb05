"""Which endpoints are reported as having received something, over real DDS."""

import contextlib
import os

import pytest
from rclpy.duration import Duration
from std_msgs.msg import String

from carla_air_ros.ros import arrivals, rcl_publish
from carla_air_ros.ros.arrivals import Arrivals, EndpointKind
from carla_air_ros.ros.executor_calls import NotForExecutor
from support.domains import new_domain
from support.ros import Ros


class Topics:
    """Three topics, whose subscriptions nothing reads."""

    def __init__(self, ros):
        node = ros.node
        self._readers = {
            name: node.create_subscription(String, name, lambda _: None, 9, callback_group=NotForExecutor())
            for name in "abc"
        }
        self._writers = {name: node.create_publisher(String, name, 9) for name in "abc"}
        ros.wait(lambda: all(writer.get_subscription_count() for writer in self._writers.values()))

    def send(self, name):
        self._writers[name].publish(String())
        assert self._writers[name].wait_for_all_acked(Duration(seconds=60))

    def watched(self, rcl=rcl_publish.RCL):
        watch = Arrivals(rcl)
        for name, reader in self._readers.items():
            watch.watch(name, reader.handle, EndpointKind.SUBSCRIPTION)
        return contextlib.closing(watch)


@pytest.fixture
def topics():
    with contextlib.closing(Ros(new_domain())) as ros:
        yield Topics(ros)


def test_each_arrival_is_reported_once_and_a_wait_does_not_use_it_up(topics):
    topics.send("c")
    with topics.watched() as watch:
        assert [watch.take(), watch.take()] == [["c"], []]
        for _ in range(2):
            topics.send("b")
            watch.wait(60.0)
            assert [watch.take(), watch.take()] == [["b"], []]
        watch.forget("a")
        topics.send("a")
        assert watch.take() == []


def test_endpoints_beyond_the_limit_of_files_are_reported_together(topics, monkeypatch):
    monkeypatch.setattr(arrivals, "MAX_FILES_PER_KIND", 2)
    with topics.watched() as watch:
        topics.send("c")
        assert watch.take() == ["a", "c"]


def test_without_rcls_callbacks_every_endpoint_is_polled(topics):
    with topics.watched(rcl=None) as watch:
        for _ in range(2):
            watch.wait(600.0)
            assert watch.take() == ["a", "b", "c"]


def test_after_the_close_no_arrival_is_written_into_a_file_that_has_an_old_number(topics):
    with topics.watched():
        pass
    files = [os.eventfd(0, os.EFD_NONBLOCK) for _ in range(8)]
    for name in "abc":
        topics.send(name)
    for file in files:
        with pytest.raises(BlockingIOError):
            os.eventfd_read(file)
        os.close(file)
