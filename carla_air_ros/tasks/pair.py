"""A car and a drone in a world that their owner steps."""

import collections
import json
from typing import Any

from carla_air_ros import frames
from carla_air_ros.client.node import stamp_ns
from carla_air_ros.client.sensors import Equipment
from carla_air_ros.client.simulation import Simulation
from carla_air_ros.frames import ZERO, Motion, Pose, Vector
from carla_air_ros.ros.fields import pose_of, vector_of

# A car and nothing that renders. Tasks spawn what they read.
BARE_RIG = {"objects": [{"type": "vehicle.tesla.model3", "id": "ego_vehicle"}]}
# The physics of a step takes its time over ClockSpeed, by the wall clock.
QUICK_SETTINGS = {"SimMode": "Multirotor", "ClockSpeed": 100}
_ODOMETRY, _TWIST = "nav_msgs/msg/Odometry", "geometry_msgs/msg/TwistStamped"


def _motion_of(odometry: Any) -> Motion:
    pose, twist = pose_of(odometry.pose.pose), odometry.twist.twist
    rates = (frames.rotate(pose.orientation, vector_of(rate)) for rate in (twist.linear, twist.angular))
    return Motion(pose, *rates)


class Pair:
    """It pauses the world. On leaving, both vehicles are put back at rest, and the autopilot is as it was.

    `car` and `drone` are their motions in `map` at the last step.
    """

    def __init__(self, simulation: Simulation, car_name: str | None, drone_name: str | None) -> None:
        self.simulation, graph = simulation, simulation.graph
        self.car_name, self.drone_name = car, drone = simulation.car(car_name), simulation.drone(drone_name)
        simulation.pause()
        self.equipment = Equipment(simulation)
        self._drive = simulation.commander(f"carla/{car}/cmd_vel_stamped", _TWIST)
        self._autopilot = simulation.commander(f"carla/{car}/enable_autopilot", "std_msgs/msg/Bool")
        self._fly = simulation.commander(f"airsim_node/{drone}/cmd_vel_stamped", _TWIST)
        found = {name: pose_of(simulation.state(name).pose) for name in (car, drone)}
        described = json.loads(graph.call("carla/describe", "std_srvs/srv/Trigger").message)["objects"]
        simulation.on_leaving(lambda: self._put_back(found, described[car]["autopilot"]))
        self._collisions = graph.follow(f"airsim_node/{drone}/collision", "geometry_msgs/msg/PointStamped")
        self._car = self.follow(self.equipment.require(car, "sensor.pseudo.odom", "odometry"), _ODOMETRY)
        self._drone = self.follow(f"airsim_node/{drone}/odometry", _ODOMETRY)
        self.map_frame: str = self._car[0].header.frame_id  # as the bridge may have renamed them
        self.car_frame: str = self._car[0].child_frame_id
        self.set_autopilot(False)
        self.step()

    def _put_back(self, found: dict[str, Pose], had_autopilot: bool) -> None:
        self.set_autopilot(False)
        self.simulation.pause()  # which orders the two topics
        self.drive(0.0, 0.0)
        for name, pose in found.items():
            self.simulation.place(name, pose)
        self.set_autopilot(had_autopilot)
        self.simulation.pause()  # it has been obeyed before the publisher goes

    def follow(self, topic: str, type_name: str) -> collections.deque:
        """As `ClientNode.follow`, but it steps until the first message is here."""
        last = self.simulation.graph.follow(topic, type_name)
        self.simulation.step_until(lambda: last, topic)
        return last

    def set_autopilot(self, is_on: bool) -> None:
        self._autopilot((is_on,))

    def drive(self, speed_m_s: float, yaw_rate: float) -> None:
        self._drive({"twist": ((speed_m_s,), (0.0, 0.0, yaw_rate))})

    def fly(self, velocity_in_map: Vector = ZERO, yaw_rate: float = 0.0) -> None:
        self._fly({"header": {"frame_id": self.map_frame}, "twist": (velocity_in_map, (0.0, 0.0, yaw_rate))})

    def step(self, ticks: int = 1) -> None:
        self.simulation.step(ticks)
        self.car = _motion_of(self.simulation.fresh(self._car))
        self.drone = _motion_of(self.simulation.fresh(self._drone))

    def collision_after(self, since_ns: int) -> int | None:
        """The stamp of the drone's last collision, if it is later than this one."""
        last_ns = stamp_ns(self._collisions[0]) if self._collisions else 0
        return last_ns if last_ns > since_ns else None

    @property
    def turn_to_car(self) -> float:
        """The yaw rate that brings the drone to the car's heading, and keeps it there."""
        apart_rad = frames.yaw_of(frames.relative(self.drone.pose, self.car.pose).orientation)
        return self.car.angular_velocity[2] + 2.0 * apart_rad
