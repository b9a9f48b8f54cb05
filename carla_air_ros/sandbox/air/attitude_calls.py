"""AirSim's RPC calls that command a drone's attitude or body rates, with a throttle or a height."""

from collections.abc import Callable

from ..pose import finite
from . import flight
from .calls import Deferred, MoveCalls
from .simple_flight import AttitudeGoal


def _move_call(are_rates: tuple[bool, bool, bool], holds_height: bool) -> Callable[..., Deferred]:
    def call(
        self: MoveCalls, roll: float, pitch: float, yaw: float, throttle_or_z: float, seconds: float,
        vehicle: str,
    ) -> Deferred:  # fmt: skip
        roll, pitch, yaw, throttle_or_z = finite((roll, pitch, yaw, throttle_or_z), 4).tolist()
        goal, seconds = (
            AttitudeGoal((roll, pitch, yaw), throttle_or_z, are_rates, holds_height),
            float(seconds),
        )
        return self._fly(vehicle, lambda get_state: flight.hold_goal(get_state, goal, seconds))

    return call


class AttitudeCalls(MoveCalls):
    """The six calls, which differ only in what their numbers mean.

    On the wire the axes are forward, right and down. It is the official client that negates pitch and yaw.
    """

    moveByRollPitchYawThrottle = _move_call((False, False, False), holds_height=False)
    moveByRollPitchYawZ = _move_call((False, False, False), holds_height=True)
    moveByRollPitchYawrateThrottle = _move_call((False, False, True), holds_height=False)
    moveByRollPitchYawrateZ = _move_call((False, False, True), holds_height=True)
    moveByAngleRatesThrottle = _move_call((True, True, True), holds_height=False)
    moveByAngleRatesZ = _move_call((True, True, True), holds_height=True)
