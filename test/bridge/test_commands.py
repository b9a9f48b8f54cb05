"""The standard commands, in SI units and REP 103's signs."""

import numpy as np
import pytest

from support.ros import make, xyz
from support.system import CAR, DRONE, System, matrix, true_matrix, turned, yaw

WHEELBASE_M = 3.0
RIG = [
    {
        "type": "vehicle.tesla.model3",
        "id": "ego_vehicle",
        "spawn_point": {"x": 400, "y": 300, "z": 0.1, "yaw": 50},
        "sensors": [{"type": "sensor.other.imu", "id": "imu"}],
    }
]
START = np.array([430.0, 310.0, 20.0])


@pytest.fixture(scope="module")
def running():
    with System(
        rig=RIG, settings={"ClockSpeed": 10}, sandbox={"ned_origin": (430, -310, 20)}, lockstep=True
    ) as system:
        system.ego, system.drone = system.actor(), system.actor("airsim.drone")
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.ros.do("/reset_simulation")
    running.place("SimpleFlight", START, 30)
    running.step(5)
    return running


def hold(system, topic, fields, seconds):
    for _ in range(round(seconds / 0.25)):
        system.ros.send(topic, fields)
        system.step(5)


def measured(system, actor):
    """The velocity in the body and the yaw rate, from the actor's poses over three ticks."""
    before = true_matrix(actor)
    system.step(3)
    after = true_matrix(actor)
    turn = np.remainder(yaw(after) - yaw(before) + np.pi, 2 * np.pi) - np.pi
    x, y, z = (after[:3, 3] - before[:3, 3]) / 0.15
    heading = yaw(before) + turn / 2
    return np.array(
        [x * np.cos(heading) + y * np.sin(heading), y * np.cos(heading) - x * np.sin(heading), z]
    ), turn / 0.15


@pytest.mark.parametrize("speed", [2.0, 5.0, -2.0])
def test_a_steering_angle_turns_the_car_as_a_bicycle(system, speed):
    hold(system, f"{CAR}/ackermann_cmd", {"speed": speed, "steering_angle": 0.2}, 4)
    velocity, yaw_rate = measured(system, system.ego)
    print(f"yaw rate: {yaw_rate / (speed * np.tan(0.2) / WHEELBASE_M):.3f} of the model's")
    assert velocity[0] == pytest.approx(speed, abs=0.1)
    assert yaw_rate == pytest.approx(speed * np.tan(0.2) / WHEELBASE_M, rel=0.1)


def test_an_acceleration_limit_is_kept(system):
    hold(system, f"{CAR}/ackermann_cmd", {"speed": 8, "acceleration": 1.2}, 3)
    assert measured(system, system.ego)[0][0] == pytest.approx(3.6, abs=0.5)


@pytest.mark.parametrize("topic, prefix, speed", [("cmd_vel", "", 4.0), ("cmd_vel_stamped", "twist.", -1.5)])
def test_the_car_tracks_a_twist_and_brakes_when_it_ceases(system, topic, prefix, speed):
    hold(system, f"{CAR}/{topic}", {f"{prefix}linear.x": speed, f"{prefix}angular.z": 0.25}, 4)
    velocity, yaw_rate = measured(system, system.ego)
    assert (velocity[0], yaw_rate) == pytest.approx((speed, 0.25), rel=0.06)
    assert system.ego.get_control().brake < 0.5  # 0.4 s since the last command
    system.step(4)
    assert system.ego.get_control().brake == 1
    system.step(15)
    assert system.ego.get_velocity().length() < 0.01


def test_the_drone_holds_a_body_velocity_and_hovers_when_it_ceases(system):
    hold(system, f"{DRONE}/cmd_vel", {"linear": (3, -1.2, 0.7), "angular.z": 0.1}, 4)
    velocity, yaw_rate = measured(system, system.drone)
    print(f"velocity error {np.linalg.norm(velocity - (3, -1.2, 0.7)):.3f} m/s")
    assert np.linalg.norm(velocity - (3, -1.2, 0.7)) < 0.2 and yaw_rate == pytest.approx(0.1, abs=0.01)
    system.step(160)
    assert np.linalg.norm(measured(system, system.drone)[0]) < 0.05


