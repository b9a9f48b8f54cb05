"""A drone's actions, its state, and its attitude commands. CARLA's actor is the truth."""

import carla
import numpy as np
import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile
from scipy.spatial.transform import Rotation

from support.ros import ABORTED, CANCELED, SUCCEEDED, kind, make, xyz
from support.system import DRONE, System, matrix, true_matrix, turned, yaw

State = kind("carla_air_msgs/msg/DroneState")
MOUNT = {"x": 1, "y": 2, "z": 3, "yaw": 20}
RIG = [
    {
        "type": "vehicle.tesla.model3",
        "id": "ego_vehicle",
        "spawn_point": {"x": 415, "y": 300, "z": 0.1, "yaw": 50},
        "sensors": [{"type": "sensor.other.imu", "id": "imu", "spawn_point": MOUNT}],
    }
]
START = np.array([420.0, 306.0, 6.0])
OPTIONS = {
    "rig": RIG,
    "settings": {"ClockSpeed": 10},
    "sandbox": {"ned_origin": (420, -306, 1)},
    "lockstep": True,
    "real_time_factor": 0,
}


@pytest.fixture(
    scope="module", params=[False, pytest.param(True, marks=pytest.mark.long)], ids=["together", "apart"]
)
def running(request):
    with System(apart=request.param, frame_renames="ego_vehicle=base_link", **OPTIONS) as system:
        system.drone, system.states = system.actor("airsim.drone"), system.ros.listen(f"{DRONE}/drone_state")
        system.ros.wait(lambda: system.states[-1].state == State.STATE_LANDED)
        system.pause()
        system.untouched = system.states[-1]
        system.air("enableApiControl", True, "")
        system.step_until(lambda: system.states[-1].controller == State.CONTROLLER_OTHER_CLIENT)
        system.air("enableApiControl", False, "")
        system.step_until(lambda: system.states[-1].controller == State.CONTROLLER_NONE)
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.place("SimpleFlight", START, 30)
    running.step(2)
    return running


def position(system):
    return true_matrix(system.drone)[:3, 3]


def go_to(system, place, yaw_deg=0.0, frame=""):
    pose = {"pose.pose.position": tuple(map(float, place)), "pose.pose.orientation": turned(yaw_deg)}
    return system.ros.goal(f"{DRONE}/go_to_pose", {"pose.header.frame_id": frame, **pose})


def fly(system, goal, status):
    system.play()
    result = goal.ends(status)
    system.pause()
    system.step()
    assert result.success == (status == SUCCEEDED) == (not result.message)
    return result


def publish_static(system, fields):
    qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    publisher = system.ros.node.create_publisher(kind("tf2_msgs/msg/TFMessage"), "/tf_static", qos)
    edge = make("geometry_msgs/msg/TransformStamped", fields)
    publisher.publish(make("tf2_msgs/msg/TFMessage", {"transforms": [edge]}))


def trajectory(*points):
    def point(seconds, place):
        transform = make("geometry_msgs/msg/Transform", {"translation": tuple(map(float, place))})
        fields = {"transforms": [transform], "time_from_start.sec": seconds}
        return make("trajectory_msgs/msg/MultiDOFJointTrajectoryPoint", fields)

    return {"trajectory.points": [point(*item) for item in points]}


def test_a_drone_that_nobody_has_commanded_is_ready(running):
    state = running.untouched
    assert (state.controller, state.command, state.ready) == (State.CONTROLLER_NONE, "", True)
    assert state.header.frame_id == "SimpleFlight"


def test_a_goal_succeeds_when_the_drone_stands_there_and_its_feedback_is_the_way(system):
    target = START + (5, -3, 2)
    goal = go_to(system, target, -70)
    result = fly(system, goal, SUCCEEDED)
    assert position(system) == pytest.approx(target, abs=0.2)
    assert np.degrees(yaw(true_matrix(system.drone))) == pytest.approx(-70, abs=6)
    assert result.final_pose.header.frame_id == "map"
    assert xyz(result.final_pose.pose.position) == pytest.approx(target, abs=0.2)
    distances_m = [np.linalg.norm(xyz(f.current_pose.pose.position) - target) for f in goal.feedback]
    assert [f.distance_remaining for f in goal.feedback] == pytest.approx(distances_m)
    assert max(distances_m) > 3 and min(distances_m) < 0.5


