"""`diagnostics`: each topic's rate and drops, and whatever else a node has to say of its health."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from rclpy.clock import Clock, ClockType

from carla_air_ros.messages.fields import stamp_of
from carla_air_ros.messages.hub import Group
from carla_air_ros.messages.outlet import Outlet

PERIOD_S = 1.0
LOG_PERIOD_S = 30.0
_OK, _WARN = b"\x00", b"\x01"


class Health(NamedTuple):
    """One subject. A `warning` says what is wrong and what to do about it."""

    subject: str
    values: dict[str, Any]
    warning: str = ""
    is_logged: bool = False  # elsewhere, so that it need not be again


class Diagnostics:
    """Runs by the wall clock, so that it goes on while the simulation is paused or lost."""

    def __init__(self, group: Group, hardware_id: str, examine: Callable[[], list[Health]]) -> None:
        self._hub, self._hardware_id, self._examine = group.hub, hardware_id, examine
        self._outlet = group.outlet("diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
        self._counts: dict[Outlet, tuple[int, int]] = {}
        self._counted_at = time.monotonic()
        self.stamp_ns = 0
        group.hub.node.create_timer(PERIOD_S, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _topics(self) -> Health:
        now = time.monotonic()
        counts = {outlet: (outlet.sent, outlet.dropped) for outlet in [*self._hub.outlets]}
        values, dropping = {}, []
        for outlet, (sent, dropped) in counts.items():
            sent_before, dropped_before = self._counts.get(outlet, (0, 0))
            if sent + dropped and "/_" not in outlet.topic:
                values[outlet.topic] = (
                    f"{(sent - sent_before) / (now - self._counted_at):.1f} Hz, {dropped} dropped"
                )
            if dropped > dropped_before:
                dropping.append(outlet.topic)
        self._counts, self._counted_at = counts, now
        remedy = "End any suspended subscriber, read less, or use lockstep:=true, in which the world waits."
        return Health(
            "topics", values, f"Samples were dropped on {', '.join(dropping)}. {remedy}" if dropping else ""
        )

    def _report(self) -> None:
        subjects = [*self._examine(), self._topics()]
        for health in subjects:
            if health.warning and not health.is_logged:
                self._hub.warn(health.warning, key=health.subject, period_s=LOG_PERIOD_S)
        if self._outlet.wanted:
            status = [self._status(health) for health in subjects]
            self._outlet.send({"header": {"stamp": stamp_of(self.stamp_ns)}, "status": status})

    def _status(self, health: Health) -> dict:
        return {
            "level": _WARN if health.warning else _OK,
            "name": f"{self._hub.node.get_name()}: {health.subject}",
            "message": health.warning or "OK",
            "hardware_id": self._hardware_id,
            "values": [
                (key, f"{v:.4f}" if isinstance(v, float) else str(v)) for key, v in health.values.items()
            ],
        }
