"""Tells when all drones are parked, so that a step need not wait for their physics."""

from collections.abc import Callable

from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.drone import Drone
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.samples import Kinematics
from carla_air_ros.aerial.state_publisher import StatePublisher
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.timing.time_map import Anchor

SETTLE_NS = 500_000_000  # of whole steps at rest. The rotors slow down, and a GPS's delay passes.


def _is_idle(drone: Drone) -> bool:
    state = drone.state
    is_at_rest = state.is_locked and not state.is_outdated
    return is_at_rest and drone.controller.command is None and not drone.has_sensor_subscribers


class Parking:
    """Whether all drones are parked: at rest, without a command, and with no reader of AirSim's time.

    AirSim locks a landed drone until its rotors lift it or a client teleports it. Neither wind nor a car can
    move it, so its physics may skip time. Cameras and poses follow the ticks, but the other sensors follow
    AirSim's clock.

    AirSim does not report another client's moves. They need API control, so a drone is not parked while
    another client has that. With the bridge's own API control, such a move shows when the drone lifts off.
    """

    def __init__(self, context: AerialContext, fleet: Fleet, publisher: StatePublisher) -> None:
        self._rpc, self._time_map = context.rpc, context.time_map
        self._fleet, self._publisher = fleet, publisher
        self._kinematics: list[Kinematics] = []  # before the last step
        self._rested_ns = self._skipped_ns = 0
        self.is_parked = False  # in the last step
        # The last tick, with AirSim's time as if none had been skipped. Any thread may read it.
        self.clocks: Anchor | None = None

    def _ask(self) -> list[Kinematics]:
        """The drones' physics as it is now. Empty if any drone cannot be parked."""
        rpc, drones = self._rpc, list(self._fleet)
        if not all(map(_is_idle, drones)) or self._publisher.has_time_subscribers:
            return []
        methods = ("simGetGroundTruthKinematics", "isApiControlEnabled")
        calls = rpc.send_all([(method, drone.state.spec.name) for drone in drones for method in methods])
        answers = [rpc.result_or_none(call) for call in calls]
        controls = zip(drones, answers[1::2], strict=True)
        is_taken = any(is_on and not drone.client.has_enabled_control for drone, is_on in controls)
        return [] if is_taken or None in answers else answers[::2]

    def skips_step(self, step_ns: int, run_during_tick: Callable[[], bool]) -> bool:
        """Whether the drones are parked in the coming step, and `run_during_tick` has taken its place."""
        before, self._kinematics = self._kinematics, self._ask()
        self._rested_ns = self._rested_ns + step_ns if before and before == self._kinematics else 0
        if self._rested_ns > SETTLE_NS and run_during_tick():
            self.is_parked = True
        else:
            self.end()
        return self.is_parked

    def end(self) -> None:
        """Note that the physics keeps pace with the ticks from now on."""
        if self.is_parked:
            self.is_parked = False
            self._time_map.level()

    def on_tick(self, last: AirTick | None, tick: AirTick) -> None:
        if self.is_parked and last is not None:
            self._skipped_ns += (tick.stamp_ns - last.stamp_ns) - (tick.air_ns - last.air_ns)
        self.clocks = Anchor(tick.air_ns + self._skipped_ns, tick.stamp_ns)
