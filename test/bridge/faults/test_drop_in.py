"""What ros-bridge's rigs and nodes need: ids with slashes, spawning, and a controller beside the bridge."""

import contextlib

import numpy as np
import pytest
import rclpy

from support.ros import assign, kind, ns, xyz
from support.system import CAR, System, true_matrix
from support.tree import Tree

TINY = {"image_size_x": 16, "image_size_y": 12}
SENSORS = [
    {"type": "sensor.other.imu", "id": "body/imu", "spawn_point": {"x": 0.4, "y": -0.2, "z": 1.1}},
    {"type": "sensor.other.gnss", "id": "body"},
    {"type": "sensor.camera.rgb", "id": "sensing/camera/front", "spawn_point": {"x": 2, "z": 1.5}, **TINY},
    {"type": "sensor.camera.dvs", "id": "dvs", "spawn_point": {"x": 3, "z": 1, "pitch": -90}, **TINY},
]
VAN = "fleet/van_with_a_rather_long_name"
RIG = [
    {"type": "vehicle.tesla.model3", "id": "ego_vehicle", "spawn_point": {"x": 400, "y": 300, "z": 0.2}},
    {"type": "vehicle.audi.tt", "id": VAN, "sensors": [{"type": "sensor.pseudo.odom", "id": "odometry"}]},
]
RIG[0]["sensors"] = SENSORS
PEDALS, MANUAL, ACKERMANN, TWIST = (
    f"{CAR}/{topic}"
    for topic in ("vehicle_control_cmd", "vehicle_control_cmd_manual", "ackermann_cmd", "cmd_vel")
)
TICKS_PER_S = 10
RIVALS = "controllers at the same time"


@pytest.fixture(scope="module")
def running():
    parameters = {
        f"spawn_point_{VAN}": "430,280,0.2,0,0,30",
        "frame_renames": "ego_vehicle/body/imu=imu/link",
    }
    parameters |= {"fixed_delta_seconds": 1 / TICKS_PER_S, "lockstep": True, "real_time_factor": 0}
    with System(RIG, {"ClockSpeed": 10}, **parameters) as system:
        system.pause()
        yield system


@pytest.fixture
def system(running):
    running.ros.do("/reset_simulation")
    running.step()
    start = len(running.log)
    running.new_log = lambda: running.log[start:]
    with contextlib.ExitStack() as running.undo:
        running.undo.callback(running.ros.forget)
        yield running


class Controller:
    """A node that publishes on one command topic."""

    def __init__(self, system, name, topic, fields, reads=None):
        ros, self._fields = system.ros, fields
        self.node = rclpy.create_node(name, context=ros.node.context, start_parameter_services=False)
        system.undo.callback(self.node.destroy_node)
        if reads:
            self.node.create_subscription(ros.type_of(reads), reads, lambda _: None, 10)
        self._publisher = self.node.create_publisher(ros.type_of(topic), topic, 10)
        ros.wait(self._publisher.get_subscription_count)

    def send(self):
        self._publisher.publish(assign(self._publisher.msg_type(), self._fields))


def drive(system, seconds, *controllers):
    """Step, with one command of each controller before each tick."""
    for _ in range(round(seconds * TICKS_PER_S)):
        for controller in controllers:
            controller.send()
        system.ros.do("/step_simulation")


def drive_until_warned(system, *controllers):
    """The bridge's look at a topic's publishers needs discovery, which takes no fixed number of ticks."""
    system.ros.wait(lambda: drive(system, 0.5, *controllers) or RIVALS in system.new_log())
    (warning,) = [line for line in system.new_log().splitlines() if RIVALS in line]
    return warning


def spawn_object(system, type_id, name, parent=0):
    request = {"type": type_id, "id": name, "attach_to": parent, "transform.position": (470, 250, 0.2)}
    return system.ros.call("/carla/spawn_object", request)


