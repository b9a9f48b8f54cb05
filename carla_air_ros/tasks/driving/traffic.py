"""Spawns the cars and walkers of `navigation-dynamic`, and sends their commands.

The Traffic Manager and the lights have state that no service resets, so with them no episode would repeat.
"""

import functools
import json
from collections.abc import Iterable

import numpy as np

from carla_air_ros.client.simulation import LEAVING_S
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Pose
from carla_air_ros.tasks.driving.car import Car
from carla_air_ros.tasks.driving.driver import FULL_BRAKE
from carla_air_ros.tasks.driving.episodes import DYNAMIC, TASKS
from carla_air_ros.tasks.driving.hazards import Bodies
from carla_air_ros.tasks.driving.motorists import Motorists
from carla_air_ros.tasks.driving.network import Network
from carla_air_ros.tasks.driving.pedestrians import Pedestrians
from carla_air_ros.tasks.driving.planner import Route

PREFIX = "benchmark_"
_NAMES = f"^{PREFIX}(car|walker)_[0-9]+$"
_MODELS = ("audi.a2", "audi.tt", "lincoln.mkz_2017", "mini.cooper_s", "nissan.patrol", "toyota.prius")
_WALKER_MODELS = 6
_ROLE = [("role_name", "background")]
_SPAWN_HEIGHT_M = 300.0  # where nothing is in the way. No tick comes before they are placed.
# A command that has changed by less is not sent, which spares most of them.
_PEDAL_STEPS, _WALK_STEP_M_S = np.array([0.04, 0.005, 0.04]), 0.15


def check_room(network: Network, route: Route, cars: int, walkers: int) -> None:
    """Raises now what the first episode with traffic would raise."""
    Motorists(network, cars, route, np.random.default_rng(0))
    Pedestrians(network, walkers, np.random.default_rng(0))


def remove_leftovers(car: Car) -> None:
    """Of a run that was killed."""
    names = car.simulation.request("get_entities", {"filters": {"filter": _NAMES}}).entities
    for name in names:
        car.simulation.request("delete_entity", (name,))
    if names:
        car.step()


class Traffic:
    def __init__(self, car: Car, cars: int, walkers: int, seed: int) -> None:
        self._car, self._counts, self._seed = car, (cars, walkers), seed
        simulation, graph = car.simulation, car.simulation.graph
        kinds = {f"{PREFIX}car_{n}": f"vehicle.{_MODELS[n % len(_MODELS)]}" for n in range(cars)}
        kinds |= {
            f"{PREFIX}walker_{n}": f"walker.pedestrian.{1 + n % _WALKER_MODELS:04}" for n in range(walkers)
        }
        self._names, self._ids = list(kinds), []
        for number, (name, type_id) in enumerate(kinds.items()):
            place = Pose((0.0, 0.0, _SPAWN_HEIGHT_M + 4.0 * number))
            request = {"type": type_id, "id": name, "transform": place, "attributes": _ROLE}
            simulation.on_leaving(functools.partial(simulation.request, "delete_entity", (name,), LEAVING_S))
            spawned = graph.call("carla/spawn_object", "carla_msgs/srv/SpawnObject", request)
            if spawned.id < 0:
                raise BridgeError(f"could not spawn {name}: {spawned.error_string}")
            self._ids.append(spawned.id)
        self._publish = simulation.commander("carla/background_control", "std_msgs/msg/String")

    def _send(self, cars: Iterable[int], walkers: Iterable[int]) -> None:
        first_walker = self._counts[0]
        orders = {self._names[car]: self._pedals[car].tolist() for car in cars}
        orders |= {
            self._names[first_walker + walker]: self._velocities[walker].tolist() for walker in walkers
        }
        if orders:
            self._publish((json.dumps(orders),))

    def cast(self, route: Route, number: int) -> dict[str, Pose]:
        """Begins an episode: stops everyone, and says where each is to stand."""
        (cars, walkers), network = self._counts, self._car.network
        chance = np.random.default_rng([self._seed, TASKS.index(DYNAMIC), number])
        self._motorists = Motorists(network, cars, route, chance)
        self._pedestrians = Pedestrians(network, walkers, chance)
        self._pedals, self._velocities = np.tile(FULL_BRAKE, (cars, 1)), np.zeros((walkers, 2))
        self._send(range(cars), range(walkers))
        return dict(zip(self._names, self._motorists.starts + self._pedestrians.starts, strict=True))

    def command(self, bodies: Bodies) -> None:
        row_of = {actor_id: row for row, actor_id in enumerate(bodies.ids.tolist())}
        if gone := [name for name, i in zip(self._names, self._ids, strict=True) if i not in row_of]:
            raise BridgeError(f"{gone[0]} is no longer in the world")
        rows, (cars, walkers) = np.array([row_of[actor_id] for actor_id in self._ids], int), self._counts
        pedals, velocities = self._pedals, self._velocities
        if cars:
            pedals = self._motorists.pedals(bodies, rows[:cars], row_of[self._car.chassis.actor_id])
        if walkers:
            velocities = self._pedestrians.velocities(bodies, rows[cars:])
        pressed = np.flatnonzero((np.abs(pedals - self._pedals) > _PEDAL_STEPS).any(axis=1))
        turned = np.flatnonzero(np.linalg.norm(velocities - self._velocities, axis=1) > _WALK_STEP_M_S)
        self._pedals[pressed], self._velocities[turned] = pedals[pressed], velocities[turned]
        self._send(pressed, turned)
