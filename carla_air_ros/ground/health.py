"""What the ground node says in `diagnostics`."""

import collections
import time

from carla_air_ros.ground.actor_tracker import ActorTracker
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.tick_driver import TickDriver
from carla_air_ros.ros.diagnostics import TOO_SLOW, Level, StatusReport

WINDOW_REPORTS = 5
SLOW_SHARE = 0.9


class DiagnosticTask:
    """The ground node's part of `diagnostics`. The executor calls it once per second."""

    def __init__(self, context: GroundContext, driver: TickDriver, tracker: ActorTracker) -> None:
        self._context, self._driver, self._tracker = context, driver, tracker
        self._marks: collections.deque[tuple[float, float]] = collections.deque(maxlen=WINDOW_REPORTS)

    @property
    def stamp_ns(self) -> int:
        return self._context.tick.stamp_ns

    def diagnose(self) -> list[StatusReport]:
        if not self._driver.is_running:
            self._marks.clear()
        self._marks.append((time.monotonic(), self._context.tick.seconds))
        is_settled = len(self._marks) == WINDOW_REPORTS
        return [self._clock(is_settled), self._rig() if is_settled else StatusReport("rig", {})]

    def _clock(self, is_settled: bool) -> StatusReport:
        p, driver, node = self._context.parameters, self._driver, self._context.ros.node
        (wall_then, then_s), (wall_now, now_s) = self._marks[0], self._marks[-1]
        factor = (now_s - then_s) / (wall_now - wall_then) if wall_now > wall_then else 0.0
        warning, level = "", Level.WARN
        if driver.is_stalled:
            level = Level.ERROR
            warning = (
                f"CARLA at {p.host}:{p.port} answers, but makes no tick. Another client may have paused "
                "AirSim, or has ticked CARLA-Air, which then waits for it; end that client. If there is "
                "none, the server has dropped the bridge's stream; start the bridge again."
            )
        elif is_settled and node.count_publishers("clock") > 1:
            warning = "Another node publishes the clock too. End it, or give this bridge a namespace."
        elif p.ticks and not p.lockstep and is_settled and factor < SLOW_SHARE * p.real_time_factor:
            warning = (
                f"{TOO_SLOW}The world runs at {factor:.2f} times real time, and real_time_factor asks for "
                f"{p.real_time_factor:g}. Read fewer or smaller sensors, or raise fixed_delta_seconds."
            )
        values = {"real_time_factor": factor, "frame": self._context.tick.id, "paused": not driver.is_running}
        return StatusReport("clock", values, warning, level=level)

    def _rig(self) -> StatusReport:
        drones, warning = self._context.link.fleet_info.drones, ""
        unmatched = [
            frame for frame in [*self._context.ros.frame_names.unmatched] if frame.split("/")[0] not in drones
        ]
        if missing := self._tracker.missing_hosts():
            names = ", ".join(f"{spec.name} ({spec.type_id})" for spec in missing)
            warning = f"The rig's sensors wait for {names}. Spawn it, or check the id."
        elif unmatched:
            warning = f"No frame is called {', '.join(unmatched)}. Check frame_renames and external_frames."
        return StatusReport("rig", {}, warning)
