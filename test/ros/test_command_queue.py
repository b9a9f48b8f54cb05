"""Which of many commands are handled, and in which order. The test is the node's thread, over real DDS."""

import contextlib
import time
from concurrent.futures import Future

import pytest
from rclpy.action import ActionClient, ActionServer
from rclpy.duration import Duration
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.service import Service
from std_msgs.msg import String

from carla_air_ros.messages.commands import failure
from carla_air_ros.names import FrameNames
from carla_air_ros.ros.command_queue import MAX_BYTES, MAX_WAITING
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.ros.fields import BadInput, decode_message, find_type
from carla_air_ros.ros.service import MAX_OPEN_REQUESTS
from carla_air_ros.rpc import RemoteError
from carla_air_ros.workers import WorkQueue
from support.domains import new_domain
from support.ros import Ros

STRING, TRIGGER = "std_msgs/msg/String", "std_srvs/srv/Trigger"


class Node:
    """A node with command topics of strings. It notes what it decodes, obeys and warns of."""

    def __init__(self, ros):
        self.ros, self.work_queue = ros, WorkQueue()
        self.interface = NodeInterface(ros.node, self.work_queue, FrameNames())
        self.decoded, self.obeyed, self.warnings, self._publishers = [], [], [], {}
        self.interface.log.warn = lambda text, key: self.warnings.append(text)
        self.group = group = self.interface.group()
        for name in ("speed", "pedals"):
            group.subscribe_setpoint(name, STRING, self._obey, decode=self._decode)
        group.subscribe_setpoint("gimbals", STRING, self._obey, lambda text: text[0], decode=self._decode)
        group.subscribe_event("switch", STRING, self._obey, decode=self._decode)
        for name in ("speed", "pedals", "gimbals", "switch"):
            self._publishers[name] = ros.node.create_publisher(String, name, 2 * MAX_WAITING)
            ros.wait(self._publishers[name].get_subscription_count)

    def _decode(self, data):
        self.decoded.append(decode_message(String, data).data)
        return self.decoded[-1]

    def _obey(self, text):
        if text == "bad":
            raise BadInput("it is bad")
        if text == "fails":
            raise RemoteError("the simulator has refused")
        self.obeyed.append(text)

    def send(self, topic, *texts):
        publisher = self._publishers[topic]
        for text in texts:
            publisher.publish(text if isinstance(text, bytes) else String(data=text))
        assert publisher.wait_for_all_acked(Duration(seconds=60))

    def run(self):
        """Handle all that has arrived, and return what was obeyed."""
        self.interface.commands.take_waiting()
        done = self.work_queue.submit(lambda: None)
        self.work_queue.run_until(time.monotonic() + 60, done.done)
        return self.obeyed


@pytest.fixture
def node():
    with contextlib.closing(Ros(new_domain())) as ros:
        node = Node(ros)
        node.interface.commands.start()
        yield node
        node.interface.commands.close()


def test_of_1000_setpoints_only_the_last_is_decoded(node):
    node.send("speed", *map(str, range(1000)))
    assert node.run() == node.decoded == ["999"] and not node.warnings


def test_each_target_of_a_topic_gets_its_own_last_setpoint(node):
    node.send("gimbals", "c0", *(f"{camera}{n}" for n in range(400) for camera in "ab"))
    assert node.run() == ["c0", "a399", "b399"] and not node.warnings


def test_of_two_topics_for_one_vehicle_the_later_message_comes_last(node):
    for topic, text in (("pedals", "1"), ("speed", "2"), ("pedals", "3")):
        node.send(topic, text)
    assert node.run() == ["2", "3"]


def test_no_setpoint_changes_places_with_an_event_or_a_request(node):
    node.send("speed", "1", "2")
    node.send("switch", "on", "off")
    node.send("speed", "3")
    node.interface.commands.take_waiting()
    node.work_queue.post(node.obeyed.append, "step")
    node.send("speed", "4")
    assert node.run() == ["2", "on", "off", "3", "step", "4"]


def test_an_invalid_setpoint_does_not_cancel_the_one_before_it(node):
    node.send("speed", "1", "2", "bad", b"\x00\x01\x00\x00\xff\x00\x00\x00")
    assert node.run() == ["2"]
    assert "not a String" in node.warnings[0] and node.warnings[1] == "speed: dropped a message: it is bad"


