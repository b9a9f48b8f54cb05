"""A ROS client for tests. It spins only while a test waits, and uses none of the bridge's code."""

import importlib
import time

import numpy as np
import rclpy
from rclpy.action import ActionClient, get_action_names_and_types
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile

TIMEOUT_S = 60.0
PLAYING, PAUSED = 1, 2
OK = 1
SUCCEEDED, CANCELED, ABORTED = 4, 5, 6


def kind(name):
    package, family, short_name = name.split("/")
    module = importlib.import_module(f"{package}.{family}")
    if family == "action" and "_" in short_name:  # one of an action's hidden topics and services
        action, part = short_name.split("_")
        public = getattr(module, action)
        names = (part, f"{part}Service")
        return next(getattr(owner, n) for owner in (public, public.Impl) for n in names if hasattr(owner, n))
    return getattr(module, short_name)


def assign(message, fields):
    """Set fields by dotted paths. A tuple sets x, y, z and perhaps w."""
    for path, value in fields.items():
        *parents, last = path.split(".")
        target = message
        for parent in parents:
            target = getattr(target, parent)
        if isinstance(value, tuple):
            assign(getattr(target, last), dict(zip("xyzw", value, strict=False)))
        else:
            setattr(target, last, float(value) if isinstance(getattr(target, last), float) else value)
    return message


def make(type_name, fields):
    return assign(kind(type_name)(), fields)


def ns(stamped):
    """The stamp of a message, or a time itself, in nanoseconds."""
    stamp = stamped.header.stamp if hasattr(stamped, "header") else getattr(stamped, "clock", stamped)
    return stamp.sec * 10**9 + stamp.nanosec


def xyz(value):
    return np.array([value.x, value.y, value.z])


def points(cloud):
    """A cloud as a structured array, laid out by its own description."""
    formats = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8"}
    layout = {
        "names": [field.name for field in cloud.fields],
        "formats": [formats[field.datatype] for field in cloud.fields],
        "offsets": [field.offset for field in cloud.fields],
        "itemsize": cloud.point_step,
    }
    assert len(cloud.data) == cloud.row_step == cloud.width * cloud.point_step
    return np.frombuffer(cloud.data, np.dtype(layout))


def coordinates(cloud):
    table = points(cloud)
    return np.stack([table[axis] for axis in "xyz"], axis=1).astype(float)


def pixels(image):
    number = np.float32 if image.encoding.startswith("32F") else np.uint8
    assert len(image.data) == image.height * image.step
    return np.frombuffer(image.data, number).reshape(image.height, image.width, -1).squeeze()


class Heard(list):
    """The received messages of one topic. Indexing waits for the message, since discovery takes time."""

    def __init__(self, ros):
        super().__init__()
        self._ros = ros

    def __getitem__(self, index):
        if not isinstance(index, slice):
            self._ros.wait(lambda: -len(self) <= index < len(self))
        return super().__getitem__(index)

    def at(self, stamp_ns):
        return next((message for message in reversed(self) if ns(message) == stamp_ns), None)


class Goal:
    """An accepted goal of an action, with its feedback so far."""

    def __init__(self, ros, client, fields):
        self._ros, self.feedback = ros, []
        request = assign(client._action_type.Goal(), fields)
        sent = client.send_goal_async(request, lambda message: self.feedback.append(message.feedback))
        ros.wait(sent.done)
        self._handle = sent.result()
        assert self._handle.accepted
        self._result = self._handle.get_result_async()

    def done(self):
        return self._result.done()

    def cancel(self):
        self._ros.wait(self._handle.cancel_goal_async().done)

    def ends(self, status):
        """Wait for the result, which must have this status."""
        self._ros.wait(self.done)
        assert self._result.result().status == status, self._result.result()
        return self._result.result().result


