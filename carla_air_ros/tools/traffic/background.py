"""Spawns background cars and walkers, and sends their commands.

Their owner steers them, and not the Traffic Manager, so that an episode repeats without a reset of the world.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from carla_air_ros.client import Entity, Simulation
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Pose
from carla_air_ros.tools.traffic.hazards import Bodies

CAR_MODELS = ("audi.a2", "audi.tt", "lincoln.mkz_2017", "mini.cooper_s", "nissan.patrol", "toyota.prius")
WALKER_MODELS = tuple(f"pedestrian.{number:04}" for number in range(1, 7))
SPAWN_HEIGHT_M = 300.0  # where nothing is in the way. No tick comes before they are placed.
_BRAKING = (0.0, 0.0, 1.0)
# A command that has changed by less is not sent, which spares most of them.
_PEDAL_STEPS, _WALK_STEP_M_S = np.array([0.04, 0.005, 0.04]), 0.15


class Look(NamedTuple):
    """A blueprint without its first word, such as `audi.tt`, and a paint as "R,G,B" or nothing."""

    model: str
    colour: str = ""


def rows_of(bodies: Bodies, ids_by_name: dict[str, int]) -> np.ndarray:
    """The rows of some actors in the bodies. It raises if one of them is gone."""
    row_of = {actor_id: row for row, actor_id in enumerate(bodies.ids.tolist())}
    if gone := [name for name, actor_id in ids_by_name.items() if actor_id not in row_of]:
        raise BridgeError(f"{gone[0]} is no longer in the world")
    return np.array([row_of[actor_id] for actor_id in ids_by_name.values()], int)


class Background:
    """Cars and walkers without topics of their own. They are destroyed when the connection ends.

    They are spawned in the sky, so their owner must teleport them before the next tick.
    """

    def __init__(
        self, simulation: Simulation, prefix: str, cars: Sequence[Look], walkers: Sequence[Look]
    ) -> None:
        self._counts = len(cars), len(walkers)
        self.entities: list[Entity] = []
        for noun, family, looks in (("car", "vehicle", cars), ("walker", "walker", walkers)):
            for number, (model, colour) in enumerate(looks):
                pose = Pose((0.0, 0.0, SPAWN_HEIGHT_M + 4.0 * len(self.entities)))
                attributes = {"role_name": "background", **({"color": colour} if colour else {})}
                name = f"{prefix}{noun}_{number}"
                self.entities.append(simulation.spawn(f"{family}.{model}", name, pose, **attributes))
        self._ids = {entity.name: entity.actor_id for entity in self.entities}
        self._publish = simulation.command_publisher("carla/background_control", "std_msgs/msg/String")

    def rows_in(self, bodies: Bodies) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the cars, and those of the walkers."""
        rows, cars = rows_of(bodies, self._ids), self._counts[0]
        return rows[:cars], rows[cars:]

    def _send(self, cars: Iterable[int], walkers: Iterable[int]) -> None:
        names, first_walker = list(self._ids), self._counts[0]
        orders = {names[car]: self._pedals[car].tolist() for car in cars}
        orders |= {names[first_walker + walker]: self._velocities[walker].tolist() for walker in walkers}
        if orders:
            self._publish({"data": json.dumps(orders)})

    def stop(self) -> None:
        """Stop all cars and walkers. Call this before the first `command`."""
        cars, walkers = self._counts
        self._pedals, self._velocities = np.tile(_BRAKING, (cars, 1)), np.zeros((walkers, 2))
        self._send(range(cars), range(walkers))

    def command(self, pedals: np.ndarray | None, velocities: np.ndarray | None) -> None:
        """Send each car's throttle, steer and brake, and each walker's x and y in m/s. None is no change."""
        pedals = self._pedals if pedals is None else pedals
        velocities = self._velocities if velocities is None else velocities
        pressed = np.flatnonzero((np.abs(pedals - self._pedals) > _PEDAL_STEPS).any(axis=1))
        turned = np.flatnonzero(np.linalg.norm(velocities - self._velocities, axis=1) > _WALK_STEP_M_S)
        self._pedals[pressed], self._velocities[turned] = pedals[pressed], velocities[turned]
        self._send(pressed, turned)
