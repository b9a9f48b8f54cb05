"""The route planner's topics: the path, and the next high-level command."""

import contextlib

from carla_air_ros.client import LATCHED
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.pipeline import Observation
from carla_air_ros.tasks.driving.planner import NoRoute, plan
from carla_air_ros.tools.lanes.route import Command, Route, RouteProgress
from carla_air_ros.tools.vehicle_graph import DEFAULT_GOAL_TOPIC

GOAL_TOPIC, GOAL_TYPE = DEFAULT_GOAL_TOPIC, "geometry_msgs/msg/PoseStamped"
_PATH, _TEXT = "nav_msgs/msg/Path", "std_msgs/msg/String"
_PATH_STRIDE = 2


class RoutePublisher:
    """Publishes a route and its commands as the car goes, and plans anew if the car leaves the route."""

    def __init__(self, ego: EgoVehicle) -> None:
        self._ego, self._node = ego, ego.simulation.node
        self._path_topic, self._command_topic = (
            f"carla/{ego.name}/{n}" for n in ("waypoints", "route_command")
        )
        self._node.publisher(self._path_topic, _PATH, LATCHED)
        self._node.publisher(self._command_topic, _TEXT, LATCHED)
        self.progress: RouteProgress | None = None
        self._command: Command | None = None

    def begin(self, route: Route, observation: Observation) -> RouteProgress:
        self.progress, self._command, header = RouteProgress(route), None, self._ego.header(observation)
        last = len(route.points) - 1
        poses = [
            {"header": header, "pose": route.pose_at(index)}
            for index in (*range(0, last, _PATH_STRIDE), last)
        ]
        self._node.publish(self._path_topic, _PATH, {"header": header, "poses": poses})
        return self.progress

    def end(self, observation: Observation) -> None:
        self.progress = None
        self._node.publish(self._path_topic, _PATH, {"header": self._ego.header(observation)})

    def withdraw(self) -> None:
        """As `end`, without an observation to take the stamp from."""
        if self.progress is not None:
            self.progress = None
            self._node.publish(
                self._path_topic, _PATH, {"header": {"frame_id": self._ego.simulation.map_frame}}
            )

    def update(self, progress: RouteProgress, observation: Observation) -> RouteProgress:
        """Follow the car. Return the same progress, or that of a new route."""
        progress.update(observation.position, observation.yaw_rad)
        if progress.is_lost and not progress.has_arrived:
            with contextlib.suppress(NoRoute):  # the old one stands until the car is back on a road
                route = plan(
                    self._ego.network,
                    observation.position,
                    observation.yaw_rad,
                    *progress.route.points[-1, :2],
                )
                fresh = RouteProgress(route)
                fresh.update(observation.position, observation.yaw_rad)
                progress = progress if fresh.is_lost else self.begin(route, observation)
        if (command := progress.route.command_at(progress.index)) is not self._command:
            self._command = command
            self._node.publish(self._command_topic, _TEXT, {"data": command.value})
        return progress