@pytest.mark.parametrize(
    "frame, yaw_deg, flip",
    [
        ("map", 0, 1),
        ("ego_vehicle", 50, 1),
        ("SimpleFlight/odom_ned", 0, -1),
        ("SimpleFlight/base_frd", 30, -1),
    ],
)
def test_a_stamped_velocity_is_in_the_frame_that_it_names(system, frame, yaw_deg, flip):
    hold(system, f"{DRONE}/cmd_vel_stamped", {"header.frame_id": frame, "twist.linear": (2, 1, 0.5)}, 4)
    axes = matrix(make("geometry_msgs/msg/Pose", {"orientation": turned(yaw_deg)}))[:3, :3]
    assert axes.T @ xyz(system.state("SimpleFlight").twist.linear) == pytest.approx(
        (2, flip, flip * 0.5), abs=0.1
    )


def test_the_drone_reaches_a_goal_in_the_frame_that_it_names(system):
    goal = {"pose.position": (6, -3, 14), "pose.orientation": turned(-70)}
    system.ros.send(f"{DRONE}/goal_pose", {"header.frame_id": "ego_vehicle", **goal})
    system.step(240)
    in_car = np.linalg.inv(true_matrix(system.ego)) @ true_matrix(system.drone)
    print(f"goal error {np.linalg.norm(in_car[:3, 3] - (6, -3, 14)):.3f} m")
    assert np.linalg.norm(in_car[:3, 3] - (6, -3, 14)) < 0.2 and np.degrees(yaw(in_car)) == pytest.approx(
        -70, abs=1
    )


@pytest.mark.parametrize("with_velocities", [False, True])
def test_the_drone_flies_a_trajectory_on_time(system, with_velocities):
    def helix(seconds):
        return START + (5 * np.sin(0.5 * seconds), 5 - 5 * np.cos(0.5 * seconds), 0.3 * seconds)

    def point(seconds):
        pose = make(
            "geometry_msgs/msg/Transform",
            {"translation": tuple(helix(seconds)), "rotation": turned(30 + 9 * seconds)},
        )
        twist = make(
            "geometry_msgs/msg/Twist", {"linear": tuple((helix(seconds + 1e-3) - helix(seconds)) / 1e-3)}
        )
        fields = {
            "transforms": [pose],
            "velocities": [twist] * with_velocities,
            "time_from_start.sec": seconds,
        }
        return make("trajectory_msgs/msg/MultiDOFJointTrajectoryPoint", fields)

    seconds, nanoseconds = divmod(system.now_ns(), 10**9)
    header = {"header.frame_id": "map", "header.stamp.sec": seconds, "header.stamp.nanosec": nanoseconds}
    system.ros.send(f"{DRONE}/trajectory", {**header, "points": [point(second) for second in range(9)]})
    system.step(50)
    for tenths in range(30, 75, 5):
        system.step(10)
        # The drone starts from rest, and at 3 s it is still closing on the helix.
        limit_m = (0.12 if tenths == 30 else 0.1) if with_velocities else 0.25
        assert np.linalg.norm(true_matrix(system.drone)[:3, 3] - helix(tenths / 10)) < limit_m
    system.step(80)
    assert true_matrix(system.drone)[:3, 3] == pytest.approx(helix(8), abs=0.1)
    assert np.degrees(yaw(true_matrix(system.drone))) == pytest.approx(102, abs=1)


def test_commands_from_before_a_reset_are_forgotten_and_later_ones_see_its_poses(system):
    ros = system.ros
    system.place("ego_vehicle", (420, 330, 0), -130)
    system.place("SimpleFlight", START + (15, -9, 6), 170)
    system.step()
    for _ in range(5):
        ros.send(f"{CAR}/cmd_vel", {"linear.x": 5})
        ros.send(f"{DRONE}/cmd_vel", {"linear.x": 5})
    ros.do("/reset_simulation")
    system.step(4)
    assert system.ego.get_velocity().length() < 0.01
    assert true_matrix(system.drone)[:3, 3] == pytest.approx(START, abs=0.15)

    system.place("ego_vehicle", (420, 330, 0), -130)
    system.place("SimpleFlight", START + (15, -9, 6), 170)
    system.step()
    ros.do("/reset_simulation")
    ros.send(f"{CAR}/cmd_vel_stamped", {"header.frame_id": "map", "twist.linear": (2, 2, 0)})
    ros.send(f"{DRONE}/goal_pose", {"header.frame_id": "SimpleFlight", "pose.position": (1, 0, 2)})
    system.step()
    assert (
        system.ego.get_control().throttle > 0.5 and not system.ego.get_control().reverse
    )  # at the next tick
    system.step(80)
    assert true_matrix(system.drone)[:3, 3] == pytest.approx(START + (1, 0, 2), abs=0.2)


