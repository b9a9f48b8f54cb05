"""The bridge's end of the Traffic Manager's process, which starts when the first car needs it."""

import contextlib
import json
import math
import select
import subprocess
import time
from collections.abc import Callable
from typing import Any

from carla_air_ros.child_process import start_module
from carla_air_ros.ground.client.dead_ends import DeadEnds
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.traffic_order import TrafficOrder
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.ros.diagnostics import TOO_SLOW
from carla_air_ros.ros.endpoints import NodeInterface

RESTART_PAUSE_S = 5.0
START_TIMEOUT_S = 120.0
# The manager destroys a car that has been slower than this for 90 s.
STANDING_M_S, JAM_CHECK_PERIOD_S = 0.8, 30.0
# After a reset, the front wheels must straighten, and `Controls` must give the gear back, before it drives.
SETTLING_S, SETTLING_TICKS = 0.24, 2


class TrafficManager:
    """CARLA's Traffic Manager, run in a child process, and the cars that it drives."""

    def __init__(self, ros: NodeInterface, parameters: GroundParameters, carla_map: Any) -> None:
        self._ros, self._parameters = ros, parameters
        self._dead_ends = DeadEnds(carla_map)
        self._process: subprocess.Popen[bytes] | None = None
        self._may_start_at = 0.0
        self._unanswered = 0
        self._is_ready = False
        self._waiting: set[int] = set()
        self._driven: set[int] = set()
        self._kept: set[int] = set()
        self._standing: set[int] = set()  # at the last check
        self._checked_at_s = 0.0
        self._seed, self._is_seeded = parameters.seed, False
        self._settles_at_s, self._settles_at_tick_id = 0.0, 0
        self._speeds_m_s: dict[int, float] = {}
        self._unsent_speeds: set[int] = set()
        self.on_lights_restarted: Callable[[], None] = lambda: None

    def drives(self, actor_id: int) -> bool:
        return actor_id in self._driven or actor_id in self._waiting

    def take(self, actor_id: int, is_kept: bool = False) -> None:
        """Put a car on autopilot. The manager destroys a car that is stuck, unless `is_kept`."""
        if is_kept:
            self._kept.add(actor_id)
        if actor_id not in self._driven:
            self._waiting.add(actor_id)
            self._start()

    def release(self, actor_id: int) -> None:
        """Take a car off autopilot. On return, none of the manager's controls for it are under way."""
        self._waiting.discard(actor_id)
        self._kept.discard(actor_id)
        self._dead_ends.forget(actor_id)
        if actor_id in self._driven:
            self._driven.remove(actor_id)
            self._order(TrafficOrder(release=[actor_id]))
            self.wait()

    def set_speed(self, actor_id: int, speed_m_s: float | None) -> None:
        """Set a speed above 0 in place of the road's limit, or None for the limit again."""
        if speed_m_s is not None:
            self._speeds_m_s[actor_id] = speed_m_s
        elif self._speeds_m_s.pop(actor_id, None) is None:
            return
        self._unsent_speeds.add(actor_id)

    def reset(self, seed: int, last: Tick) -> None:
        """Have all cars handed over anew, and with a new seed, once they have settled.

        Only a car's release makes the manager forget its path, its controller's state and its turn at a
        junction. On return, none of the manager's controls are under way.
        """
        self.wait()
        if self._driven:
            self._order(TrafficOrder(release=sorted(self._driven)))
            self._waiting, self._driven = self._waiting | self._driven, set()
            self.wait()
        for actor_id in list(self._speeds_m_s):
            self.set_speed(actor_id, None)
        self._dead_ends.reset()
        self._standing, self._checked_at_s = set(), last.seconds
        self._seed, self._is_seeded = seed, False
        self._settles_at_s, self._settles_at_tick_id = last.seconds + SETTLING_S, last.id + SETTLING_TICKS

    def step(self, tick: Tick) -> list[int]:
        """Have the controls for the next tick worked out, while the bridge does other things.

        Return the kept cars that have reached a dead end, and are being stopped.
        """
        arrived: list[int] = []
        if not (self._waiting or self._driven):
            return arrived
        self._start()
        self._read(0.0)
        is_settled = tick.seconds >= self._settles_at_s and tick.id >= self._settles_at_tick_id
        if self._is_ready and not self._unanswered and is_settled:
            # It forgets a car that is not in its snapshot.
            take = sorted(filter(tick.snapshot.has_actor, self._waiting))
            self._waiting.difference_update(take)
            self._driven.update(take)
            jammed = self._jammed(tick)  # handed over anew, which restarts the manager's count
            arrived, left = self._dead_ends.update(tick, self._driven)
            take = [i for i in dict.fromkeys(take + jammed + left) if not self._dead_ends.holds(i)]
            speeds = [(i, self._speeds_m_s.get(i)) for i in self._unsent_speeds]
            self._unsent_speeds.clear()
            # The seed waits for the first car, so that it makes no difference when the process has started.
            seed, self._is_seeded = None if self._is_seeded else self._seed, True
            release = [i for i in jammed if i in take]
            self._order(TrafficOrder(tick.id, seed, take, release, arrived, speeds, step=True))
            if seed is not None:
                self.wait()
                self.on_lights_restarted()
        return [actor_id for actor_id in arrived if actor_id in self._kept]

    def _jammed(self, tick: Tick) -> list[int]:
        """The kept cars that stand now, and did at the check before."""
        if tick.seconds < self._checked_at_s + JAM_CHECK_PERIOD_S:
            return []
        before, self._checked_at_s = self._standing, tick.seconds
        motions = ((actor_id, tick.motion(actor_id)) for actor_id in self._kept & self._driven)
        self._standing = {
            i for i, motion in motions if motion and math.hypot(*motion.velocity) <= STANDING_M_S
        }
        return sorted(before & self._standing)

    def wait(self, for_start: bool = False) -> bool:
        """Wait until the controls have been applied. Return False if the process was lost meanwhile."""
        process = self._process
        limit_s = START_TIMEOUT_S if for_start else self._parameters.timeout
        deadline = time.monotonic() + limit_s
        while self._unanswered and (self._is_ready or for_start) and not self._ros.work_queue.closed:
            self._read(0.1)
            if time.monotonic() > deadline:
                self._lose(f"{TOO_SLOW}the Traffic Manager has not answered for {limit_s:g} s")
        return self._process is process

    def await_start(self) -> None:
        """Wait for the process, so that the ticks before it starts do not depend on the machine."""
        if not self._is_ready:
            self.wait(for_start=True)

    def _start(self) -> None:
        if self._process is not None or time.monotonic() < self._may_start_at:
            return
        p = self._parameters
        arguments = json.dumps([p.host, p.port, p.timeout])
        module = "carla_air_ros.ground.client.traffic_manager_process"
        self._process = start_module(
            module, arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._unanswered, self._is_seeded = 1, False
        self._unsent_speeds = set(self._speeds_m_s)

    def _order(self, order: TrafficOrder) -> None:
        if self._process and self._process.stdin:
            self._unanswered += 1
            with contextlib.suppress(BrokenPipeError):  # the next read finds its end
                self._process.stdin.write(json.dumps(order).encode() + b"\n")

    def _read(self, timeout_s: float) -> None:
        answers = self._process.stdout if self._process else None
        if answers and select.select([answers], [], [], timeout_s)[0]:
            if lines := answers.read(64):
                self._unanswered, self._is_ready = self._unanswered - len(lines), True
            else:
                self._lose("the Traffic Manager has ended")

    def _lose(self, reason: str) -> None:
        self._ros.log.warn(f"{reason}; the bridge starts it again in {RESTART_PAUSE_S:g} s")
        self.close(grace_s=0.0)
        self._waiting, self._driven = self._waiting | self._driven, set()
        self._may_start_at = time.monotonic() + RESTART_PAUSE_S

    def close(self, grace_s: float = 2.0) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=grace_s if self._is_ready else 0.0)
            process.kill()
            process.communicate()
        self._unanswered, self._is_ready = 0, False
