"""Which calls one drone's commands become, and when each command ends. The test moves the drone itself."""

import math

import pytest

from carla_air_ros.aerial import flight_controller
from carla_air_ros.aerial.drone_client import DroneClient
from carla_air_ros.aerial.drone_state import DroneState
from carla_air_ros.aerial.flight_controller import FlightController
from carla_air_ros.aerial.flight_state import FlightState, FlightStateEstimator
from carla_air_ros.aerial.guidance import Setpoint
from carla_air_ros.aerial.hold import HoldState
from carla_air_ros.aerial.moves import MoveSender
from carla_air_ros.aerial.server_threads import ServerThreads
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.geo import Fix, Geography
from carla_air_ros.parameters import AerialParameters
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.rig.settings import DroneSpec
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.timing.history import History

STEP_S, STEP_NS = 0.05, 50_000_000
TAKING_CONTROL = ["isApiControlEnabled", "enableApiControl", "armDisarm"]


class Flight:
    """A controller whose drone is held at a height of 10 m, and whose `command_timeout` is four ticks."""

    def __init__(self, server, journal):
        self.hold, self._history, self.tick_id = HoldState(), History(8), 0
        self.hold.request(True)
        home = Fix(0.0, 0.0, 0.0)
        self.drone = DroneState(DroneSpec("Alpha 1", Pose(), [], []), "Alpha_1", home, Geography(home))
        self.drone.origin_in_map = (100.0, 20.0, 1.0)
        moves = MoveSender(server.rpc, ServerThreads(server.rpc, 1), pytest.fail)
        self.client = DroneClient(self.drone, server.rpc, moves, journal)
        self.controller = self.new_controller()
        self.tick()

    def new_controller(self):
        parameters = AerialParameters(command_timeout=4 * STEP_S)
        return FlightController(self.drone, self.client, self.hold, self._history, parameters, 1.0)

    def tick(self, height_m=10.0, climb_m_s=0.01, **vehicles):
        self.tick_id += 1
        self.drone.motion = self.drone.physics = Motion(Pose((0.0, 0.0, height_m)), (0.0, 0.0, climb_m_s))
        self.drone.placed, time_ns = None, self.tick_id * STEP_NS
        self._history.add(self.tick_id, AirTick(self.tick_id, time_ns, time_ns, vehicles))
        self.controller.on_tick(time_ns / 1e9, STEP_S)

    def step(self, **state):
        """One lockstep step. Returns the commanded velocity in NED, if any."""
        move = self.controller.next_move(STEP_S)
        self.controller.after_step()
        self.tick(**state)
        return move and move[1:4]


@pytest.fixture
def flight(server):
    server.answers |= {
        "isApiControlEnabled": False,
        "simGetCollisionInfo": {"time_stamp": 0},
        "getMultirotorState": {"timestamp": 123},
    }
    journal = RecoveryJournal("test", "", pytest.fail)
    yield Flight(server, journal)
    journal.close(is_settled=True)


def teleports_ned(server):
    positions = [call[1]["position"] for call in server.take_calls() if call[0] == "simSetKinematics"]
    return [pytest.approx((p["x_val"], p["y_val"], p["z_val"])) for p in positions]


def test_a_drone_without_a_command_is_left_alone(server, flight):
    assert flight.step() is None
    flight.client.release_control()
    assert server.take_calls() == []


def test_a_free_drones_command_is_sent_at_once_in_ned_and_only_once(server, flight):
    flight.hold.request(False)
    flight.controller.send_velocity_once(Setpoint((1.0, 2.0, 3.0), math.radians(40)), 0.2)
    assert flight.controller.is_order_due
    move = flight.controller.first_move()
    assert server.take_methods() == TAKING_CONTROL and not flight.controller.is_order_due
    yaw_mode = {"is_rate": True, "yaw_or_rate": pytest.approx(-40)}
    assert move == ("moveByVelocity", 1.0, -2.0, -3.0, 0.2, 0, yaw_mode)
    flight.tick()
    assert flight.controller.next_move() is None


