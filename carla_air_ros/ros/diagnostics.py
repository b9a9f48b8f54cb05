"""`diagnostics`: each topic's rate and drops, and whatever else a node has to say of its health."""

import collections
import enum
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.clock import Clock, ClockType

from carla_air_ros.ros.drops import DropCause
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.ros.publisher import LazyPublisher

PERIOD_S = 1.0
LOG_PERIOD_S = 30.0
# The start of every warning that a sound run may give on a slow computer.
TOO_SLOW = "Too slow: "
USE_LOCKSTEP = "You can also use lockstep:=true, in which each tick waits for the drones and the sensors."
# A sensor's first samples are often late. Lateness is logged once it has lasted for this many reports.
LATE_REPORTS = 3


class Level(enum.Enum):
    """How bad a warning is."""

    WARN = DiagnosticStatus.WARN  # some data is late, missing or doubtful
    ERROR = DiagnosticStatus.ERROR  # no data comes: the simulator is absent or stalled


class StatusReport(NamedTuple):
    """The status of one subject. A `warning` says what was seen and what to do. Without one, all is well."""

    subject: str
    values: dict[str, Any]
    warning: str = ""
    is_logged: bool = False  # elsewhere, so that it need not be again
    level: Level = Level.WARN
    lockstep_helps: bool = False  # `Diagnostics` then offers lockstep, if the user can turn it on


class TimeMode(NamedTuple):
    """How the world's time advances, as far as a node knows."""

    bridge_ticks: bool = False
    is_stepped: bool = False  # in lockstep, or paused and stepped by a client
    step_refusal: str = ""  # why the drones cannot be stepped, if so

    @property
    def can_turn_on_lockstep(self) -> bool:
        return self.bridge_ticks and not self.is_stepped and not self.step_refusal


class Diagnostics:
    """The publisher of `diagnostics`. It runs by the wall clock, so a pause does not stop it."""

    def __init__(
        self,
        group: EndpointGroup,
        hardware_id: str,
        diagnose: Callable[[], list[StatusReport]],
        time_mode: Callable[[], TimeMode],
    ) -> None:
        self._ros, self._hardware_id = group.ros, hardware_id
        self._diagnose, self._time_mode = diagnose, time_mode
        self._publisher = group.create_publisher("diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
        self._sent: dict[LazyPublisher, int] = {}
        self._counted_at = time.monotonic()
        self._reports_in_a_row: dict[DropCause, int] = {}
        self.stamp_ns = 0
        group.ros.node.create_timer(PERIOD_S, self.report, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def report(self) -> None:
        """Log the warnings that are due, and publish the status of every subject."""
        subjects = [self._with_lockstep(report) for report in self._diagnose()]
        for report in subjects:
            if report.warning and not report.is_logged:
                self._ros.log.warn(report.warning, key=report.subject, period_s=LOG_PERIOD_S)
        publishers = [*self._ros.publishers]
        subjects.append(StatusReport("topics", self._rates(publishers), self._warn_of_drops(publishers)))
        if self._publisher.has_subscribers:
            status = [self._status(report) for report in subjects]
            self._publisher.publish({"header": {"stamp": stamp_of(self.stamp_ns)}, "status": status})

    def _with_lockstep(self, report: StatusReport) -> StatusReport:
        if report.warning and report.lockstep_helps and self._time_mode().can_turn_on_lockstep:
            return report._replace(warning=f"{report.warning} {USE_LOCKSTEP}")
        return report

    def _rates(self, publishers: list[LazyPublisher]) -> dict[str, str]:
        now, sent = time.monotonic(), {publisher: publisher.sent for publisher in publishers}
        rates = {
            publisher.topic: f"{(count - self._sent.get(publisher, 0)) / (now - self._counted_at):.1f} Hz, "
            f"{publisher.drops.total} dropped"
            for publisher, count in sent.items()
            if count + publisher.drops.total and "/_" not in publisher.topic
        }
        self._sent, self._counted_at = sent, now
        return rates

    def _warn_of_drops(self, publishers: list[LazyPublisher]) -> str:
        """Log one warning for each cause of the drops since the last report, and return them all."""
        topics: dict[DropCause, list[str]] = collections.defaultdict(list)
        for publisher in publishers:
            for cause in publisher.drops.take_recent():
                topics[cause].append(publisher.topic)
        self._reports_in_a_row = {cause: self._reports_in_a_row.get(cause, 0) + 1 for cause in topics}
        warnings = []
        for cause, names in topics.items():
            text = f"Samples were dropped on {', '.join(names)}, because {cause.seen}. {cause.remedy}"
            if cause.is_too_slow:
                text = self._with_lockstep(StatusReport("", {}, TOO_SLOW + text, lockstep_helps=True)).warning
            if not cause.is_too_slow or self._reports_in_a_row[cause] >= LATE_REPORTS:
                # By its remedy, because what was seen may hold numbers that change.
                self._ros.log.warn(text, key=cause.remedy, period_s=LOG_PERIOD_S)
            warnings.append(text)
        return " ".join(warnings)

    def _status(self, report: StatusReport) -> dict:
        return {
            "level": report.level.value if report.warning else DiagnosticStatus.OK,
            "name": f"{self._ros.node.get_name()}: {report.subject}",
            "message": report.warning or "OK",
            "hardware_id": self._hardware_id,
            "values": [
                {"key": key, "value": f"{v:.4f}" if isinstance(v, float) else str(v)}
                for key, v in report.values.items()
            ],
        }
