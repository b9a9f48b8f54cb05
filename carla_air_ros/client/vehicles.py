"""The client's handles on cars, drones and other bodies."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from carla_air_ros import frames
from carla_air_ros.client.arguments import check_numbers, check_pose
from carla_air_ros.client.control import BridgeControl
from carla_air_ros.client.decoding import motion_of
from carla_air_ros.client.json_command import send_json
from carla_air_ros.client.node import AERIAL_NODE, of_bridge, required_type
from carla_air_ros.client.sensor_owner import SensorOwner
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.frames import ZERO, Motion, Pose, Vector
from carla_air_ros.rig import kinds
from carla_air_ros.rig.reserved_names import ROUTE_TOPIC
from carla_air_ros.ros.fields import pose_of, stamp_of, vector_of

MOST_WAYPOINTS = 10_000
HEADING_TOLERANCE_RAD = 0.05
_TWIST, _TRIGGER = "geometry_msgs/msg/TwistStamped", "std_srvs/srv/Trigger"
_ACKERMANN, _PEDALS = "ackermann_msgs/msg/AckermannDrive", "carla_msgs/msg/CarlaEgoVehicleControl"
_PACKED_TYPES = (_TWIST, _ACKERMANN, _PEDALS)


class Waypoint(NamedTuple):
    """A point of a drone's trajectory in `map`, to be passed `time_s` after the command."""

    time_s: float
    pose: Pose
    velocity: Vector | None = None


class Entity(SensorOwner):
    """A body in the world: a vehicle, a walker or a prop."""

    def __init__(self, bridge: BridgeControl, name: str, actor_id: int | None = None) -> None:
        super().__init__(bridge, name)
        self._actor_id = actor_id
        self._publishers: dict[str, Callable[[Any], None]] = {}
        self._last_topic = ""
        self._is_removed = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _described(self) -> dict[str, Any]:
        return self._bridge.describe()["objects"].get(self.name, {})

    @property
    def actor_id(self) -> int:
        """CARLA's id of the actor. A drone without an actor has an id from the bridge."""
        if (actor_id := self._actor_id or self._described().get("actor_id")) is None:
            raise ConfigError(
                f"nothing can be mounted on '{self.name}': the bridge names no CARLA actor for it"
            )
        return actor_id

    @property
    def frame(self) -> str:
        """The name of the body's TF frame."""
        return self._bridge._frame_names.public(self.name)

    @property
    def motion(self) -> Motion:
        """The pose and the rates in `map`, at the last tick or as teleported since."""
        if not self._bridge.has_simulation_interfaces:
            return motion_of(self.read("odometry"))
        state = self._bridge.request("get_entity_state", {"entity": self.name}).state
        rates = (state.twist.linear, state.twist.angular, state.acceleration.linear)
        return Motion(pose_of(state.pose), *map(vector_of, rates))

    @property
    def pose(self) -> Pose:
        """The pose in `map`, at the last tick or as teleported since."""
        return self.motion.pose

    def teleport(self, pose: Pose, velocity: Vector = ZERO) -> None:
        """Put the body at a pose in `map`, with a velocity in `map`."""
        check_pose("teleport", pose)
        check_numbers("teleport", *velocity)
        state = {"pose": pose, "twist": {"linear": tuple(velocity)}}
        # From version 2.1 on, a request says which parts of the state it sets.
        kind = required_type("simulation_interfaces/srv/SetEntityState").Request
        flags = {name: True for name in ("set_pose", "set_twist") if hasattr(kind, name)}
        self._bridge.request("set_entity_state", {"entity": self.name, "state": state, **flags})

    def follow_route(self, points: Iterable[Sequence[float]], speed_m_s: float) -> None:
        """Drive or walk through points (x, y) in `map`, and stop at the last. This returns at once.

        Nothing is avoided, and traffic lights are ignored.
        """
        self._send_route(
            points=list(points) if isinstance(points, Iterable) else [points], speed_m_s=speed_m_s
        )

    def set_speed(self, speed_m_s: float) -> None:
        """Change the speed of a car or walker that follows a route, or that is part of the traffic."""
        self._send_route(speed_m_s=speed_m_s)

    def end_route(self) -> None:
        """Undo `follow_route` and `set_speed`. What was part of the traffic joins it again; others stop."""
        self._send_route(end=True)

    def _send_route(self, **fields: object) -> None:
        self._require_present()
        if_absent = "the bridge takes no routes; it may be of an earlier release"
        send_json(self._bridge.node, f"carla/_{ROUTE_TOPIC}", {"name": self.name, **fields}, if_absent)

    def destroy(self) -> None:
        """Remove a body that the bridge has spawned, with its sensors. AirSim cannot remove a drone."""
        self._bridge.request("delete_entity", {"entity": self.name})
        self._on_removed()

    def _on_removed(self) -> None:
        lease = self._bridge._lease
        lease.spawned = {
            object_id: each
            for object_id, each in lease.spawned.items()
            if self.name != (each.name if each.sensor_owner is None else each.sensor_owner)
        }
        self._keeps_all_on, self._is_removed = False, True
        self._forget()

    def _require_present(self) -> None:
        if self._is_removed:
            raise ConfigError(f"'{self.name}' has been removed by destroy() or by reset()")

    def _command(self, topic: str, type_name: str, fields: dict[str, Any]) -> None:
        self._require_present()
        if topic not in self._publishers:
            bridge = self._bridge
            create = bridge._packing_publisher if type_name in _PACKED_TYPES else bridge.command_publisher
            self._publishers[topic] = create(topic, type_name)
        if self._last_topic not in ("", topic):  # the latest command wins, but topics have no common order
            self._bridge.flush()
        self._last_topic = topic
        self._publishers[topic](fields)


