"""How a node takes service requests. The test is the node's thread, over real DDS."""

import contextlib

import pytest
from rclpy.duration import Duration
from std_msgs.msg import String
from std_srvs.srv import Trigger

from carla_air_ros.messages.commands import failure
from carla_air_ros.names import FrameNames
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.workers import WorkQueue
from support.domains import new_domain
from support.ros import Ros


@pytest.fixture
def nodes():
    """A node that serves and that nobody spins, and a client."""
    domain_id = new_domain()
    with contextlib.closing(Ros(domain_id)) as server, contextlib.closing(Ros(domain_id)) as client:
        yield server, client


def offer(ros, name, done):
    def answer(_):
        done.append(name)
        return {"success": True, "message": name}

    ros.group().create_service(name, "std_srvs/srv/Trigger", answer, failure)


def test_requests_need_no_executor_and_come_in_order_after_those_of_an_included_node(nodes):
    (server, client), work_queue, done = nodes, WorkQueue(), []
    ground, aerial = (NodeInterface(server.node, work_queue, FrameNames()) for _ in range(2))
    ground.commands.include(aerial.commands)  # whose own thread does not run
    for ros, name in ((ground, "first"), (ground, "second"), (aerial, "takeoff")):
        offer(ros, name, done)
    ground.group().subscribe_setpoint("speed", "std_msgs/msg/String", lambda speed: done.append(speed.data))
    ground.commands.start()
    publisher = client.node.create_publisher(String, "speed", 1)
    callers = {name: client.node.create_client(Trigger, name) for name in ("first", "second", "takeoff")}
    client.wait(
        lambda: publisher.get_subscription_count() and all(c.service_is_ready() for c in callers.values())
    )

    def call(*names):
        calls = [callers[name].call_async(Trigger.Request()) for name in names]
        client.wait(lambda: work_queue.run_until(0.0) or all(each.done() for each in calls))
        return [each.result().message for each in calls]

    try:
        call("first"), call("second")  # both sides have matched by now
        publisher.publish(String(data="fast"))
        assert publisher.wait_for_all_acked(Duration(seconds=60))
        assert call("second", "first") == ["second", "first"]
        assert done[2:] == ["fast", "second", "first"]
        waiting = callers["takeoff"].call_async(Trigger.Request())
        client.wait(lambda: call("first") and waiting.done())
        assert done[done.index("takeoff") + 1] == "first"
    finally:
        ground.commands.close()
