"""Sends the drones' move calls, so that none ever waits for another."""

import time
from collections.abc import Callable, Iterable

from carla_air_ros.aerial.connection import ATTEMPTS, AirSimConnection
from carla_air_ros.aerial.server_threads import ServerThreads, Use
from carla_air_ros.rpc import Call, PendingCall

_ANSWER_WAIT_S = 0.002
_LEAST_CANCELS = 20  # before a move is given up, so that one stall of the machine is not enough


class MoveSender:
    """The sender of move calls, which keeps at most one running for each drone (by AirSim's name for it).

    A new move cancels only the one that runs. If two arrive together, one of them waits and keeps a server
    thread, and the drone may obey the older. So a move is sent only after the last has been answered.
    The drone keeps to the last one's goal for 60 ms meanwhile.
    """

    def __init__(
        self, rpc: AirSimConnection, threads: ServerThreads, warn: Callable[[str, str], None]
    ) -> None:
        self._rpc, self._threads, self._warn = rpc, threads, warn
        self._running: dict[str, PendingCall] = {}
        self._not_cancelled: dict[str, PendingCall] = {}  # `cancelLastTask` failed, so they end by themselves

    def replace(self, calls: dict[str, Call]) -> None:
        self.end(calls)
        for name, call in calls.items():
            if name in self._not_cancelled:
                continue
            while (move := self._threads.send(Use.MOVE, *call, name)) is None and self._running:
                self.end([next(iter(self._running))])
                if not self._rpc.checker.stuck_threads:  # or else a warning has named the true cause
                    self._warn(
                        "More drones fly than AirSim has threads for, so some commands last only 60 ms of "
                        "each tick. List the drones in settings.json: each one there adds a thread.",
                        "move threads",
                    )
            if move is not None:
                self._running[name] = move

    def end_all(self) -> None:
        self.end(self._running)

    def end(self, names: Iterable[str]) -> None:
        """Return when the moves of these drones have been answered, or cannot be ended."""
        rpc = self._rpc
        rpc.receive()
        for name, move in list(self._not_cancelled.items()):
            if not move.done() and (waited_s := time.monotonic() - move.sent_at) > rpc.timeout_s:
                rpc.give_up(move, waited_s)
            if move.done():
                del self._not_cancelled[name]
        moves = {name: self._running.pop(name) for name in list(names) if name in self._running}
        for name, move in moves.items():
            if move.done() and not move.exception() and not move.result():
                self._warn(
                    f"Something else commands {name} too: another client, or the simulator's own pilot. A "
                    "movement key in the simulator's window starts that pilot, and only a restart ends it.",
                    f"{name} pilot",
                )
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