class Car(Entity):
    """A car that takes commands. A speed command lasts for the bridge's `command_timeout`."""

    def __init__(self, bridge: BridgeControl, name: str) -> None:
        super().__init__(bridge, name)
        self._prefix, node = f"carla/{name}", bridge.node.node
        topic = f"{node.get_namespace().rstrip('/')}/{self._prefix}/cmd_vel_stamped"
        bridge.node.wait(lambda: of_bridge(node.get_subscriptions_info_by_topic(topic)), f"{name}'s topics")
        self._may_have_autopilot = self.has_autopilot

    @property
    def has_autopilot(self) -> bool:
        return self._described().get("autopilot", False)

    def set_autopilot(self, is_on: bool) -> None:
        """Hand the car to CARLA's Traffic Manager, or take it back."""
        self._command(f"{self._prefix}/enable_autopilot", "std_msgs/msg/Bool", {"data": bool(is_on)})
        self._may_have_autopilot = bool(is_on)

    def _drive(self, topic: str, type_name: str, fields: dict[str, Any]) -> None:
        if self._may_have_autopilot:  # the bridge would refuse the command
            self.set_autopilot(False)
        self._command(f"{self._prefix}/{topic}", type_name, fields)

    def set_velocity(self, speed_m_s: float, yaw_rate_rad_s: float = 0.0) -> None:
        """Track a forward speed and a yaw rate, which is positive to the left."""
        check_numbers("set_velocity", speed_m_s, yaw_rate_rad_s)
        twist = {"linear": {"x": speed_m_s}, "angular": {"z": yaw_rate_rad_s}}
        self._drive("cmd_vel_stamped", _TWIST, {"twist": twist})

    def set_ackermann(
        self,
        speed_m_s: float,
        steering_rad: float = 0.0,
        acceleration_m_s2: float = 0.0,
        steering_rate_rad_s: float = 0.0,
    ) -> None:
        """Track a speed and a steering angle, which is positive to the left. A limit of 0 is no limit."""
        fields = {
            "speed": speed_m_s,
            "steering_angle": steering_rad,
            "acceleration": acceleration_m_s2,
            "steering_angle_velocity": steering_rate_rad_s,
        }
        check_numbers("set_ackermann", *fields.values())
        self._drive("ackermann_cmd", _ACKERMANN, fields)

    def set_pedals(
        self,
        *,
        throttle: float = 0.0,
        brake: float = 0.0,
        steer: float = 0.0,
        reverse: bool = False,
        hand_brake: bool = False,
        stamp_ns: int = 0,
    ) -> None:
        """Set CARLA's own controls, which stay as set. A positive `steer` is to the right, as in CARLA."""
        check_numbers("set_pedals", throttle, brake, steer)
        if not (0 <= throttle <= 1 and 0 <= brake <= 1 and -1 <= steer <= 1):
            raise ConfigError("set_pedals needs throttle and brake from 0 to 1, and steer from -1 to 1")
        fields = {
            "header": {"stamp": stamp_of(stamp_ns)},
            **{"throttle": throttle, "brake": brake, "steer": steer},
            **{"reverse": bool(reverse), "hand_brake": bool(hand_brake)},
        }
        self._drive("vehicle_control_cmd", _PEDALS, fields)


