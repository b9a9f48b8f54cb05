"""Finds the cars on autopilot whose lane ends. The Traffic Manager would drive them off the road."""

import functools
from collections.abc import Iterable
from typing import Any

from carla_air_ros.ground.client.snapshot import Tick

CHECK_PERIOD_S = 0.25
BRAKING_M_S2 = 4.0
MARGIN_M = 6.0  # from the car's centre


class DeadEnds:
    """The cars that must stand at the end of a lane, until something moves them elsewhere."""

    def __init__(self, carla_map: Any) -> None:
        self._map = carla_map
        self._reaches_m: dict[int, float] = {}  # of each held car: its lane was seen to end within that
        self._checked_at_s = 0.0

    @functools.cached_property
    def _exist(self) -> bool:
        """Most maps have none, and their ticks then cost nothing."""
        return any(not end.next(MARGIN_M) for _, end in self._map.get_topology())

    def holds(self, actor_id: int) -> bool:
        return actor_id in self._reaches_m

    def forget(self, actor_id: int) -> None:
        self._reaches_m.pop(actor_id, None)

    def reset(self) -> None:
        self._reaches_m.clear()
        self._checked_at_s = 0.0

    def update(self, tick: Tick, actor_ids: Iterable[int]) -> tuple[list[int], list[int]]:
        """Return the cars that must brake now, and those that have a road ahead again."""
        arrived: list[int] = []
        left: list[int] = []
        if not self._exist or tick.seconds < self._checked_at_s + CHECK_PERIOD_S:
            return arrived, left
        self._checked_at_s = tick.seconds
        for actor_id in sorted(actor_ids):
            if (state := tick.snapshot.find(actor_id)) is None:
                continue
            lane, speed_m_s = (
                self._map.get_waypoint(state.get_transform().location),
                state.get_velocity().length(),
            )
            if self.holds(actor_id):
                if lane.next(self._reaches_m[actor_id] + 1.0):
                    self.forget(actor_id)
                    left.append(actor_id)
                continue
            reach_m = MARGIN_M + speed_m_s * (CHECK_PERIOD_S + tick.step_s + speed_m_s / (2 * BRAKING_M_S2))
            if not lane.next(reach_m):
                self._reaches_m[actor_id] = reach_m
                arrived.append(actor_id)
        return arrived, left