class Ros:
    """A test's ROS node, with blocking calls. `check` runs while waiting, and raises if a process died."""

    def __init__(self, domain_id, check=lambda: None):
        self._context = rclpy.Context()
        self._context.init(domain_id=domain_id)
        self.node = rclpy.create_node(
            "test", context=self._context, start_parameter_services=False, enable_rosout=False
        )
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._check = check
        self._subscriptions, self._publishers, self._new_publishers, self._clients = [], {}, [], {}
        self._actions = {}

    def close(self):
        self._executor.shutdown(timeout_sec=0)
        for client in self._actions.values():
            client.destroy()
        self.node.destroy_node()
        self._context.shutdown()

    def wait(self, condition, timeout_s=TIMEOUT_S):
        """Spin until the condition gives something, and return that."""
        deadline = time.monotonic() + timeout_s
        while not (result := condition()):
            self._check()
            assert time.monotonic() < deadline, f"timed out waiting for {condition}"
            self._executor.spin_once(0.02)
        return result

    def spin_waiting(self):
        """Handle the messages that wait, a few per subscription."""
        for _ in range(3 * len(list(self.node.subscriptions))):
            self._executor.spin_once(0)

    def topics(self):
        return {name: types[0] for name, types in self.node.get_topic_names_and_types()}

    def type_of(self, topic):
        return kind(self.wait(lambda: self.topics().get(topic)))

    def listen(self, topic, depth=2000, keep=lambda message: message):
        """Subscribe to a topic. Samples are lost until the publisher has matched, so wait for a first one."""
        offered = self.wait(lambda: self.node.get_publishers_info_by_topic(topic))[0]
        qos = QoSProfile(depth=depth, durability=offered.qos_profile.durability)
        received = Heard(self)
        subscription = self.node.create_subscription(
            kind(offered.topic_type), topic, lambda message: received.append(keep(message)), qos
        )
        self._subscriptions.append(subscription)
        return received

    def forget(self):
        """End all subscriptions."""
        while self._subscriptions:
            self.node.destroy_subscription(self._subscriptions.pop())

    def one(self, topic):
        received = self.listen(topic)
        self.wait(lambda: received)
        self.node.destroy_subscription(self._subscriptions.pop())
        return received[-1]

    def send(self, topic, fields):
        if topic not in self._publishers:
            asked = self.wait(lambda: self.node.get_subscriptions_info_by_topic(topic))[0]
            is_latched = asked.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
            qos = QoSProfile(depth=100, durability=asked.qos_profile.durability) if is_latched else 100
            self._publishers[topic] = self.node.create_publisher(kind(asked.topic_type), topic, qos)
            self._new_publishers.append(self._publishers[topic])
        publisher = self._publishers[topic]
        self.wait(publisher.get_subscription_count)
        publisher.publish(assign(publisher.msg_type(), fields))

    def begin(self, service, fields=None):
        if service not in self._clients:
            types = self.wait(lambda: dict(self.node.get_service_names_and_types()).get(service))
            self._clients[service] = self.node.create_client(kind(types[0]), service)
        client = self._clients[service]
        self.wait(client.service_is_ready)
        # A step could overtake a first message, which waits for a handshake. Other calls must not wait for
        # that: it can take seconds, in which a playing world goes on.
        while service.endswith("/step_simulation") and self._new_publishers:
            assert self._new_publishers.pop().wait_for_all_acked(Duration(seconds=TIMEOUT_S))
        return client.call_async(assign(client.srv_type.Request(), fields or {}))

    def goal(self, action, fields=None):
        if action not in self._actions:
            types = self.wait(lambda: dict(get_action_names_and_types(self.node)).get(action))
            self._actions[action] = ActionClient(self.node, kind(types[0]), action)
        self.wait(self._actions[action].server_is_ready)
        return Goal(self, self._actions[action], fields or {})

    def call(self, service, fields=None, timeout_s=TIMEOUT_S):
        future = self.begin(service, fields)
        self.wait(future.done, timeout_s)
        return future.result()

    def do(self, service, fields=None, timeout_s=TIMEOUT_S):
        """Call a service of `simulation_interfaces` that must succeed."""
        response = self.call(service, fields, timeout_s)
        assert response.result.result == OK, response.result
        return response
