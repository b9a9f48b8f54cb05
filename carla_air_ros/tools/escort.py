"""The motion of `demo` and `check --sandbox`: the car is on autopilot, and the drone follows it."""

import math
import threading

from carla_air_ros.client import LATCHED, LEAST_HEIGHT_M, CarAndDrone, Simulation, station_of
from carla_air_ros.tools.overhangs import UNSURVEYED_HEIGHT_M, Overhangs

FAR_M = 25.0


class Escort:
    """A car on autopilot, and the drone that follows it."""

    def __init__(self, simulation: Simulation, car_name: str | None = None) -> None:
        self._pair, self._height_m = CarAndDrone(simulation, car_name), UNSURVEYED_HEIGHT_M
        self._town = simulation.node.follow(
            "carla/markers/static", "visualization_msgs/msg/MarkerArray", LATCHED
        )
        self._can_teleport = simulation.has_simulation_interfaces
        self._steering, self._is_released = threading.Lock(), False
        self._needs_autopilot = False
        if self._can_teleport:
            self._pair.place_drone_at_station(self._height_m)
        self._pair.car.set_autopilot(True)

    def release(self, vehicle_name: str) -> None:
        """If this is the drone, send it no further command. Any thread may call this."""
        if vehicle_name == self._pair.drone.name:
            with self._steering:
                self._is_released = True

    def restart(self) -> None:
        """Take both vehicles back after a reset, which ends the autopilot. Any thread may call this."""
        with self._steering:
            self._is_released, self._needs_autopilot = False, True

    def steer(self) -> None:
        """Call this about ten times per second."""
        pair = self._pair
        if self._town:
            self._height_m = Overhangs(self._town.pop()).clear_height_m(LEAST_HEIGHT_M)
        car, drone = pair.car_motion, pair.drone_motion
        is_far = math.dist(station_of(car.pose, self._height_m).position, drone.pose.position) > FAR_M
        with self._steering:
            if self._needs_autopilot:
                self._needs_autopilot = False
                pair.car.set_autopilot(True)
            if self._is_released:
                return
            if self._can_teleport and is_far:
                pair.place_drone_at_station(self._height_m, car)
            else:
                pair.escort(self._height_m, car, drone)
