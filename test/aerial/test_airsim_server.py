"""The aerial node against the ways of AirSim's server: its threads, moves, collisions and lost steps."""

import contextlib

import numpy as np
import pytest

from carla_air_ros.rpc import Connection
from support.proxy import Fault, Proxy
from support.ros import OK, ns, xyz
from support.system import DRONE, System, true_matrix, yaw

FIELD = np.array([400.0, 300.0, 0.0])
RIG = [{"type": "vehicle.audi.tt", "id": "ego_vehicle", "spawn_point": {"x": 400, "y": 300, "z": 0.1}}]
SANDBOX = {"ned_origin": (430, -310, 20), "options": ("--start-yaw", 35)}
FREE_YAW = (0, {"is_rate": True, "yaw_or_rate": 0.0})
POSE = {"X": 0.2, "Y": 0, "Z": 0, "Pitch": 0, "Roll": 0, "Yaw": 0}
CAMERA = {**POSE, "CaptureSettings": [{"ImageType": 0, "Width": 32, "Height": 24, "FOV_Degrees": 90}]}
UNSUPPORTED = 0


def drones(**kinds):
    return {
        "Vehicles": {
            name: {"VehicleType": kind, "X": 0, "Y": 4 * i, "Z": 0}
            for i, (name, kind) in enumerate(kinds.items())
        }
    }


@pytest.fixture(scope="module")
def running():
    with System(rig=RIG, settings={"ClockSpeed": 10}, sandbox=SANDBOX, lockstep=True) as system:
        system.drone = system.actor("airsim.drone")
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.ros.do("/reset_simulation")
    running.step(3)
    yield running
    running.ros.forget()


def position(system):
    return true_matrix(system.drone)[:3, 3]


