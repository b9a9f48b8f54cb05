"""The sandbox's attitude, rate and throttle calls, against responses that were measured on AirLib."""

import functools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sandbox.clients import FIELD, FREE_YAW, ORIGIN, rotation

from carla_air_ros.sandbox import rpc
from carla_air_ros.sandbox.air.airframe import STEP_NS, ZERO, Contact, State
from carla_air_ros.sandbox.air.attitude_calls import AttitudeCalls
from carla_air_ros.sandbox.air.calls import FlightCalls
from carla_air_ros.sandbox.air.fleet import Fleet
from carla_air_ros.sandbox.air.settings import load_settings
from carla_air_ros.sandbox.options import Options

MEASURED = np.genfromtxt(
    Path(__file__).parents[1] / "data/simpleflight_attitude_steps.csv",
    delimiter=",",
    names=True,
    deletechars="",
)
ANGLES, RATES, LONG_S = "moveByRollPitchYawThrottle", "moveByAngleRatesThrottle", 1e4
STAND_STILL = ("moveByVelocity", 0, 0, 0, LONG_S, *FREE_YAW)
# The calls that AirLib got, one each second. All but `take_off` begin in a hover, 150 m above the sea.
FLIGHTS = {
    "tilt": [(ANGLES, 0.2, -0.3, 0.8, 0.63, LONG_S)],
    "steep": [(ANGLES, 0, -0.9, 0, 0.95, LONG_S)],
    "throttle_0.8": [(ANGLES, 0, 0, 0, 0.8, LONG_S)],
    "throttle_1": [(ANGLES, 0.3, 0, 0, 1, LONG_S)],
    "throttle_0.04": [(ANGLES, 0.3, 0, 0, 0.04, LONG_S)],
    "rates": [(RATES, 0.3, -0.2, 0.5, 0.65, LONG_S)],
    "loop": [(RATES, 0, 4, 0, 0.6, LONG_S)],
    "yaw_rate": [("moveByRollPitchYawrateThrottle", -0.1, 0.15, -1, 0.6, LONG_S)],
    "height": [("moveByRollPitchYawZ", 0.1, 0, 0, -2, LONG_S)],
    "ends": [(ANGLES, 0, -0.3, 0, 0.7, 1.0)],
    "to_velocity": [(ANGLES, 0, -0.3, 0, 0.62, LONG_S), STAND_STILL],
    "disarm": [("armDisarm", False)],
    "take_off": [(ANGLES, 0, 0, 0, 0.55, LONG_S), (ANGLES, 0, 0, 0, 0.7, LONG_S)],
}
QUANTITIES = ("x", "y", "z", "vx", "vy", "vz", "p", "q", "r", "roll", "pitch", "yaw")


class SteppedDrone:
    """The default drone behind the sandbox's RPC methods, stepped by the test and not by the wall clock."""

    def __init__(self, height_m):
        empty = SimpleNamespace(scenery=SimpleNamespace(pieces=[]))
        self._fleet = Fleet(load_settings(None, 0), empty, np.array([0, 0, height_m]), Options())
        engine = SimpleNamespace(fleet=self._fleet)
        self._calls, self.drone = (
            rpc.calls_of(FlightCalls(engine), AttitudeCalls(engine)),
            self._fleet.find(""),
        )
        self.call("enableApiControl", True)

    def call(self, method, *arguments):
        self._calls["cancelLastTask"]("")
        self._calls[method](*arguments, "")

    def fly(self, seconds):
        states = []
        for _ in range(round(seconds * 1e9 / STEP_NS)):
            self._fleet.stamp_ns += STEP_NS
            self.drone.step(self._fleet.stamp_ns)
            states.append(self.drone.state)
        return states


@functools.cache
def response(name):
    """Each quantity at each physics step of one flight."""
    stepped = SteppedDrone(height_m=0.0 if name == "take_off" else 28.0)
    drone = stepped.drone
    if name == "take_off":
        stepped.fly(0.05)
        drone._pending_contact = Contact(1, "Ground", -1, (0, 0, -1), 0.0, ZERO, ZERO)
        stepped.fly(0.05)
    else:
        stepped.call(*STAND_STILL)
        stepped.fly(5)
        drone.place(State(drone.state.stamp_ns, ZERO, ZERO), ignore_collision=True)
    states = [drone.state]
    for call in FLIGHTS[name]:
        stepped.call(*call)
        states += stepped.fly(1)
    states += stepped.fly(2)
    rows = [(*state.position, *state.velocity, *state.body_rates, *state.angles) for state in states]
    return dict(zip(QUANTITIES, np.array(rows).T, strict=True))


@pytest.mark.parametrize("column", MEASURED.dtype.names[1:])
def test_a_response_follows_airlibs_within_5_percent_of_its_peak(column):
    name, quantity = column.rsplit(".", 1)
    values, measured = response(name)[quantity], MEASURED[column]
    error = abs(np.interp(MEASURED["t_s"], np.arange(len(values)) * STEP_NS / 1e9, values) - measured).max()
    assert error < 0.05 * max(abs(measured).max(), 0.02)


def test_the_server_takes_an_attitude_and_refuses_one_that_is_not_finite(sim):
    sim.hover_at(FIELD + (0, 0, 60), origin=ORIGIN)
    with pytest.raises(RuntimeError, match="not finite"):
        sim.air(RATES, 0, float("nan"), 0, 0.6, 1, "")
    sim.begin(ANGLES, 0.1, -0.2, 0.15, 0.62, LONG_S, "")
    sim.fly_for(1.5)
    angles = rotation(sim.state()["kinematics_estimated"]["orientation"]).as_euler("xyz")
    assert angles == pytest.approx([0.1, -0.2, 0.15], abs=0.03)
    assert sim.air(RATES, 0, 0, 0, 0.6, 0.05, "") is True


def test_control_and_arming_answer_as_on_airlib(sim):
    sim.over_a_tick("reset")
    calls = [
        ("isApiControlEnabled", False), ("armDisarm", True, False), ("armDisarm", False, False),
        ("enableApiControl", True, None), ("isApiControlEnabled", True), ("armDisarm", True, True),
        ("armDisarm", False, True), ("armDisarm", False, False), ("armDisarm", True, True),
        ("enableApiControl", False, None), ("isApiControlEnabled", False), (ANGLES, 0, 0, 0, 0.6, 0.1, True),
    ]  # fmt: skip
    assert [sim.air(*call[:-1], "") for call in calls] == [call[-1] for call in calls]
    assert not {"ready", "ready_message", "can_arm"} & set(sim.state())
