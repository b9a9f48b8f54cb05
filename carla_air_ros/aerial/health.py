"""What the aerial node says in `diagnostics`."""

import collections
from typing import NamedTuple

from carla_air_ros.aerial.session import Session
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.link.ends import AerialEnd
from carla_air_ros.link.protocol import TickMode
from carla_air_ros.ros.diagnostics import TOO_SLOW, StatusReport
from carla_air_ros.ros.publisher import LazyPublisher
from carla_air_ros.timing.time_map import Anchor

WINDOW_REPORTS = 4
RATE_TOLERANCE = 0.05
MAX_GAP_M = 0.5
IMU_SHORTFALL = 0.9
_IF_VISIBLE_IS_ABOVE = (
    "The visible drone is higher. CARLA-Air lifts a drone onto whatever is above it, so fly higher than "
    "trees, signals and bridges. If the drone stands on the ground, the key P in the simulator's window may "
    "have switched its collisions off."
)
_IF_VISIBLE_IS_HELD_BACK = (
    "An object blocks the visible drone, but not its physics. Move the drone to a free place with "
    "set_entity_state."
)


class _Mark(NamedTuple):
    """What one report saw: the last tick, the samples that each IMU had sent, and when that tick came."""

    tick: Anchor
    imu_samples: dict[LazyPublisher, int]
    wall_s: float