def test_a_goal_may_name_a_sensors_frame_or_a_frame_of_another_node(system):
    car = true_matrix(system.actor())
    mount = matrix(make("geometry_msgs/msg/Pose", {"position": (1, 2, 3), "orientation": turned(20)}))
    fly(system, go_to(system, (4, -1, 2), frame="ego_vehicle/imu"), SUCCEEDED)
    assert position(system) == pytest.approx((car @ mount @ (4, -1, 2, 1))[:3], abs=0.2)

    edge = {"header.frame_id": "site", "child_frame_id": "map", "transform.rotation": turned(90)}
    publish_static(system, {**edge, "transform.translation": (7, 0, 1)})
    fly(system, go_to(system, (7 - 305, 418, 1 + 6), frame="site"), SUCCEEDED)
    assert position(system) == pytest.approx((418, 305, 6), abs=0.2)


def test_a_bad_goal_fails_with_the_cause_even_in_a_pause_and_leaves_the_flight_alone(system):
    flight, ros = go_to(system, START + (0, 0, 1), 30), system.ros
    for goal, cause in (
        (go_to(system, (1, 2, 3), frame="ego_vehicle/imo"), "did you mean 'ego_vehicle/imu'"),
        (go_to(system, (float("nan"), 0, 0)), "position.x is nan"),
        (go_to(system, (1e8, 0, 0)), "distance from the map's origin"),
        (ros.goal(f"{DRONE}/take_off", {"height": -1}), "height is -1"),
        (ros.goal(f"{DRONE}/follow_trajectory"), "has 0 points"),
        (
            ros.goal(f"{DRONE}/follow_trajectory", trajectory((2, START), (1, START))),
            "no later time_from_start",
        ),
    ):
        assert cause in goal.ends(ABORTED).message
    fly(system, flight, SUCCEEDED)


def test_a_goal_whose_frame_comes_late_does_not_replace_a_newer_goal(system):
    late, newer = go_to(system, (1, 2, 3), frame="pad"), go_to(system, START + np.array([0, 0, 1]), 30)
    publish_static(system, {"header.frame_id": "map", "child_frame_id": "pad"})
    assert "a newer command" in late.ends(ABORTED).message
    fly(system, newer, SUCCEEDED)


def test_a_goal_inside_a_house_fails(system):
    house = max(system.world.get_level_bbs(carla.CityObjectLabel.Buildings), key=lambda box: box.extent.z)
    x, y, roof_m = house.location.x, -house.location.y, house.location.z + house.extent.z
    system.place("SimpleFlight", (x, y, roof_m + 1))
    assert "Something blocks the drone" in fly(system, go_to(system, (x, y, roof_m - 3)), ABORTED).message
    assert position(system)[2] > roof_m - 0.1


def test_a_canceled_goal_stops_the_drone(system):
    goal = go_to(system, START + (60, 0, 0))
    system.step_until(lambda: position(system)[0] > START[0] + 2)
    goal.cancel()
    assert xyz(goal.ends(CANCELED).final_pose.pose.position) == pytest.approx(position(system), abs=0.01)
    system.step(80)
    assert position(system)[0] < START[0] + 10
    assert np.linalg.norm(xyz(system.state("SimpleFlight").twist.linear)) < 0.2


def test_a_newer_command_and_a_reset_end_a_goal(system):
    first, second = go_to(system, START + (9, 0, 0)), go_to(system, START + (0, 9, 0))
    assert "newer command" in first.ends(ABORTED).message
    first.cancel()
    system.step(2)
    assert not second.done()
    system.ros.do("/reset_simulation")
    assert "reset" in second.ends(ABORTED).message


