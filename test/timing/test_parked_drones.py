"""Steps skip the physics of parked drones, until anyone moves a drone or reads AirSim's time.

A proxy counts the bridge's calls: a whole step calls `simContinueForTime`, and a parked step does not.
"""

import contextlib

import numpy as np
import pytest

from carla_air_ros.rpc import Connection
from support.proxy import HOST, Proxy
from support.ros import SUCCEEDED, kind, ns, xyz
from support.system import DRONE, System

pytestmark = pytest.mark.xdist_group("parked drones")

STEP_NS = 50_000_000
MOUNT = {"X": 0.2, "Y": 0, "Z": 0, "Roll": 0, "Pitch": 0, "Yaw": 0}
NOSE = {**MOUNT, "CaptureSettings": [{"ImageType": 0, "Width": 32, "Height": 24}]}
SETTINGS = {
    "ClockSpeed": 3,
    "Wind": {"X": 3, "Y": 1, "Z": 0},
    "Vehicles": {"SimpleFlight": {"VehicleType": "SimpleFlight", "Cameras": {"nose": NOSE}}},
}
ORIGIN = (400.0, 300.0, 0.5)  # in CARLA's axes, so that the drone lands at once
CLIMB = ("moveByVelocity", 0.0, 0.0, -2.0, 60.0, 0, {"is_rate": True, "yaw_or_rate": 0.0}, "")


def pose_ned(north, east, down):
    position = {"x_val": north, "y_val": east, "z_val": down}
    return {"position": position, "orientation": {"w_val": 1.0, "x_val": 0.0, "y_val": 0.0, "z_val": 0.0}}


def at_rest(pose):
    rates = ("linear_velocity", "angular_velocity", "linear_acceleration", "angular_acceleration")
    return pose | dict.fromkeys(rates, pose_ned(0.0, 0.0, 0.0)["position"])


class World:
    """A paused system, the bridge's calls to AirSim, and another AirSim client."""

    def __init__(self, system, proxy, other):
        self.system, self.ros, self.proxy, self.other, self._methods = system, system.ros, proxy, other, []
        proxy.change_calls = self._note

    def _note(self, method, arguments):
        self._methods.append(method)
        return [(method, arguments)]

    def whole_steps(self, ticks):
        """For each of some steps, whether it has waited for the physics."""
        found = []
        for _ in range(ticks):
            self._methods.clear()
            self.ros.do("/step_simulation", {"steps": 1})
            found.append("simContinueForTime" in self._methods)
        return found

    def park(self):
        assert any(self.whole_steps(1) == [False] for _ in range(200))
        assert not any(self.whole_steps(20))

    def air_ns(self):
        return self.other.call("getMultirotorState", "")["timestamp"]

    def down_m(self, name=""):
        return self.other.call("simGetGroundTruthKinematics", name)["position"]["z_val"]

    def keeps_pace(self, ticks=12):
        """Whether these steps are whole, with no time made up. A stall of the machine may spoil a few."""
        start_ns, skews_ns = self.air_ns(), []
        for tick in range(1, ticks + 1):
            assert self.whole_steps(1) == [True]
            skews_ns.append(self.air_ns() - start_ns - tick * STEP_NS)
        return abs(np.median(skews_ns)) < 10_000_000

    def put_down(self, name=""):
        """End the other client's flight."""
        self.other.call("cancelLastTask", name)
        self.other.call("enableApiControl", False, name)
        self.other.call("simSetKinematics", at_rest(pose_ned(0.0, 0.0, 0.3)), True, name)

    def land(self, drone=DRONE):
        landing = self.ros.goal(f"{drone}/land")
        self.system.step_until(landing.done)
        landing.ends(SUCCEEDED)

    def listen(self, topic):
        """Subscribe, and return once the bridge knows of it. Only a step can show that."""
        heard = self.ros.listen(topic)
        self.system.step_until(lambda: heard, most_ticks=2000)
        return heard


@pytest.fixture(scope="module")
def shared_world():
    sandbox = {"options": ["--ned-origin", *ORIGIN]}
    with (
        System(rig="empty", settings=SETTINGS, sandbox=sandbox, start=False, lockstep=True) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
        contextlib.closing(Connection(HOST, system.sandbox.airsim_port, 30.0)) as other,
    ):
        system.start(host_port=proxy.airsim_port)
        system.pause()
        yield World(system, proxy, other)
        system.stop()
        assert not other.call("simIsPaused")


@pytest.fixture
def world(shared_world):
    shared_world.ros.forget()
    shared_world.park()
    return shared_world


def test_a_parked_drone_has_its_odometry_and_image_at_each_tick_and_is_held_between_steps(world):
    odometry, images = world.listen(f"{DRONE}/odometry"), world.listen(f"{DRONE}/nose/Scene")
    start_ns = world.system.step()
    assert not any(world.whole_steps(20))
    assert world.other.call("simIsPaused")
    end_ns = world.system.catch_up()
    for heard in (odometry, images):
        world.ros.wait(lambda heard=heard: heard.at(end_ns))
        assert len({ns(message) for message in heard if ns(message) > start_ns}) == 20
    assert xyz(odometry[-1].pose.pose.position) == pytest.approx((400, -300, 0.1), abs=0.2)


def test_skipped_time_is_neither_skew_nor_a_warning(world):
    health = world.ros.listen("/diagnostics")

    def clocks():
        return [s for message in health for s in message.status if s.name == "airsim_node: clock"]

    def step_until_reports(count):
        while len(clocks()) < count:
            world.whole_steps(1)

    step_until_reports(4)  # a whole window
    world.listen("/airsim_node/time_reference")
    step_until_reports(len(clocks()) + 1)
    skews_s = [float(value.value) for status in clocks() for value in status.values if value.key == "skew_s"]
    assert {status.level for status in clocks()} == {b"\x00"} and np.ptp(skews_s) < 0.1