def test_a_held_drones_command_waits_for_the_step_and_ends_before_it(server, flight):
    flight.controller.send_velocity_once(Setpoint((1.0, 2.0, 3.0)), STEP_S)
    assert server.take_calls() == [] and not flight.controller.is_order_due
    assert 0 < flight.controller.next_move(STEP_S)[4] < STEP_S
    flight.tick()
    assert flight.step() is None


@pytest.mark.parametrize("had_control", [False, True])
def test_control_is_taken_once_and_left_as_it_was_found(server, flight, had_control):
    for has_control in (had_control, True):
        server.answers["isApiControlEnabled"] = has_control
        flight.controller.stop()
        flight.step()
    taking = [method for method in TAKING_CONTROL if not (had_control and method == "enableApiControl")]
    assert server.take_methods() == [*taking, "isApiControlEnabled"]
    flight.client.release_control()
    giving_back = [] if had_control else [("enableApiControl", False, "Alpha 1")]
    assert server.take_calls() == [("cancelLastTask", "Alpha 1"), *giving_back]


def test_a_velocity_is_kept_until_its_timeout_and_then_the_drone_stops_for_3_s(flight):
    flight.controller.keep_velocity(lambda: Setpoint((2.0, 0.5, 0.0)))
    assert [flight.step() for _ in range(65)] == [(2.0, -0.5, 0.0)] * 4 + [(0.0, 0.0, 0.0)] * 60 + [None]


def test_the_latest_command_wins_and_the_replaced_one_fails(flight):
    taking_off = flight.controller.take_off()
    assert flight.step()[2] < 0
    landing = flight.controller.land()
    assert taking_off.result(0) == (False, "a newer command replaced this command") and not landing.done()
    assert flight.step()[2] > 0


def test_a_take_off_succeeds_only_when_the_drone_hovers_3_m_higher(flight):
    done = flight.controller.take_off()
    for height_m, climb_m_s in ((11.5, 0.0), (13.0, 1.0), (13.4, 0.0)):
        flight.step(height_m=height_m, climb_m_s=climb_m_s)
        assert not done.done()
    flight.step(height_m=13.03)
    assert done.result(0).success and flight.step() is not None


def test_a_take_off_that_does_not_rise_fails_after_20_s(flight):
    done = flight.controller.take_off()
    while not done.done() and flight.tick_id < 1000:
        flight.step()
    assert not done.result(0).success and flight.tick_id * STEP_S == pytest.approx(20.1, abs=0.06)


def test_a_landing_ends_after_a_contact_and_not_while_the_drone_hangs_in_the_air(flight):
    done = flight.controller.land()
    for _ in range(40):
        flight.step()
    assert not done.done()
    flight.drone.is_blocked = True
    for _ in range(9):
        flight.step(height_m=2.0)
    assert not done.done()
    for _ in range(3):
        flight.step(height_m=2.0)
    assert done.result(0).success and flight.step() is None


def test_only_a_users_goal_counts_as_unreached(flight):
    flight.controller.go_to(Pose((0.0, 0.0, 14.0)))
    assert flight.controller.has_unreached_goal
    flight.step(height_m=13.9)
    assert not flight.controller.has_unreached_goal
    flight.controller.place(Motion(Pose((0.0, 0.0, 50.0))))
    flight.step()
    assert not flight.controller.has_unreached_goal


def test_a_teleport_ends_the_moves_and_clears_a_collision_first(server, flight):
    flight.controller.place(Motion(Pose((103.0, 24.0, 6.0))))
    order = ["cancelLastTask", "simGetCollisionInfo", "simSetKinematics", "getMultirotorState"]
    assert server.take_methods() == order
    assert flight.drone.fresh_after_air_ns == 123


