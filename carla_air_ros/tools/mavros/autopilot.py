"""The adapter's side of the bridge: it follows one drone's state, and sends the commander's setpoints."""

import math
from collections.abc import Callable
from typing import Any

from rclpy.qos import qos_profile_sensor_data

from carla_air_ros import frames
from carla_air_ros.client import ClientNode, motion_of
from carla_air_ros.client.node import AERIAL_NODE, LATCHED, required_type
from carla_air_ros.frames import Motion, Vector
from carla_air_ros.ros.fields import BadInput, fill, seconds_of, stamp_of
from carla_air_ros.tools.mavros.commander import Commander
from carla_air_ros.tools.mavros.setpoints import Attitude, Setpoint, Target
from carla_air_ros.tools.mavros.telemetry import Telemetry
from carla_air_ros.tools.mavros.tracking import PathMaker
from carla_air_ros.tools.vehicle_graph import Vehicle

_TRAJECTORY, _ATTITUDE = "trajectory_msgs/msg/MultiDOFJointTrajectory", "carla_air_msgs/msg/AttitudeCommand"
_JUMP_M = 1.0


def _has_jumped(before: Motion, now: Motion, step_s: float) -> bool:
    reach_m = max(math.hypot(*before.velocity), math.hypot(*now.velocity)) * step_s
    return math.dist(before.pose.position, now.pose.position) > reach_m + _JUMP_M


class Autopilot:
    """What stands in for PX4 on one drone. It starts anew with each bridge, and with each episode.

    `commander` is None while there is no connection. The local frame has the axes of the bridge's `map`.
    """

    def __init__(
        self,
        client: ClientNode,
        drone: Vehicle,
        telemetry: Telemetry,
        has_map_origin: bool,
        report: Callable[[str], None],
    ) -> None:
        self._client, self._drone, self._telemetry = client, drone, telemetry
        self._has_map_origin, self._report = has_map_origin, report
        self.commander: Commander | None = None
        self._origin_in_map: Vector = frames.ZERO
        self._now_s = -math.inf
        self._paths, self._is_flying_it = PathMaker(), False
        prefix = drone.prefix
        self._states = client.follow(f"{prefix}/drone_state", "carla_air_msgs/msg/DroneState", LATCHED)
        self._map_origins = client.follow(
            f"{AERIAL_NODE}/origin_geo_point", "airsim_interfaces/msg/GPSYaw", qos_profile_sensor_data
        )
        self._odometry = client.subscribe(
            f"{prefix}/odometry", "nav_msgs/msg/Odometry", self._on_odometry, qos_profile_sensor_data
        )
        self._trajectory = client.publisher(f"{prefix}/trajectory", _TRAJECTORY)
        self._attitude = client.publisher(f"{prefix}/attitude_cmd", _ATTITUDE)
        self._land = client.client(f"{prefix}/land_trigger", "std_srvs/srv/Trigger")

    @property
    def connected(self) -> Commander:
        """The commander, for a request."""
        if self.commander is None:
            raise BadInput(f"{self._drone.name} is not connected")
        return self.commander

    @property
    def home_altitude_m(self) -> float:
        return self.connected.home[2] + self._origin_in_map[2] + self._map_origins[0].altitude

    def arm(self) -> None:
        commander = self.connected
        if not self._states[0].ready:
            raise BadInput(self._states[0].not_ready_reason)
        commander.arm()

    def receive(self, setpoint: Setpoint) -> None:
        """Take a setpoint. An attitude comes from a fast loop, so it does not wait for the next tick."""
        commander = self.connected
        commander.receive(setpoint)
        if isinstance(setpoint, Attitude) and commander.setpoint is setpoint:
            self._send_attitude(setpoint)

    def check_connection(self) -> None:
        if not self._client.node.count_publishers(self._odometry.topic_name):
            self._disconnect("the bridge no longer publishes its odometry")
            self._states.clear()
        self._telemetry.update_relays(self._drone.prefix, self.commander is not None)

    def close(self) -> None:
        if self._is_flying_it:
            self._trajectory.publish(self._trajectory.msg_type())  # an empty trajectory stops the drone

    def _disconnect(self, cause: str) -> None:
        if self.commander is not None:
            self._report(f"{self._drone.name} is disconnected, because {cause}.")
        self.commander, self._is_flying_it = None, False

    def _on_odometry(self, odometry: Any) -> None:
        now_s, in_map = seconds_of(odometry.header.stamp), motion_of(odometry)
        pose = in_map.pose
        step_s, self._now_s = now_s - self._now_s, now_s
        if step_s < 0:
            self._disconnect("a new episode has begun")
        if not self._states or not self._map_origins:
            return
        state = self._states[0]
        # The bridge says "landing" also while it lets a drone come to rest that stands already.
        was_landed = self.commander is not None and self.commander.is_landed
        is_landed = state.state == state.STATE_LANDED or (was_landed and state.state == state.STATE_LANDING)
        if self.commander is None:
            # A drone falls from its spawn point, and may bounce. A future state is the last episode's.
            is_loose = state.state == state.STATE_FLYING and state.controller == state.CONTROLLER_NONE
            if state.state == state.STATE_FALLING or is_loose or seconds_of(state.header.stamp) > now_s:
                return
            self._origin_in_map = frames.ZERO if self._has_map_origin else pose.position
        local = pose._replace(position=frames.subtract(pose.position, self._origin_in_map))
        motion = in_map._replace(pose=local)
        if self.commander is None:
            self.commander = Commander(now_s, motion, is_landed, self._report)
            x, y, z = self._origin_in_map
            self._report(
                f"{self._drone.name} is connected. Its local origin is ({x:.2f}, {y:.2f}, {z:.2f}) in map."
            )
        elif _has_jumped(self.commander.motion, motion, step_s):
            self.commander.on_teleport(motion)
        self.commander.on_tick(now_s, motion, is_landed)
        self._fly(self.commander, odometry.header.stamp, step_s)
        self._telemetry.publish_tick(odometry, self.commander, self.home_altitude_m)

    def _fly(self, commander: Commander, stamp: Any, step_s: float) -> None:
        setpoint, was_flying_it = commander.setpoint, self._is_flying_it
        self._is_flying_it = setpoint is not None
        if isinstance(setpoint, Target):
            self._send_path(setpoint, commander.motion, stamp, step_s)
            return
        self._paths = PathMaker()
        if setpoint is not None:
            self._send_attitude(setpoint)
        elif was_flying_it:  # the bridge would go on holding the last path's end
            self._land.call_async(self._land.srv_type.Request())

    def _send_path(self, target: Target, motion: Motion, stamp: Any, step_s: float) -> None:
        points = [
            {
                "time_from_start": stamp_of(round(point.after_s * 1e9)),
                "transforms": [
                    (
                        frames.add(point.position, self._origin_in_map),
                        frames.quaternion_from_rpy(0, 0, point.yaw_rad),
                    )
                ],
                "velocities": [{"linear": point.velocity}],
            }
            for point in self._paths.path(target, motion, step_s)
        ]
        fields = {"header": {"stamp": (stamp.sec, stamp.nanosec)}, "points": points}
        self._trajectory.publish(fill(self._trajectory.msg_type(), fields))

    def _send_attitude(self, attitude: Attitude) -> None:
        command = required_type(_ATTITUDE)(thrust=attitude.thrust)
        if attitude.orientation is None:
            fill(command, {"mode": command.MODE_BODY_RATE, "body_rate": attitude.body_rate})
        else:
            fill(command, {"mode": command.MODE_ATTITUDE, "orientation": attitude.orientation})
        self._attitude.publish(command)