class Drone(Entity):
    """A drone. A velocity command lasts for the bridge's `command_timeout`, and the drone then hovers."""

    def __init__(self, bridge: BridgeControl, name: str, is_default: bool) -> None:
        super().__init__(bridge, name)
        self._prefix, self._is_default = f"{AERIAL_NODE}/{name}", is_default
        # The bridge offers this after the drone's topics, so those have been discovered too.
        landing = bridge.node.node.create_client(required_type(_TRIGGER), f"{self._prefix}/land_trigger")
        bridge.node.wait(landing.service_is_ready, f"{name}'s topics")
        bridge.node.node.destroy_client(landing)

    def _described(self) -> dict[str, Any]:
        """Until a tick has told the ground node the drone's name, it lists the actor under another."""
        described = self._bridge.describe()
        if not self._is_default:
            return {"actor_id": described.get("further_drones", {}).get(self.name)}
        return next((item for item in described["objects"].values() if item["type"] == kinds.DRONE), {})

    def set_velocity(
        self, x_m_s: float, y_m_s: float, z_m_s: float, yaw_rate_rad_s: float = 0.0, *, in_body: bool = False
    ) -> None:
        """Track a velocity in `map` or, with `in_body`, forward, left and up from the drone's heading."""
        check_numbers("set_velocity", x_m_s, y_m_s, z_m_s, yaw_rate_rad_s)
        fields = {
            "header": {"frame_id": "" if in_body else self._bridge.map_frame},
            "twist": {"linear": (x_m_s, y_m_s, z_m_s), "angular": {"z": yaw_rate_rad_s}},
        }
        self._command(f"{self._prefix}/cmd_vel_stamped", _TWIST, fields)

    def take_off(self) -> None:
        """Climb 3 m, and return when the drone hovers there. A paused world is stepped meanwhile."""
        self._manoeuvre("takeoff")

    def land(self) -> None:
        """Sink at 1 m/s, and return when the drone stands. A paused world is stepped meanwhile."""
        self._manoeuvre("land")

    def _manoeuvre(self, name: str) -> None:
        bridge = self._bridge
        answer = bridge.node.call_async(f"{self._prefix}/{name}_trigger", _TRIGGER)
        bridge.flush()
        bridge.run_until(answer.done, math.inf)  # the bridge has a time limit of its own
        if not answer.result().success:
            raise BridgeError(f"{self.name}'s {name} failed: {answer.result().message}")

    def go_to(
        self, pose: Pose, *, wait: bool = True, tolerance_m: float = 0.2, timeout_s: float = 120.0
    ) -> None:
        """Fly straight to a position and heading in `map`, and stay there. Nothing is avoided.

        With `wait`, return when the drone is within `tolerance_m` and has the heading. A paused world is
        stepped meanwhile.
        """
        check_pose("go_to", pose)
        self._command(f"{self._prefix}/goal_pose", "geometry_msgs/msg/PoseStamped", {"pose": pose})

        def errors() -> tuple[float, float]:
            now = self.pose
            turn_rad = frames.yaw_of(pose.orientation) - frames.yaw_of(now.orientation)
            return math.dist(now.position, pose.position), abs(math.remainder(turn_rad, math.tau))

        def has_arrived() -> bool:
            distance_m, turn_rad = errors()
            return distance_m <= tolerance_m and turn_rad <= HEADING_TOLERANCE_RAD

        if wait and not self._bridge.run_until(has_arrived, timeout_s):
            distance_m, turn_rad = errors()
            raise BridgeError(
                f"{self.name} is still {distance_m:.1f} m from its goal after {timeout_s:g} s, "
                f"and its heading is off by {turn_rad:.2f} rad"
            )

    def follow(self, waypoints: Sequence[Waypoint]) -> None:
        """Pass each waypoint at its time, and stay at the last. This returns at once."""
        if len(waypoints) > MOST_WAYPOINTS:
            raise ConfigError(f"a trajectory has at most {MOST_WAYPOINTS} waypoints, not {len(waypoints)}")
        points, last_ns = [], -1
        for time_s, pose, velocity in waypoints:
            check_pose("follow", pose)
            velocities = [] if velocity is None else [{"linear": tuple(velocity)}]
            check_numbers("follow", time_s, *(() if velocity is None else velocity))
            if (time_ns := round(time_s * 1e9)) <= last_ns:
                raise ConfigError("the waypoints' times must start at 0 or later, and must increase")
            points.append(
                {"transforms": [pose], "velocities": velocities, "time_from_start": stamp_of(time_ns)}
            )
            last_ns = time_ns
        trajectory = "trajectory_msgs/msg/MultiDOFJointTrajectory"
        self._command(f"{self._prefix}/trajectory", trajectory, {"points": points})

    def stop(self) -> None:
        """End the present command, and hover."""
        self.follow([])

    def ride_on(self, vehicle: Entity | None) -> None:
        """Have the drone teleported along with a vehicle at each tick, until None or any other command."""
        name = "" if vehicle is None else vehicle.frame
        self._command(f"{self._prefix}/carry_by_teleport", "std_msgs/msg/String", {"data": name})
