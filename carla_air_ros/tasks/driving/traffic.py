"""Spawns the cars and walkers of `navigation-dynamic`, and sends their commands.

The Traffic Manager and the lights have state that no service resets, so with them no episode would repeat.
"""

import json
from collections.abc import Iterable

import numpy as np

from carla_air_ros.client import Entity
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Pose
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.episodes import DYNAMIC, TASKS
from carla_air_ros.tasks.driving.hazards import Bodies
from carla_air_ros.tasks.driving.pipeline import FULL_BRAKE
from carla_air_ros.tasks.driving.traffic_vehicles import TrafficVehicles
from carla_air_ros.tasks.driving.traffic_walkers import TrafficWalkers
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import Route

PREFIX = "benchmark_"
_NAMES = f"^{PREFIX}(car|walker)_[0-9]+$"
_MODELS = ("audi.a2", "audi.tt", "lincoln.mkz_2017", "mini.cooper_s", "nissan.patrol", "toyota.prius")
_WALKER_MODELS = 6
_SPAWN_HEIGHT_M = 300.0  # where nothing is in the way. No tick comes before they are placed.
# A command that has changed by less is not sent, which spares most of them.
_PEDAL_STEPS, _WALK_STEP_M_S = np.array([0.04, 0.005, 0.04]), 0.15


def check_room(network: LaneNetwork, route: Route, cars: int, walkers: int) -> None:
    """Raises now what the first episode with traffic would raise."""
    TrafficVehicles(network, cars, route, np.random.default_rng(0))
    TrafficWalkers(network, walkers, np.random.default_rng(0))


def remove_leftovers(ego: EgoVehicle) -> None:
    """Destroy the traffic of a run that was killed."""
    names = ego.simulation.entity_names(_NAMES)
    for name in names:
        ego.simulation.entity(name).destroy()
    if names:
        ego.step()


class Traffic:
    """The other cars and the walkers of the episodes. They are destroyed when the connection ends."""

    def __init__(self, ego: EgoVehicle, cars: int, walkers: int, seed: int) -> None:
        self._ego, self._counts, self._seed = ego, (cars, walkers), seed
        simulation = ego.simulation
        kinds = {f"{PREFIX}car_{n}": f"vehicle.{_MODELS[n % len(_MODELS)]}" for n in range(cars)}
        kinds |= {
            f"{PREFIX}walker_{n}": f"walker.pedestrian.{1 + n % _WALKER_MODELS:04}" for n in range(walkers)
        }
        self._entities = [
            simulation.spawn(
                type_id, name, Pose((0.0, 0.0, _SPAWN_HEIGHT_M + 4.0 * n)), role_name="background"
            )
            for n, (name, type_id) in enumerate(kinds.items())
        ]
        self._names, self._ids = list(kinds), [entity.actor_id for entity in self._entities]
        self._publish = simulation.command_publisher("carla/background_control", "std_msgs/msg/String")

    def _send(self, cars: Iterable[int], walkers: Iterable[int]) -> None:
        first_walker = self._counts[0]
        orders = {self._names[car]: self._pedals[car].tolist() for car in cars}
        orders |= {
            self._names[first_walker + walker]: self._velocities[walker].tolist() for walker in walkers
        }
        if orders:
            self._publish({"data": json.dumps(orders)})

    def begin_episode(self, route: Route, number: int) -> dict[Entity, Pose]:
        """Stop all cars and walkers, and return where each is to start."""
        (cars, walkers), network = self._counts, self._ego.network
        rng = np.random.default_rng([self._seed, TASKS.index(DYNAMIC), number])
        self._vehicles = TrafficVehicles(network, cars, route, rng)
        self._walkers = TrafficWalkers(network, walkers, rng)
        self._pedals, self._velocities = np.tile(FULL_BRAKE, (cars, 1)), np.zeros((walkers, 2))
        self._send(range(cars), range(walkers))
        return dict(zip(self._entities, self._vehicles.starts + self._walkers.starts, strict=True))

    def command(self, bodies: Bodies) -> None:
        row_of = {actor_id: row for row, actor_id in enumerate(bodies.ids.tolist())}
        if gone := [name for name, i in zip(self._names, self._ids, strict=True) if i not in row_of]:
            raise BridgeError(f"{gone[0]} is no longer in the world")
        rows, (cars, walkers) = np.array([row_of[actor_id] for actor_id in self._ids], int), self._counts
        pedals, velocities = self._pedals, self._velocities
        if cars:
            pedals = self._vehicles.control(bodies, rows[:cars], row_of[self._ego.geometry.actor_id])
        if walkers:
            velocities = self._walkers.velocities(bodies, rows[cars:])
        pressed = np.flatnonzero((np.abs(pedals - self._pedals) > _PEDAL_STEPS).any(axis=1))
        turned = np.flatnonzero(np.linalg.norm(velocities - self._velocities, axis=1) > _WALK_STEP_M_S)
        self._pedals[pressed], self._velocities[turned] = pedals[pressed], velocities[turned]
        self._send(pressed, turned)