def test_a_sensor_with_slashes_has_ros_bridges_topics_and_frames(system):
    ros, tree = system.ros, Tree(system.ros)
    camera = "ego_vehicle/sensing/camera/front"
    topics = (f"{CAR}/body/imu", f"{CAR}/body", f"/carla/{camera}/image", f"/carla/{VAN}/odometry")
    imu, fix, image, odometry = system.capture(*map(ros.listen, topics))
    assert [m.header.frame_id for m in (imu, fix, image)] == ["imu/link", "ego_vehicle/body", camera]
    assert odometry.child_frame_id == VAN
    assert xyz(odometry.pose.pose.position)[:2] == pytest.approx((430, 280), abs=0.01)
    ros.wait(lambda: {"imu/link", camera} <= set(tree.parents))
    assert tree.parents["imu/link"] == tree.parents[f"{camera}_link"] == {"ego_vehicle"}
    assert system.actor("body/imu").parent.id == system.actor().id


@pytest.mark.parametrize(
    "name, cause",
    [
        ("ego_vehicle/body/imu", "duplicate id"),
        ("ego_vehicle/dvs/events", "the topic carla/ego_vehicle/dvs/events of 'ego_vehicle/dvs'"),
        ("SimpleFlight/beacon", "'SimpleFlight' is the name of a drone"),
        ("imu/link", "frame_renames gives the name 'imu/link' to another frame"),
        ("/".join(["a" * 48] * 5), "244 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_spawn_object_refuses_an_id_that_clashes_in_the_running_world(system, name, cause):
    answer = spawn_object(system, "sensor.other.gnss", name)
    assert answer.id == -1 and cause in answer.error_string


def test_another_clients_sensor_gets_no_topic_that_an_id_with_a_slash_has(system):
    assert spawn_object(system, "sensor.other.gnss", "ego_vehicle/mast").id > 0
    foreign = system.spawn("sensor.other.gnss", (0, 0, 1), parent=system.actor(), role_name="mast")
    system.undo.callback(foreign.destroy)
    system.step(2)
    system.ros.wait(lambda: f"{CAR}/mast_{foreign.id}" in system.ros.topics())


def test_a_duplicate_id_names_the_remedy_for_whoever_has_that_id(system):
    of_rig = spawn_object(system, "vehicle.audi.tt", "ego_vehicle").error_string
    assert "duplicate id" in of_rig and "objects_definition_file:=empty" in of_rig
    first, second = (spawn_object(system, "vehicle.audi.tt", "guests/one") for _ in range(2))
    assert f"destroy that object, {first.id}," in second.error_string and "empty" not in second.error_string
    assert system.ros.call("/carla/destroy_object", {"id": first.id}).success
    assert spawn_object(system, "vehicle.audi.tt", "guests/one").id > 0


def test_the_entity_services_take_slashes_and_the_frame_world(system):
    ros, request_type = system.ros, kind("simulation_interfaces/srv/SpawnEntity").Request
    is_version_2 = hasattr(request_type, "entity_resource")
    request = {
        "name": "fleet/guest",
        "entity_resource.uri" if is_version_2 else "uri": "vehicle.audi.tt",
        "initial_pose.header.frame_id": "world",
        "initial_pose.pose.position": (470, 250, 0.2),
    }
    assert ros.do("/spawn_entity", request).entity_name == "fleet/guest"
    system.step()
    assert true_matrix(system.actor("fleet/guest"))[:2, 3] == pytest.approx((470, 250), abs=0.01)
    state = {"state.header.frame_id": "world", "state.pose.position": (480, 240, 0.1)}
    ros.do(
        "/set_entity_state",
        {"entity": "fleet/guest", **state, **({"set_pose": True} if is_version_2 else {})},
    )
    assert xyz(system.state("fleet/guest").pose.position) == pytest.approx((480, 240, 0.1))
    assert ros.do("/get_entities", {"filters.filter": "^fleet/"}).entities == ["fleet/guest", VAN]
    ros.do("/delete_entity", {"entity": "fleet/guest"})


def test_a_filter_that_would_take_hours_is_stopped_and_the_world_steps_meanwhile(system):
    listing = system.ros.begin("/get_entities", {"filters.filter": "(.*)*(.*)*(.*)*!"})
    system.ros.do("/step_simulation")
    system.ros.wait(listing.done)
    assert "was stopped after 1 s of processor time" in listing.result().result.error_message


def test_a_still_event_camera_publishes_its_camera_info_at_every_tick(system):
    system.step(10)
    infos, events = (system.ros.listen(f"{CAR}/dvs/{topic}") for topic in ("camera_info", "events"))
    system.step_until(lambda: infos)
    stamps = [system.step() for _ in range(3)]
    system.ros.wait(lambda: infos.at(stamps[-1]))
    assert [ns(info) for info in infos[-3:]] == stamps and infos[-1].width == 16 and not events


def test_the_bridge_leaves_ackermann_cmd_to_a_node_that_turns_it_into_pedals(system):
    planner = Controller(system, "planner", ACKERMANN, {"speed": 4})
    converter = Controller(system, "converter", PEDALS, {"throttle": 0.123, "steer": 0.05}, reads=ACKERMANN)
    system.ros.wait(lambda: drive(system, 0.1, converter, planner) or "/converter turns" in system.new_log())
    statuses = system.ros.listen(f"{CAR}/vehicle_status")
    system.ros.wait(lambda: drive(system, 0.1, converter, planner) or statuses)
    drive(system, 3, converter, planner)  # the planner's command is the later one
    assert [status.control.throttle for status in statuses] == pytest.approx([0.123] * len(statuses))
    drive(system, 7, planner)  # the converter is still in the graph, as a killed node is
    assert np.linalg.norm(xyz(system.state("ego_vehicle").twist.linear)) == pytest.approx(4, abs=0.4)
    assert RIVALS not in system.new_log()


def test_two_topics_that_compete_draw_a_warning_with_both_nodes(system):
    planner = Controller(system, "planner", ACKERMANN, {"speed": 4})
    joystick = Controller(system, "joystick", PEDALS, {"brake": 0.5})
    warning = drive_until_warned(system, planner, joystick)
    assert f"ego_vehicle has 2 {RIVALS}: /joystick on {PEDALS} and /planner on {ACKERMANN}." in warning


def test_two_publishers_that_compete_draw_a_warning_that_leaves_out_an_idle_third(system):
    fast, slow, _ = (Controller(system, name, TWIST, {"linear.x": 2}) for name in ("fast", "slow", "idle"))
    assert f"/fast on {TWIST} and /slow on {TWIST}." in drive_until_warned(system, fast, slow)


def test_pedals_that_compete_with_the_autopilot_draw_a_warning(system):
    joystick = Controller(system, "joystick", PEDALS, {"brake": 0.5})
    switch = Controller(system, "switch", f"{CAR}/enable_autopilot", {"data": True})
    assert f"/joystick on {PEDALS} and the autopilot." in drive_until_warned(system, switch, joystick)


def test_hand_overs_a_restart_and_the_manual_override_draw_no_warning(system):
    old, new = (Controller(system, "navigator", TWIST, {"linear.x": 2}) for _ in range(2))
    planner = Controller(system, "planner", ACKERMANN, {"speed": 3})
    person = Controller(system, "person", MANUAL, {"brake": 0.7})
    drive(system, 3, old, person)  # without the override, the person's commands have no effect
    drive(system, 3, new)  # the old publisher is still in the graph, as a killed node's is
    drive(system, 0.5, new, planner)
    drive(system, 2.5, planner)
    system.ros.send(f"{CAR}/vehicle_control_manual_override", {"data": True})
    system.undo.callback(system.ros.send, f"{CAR}/vehicle_control_manual_override", {"data": False})
    car = system.actor()
    system.ros.wait(
        lambda: drive(system, 3, planner, person) or car.get_control().brake == pytest.approx(0.7)
    )
    assert RIVALS not in system.new_log()