def test_a_failed_call_for_one_setpoint_spares_the_others(node):
    node.send("speed", "fails")
    node.send("pedals", "1")
    with pytest.raises(RemoteError):
        node.run()
    assert node.run() == ["1"]


def test_events_keep_their_order_in_a_queue_that_warns_when_it_is_full(node):
    texts = list(map(str, range(MAX_WAITING + 1)))
    node.send("switch", *texts)
    assert node.run() == texts[:-1]
    (warning,) = node.warnings
    assert warning.startswith("switch: dropped a message: the topic's queue is full, with 1000 messages")
    node.send("switch", "again")
    assert node.run()[-1] == "again"


@pytest.mark.parametrize("topic", ["speed", "gimbals", "switch"])
def test_an_oversized_message_is_never_decoded(node, topic):
    node.send(topic, "x" * MAX_BYTES)
    assert node.run() == node.decoded == []
    assert f"the limit is {MAX_BYTES} bytes" in node.warnings[0]


def test_a_command_gives_the_executor_nothing_to_do(node):
    assert not any(sub.callback_group.can_execute(sub) for sub in node.ros.node.subscriptions)
    node.send("speed", "1")
    node.work_queue.run_until(time.monotonic() + 60, lambda: bool(node.obeyed))  # nothing spins
    assert node.obeyed == ["1"]


def test_the_executor_waits_for_an_action_server_only_after_its_first_request(node):
    def awaited():
        servers = (each for each in node.ros.node.waitables if isinstance(each, ActionServer))
        return [server.callback_group.can_execute(server) for server in servers]

    for name in ("land", "unused"):
        node.group.create_action(name, "carla_air_msgs/action/Land", lambda goal: goal.succeed({}), failure)
    assert awaited() == [False, False]
    client = ActionClient(node.ros.node, action_type := find_type("carla_air_msgs/action/Land"), "land")
    node.ros.wait(client.server_is_ready)
    accepted = client.send_goal_async(action_type.Goal())
    node.ros.wait(accepted.done)
    result = accepted.result().get_result_async()
    node.ros.wait(lambda: node.run() or result.done())
    assert awaited() == [True, False]


def test_a_publisher_with_an_incompatible_qos_is_still_reported(node):
    (subscription,) = (sub for sub in node.ros.node.subscriptions if sub.topic_name == "/speed")
    events = []
    for handler in subscription.event_handlers:
        handler.callback = events.append
    qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
    node.ros.node.create_publisher(String, "speed", qos)
    assert node.ros.wait(lambda: events)[0].total_count == 1


def test_a_service_refuses_requests_while_too_many_are_open(node):
    answers, calls = [], []
    node.group.create_service("slow", TRIGGER, lambda _: answers.append(Future()) or answers[-1], failure)
    for count in range(1, MAX_OPEN_REQUESTS + 1):
        calls.append(node.ros.begin("/slow"))
        node.ros.wait(lambda count=count: node.work_queue.run_until(0.0) or len(answers) == count)
    assert "100 requests are open already" in node.ros.call("/slow").message
    for answer in answers:
        answer.set_result({"success": True})
    node.ros.wait(lambda: any(call.done() for call in calls))
    node.ros.begin("/slow")
    node.ros.wait(lambda: node.work_queue.run_until(0.0) or len(answers) > MAX_OPEN_REQUESTS)


def test_a_closed_service_answers_its_open_request_before_it_goes(node):
    answer, requests, turns = Future(), [], []
    node.group.create_service("slow", TRIGGER, lambda request: requests.append(request) or answer, failure)
    call = node.ros.begin("/slow")
    node.ros.wait(lambda: node.work_queue.run_until(0.0) or requests)
    node.group.close()
    node.ros.wait(lambda: turns.append(1) or len(turns) > 10)
    answer.set_result({"success": True, "message": "late"})
    assert node.ros.wait(call.done) and call.result().message == "late"
    node.ros.wait(lambda: "/slow" not in [service.srv_name for service in node.ros.node.services])


def test_a_response_that_cannot_be_sent_does_not_end_the_node(node, monkeypatch):
    attempts = []

    def fail(*_):
        attempts.append(1)
        raise rclpy_implementation.RCLError("failed to send response (timeout)")

    monkeypatch.setattr(Service, "send_response", fail)
    node.group.create_service("quick", TRIGGER, lambda _: {"success": True}, failure)
    node.ros.begin("/quick")
    node.ros.wait(lambda: node.work_queue.run_until(0.0) or attempts)
