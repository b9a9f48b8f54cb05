"""Decides how far each step advances AirSim's physics. It needs neither ROS nor a simulator."""

from carla_air_ros.timing.time_map import Anchor

PHYSICS_STEP_NS = 3_000_000
# Later steps make up for time that the physics lost. Each is at most this many ticks long.
LONGEST_SPAN_TICKS = 3
MAX_LAG_NS = 500_000_000  # a greater lag is given up


class StepPlanner:
    """Keeps AirSim's clock level with CARLA's over many steps.

    A step lasts a whole number of physics steps. So that the rounding errors do not add up, each step aims
    at the total time since a reference tick.
    """

    def __init__(self) -> None:
        self._reference: Anchor | None = None
        self.lost_ns = 0  # the lag that was given up

    def restart(self) -> None:
        """Forget the reference tick, because the physics has run freely or is about to."""
        self._reference = None

    def target_air_ns(self, air_ns: int, last: Anchor | None, step_ns: int) -> int:
        """The time that AirSim should have at the coming tick, given its time now and the last tick."""
        if last is None:
            return air_ns + step_ns
        reference, is_first = self._reference or last, self._reference is None
        lag_ns = reference.air_ns + last.stamp_ns - reference.stamp_ns - air_ns
        limit_ns = 2 * step_ns + 3 * PHYSICS_STEP_NS if is_first else max(MAX_LAG_NS, 2 * step_ns)
        if abs(lag_ns) > limit_ns:
            self.lost_ns += 0 if is_first else abs(lag_ns)  # a lag before the first step is not a step's loss
            reference, lag_ns = Anchor(air_ns, last.stamp_ns), 0
        self._reference = reference
        return air_ns + min(step_ns + lag_ns, LONGEST_SPAN_TICKS * step_ns)
