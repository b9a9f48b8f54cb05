"""MAVROS's setpoint topics and services, which pass requests to the autopilot."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

from rclpy.qos import qos_profile_sensor_data

from carla_air_ros import frames
from carla_air_ros.client import ClientNode
from carla_air_ros.client.node import required_type
from carla_air_ros.ros.fields import MAX_MAGNITUDE, BadInput, bad_number
from carla_air_ros.ros.service import survive_bad_requests
from carla_air_ros.tools.mavros import setpoints
from carla_air_ros.tools.mavros.autopilot import Autopilot
from carla_air_ros.tools.mavros.commander import Commander, Mode
from carla_air_ros.tools.mavros.setpoints import Setpoint

_POSE, _TWIST = "geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/TwistStamped"
_ACCEPTED, _TEMPORARILY_REJECTED = 0, 1  # MAVLink's MAV_RESULT
_WARNING_PERIOD_S = 5.0
_Reader = Callable[[Any], Setpoint | None]


class Commands:
    """The subscriptions and services under one MAVROS prefix."""

    def __init__(
        self,
        client: ClientNode,
        prefix: str,
        autopilot: Autopilot,
        report: Callable[[str], None],
        has_body_velocity: bool,
        thrust_scaling: float,
    ) -> None:
        self._autopilot, self._report = autopilot, report
        self._warned_at: dict[str, float] = {}
        pairs = setpoints.ThrustPairs()

        def heading() -> float:
            return frames.yaw_of(autopilot.connected.motion.pose.orientation)

        def velocity(twist: Any) -> Setpoint:
            return setpoints.from_twist(twist, heading() if has_body_velocity else 0.0)

        readers: dict[str, tuple[str, _Reader]] = {
            "setpoint_position/local": (_POSE, lambda m: setpoints.from_pose(m.pose)),
            "setpoint_velocity/cmd_vel": (_TWIST, lambda m: velocity(m.twist)),
            "setpoint_velocity/cmd_vel_unstamped": ("geometry_msgs/msg/Twist", velocity),
            "setpoint_raw/local": (
                "mavros_msgs/msg/PositionTarget",
                lambda m: setpoints.from_position_target(m, heading()),
            ),
            "setpoint_raw/attitude": (
                "mavros_msgs/msg/AttitudeTarget",
                lambda m: setpoints.from_attitude_target(m, thrust_scaling),
            ),
            "setpoint_attitude/attitude": (
                _POSE,
                lambda m: pairs.add_attitude(setpoints.from_orientation(m.pose.orientation)),
            ),
            "setpoint_attitude/cmd_vel": (
                _TWIST,
                lambda m: pairs.add_attitude(setpoints.from_body_rate(m.twist.angular)),
            ),
            "setpoint_attitude/thrust": ("mavros_msgs/msg/Thrust", lambda m: pairs.add_thrust(m.thrust)),
        }
        for topic, (type_name, read) in readers.items():
            on_message = functools.partial(self._on_setpoint, topic, read)
            client.subscribe(f"{prefix}/{topic}", type_name, on_message, qos_profile_sensor_data)
        for name, type_name, answer in (
            ("set_mode", "SetMode", self._set_mode),
            ("cmd/arming", "CommandBool", functools.partial(self._command, "cmd/arming", self._arm)),
            ("cmd/takeoff", "CommandTOL", functools.partial(self._command, "cmd/takeoff", self._take_off)),
            ("cmd/land", "CommandTOL", functools.partial(self._command, "cmd/land", self._land)),
        ):
            service_type = required_type(f"mavros_msgs/srv/{type_name}")
            survive_bad_requests(
                client.node.create_service(service_type, f"{prefix}/{name}", answer),
                lambda text, _: report(text),
            )

    def _warn(self, name: str, error: BadInput) -> None:
        """Scripts repeat their setpoints and requests many times per second."""
        if time.monotonic() > self._warned_at.get(name, -math.inf) + _WARNING_PERIOD_S:
            self._warned_at[name] = time.monotonic()
            self._report(f"{name} is refused: {error}.")

    def _on_setpoint(self, topic: str, read: _Reader, message: Any) -> None:
        try:
            if (setpoint := read(message)) is not None:
                self._autopilot.receive(setpoint)
        except BadInput as error:
            self._warn(topic, error)

    def _set_mode(self, request: Any, response: Any) -> Any:
        """As in MAVROS, `mode_sent` says that the name is known, not that the mode has changed."""
        modes, name = {mode.value: mode for mode in Mode}, request.custom_mode.upper()
        response.mode_sent = name in modes
        try:
            if name not in modes:
                raise BadInput(
                    f"custom_mode is '{request.custom_mode}', but the modes are {', '.join(modes)}"
                )
            self._autopilot.connected.set_mode(modes[name])
        except BadInput as error:
            self._warn(f"set_mode {name}" if name in modes else "set_mode", error)
        return response

    def _command(self, name: str, obey: Callable[[Commander, Any], None], request: Any, response: Any) -> Any:
        try:
            obey(self._autopilot.connected, request)
            response.success, response.result = True, _ACCEPTED
        except BadInput as error:
            self._warn(name, error)
            response.success, response.result = False, _TEMPORARILY_REJECTED
        return response

    def _arm(self, commander: Commander, request: Any) -> None:
        if request.value:
            self._autopilot.arm()
        else:
            commander.disarm()

    def _take_off(self, commander: Commander, request: Any) -> None:
        if abs(request.altitude) > MAX_MAGNITUDE:
            raise bad_number("altitude", request.altitude)
        commander.take_off(request.altitude - self._autopilot.home_altitude_m)

    def _land(self, commander: Commander, _: Any) -> None:
        commander.set_mode(Mode.LAND)
