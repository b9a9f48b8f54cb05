"""Puts the car on autopilot, and keeps the drone above and behind it."""

import math
from typing import Any

from rclpy.node import Node

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.messages.fields import build, fill, find_type, pose_of, vector_of
from carla_air_ros.tools.monitor import Monitor

STATION_IN_CAR = Pose((-8.0, 0.0, 9.0))
CAMERA_PITCH_DEG = -32.0
GAIN_PER_S, TOP_SPEED_M_S, FAR_M = 1.2, 15.0, 25.0


def station_of(car_odometry: Any, height_m: float = STATION_IN_CAR.position[2]) -> Pose:
    return frames.compose(pose_of(car_odometry.pose.pose), Pose((*STATION_IN_CAR.position[:2], height_m)))


def twist_to_station(
    car_odometry: Any, drone: Pose, height_m: float = STATION_IN_CAR.position[2]
) -> tuple[Vector, Vector]:
    """The drone's velocity and rate of turn, in `map`."""
    station = station_of(car_odometry, height_m)
    error = frames.add(station.position, drone.position, -1.0)
    share = GAIN_PER_S * TOP_SPEED_M_S / max(GAIN_PER_S * math.hypot(*error), TOP_SPEED_M_S)
    car_velocity = frames.rotate(station.orientation, vector_of(car_odometry.twist.twist.linear))
    turn = math.remainder(frames.yaw_of(station.orientation) - frames.yaw_of(drone.orientation), math.tau)
    return frames.add(car_velocity, error, share), (0.0, 0.0, GAIN_PER_S * turn)


class Escort:
    def __init__(self, node: Node, monitor: Monitor) -> None:
        self._node, self._monitor = node, monitor
        self._publishers: dict[str, Any] = {}
        self._placing: Any = None
        placer = find_type("simulation_interfaces/srv/SetEntityState")
        self._placer: Any = node.create_client(placer, "set_entity_state") if placer else None
        self._steps = 0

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
            if camera := monitor.find("/airsim_node/.*/Scene", "Image"):
                aim = {"camera_name": camera.split("/")[3], "pitch": CAMERA_PITCH_DEG}
                self._send("airsim_node/gimbal_angle_euler_cmd", "airsim_interfaces/GimbalAngleEulerCmd", aim)
        self._fly(drone.split("/")[2], monitor.latest(car), pose_of(monitor.latest(drone).pose.pose))
        return True

    def _fly(self, drone_name: str, car: Any, drone: Pose) -> None:
        station = station_of(car)
        placer = self._placer
        is_far = math.dist(station.position, drone.position) > FAR_M
        if is_far and placer and (self._placing is None or self._placing.done()):
            if placer.service_is_ready():  # the straight way there may lead through houses
                request = fill(placer.srv_type.Request(), {"entity": drone_name, "state": {"pose": station}})
                self._placing = placer.call_async(request)
            return
        command = {"header": {"frame_id": "map"}, "twist": twist_to_station(car, drone)}
        self._send(f"airsim_node/{drone_name}/cmd_vel_stamped", "geometry_msgs/msg/TwistStamped", command)
