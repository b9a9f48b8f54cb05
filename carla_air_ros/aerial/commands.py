"""One drone's command topics and services."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from carla_air_ros import frames
from carla_air_ros.aerial import trajectory_message
from carla_air_ros.aerial.flight_controller import FlightController
from carla_air_ros.aerial.guidance import AttitudeSetpoint, Setpoint, Waypoint
from carla_air_ros.aerial.orders import Outcome
from carla_air_ros.aerial.trajectory_message import TrajectoryMessage, Waypoints
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.messages.commands import subscribe_cmd_vel
from carla_air_ros.names import MAP
from carla_air_ros.rig.reserved_names import BODY_FRAMES
from carla_air_ros.ros.controllers import ControllerWatch
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import BadInput, pose_of, quaternion_of, seconds_of, vector_of
from carla_air_ros.workers import gathered, then

VEL_CMD_S = 0.05
MANOEUVRES: dict[str, Callable[[FlightController], Future]] = {
    "takeoff": FlightController.take_off,
    "land": FlightController.land,
}

# The pose in `map` of a frame, by the bridge's own name. Raises `BadInput` for an unknown one.
Locator = Callable[[str], Pose]


def _heading_only(pose: Pose) -> frames.Quaternion:
    """The body frame for commands. It turns with the heading only, because a drone tilts to fly."""
    return frames.quaternion_from_rpy(0.0, 0.0, frames.yaw_of(pose.orientation))


def apply_vel_cmd(controller: FlightController, command: Any, in_body: bool) -> None:
    """Upstream's command: z is down, a positive yaw rate is clockwise, and it lasts one short span."""
    velocity = frames.map_from_ned_vector(vector_of(command.twist.linear))
    if in_body:
        velocity = frames.rotate(_heading_only(controller.drone.latest_physics.pose), velocity)
    controller.send_velocity_once(
        Setpoint(velocity, frames.map_from_ned_yaw(command.twist.angular.z)), VEL_CMD_S
    )


def failure(_: Exception) -> dict[str, bool]:
    """The refusal of those of upstream's services whose response has no message."""
    return {"success": False}


def manoeuvre(name: str, controllers: list[FlightController], wait: bool) -> dict[str, bool] | Future:
    """Take off or land. Returns the fields of upstream's response, or a future of them."""
    flights = [MANOEUVRES[name](controller) for controller in controllers]
    if not wait:
        return {"success": True}
    return then(gathered(flights), lambda outcomes: {"success": all(outcome.success for outcome in outcomes)})


def follow_trajectory(
    controller: FlightController, message: TrajectoryMessage, frame: Pose, tolerance_m: float | None = None
) -> Future[Outcome]:
    """Follow a trajectory that has points. A stamp of zero means now."""
    start_s, first = seconds_of(message.header.stamp) or controller.now_s, None
    if start_s > controller.now_s + 86_400:
        raise BadInput(
            "its stamp is over a day ahead of /clock. Set use_sim_time:=true in the node that publishes "
            "it, or leave the stamp zero"
        )
    if start_s + message.times_s[0] > controller.now_s:
        here = controller.drone.latest_physics
        first = Waypoint(
            controller.now_s, here.pose.position, frames.yaw_of(here.pose.orientation), here.velocity
        )
    return controller.follow(Waypoints(message, frame, start_s, first), tolerance_m)


