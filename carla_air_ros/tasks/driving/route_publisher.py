"""The route planner's topics: the path, the next high-level command, and the distance to the goal."""

import contextlib

from carla_air_ros.client import LATCHED
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.pipeline import Observation
from carla_air_ros.tasks.driving.planner import NoRoute, plan
from carla_air_ros.tools.lanes.route import Command, Route, RouteProgress
from carla_air_ros.tools.vehicle_graph import DEFAULT_GOAL_TOPIC

GOAL_TOPIC, GOAL_TYPE = DEFAULT_GOAL_TOPIC, "geometry_msgs/msg/PoseStamped"
# The name and the type of each topic under the car's.
PATH, COMMAND = ("waypoints", "nav_msgs/msg/Path"), ("route_command", "std_msgs/msg/String")
DISTANCE, HAS_ROUTE = ("route_distance", "std_msgs/msg/Float32"), ("has_route", "std_msgs/msg/Bool")
_PATH_STRIDE = 2


class RoutePublisher:
    """Publishes a route and its commands as the car goes, and plans anew if the car leaves the route."""

    def __init__(self, ego: EgoVehicle) -> None:
        self._ego, self._node = ego, ego.simulation.node
        for name, type_name in (PATH, COMMAND, DISTANCE, HAS_ROUTE):
            self._node.publisher(f"carla/{ego.name}/{name}", type_name, LATCHED)
        self.progress: RouteProgress | None = None
        self._command: Command | None = None

    def _publish(self, topic: tuple[str, str], **fields: object) -> None:
        self._node.publish(f"carla/{self._ego.name}/{topic[0]}", topic[1], fields)

    def begin(self, route: Route, observation: Observation) -> RouteProgress:
        self.progress, self._command, header = RouteProgress(route), None, self._ego.header(observation)
        last = len(route.points) - 1
        poses = [
            {"header": header, "pose": route.pose_at(index)}
            for index in (*range(0, last, _PATH_STRIDE), last)
        ]
        self._publish(PATH, header=header, poses=poses)
        self._publish_guidance(self.progress, observation)
        self._publish(HAS_ROUTE, data=True)
        return self.progress

    def _clear(self, header: dict[str, object]) -> None:
        self.progress = None
        self._publish(HAS_ROUTE, data=False)
        self._publish(PATH, header=header)

    def end(self, observation: Observation) -> None:
        self._clear(self._ego.header(observation))

    def withdraw(self) -> None:
        """As `end`, without an observation to take the stamp from."""
        if self.progress is not None:
            self._clear({"frame_id": self._ego.simulation.map_frame})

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
        self._publish_guidance(progress, observation)
        return progress

    def _publish_guidance(self, progress: RouteProgress, observation: Observation) -> None:
        self._publish(DISTANCE, data=progress.distance_to_goal_m(observation.position))
        if (command := progress.route.command_at(progress.index)) is not self._command:
            self._command = command
            self._publish(COMMAND, data=command.value)
