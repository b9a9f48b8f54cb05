"""Finds a bridge's cars and drones in the ROS graph, where each has a `robot_description`."""

import re
from typing import NamedTuple

from carla_air_ros.client import ClientNode
from carla_air_ros.rig.reserved_names import DESCRIPTION_TOPIC

DEFAULT_GOAL_TOPIC = "goal_pose"  # rviz2's default, which is the first car's
_DESCRIPTION = f"(carla|airsim_node)/(.+)/{DESCRIPTION_TOPIC}"


class Vehicle(NamedTuple):
    """A car or a drone of a bridge."""

    name: str
    is_drone: bool

    @property
    def prefix(self) -> str:
        """The start of its topics' names."""
        return f"{'airsim_node' if self.is_drone else 'carla'}/{self.name}"

    @property
    def goal_topic(self) -> str:
        """The topic on which the verb `goals` takes its goals. A drone's `goal_pose` is the bridge's."""
        return f"{self.prefix}/{'goal_2d' if self.is_drone else 'goal_pose'}"

    @property
    def point_topic(self) -> str:
        """As `goal_topic`, for a drone's goal from rviz2's tool Publish Point."""
        return f"{self.prefix}/clicked_point"


def find_vehicles(node: ClientNode) -> list[Vehicle]:
    """The cars and then the drones, each by name."""
    matches = (
        re.fullmatch(_DESCRIPTION, topic)
        for topic, type_name in node.topics(_DESCRIPTION).items()
        if type_name == "std_msgs/msg/String"
    )
    found = [Vehicle(match[2], match[1] == "airsim_node") for match in matches if match]
    return sorted(found, key=lambda vehicle: (vehicle.is_drone, vehicle.name))
