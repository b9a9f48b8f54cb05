"""What the aerial node says in `diagnostics`."""

import collections

from carla_air_ros.aerial.session import Session
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.ros.diagnostics import StatusReport

WINDOW_REPORTS = 4
RATE_TOLERANCE = 0.05
MAX_GAP_M = 0.5
IMU_SHORTFALL = 0.9


class SessionDiagnostics:
    """The diagnostics of one session: its clocks, IMUs and poses. The executor calls it once per second."""

    def __init__(self, session: Session, imu_rate: float) -> None:
        self._session, self._imu_rate = session, imu_rate
        self._marks: collections.deque[tuple[AirTick, dict]] = collections.deque(maxlen=WINDOW_REPORTS)
        self._reports, self._lost_s, self._window_is_held = 0, 0.0, False

    def diagnose(self) -> list[StatusReport]:
        session, hold = self._session, self._session.hold_state
        first, last = session.publisher.first, session.publisher.last
        self._reports += 1
        if first is None or last is None:
            waiting = "No tick has come. Start the ground node in this namespace, or let the simulation play."
            return [StatusReport("clock", {}, waiting, is_logged=self._reports < 10)]
        imus = [imu.publisher for drone in session.fleet for imu in drone.imus]
        # The window must not mix two ways of running, nor span a pause in which the drones flew on.
        if hold.is_requested != self._window_is_held or (self._window_is_held and not hold.is_held):
            self._window_is_held = hold.is_requested
            self._marks.clear()
        self._marks.append(
            (last, {publisher: publisher.sent for publisher in imus if publisher.has_subscribers})
        )
        return [self._clock(first, last), self._imus(), self._poses()]

    def _spans_s(self) -> tuple[float, float]:
        """The window's length on AirSim's clock and on CARLA's. Both are zero until the window is full."""
        then, now = self._marks[0 if len(self._marks) == WINDOW_REPORTS else -1][0], self._marks[-1][0]
        return (now.air_ns - then.air_ns) / 1e9, (now.stamp_ns - then.stamp_ns) / 1e9

    def _clock(self, first: AirTick, last: AirTick) -> StatusReport:
        air_s, ground_s = self._spans_s()
        rate = air_s / ground_s if ground_s else 1.0
        skew_s = ((last.air_ns - first.air_ns) - (last.stamp_ns - first.stamp_ns)) / 1e9
        remedy = "Keep" if self._session.hold_state.refusal else "Use lockstep:=true, or keep"
        warning = (
            f"The drones' time runs at {rate:.2f} times the clock's, so their twists do not match their "
            f"motion. {remedy} real time with ClockSpeed and real_time_factor at 1."
        )
        if self._session.hold_state.is_held:
            warning = (
                f"AirSim's physics cannot keep to the steps: its time runs at {rate:.2f} times the clock's. "
                "Lower ClockSpeed in its settings, or free a processor core."
            )
        lost_before_s, self._lost_s = self._lost_s, self._session.physics.lost_s
        is_off = (
            self._lost_s > lost_before_s or abs(rate - 1) > RATE_TOLERANCE and abs(air_s - ground_s) > 0.1
        )
        return StatusReport("clock", {"skew_s": skew_s, "air_rate": rate}, warning if is_off else "")

    def _imus(self) -> StatusReport:
        air_s, before, now = self._spans_s()[0], self._marks[0][1], self._marks[-1][1]
        rates = {
            o.topic: (sent - before[o]) / air_s for o, sent in now.items() if o in before and air_s > 0.5
        }
        warning = ""
        if rates and min(rates.values()) < IMU_SHORTFALL * self._imu_rate:
            warning = (
                f"A drone's IMU gives {min(rates.values()):.0f} samples per second, short of "
                f"{self._imu_rate:g}. Lower imu_rate or AirSim's ClockSpeed, or free a processor core."
            )
        return StatusReport("imu", rates, warning)

    def _poses(self) -> StatusReport:
        gaps = {drone.state.name: drone.state.take_gap_m() for drone in self._session.fleet}
        warning = ""
        if parted := [name for name, gap_m in gaps.items() if gap_m > MAX_GAP_M]:
            warning = (
                f"The visible drone and its physics have parted: {', '.join(parted)}. CARLA-Air lifts a "
                "drone onto whatever is above it, and leaves it there. Fly higher than trees, signals and "
                "bridges. If it is on the ground, the key P in the simulator's window may have switched its "
                "collisions off. TF and images follow what is seen."
            )
        elif self._session.calibration.origin_in_map is None:
            warning = (
                "CARLA has no airsim.drone actor, so the NED origin is taken from AirSim's home point. "
                "Check that both ports belong to one CARLA-Air."
            )
        return StatusReport("poses", {f"{name} gap_m": gap_m for name, gap_m in gaps.items()}, warning)