@pytest.mark.long
def test_the_gyroscope_integrates_to_the_heading_over_30_s(system):
    samples, start = system.ros.listen(f"{CAR}/imu"), yaw(true_matrix(system.ego))
    for turn in (0.1, -0.2, 0.15):
        hold(system, f"{CAR}/cmd_vel", {"linear.x": 3, "angular.z": turn}, 10)
    system.ros.wait(lambda: samples.at(system.now_ns()))
    system.ros.forget()
    integral = sum(sample.angular_velocity.z for sample in samples) * 0.05
    assert np.degrees(integral) == pytest.approx(np.degrees(yaw(true_matrix(system.ego)) - start), abs=0.5)


def test_upstreams_goal_services_are_ned_and_geographic(system):
    ros = system.ros
    assert ros.call("/airsim_node/local_position_goal", {"x": 4, "y": 2, "z": -3, "yaw": 0.5}).success
    assert not ros.call("/airsim_node/local_position_goal", {"x": 9}).success
    assert ros.call(
        "/airsim_node/local_position_goal/override", {"x": 4, "y": 2, "z": -3, "yaw": 0.5}
    ).success
    system.step(130)
    pose = true_matrix(system.drone)
    assert (*pose[:3, 3], yaw(pose)) == pytest.approx((434, 308, 23, -0.5), abs=0.05)
    goal = {"latitude": 312 / 110574.3, "longitude": 431 / 111319.5, "altitude": 21}
    assert ros.call("/airsim_node/gps_goal", goal).success
    system.step(130)
    assert true_matrix(system.drone)[:3, 3] == pytest.approx((431, 312, 21), abs=0.05)


def test_the_triggers_land_and_take_off(system):
    system.place("SimpleFlight", (430, 310, 1.0))
    for name, height_m in (("land", 0.1), ("takeoff", 3.1)):
        answer = system.ros.begin(f"{DRONE}/{name}_trigger")
        system.step_until(answer.done)
        assert answer.result().success
        assert true_matrix(system.drone)[2, 3] == pytest.approx(height_m, abs=0.3)


def test_bad_numbers_and_unknown_frames_never_reach_the_simulator(system):
    moving = {"twist.linear.x": 3}
    cases = [
        (f"{CAR}/cmd_vel", {"linear.x": 3, "angular.z": np.nan}, "angular.z is nan"),
        (f"{CAR}/cmd_vel_stamped", {"header.frame_id": "moon", **moving}, "'moon'"),
        (f"{CAR}/ackermann_cmd", {"speed": np.inf}, "speed is inf"),
        (f"{CAR}/vehicle_control_cmd", {"throttle": 1, "steer": np.nan}, "steer is nan"),
        (f"{DRONE}/cmd_vel", {"linear": (3, -np.inf, 0)}, "linear.y is -inf"),
        (f"{DRONE}/cmd_vel_stamped", {"header.frame_id": "mars", **moving}, "'mars'"),
        (f"{DRONE}/goal_pose", {"header.frame_id": "venus"}, "'venus'"),
        (f"{DRONE}/vel_cmd_world_frame", {"twist.linear": (3, 0, np.nan)}, "twist.linear.z is nan"),
        ("/airsim_node/gimbal_angle_euler_cmd", {"camera_name": "none"}, "camera 'none'"),
    ]
    for topic, fields, cause in cases:
        system.ros.send(topic, fields)
        system.ros.wait(
            lambda t=topic, c=cause: any(t[1:] in line and c in line for line in system.log.splitlines())
        )
    system.step(10)
    assert system.ego.get_velocity().length() == 0
    assert true_matrix(system.drone)[:3, 3] == pytest.approx(START, abs=0.05)
