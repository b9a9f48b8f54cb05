"""Sends the drones' move calls, so that none ever waits for another."""

import time
from collections.abc import Callable, Iterable

from carla_air_ros.aerial.connection import ATTEMPTS, AirSimConnection
from carla_air_ros.aerial.server_threads import ServerThreads, Use
from carla_air_ros.rpc import Call, PendingCall

_ANSWER_WAIT_S = 0.002
# A move has begun once it is this old, and AirSim has answered a later call.
BEGUN_AFTER_S = 0.002
_LEAST_CANCELS = 20  # before a move is given up, so that one stall of the machine is not enough


def _was_ended_early(move: PendingCall) -> bool:
    return move.done() and not move.exception() and not move.result()


class MoveSender:
    """The sender of move calls, which keeps at most one running for each drone (by AirSim's name for it).

    A new move cancels only the one that runs. If two arrive together, one of them waits and keeps a server
    thread, and the drone may obey the older. So a move may replace only one that has surely begun, and whose
    own predecessor has been answered. Any other is cancelled first, and its answer is awaited. The drone
    keeps to the last goal for 60 ms meanwhile.
    """

    def __init__(
        self, rpc: AirSimConnection, threads: ServerThreads, warn: Callable[[str, str], None]
    ) -> None:
        self._rpc, self._threads, self._warn = rpc, threads, warn
        self._running: dict[str, PendingCall] = {}
        self._replaced: dict[str, PendingCall] = {}  # those that the running moves were sent to end
        self._not_cancelled: dict[str, PendingCall] = {}  # `cancelLastTask` failed, so they end by themselves

    def replace(self, calls: dict[str, Call], at_once: bool = False) -> None:
        """Send new moves in one write. With `at_once`, they end the old moves themselves where they may."""
        self._rpc.receive()
        replaced = {name: self._running.pop(name) for name in calls if at_once and self._may_replace(name)}
        self._replaced |= replaced
        self._threads.release(Use.MOVE, set(replaced.values()))
        if others := [name for name in calls if name not in replaced]:
            self.end(others)
        names = [*replaced, *(name for name in others if name not in self._not_cancelled)]
        while names:
            sent = self._threads.send_all(Use.MOVE, [(*calls[name], name) for name in names])
            self._running.update(zip(names, sent, strict=False))
            if not (names := names[len(sent) :]) or not self._running:
                break
            self.end([next(iter(self._running))])
            if not self._rpc.checker.stuck_threads:  # or else a warning has named the true cause
                self._warn(
                    "More drones fly than AirSim has threads for, so some commands last only 60 ms of "
                    "each tick. List the drones in settings.json: each one there adds a thread.",
                    "move threads",
                )

    def _may_replace(self, name: str) -> bool:
        move, replaced = self._running.get(name), self._replaced.get(name)
        if move is None or move.done() or not (replaced is None or replaced.done()):
            return False
        return move.sent_at < min(self._rpc.last_answered_sent_at, time.monotonic() - BEGUN_AFTER_S)

    def end_all(self) -> None:
        self.end(self._running | self._replaced)

    def end(self, names: Iterable[str]) -> None:
        """Return when the moves of these drones have been answered, or cannot be ended."""
        rpc = self._rpc
        rpc.receive()
        for name, move in list(self._not_cancelled.items()):
            if not move.done() and (waited_s := time.monotonic() - move.sent_at) > rpc.timeout_s:
                rpc.give_up(move, waited_s)
            if move.done():
                del self._not_cancelled[name]
        names = list(names)
        moves = {name: self._running.pop(name) for name in names if name in self._running}
        replaced = {name: self._replaced.pop(name) for name in names if name in self._replaced}
        for name, move in moves.items():
            # If the older move was not ended, it may itself have ended the newer one.
            if _was_ended_early(move) and _was_ended_early(replaced.get(name, move)):
                self._warn(
                    f"Something else commands {name} too: another client, or the simulator's own pilot. A "
                    "movement key in the simulator's window starts that pilot, and only a restart ends it.",
                    f"{name} pilot",
                )
        self._cancel(replaced)
        self._cancel(moves)

    def _cancel(self, moves: dict[str, PendingCall]) -> None:
        rpc, started_at, cancels = self._rpc, time.monotonic(), 0
        # A cancel that overtakes its move is lost, so it is repeated.
        while moves := {name: move for name, move in moves.items() if not move.done()}:
            waited_s, cancels = time.monotonic() - started_at, cancels + 1
            if waited_s > rpc.checker.patience_s and cancels > _LEAST_CANCELS:
                for move in moves.values():
                    rpc.give_up(move, waited_s)
                return
            for _, name in rpc.try_all([("cancelLastTask", name) for name in moves], ATTEMPTS):
                self._not_cancelled[name] = moves.pop(name)
            if not all(move.done() for move in moves.values()):
                rpc.receive(_ANSWER_WAIT_S)
