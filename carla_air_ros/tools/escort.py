"""The motion of `demo` and `check --sandbox`: the car is on autopilot, and the drone follows it."""

import math
from collections.abc import Callable

from carla_air_ros.client import LATCHED, LEAST_HEIGHT_M, CarAndDrone, Simulation, station_of
from carla_air_ros.tools.overhangs import UNSURVEYED_HEIGHT_M, Overhangs

FAR_M = 25.0


def start_escort(simulation: Simulation, car_name: str | None = None) -> Callable[[], None]:
    """Start the car. The function that is returned steers the drone; call it about ten times per second."""
    pair, height_m = CarAndDrone(simulation, car_name), UNSURVEYED_HEIGHT_M
    town = simulation.node.follow("carla/markers/static", "visualization_msgs/msg/MarkerArray", LATCHED)
    can_teleport = simulation.has_simulation_interfaces
    if can_teleport:
        pair.place_drone_at_station(height_m)
    pair.car.set_autopilot(True)

    def steer() -> None:
        nonlocal height_m
        if town:
            height_m = Overhangs(town.pop()).clear_height_m(LEAST_HEIGHT_M)
        station = station_of(pair.car_motion.pose, height_m)
        if can_teleport and math.dist(station.position, pair.drone_motion.pose.position) > FAR_M:
            pair.place_drone_at_station(height_m)
        else:
            pair.escort(height_m)

    return steer
