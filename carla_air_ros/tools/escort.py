"""Puts the car on autopilot, and keeps the drone above and behind it."""

import math
from typing import Any

from rclpy.node import Node

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ros.fields import build, fill, find_type, pose_of, vector_of
from carla_air_ros.tools.monitor import Monitor
from carla_air_ros.tools.overhangs import LATCHED, UNSURVEYED_HEIGHT_M, Overhangs

BEHIND_M, LEAST_HEIGHT_M = 8.0, 9.0
GAIN_PER_S, TOP_SPEED_M_S, FAR_M = 1.2, 15.0, 25.0
# The drone reaches a horizontal velocity with a lag of 0.9 s, and would swing about its station.
DAMPING = 0.9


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


class Escort:
    def __init__(self, node: Node, monitor: Monitor) -> None:
        self._node, self._monitor = node, monitor
        self._publishers: dict[str, Any] = {}
        self._placing: Any = None
        placer = find_type("simulation_interfaces/srv/SetEntityState")
        self._placer: Any = node.create_client(placer, "set_entity_state") if placer else None
        self._steps = 0
        self._height_m = UNSURVEYED_HEIGHT_M
        markers = find_type("visualization_msgs/msg/MarkerArray")
        node.create_subscription(markers, "carla/markers/static", self._survey, LATCHED)

    def _survey(self, markers: Any) -> None:
        self._height_m = Overhangs(markers).clear_height_m(LEAST_HEIGHT_M)

    def _send(self, topic: str, type_name: str, fields: Any) -> None:
        if (message_type := find_type(type_name)) is not None:
            if topic not in self._publishers:
                self._publishers[topic] = self._node.create_publisher(message_type, topic, 1)
            self._publishers[topic].publish(build(type_name, fields))

    def step(self) -> bool:
        """Whether both vehicles are there."""
        monitor = self._monitor
        car, drone = (
            monitor.find(f"/{side}/[^/]+/odometry", "Odometry") for side in ("carla", "airsim_node")
        )
        if car is None or drone is None:
            return False
        self._steps += 1
        if self._steps % 10 == 2:  # again and again, since a publisher's first message may reach no one
            self._send(f"{car.rsplit('/', 1)[0]}/enable_autopilot", "std_msgs/msg/Bool", (True,))
        self._fly(drone.split("/")[2], monitor.latest(car), monitor.latest(drone))
        return True

    def _fly(self, drone_name: str, car: Any, drone: Any) -> None:
        station, placer = station_of(car, self._height_m), self._placer
        is_far = math.dist(station.position, vector_of(drone.pose.pose.position)) > FAR_M
        if placer and (self._placing is None or (is_far and self._placing.done())):
            if placer.service_is_ready():  # the straight way there may lead through houses and trees
                request = fill(placer.srv_type.Request(), {"entity": drone_name, "state": {"pose": station}})
                self._placing = placer.call_async(request)
            return
        command = {"header": {"frame_id": "map"}, "twist": twist_to_station(car, drone, self._height_m)}
        self._send(f"airsim_node/{drone_name}/cmd_vel_stamped", "geometry_msgs/msg/TwistStamped", command)
