"""Flies a drone to a clicked goal, above everything that is in the way."""

import math
from typing import Any

import numpy as np

from carla_air_ros.client import LATCHED, Waypoint, motion_of, stamp_ns
from carla_air_ros.client.node import AERIAL_NODE
from carla_air_ros.errors import BridgeError
from carla_air_ros.tasks.goals.flight_plan import MAX_DISTANCE_M, cruise_z_m, plan_flight
from carla_air_ros.tasks.goals.trip import Goal, Trip
from carla_air_ros.tools.overhangs import overhangs_of

_PATH = "nav_msgs/msg/Path"
_ARRIVED_M, _LATE_S, _ASTRAY_M, _WAIT_S = 0.5, 20.0, 10.0, 0.2


class _Flight:
    """A drone's flight. The bridge follows the trajectory, so any other command replaces it."""

    def __init__(self, trip: Trip) -> None:
        simulation, prefix = trip.simulation, f"{AERIAL_NODE}/{trip.name}"
        self._trip, self._path_topic = trip, f"{prefix}/waypoints"
        self._drone = simulation.drone(trip.name, sensors=())
        self._state = simulation.node.follow(f"{prefix}/flight_state", "std_msgs/msg/String", LATCHED)
        self._odometry = simulation.node.follow(f"{prefix}/odometry", "nav_msgs/msg/Odometry", 1)
        simulation.node.publisher(self._path_topic, _PATH, LATCHED)
        self._obstacles = overhangs_of(simulation, is_every_class=True)
        self.waypoints: list[Waypoint] = []
        self._began_ns = 0
        simulation.on_exit(lambda: self._show([]))

    def _show(self, waypoints: list[Waypoint]) -> None:
        header = {"frame_id": self._trip.simulation.map_frame}
        poses = [{"header": header, "pose": waypoint.pose} for waypoint in waypoints]
        self._trip.simulation.node.publish(self._path_topic, _PATH, {"header": header, "poses": poses})

    def begin(self, goal: Goal) -> None:
        trip, simulation, start = self._trip, self._trip.simulation, self._drone.pose
        if (length_m := math.dist(start.position[:2], (goal.x, goal.y))) > MAX_DISTANCE_M:
            trip.refuse(f"it is {length_m:.0f} m away, and the limit is {MAX_DISTANCE_M:.0f} m")
            return
        is_flying = simulation.node.wait(lambda: self._state, "the drone's flight_state")[0].data == "flying"
        z_m = cruise_z_m(self._obstacles, start.position, (goal.x, goal.y), is_flying)
        speed_m_s = simulation.parameter("goal_speed", AERIAL_NODE)
        self.waypoints = plan_flight(start, (goal.x, goal.y, z_m), goal.yaw_rad, speed_m_s)
        self._drone.follow(self.waypoints)
        simulation.flush()
        self._began_ns = simulation.time_ns
        self._odometry.clear()
        self._show(self.waypoints)
        climb = f"climbs {z_m - start.position[2]:.0f} m, and " if z_m > start.position[2] + 0.5 else ""
        trip.report(f"{trip.name} {climb}flies {length_m:.0f} m to ({goal.x:.1f}, {goal.y:.1f}, {z_m:.1f}).")

    def has_arrived(self) -> bool:
        """Wait a moment for the drone's odometry. This raises if the drone has left its trajectory."""
        self._trip.simulation.node.spin_until(lambda: self._odometry, _WAIT_S)
        return bool(self._odometry) and self._is_at_goal(self._odometry.pop())

    def _is_at_goal(self, odometry: Any) -> bool:
        position, flown_s = motion_of(odometry).pose.position, (stamp_ns(odometry) - self._began_ns) / 1e9
        times_s = [waypoint.time_s for waypoint in self.waypoints]
        axes = zip(*(waypoint.pose.position for waypoint in self.waypoints), strict=True)
        off_m = math.dist(position, [np.interp(flown_s, times_s, axis) for axis in axes])
        if off_m > _ASTRAY_M or flown_s > times_s[-1] + _LATE_S:
            raise BridgeError("it is not on its route. Another command or a reset is the usual cause")
        return flown_s >= times_s[-1] and off_m < _ARRIVED_M


def fly_to_goals(trip: Trip) -> None:
    """Return when the drone hovers at its goal."""
    flight = _Flight(trip)
    while True:
        if goal := trip.take_goal():
            flight.begin(goal)
        if not flight.waypoints:
            return
        if flight.has_arrived():
            trip.report(f"{trip.name} has arrived.")
            return
