"""The other cars of an episode: where they start, and their routes. No ROS."""

import numpy as np

from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import Route
from carla_air_ros.tools.traffic.drivers import SPEEDS_M_S, Drivers
from carla_air_ros.tools.traffic.hazards import LOOKOUT_M

_APART_M = 12.0


def _starts(network: LaneNetwork, count: int, ego: np.ndarray, rng: np.random.Generator) -> list[int]:
    starts: list[int] = []
    for node in rng.permutation(network.open_road).tolist():
        if len(starts) == count:
            break
        if (
            np.linalg.norm(np.vstack([ego, network.points[starts]]) - network.points[node], axis=1).min()
            > _APART_M
        ):
            starts.append(node)
    if len(starts) < count:
        raise ConfigError(f"{network.name} has room for about {len(starts)} other cars, and not for {count}")
    return starts


class TrafficVehicles(Drivers):
    """The drivers of the other cars. They start anywhere, and take random turns."""

    def __init__(self, network: LaneNetwork, count: int, ego: Route, rng: np.random.Generator) -> None:
        length_m = SPEEDS_M_S[1] * ego.time_budget_s + LOOKOUT_M
        routes = [
            Route(network, network.random_walk(start, length_m, rng))
            for start in _starts(network, count, ego.points[0], rng)
        ]
        super().__init__(network, routes, [rng.uniform(*SPEEDS_M_S) for _ in routes])
        self.starts: list[Pose] = [route.pose_at(0) for route in routes]
