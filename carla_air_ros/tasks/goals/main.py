"""Sends cars along the lanes, and drones above the town, to clicked goals. Nothing moves before a goal."""

import contextlib
import functools
import uuid
from typing import Any

from carla_air_ros import frames
from carla_air_ros.client import EXIT_TIMEOUT_S, ClientNode
from carla_air_ros.client.domains import users_domain
from carla_air_ros.rig.reserved_names import VEHICLE_COMMANDS
from carla_air_ros.ros.fields import BadInput, check_numbers, quaternion_of
from carla_air_ros.tasks.goals.drone_trip import fly_to_goals
from carla_air_ros.tasks.goals.trip import Goal, Trip, TripWorker
from carla_air_ros.tools.command_line import NodeParser, until_stopped
from carla_air_ros.tools.vehicle_graph import DEFAULT_GOAL_TOPIC, Vehicle, find_vehicles

STATUS_TOPIC, _NODE_PREFIX = "goals/status", "goals_"
_POSE, _POINT, _TEXT = (
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PointStamped",
    "std_msgs/msg/String",
)
_DISCOVERY_PERIOD_S = 0.5


def _travel(vehicle: Vehicle, trip: Trip) -> None:
    if vehicle.is_drone:
        fly_to_goals(trip)
        return
    from carla_air_ros.tasks.goals.car_trip import drive_to_goals  # only cars need the carla module

    drive_to_goals(trip)


def _goal_of(message: Any) -> Goal:
    check_numbers(message.point if hasattr(message, "point") else message.pose)
    if hasattr(message, "point"):
        return Goal(message.header.frame_id, message.point.x, message.point.y)
    position, yaw_rad = message.pose.position, frames.yaw_of(quaternion_of(message.pose.orientation))
    return Goal(message.header.frame_id, position.x, position.y, yaw_rad)


class GoalServer:
    """The node that receives goals, and passes each to its vehicle's worker. It outlives the bridge."""

    def __init__(self, namespace: str) -> None:
        self._name, self._namespace = f"{_NODE_PREFIX}{uuid.uuid4().hex[:8]}", namespace
        self._client = ClientNode(self._name, namespace, users_domain())
        self._client.publisher(STATUS_TOPIC, _TEXT)
        self._client.subscribe(DEFAULT_GOAL_TOPIC, _POSE, self._on_default_goal)
        self._subscribed: set[Vehicle] = set()
        self._workers: dict[Vehicle, TripWorker] = {}

    def run(self) -> None:
        told_name = self._name
        while True:
            if (name := self._name_in_charge) != told_name:
                told_name = name
                print(f"The node {name} now carries out the goals. This node is {self._name}.", flush=True)
            for vehicle in set(find_vehicles(self._client)) - self._subscribed:
                self._subscribed.add(vehicle)
                on_goal = functools.partial(self._on_goal, vehicle)
                self._client.subscribe(vehicle.goal_topic, _POSE, on_goal)
                if vehicle.is_drone:
                    self._client.subscribe(vehicle.point_topic, _POINT, on_goal)
            self._client.spin_until(lambda: False, _DISCOVERY_PERIOD_S, _DISCOVERY_PERIOD_S)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
        for worker in self._workers.values():
            worker.thread.join(EXIT_TIMEOUT_S)
        self._client.close()

    def _report(self, sentence: str) -> None:
        print(sentence, flush=True)
        self._client.publish(STATUS_TOPIC, _TEXT, {"data": sentence})

    def _node_names(self, topic: str, of_publishers: bool = False) -> set[str]:
        node = self._client.node
        find = node.get_publishers_info_by_topic if of_publishers else node.get_subscriptions_info_by_topic
        return {endpoint.node_name for endpoint in find(node.resolve_topic_name(topic))}

    @property
    def _name_in_charge(self) -> str:
        """rviz2's launch and each browser view start such a node. Only the first by name obeys."""
        names = {self._name, *self._node_names(DEFAULT_GOAL_TOPIC)}
        return min(name for name in names if name.startswith(_NODE_PREFIX))

    def _on_default_goal(self, message: Any) -> None:
        if self._name_in_charge != self._name:
            return
        if not (cars := [vehicle for vehicle in find_vehicles(self._client) if not vehicle.is_drone]):
            self._report(f"The goal on {DEFAULT_GOAL_TOPIC} is ignored, because the bridge has no car.")
            return
        # Nav2 and `drive` take their goals from this topic too.
        drivers = (
            self._node_names(f"{cars[0].prefix}/{topic}", of_publishers=True) for topic in VEHICLE_COMMANDS
        )
        readers, others = (
            [name for name in names if not name.startswith(_NODE_PREFIX)]
            for names in (self._node_names(DEFAULT_GOAL_TOPIC), set().union(*drivers))
        )
        if readers and others:
            self._report(
                f"The goal on {DEFAULT_GOAL_TOPIC} is left to the node {min(readers)}, because the node "
                f"{min(others)} can drive {cars[0].name}."
            )
        else:
            self._on_goal(cars[0], message)

    def _on_goal(self, vehicle: Vehicle, message: Any) -> None:
        if self._name_in_charge != self._name:
            return
        try:
            goal = _goal_of(message)
        except BadInput as error:
            self._report(f"{vehicle.name} ignores a goal: {error}.")
            return
        if vehicle not in self._workers or not self._workers[vehicle].thread.is_alive():
            travel, node_name = functools.partial(_travel, vehicle), f"{self._name}_{len(self._workers)}"
            self._workers[vehicle] = TripWorker(vehicle, travel, self._report, node_name, self._namespace)
        self._workers[vehicle].goals.put(goal)


def main(arguments: list[str]) -> int:
    options = NodeParser("goals", __doc__).parse(arguments)

    def serve() -> None:
        with contextlib.closing(GoalServer(options.namespace)) as server:
            server.run()

    return until_stopped(serve)