class SessionDiagnostics:
    """The diagnostics of one session: its clocks, IMUs and poses. The executor calls it once per second."""

    def __init__(self, session: Session, link: AerialEnd, imu_rate: float, clock_speed: float) -> None:
        self._session, self._link, self._imu_rate, self._clock_speed = session, link, imu_rate, clock_speed
        self._marks: collections.deque[_Mark] = collections.deque(maxlen=WINDOW_REPORTS)
        self._reports, self._lost_s, self._window_is_held = 0, 0.0, False
        self._reports_ahead = 0  # in a row, in which CARLA's time has gained on the wall's

    def diagnose(self) -> list[StatusReport]:
        session, hold = self._session, self._session.hold_state
        first, last = session.publisher.first, session.parking.clocks
        self._reports += 1
        if first is None or last is None:
            return [self._without_ticks()]
        imus = [imu.publisher for drone in session.fleet for imu in drone.imus]
        # The window must not mix two ways of running, nor span a pause in which the drones flew on.
        if hold.is_requested != self._window_is_held or (self._window_is_held and not hold.is_held):
            self._window_is_held = hold.is_requested
            self._marks.clear()
        sent = {imu: imu.sent + imu.withheld for imu in imus if imu.has_subscribers}  # a fault is no slowness
        self._marks.append(_Mark(last, sent, session.ticked_at))
        return [self._clock(first, last), self._imus(), self._poses()]

    def _without_ticks(self) -> StatusReport:
        if not self._link.has_ground:
            text = "No ground node runs in this namespace, so no tick has come. Start the ground node."
            return StatusReport("clock", {}, text, is_logged=self._reports < 10)
        text = "The ground node has sent no tick yet. The ground node's own status says why."
        if self._session.tick_mode is not None:
            text = "The drones have no topics until their origin in map is measured."
        return StatusReport("clock", {}, text, is_logged=True)

    def _spans_s(self) -> tuple[float, float]:
        """The window's length on AirSim's clock and on CARLA's. Both are zero until the window is full."""
        then, now = self._marks[0 if len(self._marks) == WINDOW_REPORTS else -1].tick, self._marks[-1].tick
        return (now.air_ns - then.air_ns) / 1e9, (now.stamp_ns - then.stamp_ns) / 1e9

    def _wall_span_s(self) -> float:
        return max(self._marks[-1].wall_s - self._marks[0].wall_s, 1e-3)  # read apart from the ticks

    def _clock(self, first: AirTick, last: Anchor) -> StatusReport:
        air_s, ground_s = self._spans_s()
        rate = air_s / ground_s if ground_s else 1.0
        skew_s = ((last.air_ns - first.air_ns) - (last.stamp_ns - first.stamp_ns)) / 1e9
        lost_before_s, self._lost_s = self._lost_s, self._session.physics.lost_s
        is_held = self._session.hold_state.is_held
        has_lost_steps = is_held and self._lost_s > lost_before_s
        is_off = has_lost_steps or (abs(rate - 1) > RATE_TOLERANCE and abs(air_s - ground_s) > 0.1)
        self._reports_ahead = self._reports_ahead + 1 if is_off and ground_s > self._wall_span_s() else 0
        warning = self._clock_warning(rate, air_s, ground_s, is_held) if is_off else ""
        return StatusReport(
            "clock", {"skew_s": skew_s, "air_rate": rate}, warning, lockstep_helps=not is_held
        )

    @property
    def _faster_airsim(self) -> str:
        """What the user can do to give AirSim more time."""
        lower = " Or lower ClockSpeed in AirSim's settings." if self._clock_speed > 1 else ""
        return f"Free a processor core.{lower}"

    def _clock_warning(self, rate: float, air_s: float, ground_s: float, is_held: bool) -> str:
        if is_held:
            return (
                f"{TOO_SLOW}AirSim's physics cannot keep to the steps, and its time runs at {rate:.2f} times "
                f"the clock's. {self._faster_airsim}"
            )
        seen = (
            f"The drones' time runs at {rate:.2f} times the clock's, so their twists do not match their "
            "motion."
        )
        wall_s = self._wall_span_s()
        if self._clock_speed != 1:
            return f"{seen} ClockSpeed is {self._clock_speed:g} in AirSim's settings. Set it to 1."
        is_followed, factor = self._session.tick_mode is TickMode.FOLLOWED, self._session.real_time_factor
        if not is_followed and factor != 1:
            return f"{seen} real_time_factor is {factor:g}. Set it to 1."
        if abs(air_s - wall_s) > abs(ground_s - wall_s):
            pace = f"AirSim runs at {air_s / wall_s:.2f} times wall time."
            return f"{TOO_SLOW}{seen} {pace} {self._faster_airsim}"
        pace = f"CARLA runs at {ground_s / wall_s:.2f} times wall time."
        if is_followed and 0 < self._reports_ahead < WINDOW_REPORTS:
            return ""  # late ticks that arrive together look fast, until they have left the window
        if is_followed:
            slow = TOO_SLOW if ground_s < wall_s else ""
            return f"{slow}{seen} {pace} Make whatever ticks the world keep to real time."
        return f"{TOO_SLOW}{seen} {pace} Read fewer sensors, or free a processor core."

    def _imus(self) -> StatusReport:
        air_s, before, now = self._spans_s()[0], self._marks[0].imu_samples, self._marks[-1].imu_samples
        rates = {
            o.topic: (sent - before[o]) / air_s for o, sent in now.items() if o in before and air_s > 0.5
        }
        warning = ""
        if rates and min(rates.values()) < IMU_SHORTFALL * self._imu_rate:
            topic = min(rates, key=rates.__getitem__)
            warning = (
                f"{topic} has {rates[topic]:.0f} samples per second, and imu_rate is {self._imu_rate:g}."
            )
            if self._session.checker.has_failed_since("getImuData", self._marks[0].wall_s):
                warning = f"{warning} Calls of getImuData have failed, and the log says how."
            else:
                warning = f"{TOO_SLOW}{warning} {self._faster_airsim} A lower imu_rate also helps."
        return StatusReport("imu", rates, warning)

    def _poses(self) -> StatusReport:
        gaps = {drone.state.name: drone.state.take_gap() for drone in self._session.fleet}
        warning = ""
        if parted := {name: gap for name, gap in gaps.items() if gap.distance_m > MAX_GAP_M}:
            widest = max(parted.values())
            warning = (
                f"The visible drone and its physics have parted by {widest.distance_m:.1f} m: "
                f"{', '.join(parted)}. TF and images follow the visible drone. "
                f"{_IF_VISIBLE_IS_ABOVE if widest.is_above else _IF_VISIBLE_IS_HELD_BACK}"
            )
        elif self._session.calibration.lacks_actor:
            warning = (
                "CARLA has no airsim.drone actor, so the NED origin is taken from AirSim's home point. "
                "Check that both ports belong to one CARLA-Air."
            )
        return StatusReport("poses", {f"{name} gap_m": gap.distance_m for name, gap in gaps.items()}, warning)
