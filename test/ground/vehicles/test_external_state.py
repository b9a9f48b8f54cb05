"""`external_state`, fed by a plain ROS client. The oracle is a motion in closed form."""

import signal

import carla
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.ros import ns, xyz
from support.system import CAR, System, matrix, true_matrix

TICK_NS = 20_000_000
STATE, LOCKSTEP = f"{CAR}/external_state", f"{CAR}/external_lockstep"
MOUNT = {"x": 1.7, "y": -0.6, "z": 1.1, "roll": 10, "pitch": -25, "yaw": 40}
NOISE = {"noise_accel_stddev_x": 0.5, "noise_gyro_stddev_y": 0.2, "noise_gyro_bias_z": 0.3}
SENSORS = [
    {"type": "sensor.pseudo.odom", "id": "odometry"},
    {"type": "sensor.pseudo.speedometer", "id": "speedometer"},
    {"type": "sensor.other.imu", "id": "imu", "spawn_point": MOUNT},
    {"type": "sensor.other.imu", "id": "noisy", "spawn_point": MOUNT, **NOISE},
]
RIG = [
    {"type": "sensor.pseudo.objects", "id": "objects"},
    {"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": SENSORS},
]
QUICK = {
    "settings": {"ClockSpeed": 25},
    "fixed_delta_seconds": 0.02,
    "lockstep": True,
    "real_time_factor": 0.0,
}


def tumbling(t):
    """A pose that changes in all six degrees of freedom, high over the town."""
    pose = np.eye(4)
    pose[:3, 3] = (40 + 9 * t + 0.7 * t * t, -15 + 4 * np.sin(0.8 * t), 60 + np.cos(t))
    angles = (0.6 + 0.5 * t + 0.1 * t * t, 0.3 * np.sin(0.9 * t), 0.4 * np.cos(0.7 * t))
    pose[:3, :3] = Rotation.from_euler("ZYX", angles).as_matrix()
    return pose


def circling(t):
    pose = np.eye(4)
    pose[:3, 3] = (30 + 20 * np.sin(0.6 * t), 7 - 20 * np.cos(0.6 * t), 50 + 0.5 * t)
    pose[:3, :3] = Rotation.from_euler("z", 0.6 * t).as_matrix()
    return pose


def rates(path, t, h=1e-4):
    """Velocity, angular velocity and acceleration, in the body."""
    before, now, after = (path(t + k * h) for k in (-1, 0, 1))
    turn = Rotation.from_matrix(before[:3, :3].T @ after[:3, :3]).as_rotvec()
    back = now[:3, :3].T
    return (
        back @ (after - before)[:3, 3] / (2 * h),
        turn / (2 * h),
        back @ (after - 2 * now + before)[:3, 3] / h**2,
    )


