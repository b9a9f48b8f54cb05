"""The motion of `demo` and `check --sandbox`: the car is on autopilot, and the drone follows it."""

import math
from collections.abc import Callable
from typing import Any

from carla_air_ros import frames
from carla_air_ros.client import LATCHED, LEAST_HEIGHT_M, CarAndDrone, Simulation, car_and_drone
from carla_air_ros.client.car_and_drone import BEHIND_M as BEHIND_M
from carla_air_ros.client.car_and_drone import DAMPING, GAIN_PER_S, TOP_SPEED_M_S
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ros.fields import pose_of, vector_of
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
        station = car_and_drone.station_of(pair.car_motion.pose, height_m)
        if can_teleport and math.dist(station.position, pair.drone_motion.pose.position) > FAR_M:
            pair.place_drone_at_station(height_m)
        else:
            pair.escort(height_m)

    return steer


# The rest is for the recorder, until it has switched to CarAndDrone.
def station_of(car_odometry: Any, height_m: float) -> Pose:
    """Level, or a car that dips its nose would swing it by metres."""
    position, orientation = pose_of(car_odometry.pose.pose)
    level = Pose(position, frames.quaternion_from_rpy(0.0, 0.0, frames.yaw_of(orientation)))
    return frames.compose(level, Pose((-BEHIND_M, 0.0, height_m)))


def _velocity_in_map(odometry: Any) -> Vector:
    return frames.rotate(pose_of(odometry.pose.pose).orientation, vector_of(odometry.twist.twist.linear))


def twist_to_station(car_odometry: Any, drone_odometry: Any, height_m: float) -> tuple[Vector, Vector]:
    """The drone's velocity and rate of turn, in `map`."""
    station, drone = station_of(car_odometry, height_m), pose_of(drone_odometry.pose.pose)
    error = frames.subtract(station.position, drone.position)
    share = GAIN_PER_S * TOP_SPEED_M_S / max(GAIN_PER_S * math.hypot(*error), TOP_SPEED_M_S)
    wanted = _velocity_in_map(car_odometry)
    east, north, _ = frames.subtract(wanted, _velocity_in_map(drone_odometry))
    velocity = frames.add(frames.add(wanted, error, share), (east, north, 0.0), DAMPING)
    turn = math.remainder(frames.yaw_of(station.orientation) - frames.yaw_of(drone.orientation), math.tau)
    return velocity, (0.0, 0.0, GAIN_PER_S * turn)