def sink(system, ticks):
    for _ in range(ticks // 5):
        system.ros.send(f"{DRONE}/cmd_vel", {"linear.z": -1.0})
        system.step(5)


def test_a_reset_gives_the_player_starts_heading(system):
    system.place("SimpleFlight", (430, 310, 9), 100)
    system.step(2)
    system.ros.do("/reset_simulation")
    system.step()
    assert np.degrees(yaw(true_matrix(system.drone))) == pytest.approx(-35, abs=0.5)


def test_a_collision_has_the_stamp_of_its_tick_and_still_stops_the_physics(system):
    hits, odometry = (system.ros.listen(f"{DRONE}/{topic}") for topic in ("collision", "odometry"))
    system.place("SimpleFlight", (431, 312, 0.8))
    system.capture(odometry)
    sink(system, 30)
    lowest_m = min(m.pose.pose.position.z for m in odometry)
    first_on_ground = next(m for m in odometry if m.pose.pose.position.z < lowest_m + 5e-4)
    assert lowest_m < 0.1
    assert ns(hits[0]) == ns(first_on_ground) and len(hits) == 1
    assert xyz(hits[0].point) == pytest.approx((431, 312, 0), abs=0.03)
    physics = system.air("simGetGroundTruthKinematics", "")
    assert physics["position"]["z_val"] == pytest.approx(20 - 0.1, abs=0.03)
    assert physics["linear_velocity"]["z_val"] == 0


@pytest.mark.parametrize("ticks_later", [0, 1])
def test_a_collision_does_not_undo_a_teleport(system, ticks_later):
    system.place("SimpleFlight", (431, 312, 0.5), velocity=(0, 0, -2))
    system.step_until(lambda: position(system)[2] < 0.1)
    if ticks_later:
        system.step(ticks_later)
    system.place("SimpleFlight", (425, 303, 7), velocity=(0, 0, -0.2))
    system.step(4)
    assert position(system) == pytest.approx((425, 303, 7), abs=0.3)


def test_each_tick_gets_a_gps_fix_of_where_the_drone_was_then(system):
    late, true = (system.ros.listen(f"{DRONE}/{topic}") for topic in ("gps/gps", "global_gps"))
    system.place("SimpleFlight", (430, 310, 30), velocity=(9, -6, 0))
    system.step_until(lambda: len(late) > 40)
    fixes = [(fix, true.at(ns(fix))) for fix in late[-30:]]
    assert np.diff([ns(fix) for fix, _ in fixes]).max() < 51_000_000
    assert max(abs(fix.longitude - truth.longitude) for fix, truth in fixes) * 111319.5 < 0.02
    assert max(abs(fix.latitude - truth.latitude) for fix, truth in fixes) * 110574.3 < 0.02


def test_take_off_fails_when_the_drone_cannot_rise(system):
    system.place("SimpleFlight", (431, 312, 5))
    answer = system.ros.begin(f"{DRONE}/takeoff_trigger")
    system.step_until(lambda: system.air("isApiControlEnabled", "") and position(system)[2] > 5.1)
    system.air("enableApiControl", False, "")
    system.step(410)
    assert system.ros.wait(answer.done) and not answer.result().success


def test_a_name_that_would_end_unreal_is_refused(system):
    for name in ("simpleflight", "playerSTART", "none", "simpleflight_2"):
        result = system.ros.call("/spawn_entity", {"name": name, "uri": "airsim.drone"}).result
        assert result.result != OK and "ignores case" in result.error_message


def test_lost_physics_steps_are_made_up_with_cameras_a_gimbal_and_more_drones_than_threads():
    vehicles = {"SimpleFlight": {"VehicleType": "SimpleFlight", "Cameras": {"a": CAMERA, "b": CAMERA}}}
    sandbox = {**SANDBOX, "options": ("--lose-steps", 0.5)}
    settings = {"ClockSpeed": 3, "Vehicles": vehicles}
    with System(rig=RIG, settings=settings, sandbox=sandbox, lockstep=True, real_time_factor=0.0) as system:
        ros, names = system.ros, [f"extra_{i}" for i in range(5)]
        for i, name in enumerate(names):
            pose = {"initial_pose.pose.position": (410, 280 + 5 * i, 30)}
            ros.do("/spawn_entity", {"name": name, "uri": "airsim.drone", **pose})
        images, clocks = ros.listen(f"{DRONE}/a/Scene"), ros.listen("/airsim_node/time_reference")
        ros.wait(lambda: images)
        system.pause()
        del images[:], clocks[:]
        speeds_m_s = []
        for pitch in range(8):
            for name in names:
                ros.send(f"/airsim_node/{name}/cmd_vel", {"linear.x": 2.0})
            for camera in "ab":
                ros.send("/airsim_node/gimbal_angle_euler_cmd", {"camera_name": camera, "pitch": -pitch})
            last_ns = system.step(8)
            speeds_m_s.append([system.state(name).twist.linear.x for name in names])
        ros.wait(lambda: clocks.at(last_ns))
        skews_s = np.array([ns(m.time_ref) - ns(m) for m in clocks]) / 1e9
        assert len(images) > 40 and "lost AirSim" not in system.log
        assert abs(np.median(skews_s[-10:]) - np.median(skews_s[:10])) < 0.25  # of 1.6 s that were lost
        # A drone without a server thread obeys for 60 ms of each step, and a step lasts up to three ticks.
        fastest_m_s = np.sort(np.max(speeds_m_s, axis=0))
        assert fastest_m_s[0] > 2.0 * 60 / 150 and fastest_m_s[-2] > 1.5


def test_no_scan_of_a_drones_lidar_is_lost_when_a_step_lasts_as_long_as_a_scan():
    lidar = {"SensorType": 6, "Enabled": True, "PointsPerSecond": 2000}
    vehicles = {"SimpleFlight": {"VehicleType": "SimpleFlight", "Sensors": {"top": lidar}}}
    settings = {"ClockSpeed": 3, "Vehicles": vehicles}
    with System(
        rig=RIG, settings=settings, sandbox=SANDBOX, lockstep=True, fixed_delta_seconds=0.1
    ) as system:
        clouds = system.ros.listen(f"{DRONE}/lidar/top")
        system.ros.wait(lambda: clouds)
        system.pause()
        first_ns, last_ns = system.step(), system.step(60)
        system.play()
        system.ros.wait(lambda: ns(clouds[-1]) > last_ns)
        assert sum(first_ns < ns(cloud) <= last_ns for cloud in clouds) >= 52  # a scan takes 102 ms


def test_a_flood_of_commands_leaves_the_servers_threads_free_and_a_second_pilot_is_named():
    with System(rig=RIG, sandbox=SANDBOX) as system:
        ros = system.ros
        system.place("SimpleFlight", (430, 310, 60))
        for burst in range(20):
            for _ in range(10):
                ros.send(f"{DRONE}/cmd_vel", {"linear.x": burst % 3})
            system.run(0.05)
        system.run(
            3, lambda: ros.send(f"{DRONE}/cmd_vel_stamped", {"header.frame_id": "map", "twist.linear.y": 2})
        )
        assert system.air("simGetGroundTruthKinematics", "")["linear_velocity"]["y_val"] < -1.5
        assert "lost AirSim" not in system.log and "Something else" not in system.log

        ros.send(f"{DRONE}/goal_pose", {"pose.position": (430, 310, 60)})
        with contextlib.closing(Connection("127.0.0.1", system.sandbox.airsim_port, 30.0)) as keyboard:
            ros.wait(
                lambda: (
                    keyboard.call("moveByVelocity", 0.0, 0.0, 0.0, 0.02, *FREE_YAW, "") is None
                    or "A movement key in the simulator's window" in system.log
                )
            )


def test_a_move_that_never_gets_its_turn_does_not_stop_the_drones_topics():
    with (
        System(rig=RIG, sandbox=SANDBOX, start=False) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
    ):
        proxy.fault = Fault("moveByVelocity", request=lambda _: [])  # as if another pilot kept the lock
        system.start(host_port=proxy.airsim_port)
        odometry = system.ros.listen(f"{DRONE}/odometry")
        system.ros.send(f"{DRONE}/goal_pose", {"pose.position": (430, 310, 60)})
        system.ros.wait(
            lambda: (
                "has not answered moveByVelocity(SimpleFlight)" in system.log or "lost AirSim" in system.log
            )
        )
        del odometry[:]
        system.ros.wait(lambda: len(odometry) > 20)
        assert system.stop() == [0] and "lost AirSim" not in system.last_log


def test_a_drone_that_hovered_under_another_clients_control_still_hovers_after_the_bridge():
    with System(rig=RIG, settings={"ClockSpeed": 3}, sandbox=SANDBOX) as system:
        system.air("enableApiControl", True, "")
        system.place("SimpleFlight", (430, 310, 40))
        system.run(0.5)
        system.ros.send(f"{DRONE}/vel_cmd_world_frame", {})
        system.run(1.5)
        system.stop()
        until_ns = system.air("getMultirotorState", "")["timestamp"] + 3e9
        system.ros.wait(lambda: system.air("getMultirotorState", "")["timestamp"] > until_ns)
        assert system.air("simGetGroundTruthKinematics", "")["position"]["z_val"] == pytest.approx(-20, abs=2)


def test_a_px4_vehicle_is_published_but_never_commanded_or_stepped():
    with System(
        rig=RIG, settings=drones(Alpha="SimpleFlight", Px4="PX4Multirotor"), sandbox=SANDBOX
    ) as system:
        ros = system.ros
        assert xyz(ros.one("/airsim_node/Px4/odometry").pose.pose.position)[:2] == pytest.approx(
            (430, 306), abs=0.02
        )
        assert ros.one("/airsim_node/Px4/imu/imu").header.frame_id == "Px4"
        ros.send("/airsim_node/Px4/cmd_vel", {"linear.x": 1})
        ros.wait(lambda: "only its autopilot may command it" in system.log)
        answer = ros.call("/airsim_node/Px4/takeoff_trigger")
        assert not answer.success and "px4multirotor" in answer.message
        ros.do("/reset_simulation")
        assert system.air("isApiControlEnabled", "Alpha") and not system.air("isApiControlEnabled", "Px4")
        system.pause()
        result = ros.call("/step_simulation", {"steps": 1}).result
        assert result.result == UNSUPPORTED and "external autopilot" in result.error_message
        result = ros.call("/spawn_entity", {"name": "uav1", "uri": "airsim.drone"}).result
        assert result.result == UNSUPPORTED and "let the simulation play" in result.error_message
        assert not system.air("simIsPaused") and "Set ClockType to SteppableClock" in system.log
        system.stop()
        system.launch(lockstep=True)
        assert "Use lockstep:=false" in system.exits(2)