@pytest.mark.parametrize("contact_tick, teleports", [(1, 1), (3, 2)])
def test_a_teleport_right_after_a_collision_is_repeated_after_the_step(
    server, flight, contact_tick, teleports
):
    flight.tick()
    flight.tick()
    server.answers["simGetCollisionInfo"] = {"time_stamp": contact_tick * STEP_NS}
    flight.controller.place(Motion(Pose((103.0, 24.0, 6.0))))
    flight.step()
    flight.step()
    assert teleports_ned(server) == [(3.0, -4.0, -5.0)] * teleports


def test_a_carried_drone_is_teleported_around_each_step_until_its_vehicle_goes(server, flight):
    for x in (110.0, 110.5):
        flight.tick(car=Pose((x, 27.0, 0.0)))
    flight.controller.attach_to("car", Pose((0.0, 0.0, 3.0)))
    flight.step()
    assert teleports_ned(server) == [(11.0, -7.0, -2.0)] * 2
    assert flight.step() == (0.0, 0.0, 0.0)
    assert teleports_ned(server) == [] and flight.drone.carried is None


def test_detaching_does_not_end_another_command(flight):
    landing = flight.controller.land()
    flight.controller.detach()
    assert not landing.done()


def test_a_drone_with_an_external_autopilot_is_neither_commanded_nor_teleported(server, flight):
    flight.drone.spec.vehicle_type = "px4multirotor"
    for command in (flight.controller.take_off, lambda: flight.controller.place(Motion(Pose()))):
        with pytest.raises(BadInput, match="only its autopilot"):
            command()
    assert flight.step() is None and server.take_calls() == []


def flight_states(flight):
    """The states from now on, without repeats."""
    states = []
    flight.controller.listener.on_tick = lambda _, state: (
        states[-1:] == [state.value] or states.append(state.value)
    )
    return states


def test_a_take_off_during_the_fall_from_the_spawn_point_climbs_3_m_above_that_point(server, flight):
    drone = flight.drone
    drone.start = Pose((0.0, 0.0, 12.0))
    drone.motion = drone.physics = Motion(
        Pose((0.0, 0.0, 7.0)), (0.0, 0.0, -9.0), acceleration=(0.0, 0.0, -9.0)
    )
    flight.controller = FlightController(
        drone, flight.client, flight.hold, History(8), AerialParameters(), 1.0
    )
    states = flight_states(flight)
    flight.controller.on_tick(0.0, STEP_S)
    done = flight.controller.take_off()
    flight.step(height_m=10.0)
    assert not done.done()
    flight.step(height_m=15.0)
    assert done.result(0).success and states == ["falling", "flying"]


def test_a_drone_has_landed_once_it_has_stood_for_a_while(flight):
    states = flight_states(flight)
    flight.tick(climb_m_s=0.0)  # as directly after a teleport
    flight.tick()
    assert states == ["flying"]
    for _ in range(5):
        flight.tick(climb_m_s=0.0)
    flight.tick(climb_m_s=0.4)
    assert states == ["flying", "landed", "flying"]


def test_a_large_groups_command_makes_no_call_before_the_tick(server, flight, monkeypatch):
    monkeypatch.setattr(flight_controller, "TICK_WAIT_S", 60.0)
    flight.hold.request(False)
    flight.controller.leave_sending_to_tick()
    flight.controller.send_velocity_once(Setpoint((1.0, 2.0, 3.0)), STEP_S)
    assert server.take_calls() == [] and not flight.controller.is_order_due
    assert flight.controller.next_move()[1:4] == (1.0, -2.0, -3.0)


def test_a_drone_that_is_first_seen_at_its_terminal_speed_is_falling(flight):
    estimator = FlightStateEstimator(flight.drone)
    flight.drone.motion = flight.drone.physics = Motion(Pose((0.0, 0.0, 12.0)), (0.0, 0.0, -8.0))
    estimator.update(1.0, is_commanded=False)
    assert estimator.state is FlightState.FALLING


def test_a_drone_that_has_had_no_tick_counts_its_take_off_from_the_last_tick_of_the_world(flight):
    for _ in range(500):
        flight.tick()
    flight.controller = flight.new_controller()
    done = flight.controller.take_off()
    flight.step()
    assert not done.done()
