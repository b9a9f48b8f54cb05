"""Floods and large messages on a running bridge. A proxy counts the calls that reach the simulator."""

import contextlib
import json
import struct
import threading
import time

import pytest
from rclpy.duration import Duration
from rclpy.qos import QoSProfile
from rclpy.serialization import serialize_message

from carla_air_ros.aerial.discovery import LIST_PERIOD_S
from carla_air_ros.rpc import Connection
from support.proxy import Fault, Proxy
from support.ros import kind, make, xyz
from support.system import CAR, DRONE, System

CAMERA = {"X": 0.2, "Y": 0, "Z": 0, "CaptureSettings": [{"ImageType": 0, "Width": 8, "Height": 8}]}
SETTINGS = {
    "ClockSpeed": 10,
    "Vehicles": {
        "SimpleFlight": {"VehicleType": "SimpleFlight", "Cameras": {"a": CAMERA, "b": CAMERA}},
        "second": {"VehicleType": "SimpleFlight", "X": 0, "Y": 5, "Z": 0},
    },
}
CONTROL = {"type": "actor.pseudo.control", "id": "control"}
RIG = [
    {
        "type": "vehicle.audi.tt",
        "id": "ego_vehicle",
        "spawn_point": {"x": 400, "y": 300, "z": 0.1},
        "sensors": [CONTROL],
    },
    {"type": "walker.pedestrian.0001", "id": "walker", "spawn_point": {"x": 400, "y": 320, "z": 1}},
    {
        "type": "vehicle.audi.tt",
        "id": "extra",
        "role_name": "background",
        "spawn_point": {"x": 400, "y": 330, "z": 0.1},
    },
]
SPAWN_M, FLOOD = 6.0, 200
LIMITS = {"trajectory": 4 << 20, "debug_marker": 16 << 20, "background_control": 1 << 20}
LIMITS |= {"set_route": 384 << 10, "set_traffic_lights": 64 << 10}
LIMITS |= {"set_wind": 8 << 10, "sensor_fault": 8 << 10}


@pytest.fixture(scope="module")
def system():
    sandbox = {"ned_origin": (430, -310, SPAWN_M)}
    options = {"lockstep": True, "real_time_factor": 0.0, "timeout": 60.0}
    with (
        System(RIG, SETTINGS, sandbox, start=False, **options) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
    ):
        system.proxy = proxy
        system.start(port=proxy.carla_port, host_port=proxy.airsim_port)
        system.pause()
        yield system
        system.stop()


def publish(system, topic, data):
    """Publish bytes, and return when the bridge has them."""
    node = system.ros.node
    (asked,) = system.ros.wait(lambda: node.get_subscriptions_info_by_topic(topic))
    qos = QoSProfile(depth=FLOOD, durability=asked.qos_profile.durability)
    publisher = node.create_publisher(kind(asked.topic_type), topic, qos)
    system.ros.wait(publisher.get_subscription_count)
    for message in data:
        publisher.publish(message)
    return publisher


def delivered(system, *publishers):
    for publisher in publishers:
        assert publisher.wait_for_all_acked(Duration(seconds=60))
        system.ros.node.destroy_publisher(publisher)


@contextlib.contextmanager
def busy_ground_thread(system):
    """Hold back the reply to a call of the ground thread, so that the commands must wait."""
    is_waiting, may_go = threading.Event(), threading.Event()

    def hold(result):
        is_waiting.set()
        may_go.wait(60)
        return result

    system.proxy.fault = Fault("get_weather_parameters", reply=hold)
    system.ros.begin("/carla/describe")
    system.ros.wait(is_waiting.is_set)
    try:
        yield
    finally:
        may_go.set()


def await_reader(system):
    """Return when the ground node has queued all delivered commands: it then warns of a later, bad one."""
    warning = "background_control: dropped a message"
    before = system.log.count(warning)
    # Repeated, since the log leaves out a warning that follows another too soon.
    system.ros.wait(
        lambda: (
            system.ros.send("/carla/background_control", {"data": "{"}) or system.log.count(warning) > before
        )
    )


def note_calls(system, method, note=lambda arguments: arguments):
    calls = []
    system.proxy.fault = Fault(method, request=lambda given: calls.append(note(given)) or [(method, given)])
    return calls


