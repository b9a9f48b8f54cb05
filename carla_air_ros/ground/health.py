"""What the ground node says in `diagnostics`."""

import collections
import math
import time
from typing import NamedTuple

from carla_air_ros.ground.actor_tracker import ActorTracker
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.tick_driver import TickDriver
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.ros.diagnostics import TOO_SLOW, Level, StatusReport
from carla_air_ros.timing.waits import Wait

WINDOW_REPORTS = 5
SLOW_SHARE = 0.9
# A call that stays unanswered for so many reports shows a frozen server, and not a frozen bridge.
SILENT_REPORTS, OVERDUE_S = 3, 0.3
EXTERNAL_CAMERAS = "external"  # the first part of their frames' names
_PASSIVE_REMEDY = "Start or resume the client that ticks the world, because this bridge is passive."
_WAITED_FOR = {
    Wait.COMMANDS: "commands to the ego vehicles. Send each one a command at every tick, or set "
    "synchronous_mode_wait_for_vehicle_control_command:=false.",
    Wait.EXTERNAL_STATE: "a car's external state. Make the model answer sooner, or end the model.",
    Wait.AERIAL_NODE: "the aerial node. If that node warns of AirSim's replies, see those warnings. If not, "
    "read fewer of the drones' sensors.",
}


class _Mark(NamedTuple):
    """What one report saw: the wall time, the simulation time, and the ticks' waits so far."""

    wall_s: float
    simulation_s: float
    waits_s: dict[Wait, float]


class DiagnosticTask:
    """The ground node's part of `diagnostics`. The executor calls it once per second."""

    def __init__(self, context: GroundContext, driver: TickDriver, tracker: ActorTracker) -> None:
        self._context, self._driver, self._tracker = context, driver, tracker
        self._marks: collections.deque[_Mark] = collections.deque(maxlen=WINDOW_REPORTS)
        self._pauses, self._was_running = 0, True
        self._asked_at: collections.deque[float | None] = collections.deque([None], SILENT_REPORTS + 1)

    @property
    def stamp_ns(self) -> int:
        return self._context.tick.stamp_ns

    def diagnose(self) -> list[StatusReport]:
        pauses_before, self._pauses = self._pauses, self._driver.pauses
        was_running, self._was_running = self._was_running, self._driver.is_running
        if not (was_running and self._was_running) or self._pauses != pauses_before:
            self._marks.clear()
        self._marks.append(_Mark(time.monotonic(), self._context.tick.seconds, self._driver.waits.totals_s()))
        is_settled = len(self._marks) == WINDOW_REPORTS
        return [self._clock(is_settled), self._rig() if is_settled else StatusReport("rig", {})]

    def _clock(self, is_settled: bool) -> StatusReport:
        p, driver = self._context.parameters, self._driver
        then, now = self._marks[0], self._marks[-1]
        span_s = (now.wall_s - then.wall_s) or math.inf
        factor = (now.simulation_s - then.simulation_s) / span_s
        shares = {wait: (now.waits_s[wait] - then.waits_s[wait]) / span_s for wait in Wait}
        values = {"real_time_factor": factor, "frame": self._context.tick.id, "paused": not driver.is_running}
        self._asked_at.append(asked_at := self._context.connection.ownership.asked_at)
        silent_s = 0.0 if asked_at is None else now.wall_s - asked_at
        if asked_at is not None and len(set(self._asked_at)) == 1:
            self._marks.clear()
            silence = (
                f"CARLA at {p.host}:{p.port} has not answered for {silent_s:.0f} s. Check the simulator and "
                "the network."
            )
            return StatusReport("clock", values, silence, level=Level.ERROR)
        if not p.ticks and is_settled and factor == 0:  # a script may well stand still, so it is not logged
            remedy = _PASSIVE_REMEDY if p.passive else "End the client that has paused the simulator."
            standstill = f"No tick has come for {span_s:.0f} s. {remedy}"
            return StatusReport("clock", values, standstill, is_logged=True)
        if driver.is_stalled:
            stall = (
                f"CARLA at {p.host}:{p.port} answers, but makes no tick. End any other client that has "
                "paused AirSim or ticked CARLA. If there is no such client, start the bridge again. To tick "
                "from a script, start the bridge with passive:=true."
            )
            return StatusReport("clock", values, stall, level=Level.ERROR)
        pace = pace_warning(p, factor, shares) if silent_s < OVERDUE_S else ""
        warning = (self._second_clock() or pace) if is_settled else ""
        return StatusReport("clock", values, warning)

    def _second_clock(self) -> str:
        node = self._context.ros.node
        names = [info.node_name for info in node.get_publishers_info_by_topic("clock")]
        if len(names) < 2:
            return ""
        if set(names) == {node.get_name()}:
            return (
                "ROS lists a second bridge that publishes the clock. End that bridge, or give it another "
                "namespace. A bridge that was killed stays listed for about 20 s, and does no harm."
            )
        others = ", ".join(sorted(set(names) - {node.get_name()}))
        return f"The node {others} publishes the clock too. End that node, or give it another namespace."

    def _rig(self) -> StatusReport:
        drones, warnings = self._context.link.fleet_info.drones, []
        if missing := self._tracker.missing_hosts():
            names = ", ".join(f"{spec.name} ({spec.type_id})" for spec in missing)
            warnings.append(
                f"The rig's sensors wait for {names}, which is not in the world. Spawn it with that type and "
                "role_name, or correct the rig."
            )
        # A drone has no topics before the aerial node has found it.
        if unused := [end for end in self._context.ros.qos.unused() if drones or "/airsim_node/" not in end]:
            warnings.append(f"There is no {', and no '.join(unused)}. Check the topics in qos_overrides.")
        # The aerial node publishes the frames of the drones and of the external cameras.
        aerial = {*drones, EXTERNAL_CAMERAS}
        if unmatched := sorted(
            f for f in [*self._context.ros.frame_names.unmatched] if f.split("/")[0] not in aerial
        ):
            warnings.append(
                f"No frame is called {', '.join(unmatched)}. Check frame_renames and external_frames."
                + (
                    ""
                    if drones
                    else " The frames of drones are not known before the aerial node has found them."
                )
            )
        return StatusReport("rig", {}, " ".join(warnings))


def pace_warning(p: GroundParameters, factor: float, waited_shares: dict[Wait, float]) -> str:
    """The warning for a world that runs at `factor` times real time, if it should run faster."""
    if not p.ticks or p.lockstep or factor >= SLOW_SHARE * p.real_time_factor:
        return ""
    seen = f"The world runs at {factor:.2f} times real time, but real_time_factor is {p.real_time_factor:g}."
    wait, share = max(waited_shares.items(), key=lambda item: item[1])
    if share > (1 - factor / p.real_time_factor) / 2:  # it explains most of the lost time
        slow = "" if wait is Wait.COMMANDS else TOO_SLOW
        return f"{slow}{seen} For {share:.0%} of the time, the ticks waited for {_WAITED_FOR[wait]}"
    remedy = "lower real_time_factor" if p.real_time_factor > 1 else "raise fixed_delta_seconds"
    return f"{TOO_SLOW}{seen} Reduce the load on the bridge and the simulator, or {remedy}."
