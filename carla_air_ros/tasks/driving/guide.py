"""The route planner's topics: the path, and the next high-level command."""

import contextlib

from carla_air_ros.tasks.driving.car import Car
from carla_air_ros.tasks.driving.driver import Sight
from carla_air_ros.tasks.driving.planner import Command, NoRoute, Progress, Route, plan
from carla_air_ros.tasks.roads import LATCHED

GOAL_TOPIC, GOAL_TYPE = "goal_pose", "geometry_msgs/msg/PoseStamped"
_PATH, _TEXT = "nav_msgs/msg/Path", "std_msgs/msg/String"
_PATH_STRIDE = 2


class Guide:
    """Follows the car along a route, and plans anew to the same goal if the car leaves it."""

    def __init__(self, car: Car) -> None:
        self._car, self._graph = car, car.simulation.graph
        self._path_topic, self._command_topic = (
            f"carla/{car.name}/{n}" for n in ("waypoints", "route_command")
        )
        self._graph.publisher(self._path_topic, _PATH, LATCHED)
        self._graph.publisher(self._command_topic, _TEXT, LATCHED)
        self.progress: Progress | None = None
        self._command: Command | None = None

    def take(self, route: Route, sight: Sight) -> Progress:
        self.progress, self._command, header = Progress(route), None, self._car.header(sight)
        last = len(route.points) - 1
        poses = [(header, route.pose_at(index)) for index in (*range(0, last, _PATH_STRIDE), last)]
        self._graph.publish(self._path_topic, _PATH, (header, poses))
        return self.progress

    def drop(self, sight: Sight) -> None:
        self.progress = None
        self._graph.publish(self._path_topic, _PATH, (self._car.header(sight),))

    def withdraw(self) -> None:
        """As `drop`, for when there is no sight to be had."""
        if self.progress is not None:
            self._graph.publish(self._path_topic, _PATH, {"header": {"frame_id": self._car.map_frame}})

    def update(self, progress: Progress, sight: Sight) -> Progress:
        """Gives the same progress, or that of a new route."""
        progress.update(sight.position, sight.yaw_rad)
        if progress.is_lost and not progress.has_arrived:
            with contextlib.suppress(NoRoute):  # the old one stands until the car is back on a road
                route = plan(self._car.network, sight.position, sight.yaw_rad, *progress.route.points[-1, :2])
                fresh = Progress(route)
                fresh.update(sight.position, sight.yaw_rad)
                progress = progress if fresh.is_lost else self.take(route, sight)
        if (command := progress.route.command_at(progress.index)) is not self._command:
            self._command = command
            self._graph.publish(self._command_topic, _TEXT, (command.value,))
        return progress
