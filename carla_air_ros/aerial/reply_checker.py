"""Turns each of AirSim's replies into typed data, or into a warning and a `ReplyError`."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from carla_air_ros.aerial import replies
from carla_air_ros.aerial.replies import METHODS, InvalidValue, Timing
from carla_air_ros.rpc import Call, RemoteError
from carla_air_ros.timing.air_clock import AirClock, ImpossibleTime

WARNING_PERIOD_S = 30.0
MAX_SAMPLE_AGE_S = 60.0
# Before its first sample, a sensor's reply is uninitialised memory. That is no fault for this long.
SENSOR_START_NS = 5 * 10**9
_BACK_OFF_FACTOR = 4
_NEVER_HELD_BACK = ("simPause",)  # a pause that stays would stop CARLA too
_REMEDY = "If this repeats, look at the simulator's log."

Subject = tuple[str, ...]  # a method, and the names of the drone and the sensor that it is about


class ReplyError(RemoteError):
    """The failure of one call: an error, no reply, or an invalid reply. The connection is still good."""


class _Silence(NamedTuple):
    """How many calls about one subject went unanswered in a row, and when the next may be sent."""

    calls: int
    retry_at: float


def _subject(call: Call) -> Subject:
    return tuple([part for part in call if type(part) is str and part])


def describe(call: Call) -> str:
    """A call's method with its sensor and drone, as in `getImuData(imu, Drone1)`."""
    method, *names = _subject(call)
    return f"{method}({', '.join(names) or ('the default drone' if call[-1] == '' else '')})"


def refused(call: Call, refusal: Any) -> ReplyError:
    return ReplyError(f"AirSim answered {describe(call)} with an error: {str(refusal)[:300].rstrip('.')}")


def invalid(call: Call, problem: Exception | str) -> ReplyError:
    return ReplyError(f"AirSim's reply to {describe(call)} is invalid: {problem}")


class ReplyChecker:
    """The judge of all replies on the connections to one AirSim. Any thread may use it.

    A call that is not answered may still occupy one of the server's few threads. So after the second such
    call in a row about one subject, further calls about that subject are held back, each time for longer.
    """

    def __init__(self, warn: Callable[[str, str, float], None], timeout_s: float) -> None:
        self._warn, self.timeout_s = warn, timeout_s
        # How long a call that needs no tick may stay unanswered while the server answers others.
        self.patience_s = max(timeout_s / 10, 0.5)
        self.clock = AirClock()
        self._silences: dict[Subject, _Silence] = {}
        self._sample_ns: dict[Call, int] = {}  # the time of each sensor's last sample
        self._first_asked_ns: dict[Call, int] = {}
        self._failed_at: dict[str, float] = {}  # by method

    def decode(
        self,
        call: Call,
        sent_at: float,
        refusal: Any,
        result: Any,
        decode: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Return a reply's typed result. `decode` replaces the method's own decoder."""
        if refusal is not None:
            raise self.warn(call, "error", refused(call, refusal))
        own_decode, _, timing = METHODS[call[0]]
        try:
            if timing is None:
                pass
            elif timing is Timing.CLOCK:
                result["timestamp"] = self.clock.add_reading(replies.time_ns(result, "timestamp"), sent_at)
            elif timing is Timing.SAMPLE:
                result["time_stamp"] = self._sample_time(call, replies.time_ns(result, "time_stamp"))
            else:
                result["time_stamp"] = self.clock.sample_time(replies.time_ns(result, "time_stamp"), math.inf)
            return (decode or own_decode)(result)
        except InvalidValue as problem:
            raise self.warn(call, "value", invalid(call, problem)) from None
        except ImpossibleTime as problem:
            if timing is Timing.SAMPLE and self._is_starting(call):
                raise invalid(call, problem) from None
            raise self.warn(call, "time", invalid(call, problem)) from None

    def _sample_time(self, call: Call, sent_ns: int) -> int:
        air_ns = self.clock.sample_time(sent_ns, MAX_SAMPLE_AGE_S)
        last_ns, self._sample_ns[call] = self._sample_ns.get(call, air_ns), air_ns
        if air_ns < last_ns:
            back_s = (last_ns - air_ns) / 1e9
            raise ImpossibleTime(f"its time is {back_s:.3g} s before that of the last reply")
        return air_ns

    def _is_starting(self, call: Call) -> bool:
        now_ns = self.clock.latest_ns
        first_ns = self._first_asked_ns.setdefault(call, now_ns)
        return call not in self._sample_ns and now_ns < first_ns + SENSOR_START_NS

    def warn(self, call: Call, kind: str, error: ReplyError) -> ReplyError:
        """Log a call's failure, unless one of this kind was logged a short while ago. Returns the error."""
        self._failed_at[call[0]] = time.monotonic()
        text = f"{error}. {METHODS[call[0]].effect}. {_REMEDY}"
        self._warn(text, f"{kind} {_subject(call)}", WARNING_PERIOD_S)
        return error

    def has_failed_since(self, method: str, monotonic_s: float) -> bool:
        return self._failed_at.get(method, -math.inf) >= monotonic_s

    def note_answer(self, call: Call) -> None:
        """Note any reply, even one that is invalid or comes after the call was given up."""
        if self._silences:
            self._silences.pop(_subject(call), None)

    def may_repeat(self, call: Call) -> bool:
        """Whether a call may be sent again while it is unanswered, which takes a second server thread."""
        return call[0] in replies.REPEATABLE and not (self._silences and _subject(call) in self._silences)

    def note_one_reply_of_two(self, call: Call, waited_s: float) -> None:
        text = f"AirSim has not answered {describe(call)} within {waited_s:.1f} s, but has answered the same"
        self._warn(
            f"{text} call at another attempt. {_REMEDY}", f"repeated {_subject(call)}", WARNING_PERIOD_S
        )

    def note_silence(self, call: Call, waited_s: float, attempts: int = 1) -> ReplyError:
        """Note that a call is given up, and return its error."""
        subject = _subject(call)
        calls = self._silences.get(subject, _Silence(0, 0.0)).calls + attempts
        is_held_back = calls > 1 and call[0] not in _NEVER_HELD_BACK
        pause_s = self.patience_s * _BACK_OFF_FACTOR ** (calls - 1) if is_held_back else 0.0
        self._silences[subject] = _Silence(calls, time.monotonic() + pause_s)
        error = ReplyError(f"AirSim has not answered {describe(call)} within {waited_s:.1f} s")
        return self.warn(call, "silence", error)

    @property
    def has_silences(self) -> bool:
        return bool(self._silences)

    def held_back(self, call: Call) -> ReplyError | None:
        """The error of a call that must not be sent yet."""
        silence = self._silences.get(_subject(call)) if self._silences else None
        if silence is None or time.monotonic() >= silence.retry_at:
            return None
        return ReplyError(
            f"AirSim has not answered the last {silence.calls} calls of {describe(call)}, so the bridge "
            "waits before it asks again"
        )

    @property
    def stuck_threads(self) -> int:
        """How many of the server's threads may still be busy with calls that were given up."""
        if not self._silences:
            return 0
        since = time.monotonic() - self.timeout_s
        return sum(silence.calls for silence in list(self._silences.values()) if silence.retry_at > since)