def state(path, t, stamp_ns=0):
    velocity, rate, _ = rates(path, t)
    return {
        **{"header.stamp.sec": stamp_ns // 10**9, "header.stamp.nanosec": stamp_ns % 10**9},
        "pose.pose.position": tuple(path(t)[:3, 3]),
        "pose.pose.orientation": tuple(Rotation.from_matrix(path(t)[:3, :3]).as_quat()),
        **{"twist.twist.linear": tuple(velocity), "twist.twist.angular": tuple(rate)},
    }


@pytest.fixture(scope="module")
def running():
    with System(RIG, timeout=4.0, **QUICK) as system:
        system.pause()
        yield system


@pytest.fixture
def system(running):
    running.ros.do("/reset_simulation")
    running.step()
    yield running
    running.ros.call(LOCKSTEP, {"data": False})
    running.ros.forget()


def falls(system, role="ego_vehicle"):
    """Whether the simulator's physics has the car, which is in the air."""
    system.step(2)
    return system.actor(role).get_acceleration().z == pytest.approx(-9.81, abs=0.01)


def test_every_output_shows_the_state_of_its_own_tick(system):
    ros, ticks = system.ros, 150
    names = ("odometry", "speedometer", "imu", "noisy", "vehicle_status")
    odometry, speeds, imu, noisy, status = heard = [ros.listen(f"{CAR}/{name}") for name in names]
    objects = ros.listen("/carla/objects")
    start_ns = system.step_until(lambda: all(heard) and objects)
    for k in range(1, ticks + 1):
        ros.send(STATE, state(tumbling, k * 0.02, start_ns + k * TICK_NS))
        if k % 50 == 0:
            last_ns = system.step(50)
    ros.wait(lambda: all(messages.at(last_ns) for messages in (odometry, imu, noisy, status, objects)))

    car = system.actor()
    assert true_matrix(car) == pytest.approx(tumbling(ticks * 0.02), abs=1e-4)
    assert car.get_velocity().length() == car.get_angular_velocity().length() == 0
    ros.wait(lambda: speeds[-1].data == pytest.approx(rates(tumbling, ticks * 0.02)[0][0], abs=1e-4))
    mount = np.linalg.inv(true_matrix(car)) @ true_matrix(system.actor("imu"))
    errors = []
    for message in odometry[-ticks:]:
        t = (ns(message) - start_ns) / 1e9
        velocity, rate, acceleration = rates(tumbling, t)
        assert matrix(message.pose.pose) == pytest.approx(tumbling(t), abs=1e-4)
        assert xyz(message.twist.twist.linear) == pytest.approx(velocity, abs=1e-4)
        assert xyz(message.twist.twist.angular) == pytest.approx(rate, abs=1e-4)
        assert xyz(objects.at(ns(message)).objects[0].twist.linear) == pytest.approx(
            tumbling(t)[:3, :3] @ velocity, abs=1e-4
        )
        if t > 0.07:  # the accelerations need four states
            in_map = xyz(status.at(ns(message)).acceleration.linear)
            assert in_map == pytest.approx(tumbling(t)[:3, :3] @ acceleration, abs=0.01)
            _, rate, acceleration = rates(lambda t: tumbling(t) @ mount, t)
            force = acceleration + (tumbling(t) @ mount)[:3, :3].T @ (0, 0, 9.81)
            exact, rough = imu.at(ns(message)), noisy.at(ns(message))
            assert xyz(exact.angular_velocity) == pytest.approx(rate, abs=1e-4)
            assert xyz(exact.linear_acceleration) == pytest.approx(force, abs=0.01)
            parts = ("linear_acceleration", "angular_velocity")
            errors.append([xyz(getattr(rough, part)) - xyz(getattr(exact, part)) for part in parts])
    assert np.std(errors, axis=0).ravel() == pytest.approx((0.5, 0, 0, 0, 0.2, 0), rel=0.2, abs=1e-6)
    assert np.mean(errors, axis=0)[1] == pytest.approx((0, 0, -0.3), abs=0.06)


def test_a_feed_that_stops_coasts_and_then_gives_its_velocity_to_the_physics(system):
    odometry, imu = system.ros.listen(f"{CAR}/odometry"), system.ros.listen(f"{CAR}/imu")
    system.step_until(lambda: odometry and imu)
    system.ros.send(STATE, state(circling, 0.0))
    last_ns = system.step(26)  # the state's own tick, and command_timeout
    assert true_matrix(system.actor()) == pytest.approx(circling(0.5), abs=1e-4)
    mount = np.linalg.inv(circling(0.5)) @ true_matrix(system.actor("imu"))
    force = rates(lambda t: circling(t) @ mount, 0.5)[2] + mount[:3, :3].T @ (0, 0, 9.81)
    assert xyz(system.ros.wait(lambda: imu.at(last_ns)).linear_acceleration) == pytest.approx(force, abs=1e-3)
    assert falls(system)
    velocity = system.actor().get_velocity()
    assert (velocity.x, -velocity.y) == pytest.approx((12 * np.cos(0.3), 12 * np.sin(0.3)), abs=0.05)


def test_a_late_state_is_carried_forward_to_the_tick(system):
    now_ns = system.step(5)
    system.ros.send(STATE, state(circling, 0.0, now_ns - 3 * TICK_NS))
    system.step()
    assert true_matrix(system.actor()) == pytest.approx(circling(0.08), abs=1e-4)


@pytest.mark.parametrize(
    "fault",
    [
        {"header.frame_id": "utm"},
        {"child_frame_id": "trailer"},
        {"twist.twist.linear.x": float("nan")},
        {"header.stamp.sec": 1_800_000_000},
        {"header.stamp.nanosec": 1},
    ],
)
def test_a_bad_state_moves_nothing(system, fault):
    system.step_until(lambda: system.now_ns() > 10**9)
    system.ros.send(STATE, {**state(circling, 0.0), **fault})
    system.step()
    assert system.actor().get_location().z < 10
    system.ros.wait(lambda: "external_state: dropped a message" in system.log)


def test_a_reset_ends_the_feed(system):
    system.ros.send(STATE, state(circling, 0.0))
    system.step()
    system.ros.do("/reset_simulation")
    system.place("ego_vehicle", (3, 4, 30))
    assert falls(system)


def test_lockstep_is_refused_while_a_sensor_has_one_of_its_topics(system):
    request = {"type": "sensor.other.gnss", "id": "external_control", "attach_to": system.actor().id}
    spawned = system.ros.call("/carla/spawn_object", request)
    refusal = system.ros.call(LOCKSTEP, {"data": True})
    assert system.ros.call("/carla/destroy_object", {"id": spawned.id}).success
    assert not refusal.success and "a sensor called external_control" in refusal.message


def test_in_lockstep_a_tick_brings_its_pedals_and_waits_for_its_state(system):
    ros = system.ros
    assert ros.call(LOCKSTEP, {"data": True}).success
    assert "another model" in ros.call(LOCKSTEP, {"data": True}).message
    asked, starts = ros.listen(f"{CAR}/external_control"), ros.listen(f"{CAR}/external_start")
    for k, throttle in enumerate((0.25, 0.75, 0.75, 0.5), 1):
        if k != 3:
            ros.send(f"{CAR}/vehicle_control_cmd", {"throttle": throttle})
        if k == 4:
            system.place("ego_vehicle", (11, -5, 2), 30)
        before_ns, step = system.now_ns(), ros.begin("/step_simulation", {"steps": 1})
        ros.wait(lambda k=k: len(asked) == k)
        assert (asked[-1].throttle, ns(asked[-1])) == (throttle, pytest.approx(before_ns + TICK_NS, abs=5))
        assert system.now_ns() == before_ns and not step.done()
        ros.send(STATE, state(tumbling, k, ns(asked[-1])))
        ros.wait(lambda step=step, before_ns=before_ns: step.done() and system.now_ns() > before_ns)
        assert true_matrix(system.actor()) == pytest.approx(tumbling(k), abs=1e-4)
    ros.wait(lambda: len(starts) == 2)
    assert xyz(starts[1].pose.pose.position) == pytest.approx((11, -5, 2))
    ros.send(f"{CAR}/enable_autopilot", {"data": True})
    ros.wait(lambda: "the autopilot cannot drive" in system.log)
    assert falls(system)  # nobody answers
    assert "no state came in 4 s" in system.log


def test_another_clients_car_gets_its_physics_back_after_a_kill_and_on_exit():
    with System([], start=False, command_timeout=1e6) as system:
        car = system.spawn("vehicle.tesla.model3", (0, 0, 40), role_name="hero")

        def hold_at(height_m):
            state = {"pose.pose.position": (0, 0, height_m)}
            system.ros.wait(
                lambda: (
                    system.ros.send("/carla/hero/external_state", state) or car.get_location().z == height_m
                )
            )

        system.start()
        hold_at(5000)
        system.stop(signal.SIGKILL)
        assert car.get_velocity() == carla.Vector3D()
        system.start()
        system.ros.wait(lambda: car.get_velocity().z < -1)
        hold_at(6000)
        assert system.stop() == [0]
        system.ros.wait(lambda: car.get_velocity().z < -1)
