"""A connection to AirSim on which a bad or missing reply fails only its own call."""

import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import InvalidStateError
from typing import Any

from carla_air_ros.aerial import replies
from carla_air_ros.aerial.reply_checker import ReplyChecker, ReplyError
from carla_air_ros.rpc import Call, Connection, PendingCall

ATTEMPTS = 3  # of a call that has no later chance
# After this silence a getter is sent once more, so that one lost reply does not hold up the tick.
REPEAT_AFTER_S = 0.025


class AirSimConnection(Connection):
    """A connection whose results have the types of `replies.METHODS`.

    A call that fails raises `ReplyError`, and the checker has then warned of it. `OSError` means that the
    server is gone, or answers nothing at all.
    """

    def __init__(self, host: str, port: int, checker: ReplyChecker) -> None:
        super().__init__(host, port, checker.timeout_s)
        self.checker = checker
        self._probes: set[PendingCall] = set()  # pings that ask whether the server still answers
        self._probed_at = 0.0
        self._answered_probe = (0.0, 0.0)  # when the last one was sent, and when it was answered
        self._heard_at = 0.0
        self.last_answered_sent_at = 0.0  # the server has begun the calls that were sent before this
        # Each unanswered attempt of a call that was sent twice, with the other attempt.
        self._twins: dict[PendingCall, PendingCall] = {}

    def send_all(
        self, calls: Sequence[Call], decode: Callable[[Any], Any] | None = None
    ) -> list[PendingCall]:
        """Start several calls in one write. `decode` replaces the methods' own decoders."""
        pending = [PendingCall(call, decode) for call in calls]
        if self.checker.has_silences:
            for call in pending:
                if error := self.checker.held_back(call.call):
                    call.set_exception(error)
            self._write([call for call in pending if not call.done()])
        else:
            self._write(pending)
        return pending

    def _complete(self, call: PendingCall, refusal: Any, result: Any) -> None:
        self._heard_at = time.monotonic()
        if call.sent_at > self.last_answered_sent_at:
            self.last_answered_sent_at = call.sent_at
        self._twins.pop(call, None)
        if call in self._probes:
            self._probes.clear()
            self._answered_probe = call.sent_at, time.monotonic()
            return
        self.checker.note_answer(call.call)
        if call.done():  # it was given up
            return
        try:
            value = self.checker.decode(call.call, call.sent_at, refusal, result, call.decode)
        except ReplyError as error:
            call.set_exception(error)
        else:
            call.set_result(value)

    def give_up(self, call: PendingCall, waited_s: float) -> None:
        """Fail a call whose reply is overdue."""
        with contextlib.suppress(InvalidStateError):  # an image thread has just got the reply
            twin = self._twins.pop(call, None)
            attempts = 2 if twin and self._twins.pop(twin, None) else 1
            call.set_exception(self.checker.note_silence(call.call, waited_s, attempts))

    def _repeat(self, call: PendingCall) -> None:
        """Send a call again. A valid reply to the repetition is the call's result too."""

        def pass_on(_: object) -> None:
            if not call.done() and not twin.exception():
                call.set_result(twin.result())

        twin = PendingCall(call.call, call.decode)
        twin.add_done_callback(pass_on)
        self._twins |= {call: twin, twin: call}
        self._write([twin])

    def receive(self, timeout_s: float = 0.0) -> None:
        super().receive(timeout_s)
        for attempt, other in list(self._twins.items()) if self._twins else ():
            waited_s = time.monotonic() - attempt.sent_at
            if other not in self._twins and waited_s > self.checker.patience_s and not self._readable.poll(0):
                del self._twins[attempt]
                self.checker.note_one_reply_of_two(attempt.call, waited_s)

    def result(self, call: PendingCall, due_at: float | None = None) -> Any:
        """Wait for a call that needs no further tick. It has been due since it was sent, or since `due_at`.

        The call is given up once the server has answered a later ping, and some more time has passed.
        """
        if call.done():
            return call.result()
        due_at, half_s = due_at or call.sent_at, self.checker.patience_s / 2
        started_at, may_repeat = 0.0, self.checker.may_repeat(call.call)
        while not call.done():
            now = time.monotonic()
            started_at = started_at or now
            probe_sent_at, probe_answered_at = self._answered_probe
            if probe_sent_at > due_at:
                if now > probe_answered_at + half_s and not self._readable.poll(0):
                    self.give_up(call, now - due_at)
                    break
            elif now > started_at + self.timeout_s:
                raise TimeoutError(
                    f"it has answered neither {call.call[0]} nor ping for {self.timeout_s:g} s"
                )
            elif now > max(due_at, self._probed_at) + half_s:
                self._probes.add(probe := PendingCall(("ping",)))
                self._write([probe])
                self._probed_at = now
            self.receive(REPEAT_AFTER_S if may_repeat else half_s / 5)
            is_silent = time.monotonic() >= max(now, self._heard_at) + REPEAT_AFTER_S
            if may_repeat and is_silent and not call.done():
                may_repeat = False
                self._repeat(call)
        return call.result()

    def result_or_none(self, call: PendingCall) -> Any:
        try:
            return self.result(call)
        except ReplyError:
            return None

    def call(self, method: str, *arguments: Any) -> Any:
        return self.result(self.send(method, *arguments))

    def try_all(self, calls: Sequence[Call], attempts: int = 1) -> list[Call]:
        """Make calls whose results are not needed, and repeat those that fail. Returns those that failed."""
        for _ in range(attempts):
            pending = self.send_all(calls)
            for call in pending:
                self.result_or_none(call)
            calls = [call.call for call in pending if call.exception()]
        return list(calls)

    def ping(self) -> None:
        """Return when the server has begun all calls that were sent before."""
        self.try_all([("ping",)])

    def read_clock_ns(self, vehicle: str = "") -> int:
        (call,) = self.send_all([("getMultirotorState", vehicle)], replies.clock_only)
        return self.result(call)

    def now_air_ns(self, vehicle: str = "") -> int:
        """AirSim's time. If it cannot be read, this is the last time that could."""
        try:
            return self.read_clock_ns(vehicle)
        except ReplyError:
            return self.checker.clock.latest_ns
