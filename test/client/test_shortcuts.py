"""What spares a step the executor and rclpy's message objects gives the same results as those."""

import contextlib
import threading

import numpy as np
import pytest
from rclpy.serialization import serialize_message
from scipy.spatial.transform import Rotation
from std_srvs.srv import Trigger

from carla_air_ros.client import ClientNode, node
from carla_air_ros.client.decoding import raw_image_array, raw_motion
from carla_air_ros.ros.fields import build
from support.domains import new_domain
from support.ros import Ros

TRIGGER, STRING = "std_srvs/srv/Trigger", "std_msgs/msg/String"


@pytest.mark.parametrize("frame", ["", "a", "car/camera"])  # each leaves another padding
@pytest.mark.parametrize(("encoding", "kind", "shape"), [("bgr8", "u1", (2, 5, 3)), ("32FC1", "<f4", (3, 2))])
def test_an_image_is_read_from_its_bytes_into_an_array_of_its_own(frame, encoding, kind, shape):
    pixels = np.arange(np.prod(shape), dtype=kind).reshape(shape)
    fields = {"height": shape[0], "width": shape[1], "encoding": encoding, "data": pixels.tobytes()}
    image = build("sensor_msgs/msg/Image", {"header": {"frame_id": frame}, **fields})
    found = raw_image_array(serialize_message(image))
    assert found.dtype == kind and np.array_equal(found, pixels)
    assert found.flags.writeable and found.flags.aligned


def test_a_motion_is_read_from_the_bytes_of_an_odometry():
    turn, linear, angular = Rotation.from_euler("xyz", (0.1, -0.2, 1.3)), (1, 2, 3), (0.4, 0.5, -0.6)
    fields = {
        "child_frame_id": "car",
        "pose": {"pose": ((7, -8, 9), tuple(turn.as_quat()))},
        "twist": {"twist": {"linear": linear, "angular": angular}},
    }
    motion = raw_motion(serialize_message(build("nav_msgs/msg/Odometry", fields)))
    assert motion.pose.position == (7, -8, 9) and np.allclose(motion.pose.orientation, turn.as_quat())
    assert np.allclose([motion.velocity, motion.angular_velocity], turn.apply([linear, angular]))


@pytest.fixture
def client(monkeypatch):
    """A client of two services that count their calls. It counts its executor's turns."""
    monkeypatch.setattr(node, "SPIN_S", 60.0)  # so that the machine's speed decides nothing
    monkeypatch.setattr(node, "LONGEST_UNSPUN_S", 600.0)
    domain_id, calls, is_over = new_domain(), [], threading.Event()

    def count(_, response):
        calls.append(1)
        response.message = str(len(calls))
        return response

    with contextlib.closing(Ros(domain_id)) as server:
        for name in ("count", "other"):
            server.node.create_service(Trigger, name, count)
        thread = threading.Thread(target=server.wait, args=(is_over.is_set,))
        thread.start()
        with contextlib.closing(ClientNode("client", domain_id=domain_id)) as client:
            for name in ("count", "other"):
                client.wait(client.client(name, TRIGGER).service_is_ready, name)
            client.spin_once(0.0)
            client.turns, spin_once = [], client.spin_once
            client.spin_once = lambda longest_s: client.turns.append(spin_once(longest_s))
            yield client
        is_over.set()
        thread.join()


def test_calls_take_no_turn_of_the_executor_until_a_callback_may_be_due(client):
    client.queue("news", STRING)
    assert [client.call("count", TRIGGER).message for _ in range(3)] == ["1", "2", "3"]
    assert not client.turns
    news = client.follow("news", STRING)
    client.wait(lambda: client.publisher("news", STRING).get_subscription_count() == 2, "both subscriptions")
    client.publish("news", STRING, {"data": "heard"})
    for _ in range(20):
        client.call("count", TRIGGER)
    assert news[0].data == "heard"


def test_an_open_request_is_answered_during_later_calls(client):
    answer = client.call_async("other", TRIGGER)
    for _ in range(20):
        client.call("count", TRIGGER)
    assert answer.done()
    client.turns.clear()
    assert client.call("count", TRIGGER).message == "22" and not client.turns