@pytest.mark.parametrize(
    "topic",
    [
        f"{DRONE}/magnetometer/magnetometer",
        "/airsim_node/time_reference",
        pytest.param(f"{DRONE}/altimeter/barometer", marks=pytest.mark.long),
        pytest.param(f"{DRONE}/environment", marks=pytest.mark.long),
    ],
)
def test_a_reader_of_airsims_time_gets_whole_steps_from_its_first_message_on(world, topic):
    heard = world.listen(topic)
    assert world.keeps_pace()
    end_ns = world.system.catch_up()
    world.ros.wait(lambda: heard.at(end_ns))
    assert np.median(np.diff([ns(message) for message in heard])) == pytest.approx(STEP_NS, abs=10)


def test_the_imu_and_the_gps_have_true_stamps_from_their_first_messages_on(world):
    for _ in range(2):  # the second time, the IMU's last stamp is from before the skipped time
        world.ros.forget()
        world.park()
        clock = world.listen("/clock")
        start_ns = world.system.catch_up()
        imu, gps = world.ros.listen(f"{DRONE}/imu/imu"), world.ros.listen(f"{DRONE}/gps/gps")
        while not world.whole_steps(1)[0]:
            start_ns = world.system.catch_up()
        world.system.step_until(lambda imu=imu, gps=gps: len(imu) > 20 and len(gps) > 6)
        imu_ns, gps_ns = (np.array([ns(message) for message in heard]) for heard in (imu, gps))
        assert np.diff(imu_ns).min() > 0 and imu_ns[0] > start_ns - 10_000_000
        # A fix is 0.2 s old, and has the stamp of a tick.
        assert np.diff(gps_ns).min() > 0 and gps_ns[0] > start_ns - 6 * STEP_NS
        assert gps_ns[-1] in {ns(message) for message in clock}


@pytest.mark.parametrize(
    "calls, rise_m",
    [([("armDisarm", True, ""), ("takeoff", 20.0, "")], 0.1), ([CLIMB], 0.4)],
    ids=["takeoff", "unarmed move"],
)
def test_another_clients_flight_has_whole_steps_from_its_start(world, calls, rise_m):
    ground_m = world.down_m()
    world.other.call("enableApiControl", True, "")
    assert all(world.whole_steps(14))  # for longer than a drone needs to count as parked
    for call in calls:
        world.other.send(*call)
        world.other.call("ping")
    assert world.keeps_pace() and world.down_m() < ground_m - rise_m
    world.put_down()


@pytest.mark.parametrize(
    "method, state_of",
    [("simSetVehiclePose", dict), pytest.param("simSetKinematics", at_rest, marks=pytest.mark.long)],
)
def test_a_drone_that_another_client_lifts_falls_from_the_next_step_on(world, method, state_of):
    world.other.call(method, state_of(pose_ned(1.0, 2.0, -9.0)), True, "")
    start_ns = world.air_ns()
    assert world.keeps_pace()
    # Drag, and the rotors of a drone that is armed, take a little from a free fall.
    assert world.down_m() + 9.0 == pytest.approx(
        9.81 / 2 * ((world.air_ns() - start_ns) / 1e9) ** 2, rel=0.25
    )
    world.put_down()


def test_another_clients_reset_ends_the_parking(world):
    reset = world.other.send("reset")
    while world.other.unanswered:  # it needs a tick
        world.whole_steps(1)
    assert reset.exception() is None and world.keeps_pace(6)


def test_a_command_flies_at_once_and_a_landing_parks_the_drone_again(world):
    ground_m = world.down_m()
    world.ros.send(f"{DRONE}/cmd_vel", {"linear.z": 1.5})
    assert world.keeps_pace(8) and world.down_m() < ground_m - 0.2
    world.land()
    world.park()
    # The bridge still has API control, so only the drone's motion shows another client's move.
    assert world.other.call("isApiControlEnabled", "")
    ground_m = world.down_m()
    world.other.send(*CLIMB)
    assert any(world.whole_steps(1) == [True] for _ in range(200))
    assert world.keeps_pace() and world.down_m() < ground_m - 0.4
    world.put_down()


def test_a_refused_unpausing_makes_a_whole_step(world):
    def refuse(method, arguments):
        return world._note("noSuchCall" if [method, *arguments] == ["simPause", False] else method, arguments)

    world.proxy.change_calls = refuse
    try:
        assert world.keeps_pace(4)
    finally:
        world.proxy.change_calls = world._note


def test_with_several_drones_all_must_be_parked(world):
    place = {"initial_pose.pose.position": (405.0, -300.0, 0.6), "initial_pose.pose.orientation.w": 1.0}
    resource = (
        "uri"
        if hasattr(kind("simulation_interfaces/srv/SpawnEntity").Request, "uri")
        else "entity_resource.uri"
    )
    world.ros.do("/spawn_entity", {"name": "second", resource: "airsim.drone", **place})
    assert world.keeps_pace(14)
    world.land("/airsim_node/second")
    world.park()
    world.other.call("simSetVehiclePose", pose_ned(0.0, 0.0, -5.0), True, "second")
    assert world.keeps_pace(6)
    world.put_down("second")


def test_a_drone_that_another_client_adds_is_found_within_two_simulated_seconds(world):
    world.other.send("simAddVehicle", "third", "simpleflight", pose_ned(0.0, 8.0, -3.0), "")
    world.other.call("ping")
    assert any(world.whole_steps(1) == [True] for _ in range(48)) and world.keeps_pace(6)