class DroneCommands:
    """The subscriptions and services that pass ROS commands to one drone's controller."""

    def __init__(
        self, group: EndpointGroup, controller: FlightController, locate: Locator, stamped_cmd_vel: bool
    ) -> None:
        self._controller, self._drone, self._locate = controller, controller.drone, locate
        self._group, self._own_frame = group, group.ros.frame_names.own
        self.watch = ControllerWatch(group, self._drone.name)
        for frame in ("body", "world"):
            on_command = functools.partial(apply_vel_cmd, controller, in_body=frame == "body")
            self._subscribe(f"vel_cmd_{frame}_frame", "airsim_interfaces/msg/VelCmd", on_command)
        subscribe_cmd_vel(group, stamped_cmd_vel, self._on_twist, self.watch.note)
        self._subscribe("attitude_cmd", "carla_air_msgs/msg/AttitudeCommand", self._on_attitude)
        self._subscribe("goal_pose", "geometry_msgs/msg/PoseStamped", self._on_goal)
        self._subscribe(
            "trajectory",
            "trajectory_msgs/msg/MultiDOFJointTrajectory",
            self._on_trajectory,
            max_bytes=trajectory_message.MAX_BYTES,
            decode=trajectory_message.decode_trajectory,
        )
        # An event, since an empty name stops the drone only if the name before it was obeyed.
        group.subscribe_event("carry_by_teleport", "std_msgs/msg/String", self._on_carry)
        for name in MANOEUVRES:
            self._create_manoeuvre_services(name)

    def _subscribe(self, topic: str, type_name: str, obey: Callable[[Any], None], **options: Any) -> None:
        def on_message(message: Any) -> None:
            obey(message)
            self.watch.note(topic)

        self._group.subscribe_setpoint(topic, type_name, on_message, **options)

    def _create_manoeuvre_services(self, name: str) -> None:
        def upstream(request: Any) -> Any:
            return manoeuvre(name, [self._controller], request.wait_on_last_task)

        self._group.create_service(name, f"airsim_interfaces/srv/{name.title()}", upstream, failure)
        self._group.create_service(
            f"{name}_trigger",
            "std_srvs/srv/Trigger",
            lambda _: then(MANOEUVRES[name](self._controller), Outcome._asdict),
            lambda error: {"success": False, "message": str(error)},
        )

    def _frame(self, header: Any) -> Pose:
        return self._locate(self._own_frame(header.frame_id) or MAP)

    def _on_twist(self, frame: str, linear: Vector, angular: Vector) -> None:
        drone = self._drone
        if frame == f"{drone.name}/base_frd":
            frame = ""
            linear, angular = frames.flu_from_frd_vector(linear), frames.flu_from_frd_vector(angular)
        named = None if frame in ("", drone.name) else self._locate(frame).orientation

        def setpoint() -> Setpoint:
            axes = named or _heading_only(drone.latest_physics.pose)
            return Setpoint(frames.rotate(axes, linear), frames.rotate(axes, angular)[2])

        self._controller.keep_velocity(setpoint, turns_with_body=named is None)

    def _on_attitude(self, command: Any) -> None:
        if not 0 <= command.thrust <= 1:
            raise BadInput(f"thrust is {command.thrust:g}, but it must be from 0 to 1")
        if command.mode == command.MODE_ATTITUDE:
            in_map = frames.multiply(
                self._frame(command.header).orientation, quaternion_of(command.orientation)
            )
            setpoint = AttitudeSetpoint(command.thrust, in_map)
        elif command.mode == command.MODE_BODY_RATE:
            setpoint = AttitudeSetpoint(command.thrust, body_rate=vector_of(command.body_rate))
        else:
            raise BadInput(f"mode is {command.mode}, which is neither MODE_ATTITUDE nor MODE_BODY_RATE")
        self._controller.keep_attitude(setpoint)

    def _on_goal(self, goal: Any) -> None:
        self._controller.go_to(frames.compose(self._frame(goal.header), pose_of(goal.pose)))

    def _on_carry(self, message: Any) -> None:
        drone, controller = self._drone, self._controller
        vehicle = self._own_frame(message.data)
        if not vehicle:
            controller.detach()
        elif vehicle in (MAP, drone.name) or vehicle.endswith(tuple(f"/{frame}" for frame in BODY_FRAMES)):
            raise BadInput(f"'{message.data}' is not another vehicle")
        else:
            controller.attach_to(vehicle, frames.relative(self._locate(vehicle), drone.latest_visible.pose))

    def _on_trajectory(self, message: TrajectoryMessage) -> None:
        frame = self._frame(message.header)
        if len(message.times_s):
            follow_trajectory(self._controller, message, frame)
        else:
            self._controller.stop()
