"""The page's texts: the clock, the real-time factor, the warnings, and the answers to commands."""

import collections
import contextlib
import html
import time
from collections.abc import Iterator

import viser
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.qos import QoSProfile
from std_msgs.msg import String

from carla_air_ros.client.decoding import raw_stamp_ns
from carla_air_ros.client.node import GROUND_NODE
from carla_air_ros.errors import BridgeError
from carla_air_ros.ros.fields import BadInput, decode_message
from carla_air_ros.tools.view.subscriptions import Subscriptions

REPORT_LIFE_S, NOTICE_LIFE_S = 5.0, 20.0  # nodes report once per second
MOST_NOTICES, MOST_WARNINGS, MOST_CHARACTERS = 3, 4, 600
_QUEUED = QoSProfile(depth=20)
_CLOCK_STYLE = "padding:0 .75em .6em;font-size:.85em;font-variant-numeric:tabular-nums;white-space:nowrap"
_MESSAGES_STYLE = "position:fixed;left:16px;bottom:12px;max-width:min(36em,55vw);pointer-events:none"
_MESSAGE_STYLE = (
    "width:fit-content;margin-top:6px;padding:6px 12px;border-radius:4px;font-size:.85em;"
    "overflow-wrap:anywhere;box-shadow:0 1px 4px #0004;background:"
)
_NOTICE_COLOUR, _WARNING_COLOUR = "#fff", "#ffec99"


def _box(text: str, colour: str) -> str:
    """Every text from the ROS graph passes here. viser would run it, both as HTML and as Markdown."""
    shown = text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"
    return f'<div style="{_MESSAGE_STYLE}{colour}">{html.escape(shown)}</div>'


class Status:
    """The clock line of the panel, and the messages in the corner of the scene."""

    def __init__(self, gui: viser.GuiApi, subscriptions: Subscriptions, absence: str) -> None:
        """`absence` is the warning for a bridge that is not there."""
        self._subscriptions, self._absence = subscriptions, absence
        self._clock_line, self._messages = gui.add_html(""), gui.add_html("")
        self._time_ns: int | None = None
        self._clock_values: dict[str, str] = {}
        self._clock_reported_at = 0.0
        self._warnings: dict[str, tuple[str, float]] = {}  # by subject, each with the time of its end
        self._notices: collections.deque[tuple[str, float]] = collections.deque(maxlen=MOST_NOTICES)

    @property
    def is_paused(self) -> bool:
        return self._clock_values.get("paused") == "True"

    def tell(self, sentence: str) -> None:
        """Show the outcome of something that the user has done."""
        self._notices.append((sentence, time.monotonic() + NOTICE_LIFE_S))

    def mention_pause(self) -> None:
        if self.is_paused:
            self.tell("The simulation is paused. Press Play to let the vehicle move.")

    def warn(self, subject: str, sentence: str, life_s: float = REPORT_LIFE_S) -> None:
        self._warnings[subject] = (sentence, time.monotonic() + life_s)

    @contextlib.contextmanager
    def reading(self, topic: str) -> Iterator[None]:
        """Turn a message that cannot be shown into a warning. Any node may publish anything."""
        try:
            yield
        except (BadInput, BridgeError) as error:
            self.warn(topic, f"The view cannot show {topic}: {error}.", NOTICE_LIFE_S)

    def update(self, has_bridge: bool) -> None:
        take, now = self._subscriptions.take, time.monotonic()
        if (clock := self._subscriptions.newest("clock", "rosgraph_msgs/msg/Clock")) is not None:
            self._time_ns = raw_stamp_ns(clock)
        for data in take("diagnostics", "diagnostic_msgs/msg/DiagnosticArray", _QUEUED):
            with self.reading("diagnostics"):
                self._note(decode_message(DiagnosticArray, data))
        for data in take("goals/status", "std_msgs/msg/String", _QUEUED):
            with self.reading("goals/status"):
                self.tell(decode_message(String, data).data)
        if not has_bridge or now > self._clock_reported_at + REPORT_LIFE_S:
            self._clock_values = {}
        self._clock_line.content = f'<div id="clock" style="{_CLOCK_STYLE}">{self._clock_html()}</div>'
        self._warnings = {subject: item for subject, item in self._warnings.items() if item[1] > now}
        warnings = [self._absence] * (not has_bridge) + [text for text, _ in self._warnings.values()]
        if len(warnings) > MOST_WARNINGS:
            warnings[MOST_WARNINGS - 1 :] = ["There are more warnings on the topic diagnostics."]
        boxes = [_box(text, _WARNING_COLOUR) for text in warnings]
        boxes += [_box(text, _NOTICE_COLOUR) for text, ends_at in self._notices if ends_at > now]
        self._messages.content = f'<div id="messages" style="{_MESSAGES_STYLE}">{"".join(boxes)}</div>'

    def _note(self, diagnostics: DiagnosticArray) -> None:
        for status in diagnostics.status:
            if status.name == f"{GROUND_NODE}: clock":
                self._clock_values = {item.key: item.value for item in status.values}
                self._clock_reported_at = time.monotonic()
                if self.is_paused:  # the clock's topic is silent then
                    self._time_ns = diagnostics.header.stamp.sec * 10**9 + diagnostics.header.stamp.nanosec
            if status.level == DiagnosticStatus.OK:
                self._warnings.pop(status.name, None)
            else:
                self.warn(status.name, f"{status.name}: {status.message}")

    def _clock_html(self) -> str:
        if not self._clock_values or self._time_ns is None:
            return "Waiting for the bridge"
        pace = "paused"
        if not self.is_paused:
            try:
                pace = f"{float(self._clock_values['real_time_factor']):.2f} × real time"
            except (KeyError, ValueError):
                pace = "playing"
        return f"Time <b>{self._time_ns / 1e9:.2f} s</b> · {pace}"
