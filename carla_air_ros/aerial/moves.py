"""Sends the drones' move calls, so that none ever waits for another."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from carla_air_ros.aerial.server_threads import ServerThreads, Use
from carla_air_ros.rpc import Call, Connection

_ANSWER_WAIT_S = 0.002
_STUCK_AFTER_S = 1.0


class MoveSender:
    """The sender of move calls, which keeps at most one running for each drone (by AirSim's name for it).

    A new move cancels only the one that runs. If two arrive together, one of them waits and keeps a server
    thread, and the drone may obey the older. So a move is sent only after the last has been answered.
    The drone keeps to the last one's goal for 60 ms meanwhile.
    """

    def __init__(self, rpc: Connection, threads: ServerThreads, warn: Callable[[str, str], None]) -> None:
        self._rpc, self._threads, self._warn = rpc, threads, warn
        self._running: dict[str, Future] = {}
        self._stuck: dict[str, Future] = {}  # they wait behind other clients' moves, and cannot be cancelled

    def replace(self, calls: dict[str, Call]) -> None:
        self.end(calls)
        for name, call in calls.items():
            if name in self._stuck:
                continue
            while (move := self._threads.send(Use.MOVE, *call, name)) is None and self._running:
                self.end([next(iter(self._running))])
                self._warn(
                    "More drones fly than AirSim has threads for, so some commands last only 60 ms of each "
                    "tick. List the drones in settings.json: each one there adds a thread.",
                    "move threads",
                )
            if move is not None:
                self._running[name] = move

    def _warn_of_other_client(self, name: str) -> None:
        self._warn(
            f"Something else commands {name} too: another client, or the simulator's own pilot. A "
            "movement key in the simulator's window starts that pilot, and only a restart ends it.",
            f"{name} pilot",
        )

    def end_all(self) -> None:
        self.end(self._running)

    def end(self, names: Iterable[str]) -> None:
        """Return when the moves of these drones have been answered, or are found to be stuck."""
        rpc = self._rpc
        rpc.receive()
        self._stuck = {name: move for name, move in self._stuck.items() if not move.done()}
        moves = {name: self._running.pop(name) for name in list(names) if name in self._running}
        for name, move in moves.items():
            if move.done() and not move.exception() and not move.result():
                self._warn_of_other_client(name)
        deadline = time.monotonic() + _STUCK_AFTER_S
        # A cancel that overtakes its move is lost, so it is repeated.
        while moves := {name: move for name, move in moves.items() if not move.done()}:
            if time.monotonic() > deadline:
                self._stuck |= moves
                for name in moves:
                    self._warn_of_other_client(name)
                return
            for answer in rpc.send_all([("cancelLastTask", name) for name in moves]):
                rpc.wait(answer)
            if not all(move.done() for move in moves.values()):
                rpc.receive(_ANSWER_WAIT_S)