@pytest.mark.parametrize(
    "topic, fields, method",
    [
        ("/carla/weather_control", lambda n: {"wetness": n / 4}, "set_weather_parameters"),
        (f"{CAR}/vehicle_control_cmd", lambda n: {"brake": n / FLOOD}, "apply_batch"),
        (
            f"{CAR}/control/set_transform",
            lambda n: {"position": (400, 300 + n / 99, 0)},
            "set_actor_transform",
        ),
        (
            "/carla/background_control",
            lambda n: {"data": json.dumps({"extra": [0, 0, n / FLOOD]})},
            "apply_batch",
        ),
    ],
    ids=["weather", "pedals", "teleports", "background"],
)
def test_a_flood_of_setpoints_becomes_one_call(system, topic, fields, method):
    system.step(5)
    with busy_ground_thread(system):
        calls = note_calls(system, method)
        for number in range(FLOOD):
            system.ros.send(topic, fields(number))
        assert system.ros._publishers[topic].wait_for_all_acked(Duration(seconds=60))
        await_reader(system)
    system.step()
    assert 1 <= len(calls) <= 2  # the step may add a call


def test_a_flood_on_one_topic_gives_each_gimbal_and_each_group_its_last_command(system):
    system.place("SimpleFlight", (430, 310, 30))
    system.place("second", (430, 320, 30))
    aims, group = note_calls(system, "simSetCameraPose"), "/airsim_node/group_of_robots/vel_cmd_world_frame"
    for number in range(FLOOD // 5, -1, -1):
        for camera, drone, east in (("a", "SimpleFlight", 2.0), ("b", "second", -3.0)):
            system.ros.send(
                "/airsim_node/gimbal_angle_euler_cmd", {"camera_name": camera, "yaw": 180 - number}
            )
            system.ros.send(group, {"vehicle_names": [drone], "vel_cmd.twist.linear.x": east + number})
    for publisher in system.ros._publishers.values():
        assert publisher.wait_for_all_acked(Duration(seconds=60))
    system.step(3)
    assert system.state("SimpleFlight").twist.linear.x > 0 > system.state("second").twist.linear.x

    def turns():
        return {camera: abs(pose["orientation"]["z_val"]) for camera, pose, *_ in aims}

    system.step_until(lambda: turns() == pytest.approx({"a": 1, "b": 1}, abs=1e-6), 20)
    assert len(aims) <= 4


def has_fixed_size(message_type):
    """DDS itself refuses more bytes of such a type."""
    return all(
        not field.startswith(("string", "sequence"))
        and ("/" not in field or has_fixed_size(kind(field.replace("/", "/msg/"))))
        for field in message_type.get_fields_and_field_types().values()
    )


def test_every_command_topic_refuses_an_oversized_message_by_its_size(system):
    node = system.ros.node
    topics = [
        topic
        for name in ("carla_ros_bridge", "airsim_node")
        for topic, (type_name,) in node.get_subscriber_names_and_types_by_node(name, "/")
        if "/_link/" not in topic and "/second/" not in topic and not has_fixed_size(kind(type_name))
    ]
    assert {f"{CAR}/external_state", "/carla/debug_marker", f"{DRONE}/trajectory", "/initialpose"} < set(
        topics
    )
    limits = {topic: LIMITS.get(topic.rsplit("/", 1)[1], 256 << 10) for topic in topics}
    # No decoder would accept these bytes.
    delivered(system, *[publish(system, t, [b"\0\1\0\0" + b"\xff" * limit]) for t, limit in limits.items()])
    for topic, limit in limits.items():
        text = (
            f"{topic[1:]}: dropped a message: its size is {limit + 4} bytes, and the limit is {limit} bytes"
        )
        system.ros.wait(lambda text=text: text in system.log)


def test_an_oversized_request_is_refused_without_an_echo(system):
    result = system.ros.call("/get_entity_state", {"entity": "x" * (1 << 20)}).result
    assert result.error_message.endswith("the limit is 1048576 bytes") and len(result.error_message) < 100


@pytest.mark.parametrize("node", ["carla_ros_bridge", "airsim_node"])
def test_a_parameter_of_an_unknown_type_is_refused(system, node):
    fields = {"parameters": [make("rcl_interfaces/msg/Parameter", {"name": "timeout", "value.type": 255})]}
    (result,) = system.ros.call(f"/{node}/set_parameters", fields).results
    for refusal in (result, system.ros.call(f"/{node}/set_parameters_atomically", fields).result):
        assert not refusal.successful and "255" in refusal.reason


def test_two_controllers_of_one_drone_draw_a_warning(system):
    for _ in range(15):
        system.ros.send("/airsim_node/second/cmd_vel", {})
        system.ros.send("/airsim_node/second/goal_pose", {"header.frame_id": "second"})
        system.step(4)
    system.ros.wait(lambda: "second has 2 controllers at the same time" in system.log)


def test_the_longest_trajectory_is_flown(system):
    system.place("SimpleFlight", (430, 310, 30))
    head = serialize_message(make("trajectory_msgs/msg/MultiDOFJointTrajectory", {}))[:24]
    points = (
        struct.pack("<I4x7d2IiI", 1, 430, 310, 30 + n / 100, 0, 0, 0, 1, 0, 0, n // 100, n % 100 * 10**7)
        for n in range(10_000)
    )
    delivered(
        system, publish(system, f"{DRONE}/trajectory", [head + struct.pack("<I", 10_000) + b"".join(points)])
    )
    system.step(40)
    assert xyz(system.state("SimpleFlight").pose.position) == pytest.approx((430, 310, 32), abs=0.2)


def test_the_world_ticks_while_many_shapes_are_drawn_but_a_step_waits_for_them(system):
    def send(count):
        points = [make("geometry_msgs/msg/Point", {"x": n}) for n in range(count)]
        marker = make("visualization_msgs/msg/Marker", {"type": 8, "points": points})
        system.ros.send("/carla/debug_marker", {"markers": [marker]})

    send(0)
    system.step()  # which waits for the new publisher
    ticks = note_calls(system, "draw_debug_shape", lambda _: system.world.get_snapshot().frame)
    tick_id = system.world.get_snapshot().frame
    send(1000)
    system.step()
    assert ticks == [tick_id] * 1000
    del ticks[:]
    system.play()
    send(3000)
    system.ros.wait(lambda: len(ticks) == 3000)
    system.pause()
    assert len(set(ticks)) > 3


def test_the_markers_that_a_step_waits_for_are_bounded(system):
    # These are not drawn, but the bridge cannot know that before it has read them.
    marker = make("visualization_msgs/msg/Marker", {"action": 2, "text": "x" * 200_000})
    data = serialize_message(make("visualization_msgs/msg/MarkerArray", {"markers": [marker]}))
    with busy_ground_thread(system):
        delivered(system, publish(system, "/carla/debug_marker", [data] * 5))
        system.ros.wait(
            lambda: "debug_marker: dropped a message: the topic's queue is full, with 3 " in system.log
        )
    system.step()


def test_a_take_off_during_the_fall_from_the_spawn_point_ends_above_that_point(system):
    ros, drone = system.ros, "/airsim_node/late"
    level = {"w_val": 1.0, "x_val": 0.0, "y_val": 0.0, "z_val": 0.0}
    pose = {"position": {"x_val": 20.0, "y_val": 10.0, "z_val": 0.0}, "orientation": level}
    with contextlib.closing(Connection("127.0.0.1", system.sandbox.airsim_port, 60.0)) as other_client:
        added = other_client.send("simAddVehicle", "late", "simpleflight", pose, "")
        system.step_until(lambda: other_client.call("ping") and added.done())
    time.sleep(LIST_PERIOD_S)  # so that the bridge looks for new drones at the next tick
    system.step_until(lambda: "late" in ros.do("/get_entities").entities)
    states = ros.listen(f"{drone}/flight_state", keep=lambda message: message.data)
    system.step_until(lambda: system.state("late").pose.position.z < SPAWN_M - 2)
    assert states[-1] == "falling"
    for name, height_m, state in (("takeoff", SPAWN_M + 3, "flying"), ("land", 0.1, "landed")):
        if name == "land":
            system.place("late", (450, 300, 0.6))
        answer = ros.begin(f"{drone}/{name}_trigger")
        system.play()
        assert ros.wait(answer.done) and answer.result().success
        system.pause()
        assert system.state("late").pose.position.z == pytest.approx(height_m, abs=0.3)
        ros.wait(lambda state=state: states[-1] == state)