def test_landing_and_take_off_show_in_the_state(system):
    del system.states[:]
    fly(system, system.ros.goal(f"{DRONE}/land"), SUCCEEDED)
    ground_m = position(system)[2]
    goal = system.ros.goal(f"{DRONE}/take_off", {"height": 4.5})
    fly(system, goal, SUCCEEDED)
    assert ground_m < 0.5 and position(system)[2] == pytest.approx(ground_m + 4.5, abs=0.15)
    assert goal.feedback[0].distance_remaining > 3
    system.ros.wait(lambda: system.states[-1].state == State.STATE_FLYING)
    seen = [(state.state, state.command) for state in system.states]
    assert seen[seen.index((State.STATE_LANDING, "land")) :] == [
        (State.STATE_LANDING, "land"),
        (State.STATE_LANDED, ""),
        (State.STATE_TAKING_OFF, "take_off"),
        (State.STATE_FLYING, "hover"),
    ]
    assert system.states[-1].controller == State.CONTROLLER_BRIDGE


def test_a_landed_drone_lifts_off_towards_a_goal_that_lies_aside_and_has_another_heading(system):
    system.place("SimpleFlight", (*START[:2], 0.5), 90)
    fly(system, system.ros.goal(f"{DRONE}/land"), SUCCEEDED)
    target = position(system) + np.array([6, -4, 0.8])
    fly(system, go_to(system, target, -120), SUCCEEDED)
    assert position(system) == pytest.approx(target, abs=0.2)
    fly(system, system.ros.goal(f"{DRONE}/land"), SUCCEEDED)
    hold(system, {"orientation": turned(-60, 12, 0), "thrust": 0.75}, 30)
    assert position(system)[2] > 0.5


def test_a_trajectory_succeeds_only_if_the_drone_has_kept_to_it(system):
    corner, end = START + (4, 0, 1), START + (4, -3, 2)
    goal = system.ros.goal(f"{DRONE}/follow_trajectory", trajectory((2, corner), (4, end)))
    fly(system, goal, SUCCEEDED)
    assert position(system) == pytest.approx(end, abs=0.2)
    assert min(np.linalg.norm(xyz(f.current_pose.pose.position) - corner) for f in goal.feedback) < 0.8
    too_fast = system.ros.goal(f"{DRONE}/follow_trajectory", trajectory((1, end + (40, 0, 0)), (2, end)))
    assert "path_tolerance is 2 m" in fly(system, too_fast, ABORTED).message


def hold(system, fields, ticks):
    for _ in range(ticks // 5):
        system.ros.send(f"{DRONE}/attitude_cmd", fields)
        system.step(5)


def test_an_attitude_is_held_in_its_frame_until_the_time_out(system):
    system.place("SimpleFlight", START + (0, 0, 30), 30)
    hold(system, {"orientation": turned(60, 8, -13), "thrust": 0.7}, 40)
    angles_deg = Rotation.from_matrix(true_matrix(system.drone)[:3, :3]).as_euler("ZYX", degrees=True)
    assert angles_deg == pytest.approx((60, 8, -13), abs=2)
    assert system.state("SimpleFlight").twist.linear.z > 1 and system.states[-1].command == "attitude"
    system.step(110)
    assert np.linalg.norm(xyz(system.state("SimpleFlight").twist.linear)) < 0.3


def test_body_rates_turn_the_drone_about_its_own_axes(system):
    system.place("SimpleFlight", START + (0, 0, 30), 30)
    rates = (0.3, -0.2, 0.5)
    hold(system, {"mode": 1, "body_rate": rates, "thrust": 0.5}, 15)
    before = Rotation.from_matrix(true_matrix(system.drone)[:3, :3])
    hold(system, {"mode": 1, "body_rate": rates, "thrust": 0.5}, 5)
    turn = before.inv() * Rotation.from_matrix(true_matrix(system.drone)[:3, :3])
    assert turn.as_rotvec() / 0.25 == pytest.approx(rates, abs=0.06)
    assert system.state("SimpleFlight").twist.linear.z < -0.5
    system.ros.send(f"{DRONE}/attitude_cmd", {"thrust": 14})
    system.ros.wait(lambda: "thrust is 14, but it must be from 0 to 1" in system.log)


def test_a_goal_fails_when_the_bridge_ends():
    with System(**OPTIONS) as system:
        system.pause()
        goal = go_to(system, START)
        assert system.stop() == [0]
        assert goal.ends(ABORTED).message == "the bridge is ending"
