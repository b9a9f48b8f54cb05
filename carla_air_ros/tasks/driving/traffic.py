"""The other cars and the walkers of `navigation-dynamic`."""

import numpy as np

from carla_air_ros.client import Entity
from carla_air_ros.frames import Pose
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.episodes import DYNAMIC, TASKS
from carla_air_ros.tasks.driving.traffic_vehicles import TrafficVehicles
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import Route
from carla_air_ros.tools.traffic.background import CAR_MODELS, WALKER_MODELS, Background, Look
from carla_air_ros.tools.traffic.hazards import Bodies
from carla_air_ros.tools.traffic.walkers import TrafficWalkers

PREFIX = "benchmark_"
MOST_CARS, MOST_WALKERS = 100, 250
_NAMES = f"^{PREFIX}(car|walker)_[0-9]+$"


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
        self._background = Background(
            ego.simulation,
            PREFIX,
            [Look(CAR_MODELS[n % len(CAR_MODELS)]) for n in range(cars)],
            [Look(WALKER_MODELS[n % len(WALKER_MODELS)]) for n in range(walkers)],
        )

    def begin_episode(self, route: Route, number: int) -> dict[Entity, Pose]:
        """Stop all cars and walkers, and return where each is to start."""
        (cars, walkers), network = self._counts, self._ego.network
        rng = np.random.default_rng([self._seed, TASKS.index(DYNAMIC), number])
        self._vehicles = TrafficVehicles(network, cars, route, rng)
        self._walkers = TrafficWalkers(network, walkers, rng)
        self._background.stop()
        starts = self._vehicles.starts + self._walkers.starts
        return dict(zip(self._background.entities, starts, strict=True))

    def command(self, bodies: Bodies) -> None:
        (cars, walkers), ego = self._background.rows_in(bodies), bodies.row_of(self._ego.geometry.actor_id)
        self._background.command(
            self._vehicles.control(bodies, cars, ego) if len(cars) else None,
            self._walkers.velocities(bodies, walkers) if len(walkers) else None,
        )
