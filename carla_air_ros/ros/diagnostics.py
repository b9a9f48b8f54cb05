"""`diagnostics`: each topic's rate and drops, and whatever else a node has to say of its health."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.clock import Clock, ClockType

from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.ros.publisher import LazyPublisher

PERIOD_S = 1.0
LOG_PERIOD_S = 30.0


class StatusReport(NamedTuple):
    """The status of one subject. A `warning` says what is wrong and what to do about it."""

    subject: str
    values: dict[str, Any]
    warning: str = ""
    is_logged: bool = False  # elsewhere, so that it need not be again


class Diagnostics:
    """The publisher of `diagnostics`. It runs by the wall clock, so a pause does not stop it."""

    def __init__(
        self, group: EndpointGroup, hardware_id: str, diagnose: Callable[[], list[StatusReport]]
    ) -> None:
        self._ros, self._hardware_id, self._diagnose = group.ros, hardware_id, diagnose
        self._publisher = group.create_publisher("diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
        self._counts: dict[LazyPublisher, tuple[int, int]] = {}
        self._counted_at = time.monotonic()
        self.stamp_ns = 0
        group.ros.node.create_timer(PERIOD_S, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _topics(self) -> StatusReport:
        now = time.monotonic()
        counts = {publisher: (publisher.sent, publisher.dropped) for publisher in [*self._ros.publishers]}
        values, dropping = {}, []
        for publisher, (sent, dropped) in counts.items():
            sent_before, dropped_before = self._counts.get(publisher, (0, 0))
            if sent + dropped and "/_" not in publisher.topic:
                values[publisher.topic] = (
                    f"{(sent - sent_before) / (now - self._counted_at):.1f} Hz, {dropped} dropped"
                )
            if dropped > dropped_before:
                dropping.append(publisher.topic)
        self._counts, self._counted_at = counts, now
        remedy = "End any suspended subscriber, read less, or use lockstep:=true, in which the world waits."
        return StatusReport(
            "topics", values, f"Samples were dropped on {', '.join(dropping)}. {remedy}" if dropping else ""
        )

    def _report(self) -> None:
        subjects = [*self._diagnose(), self._topics()]
        for report in subjects:
            if report.warning and not report.is_logged:
                self._ros.log.warn(report.warning, key=report.subject, period_s=LOG_PERIOD_S)
        if self._publisher.has_subscribers:
            status = [self._status(report) for report in subjects]
            self._publisher.publish({"header": {"stamp": stamp_of(self.stamp_ns)}, "status": status})

    def _status(self, report: StatusReport) -> dict:
        return {
            "level": DiagnosticStatus.WARN if report.warning else DiagnosticStatus.OK,
            "name": f"{self._ros.node.get_name()}: {report.subject}",
            "message": report.warning or "OK",
            "hardware_id": self._hardware_id,
            "values": [
                {"key": key, "value": f"{v:.4f}" if isinstance(v, float) else str(v)}
                for key, v in report.values.items()
            ],
        }
