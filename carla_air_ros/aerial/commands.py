"""One drone's command topics and services."""

import concurrent.futures
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from carla_air_ros import frames
from carla_air_ros.aerial.flight_controller import Pilot
from carla_air_ros.aerial.guidance import Setpoint, Waypoint
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.messages.commands import subscribe_cmd_vel
from carla_air_ros.names import MAP
from carla_air_ros.ros.fields import BadInput, pose_of, quaternion_of, seconds_of, vector_of
from carla_air_ros.ros.publisher import reliable_qos
from carla_air_ros.workers import then

VEL_CMD_S = 0.05
MAX_WAYPOINTS = 10_000
MANOEUVRES: dict[str, Callable[[Pilot], Future]] = {"takeoff": Pilot.take_off, "land": Pilot.land}

# The pose in `map` of a frame, by the bridge's own name. Raises `BadInput` for an unknown one.
Locator = Callable[[str], Pose]


def _level(pose: Pose) -> frames.Quaternion:
    """A drone tilts to fly, so its body frame for commands turns with the heading only."""
    return frames.quaternion_from_rpy(0.0, 0.0, frames.yaw_of(pose.orientation))


def obey_vel_cmd(pilot: Pilot, command: Any, in_body: bool) -> None:
    """Upstream's command: z is down, a positive yaw rate is clockwise, and it lasts one short span."""
    velocity = frames.map_from_ned_vector(vector_of(command.twist.linear))
    if in_body:
        velocity = frames.rotate(_level(pilot.drone.latest.pose), velocity)
    pilot.nudge(Setpoint(velocity, frames.map_from_ned_yaw(command.twist.angular.z)), VEL_CMD_S)


def manoeuvre(name: str, pilots: list[Pilot], wait: bool) -> Any:
    """The fields of upstream's response, or a future of them."""
    flights = [MANOEUVRES[name](pilot) for pilot in pilots]
    if not wait:
        return (True,)
    done: Future = Future()

    def count(_: Future) -> None:
        if not concurrent.futures.wait(flights, 0).not_done and not done.done():
            done.set_result((all(not flight.exception() and flight.result() for flight in flights),))

    for flight in flights:
        flight.add_done_callback(count)
    return done


class DroneCommands:
    def __init__(self, pilot: Pilot, locate: Locator, stamped_cmd_vel: bool) -> None:
        self._pilot, self._drone, self._locate = pilot, pilot.drone, locate
        group, vel_cmd = pilot.drone.group, "airsim_interfaces/msg/VelCmd"
        group.subscribe_command(
            "vel_cmd_body_frame", vel_cmd, lambda cmd: obey_vel_cmd(pilot, cmd, True), reliable_qos(1)
        )
        group.subscribe_command(
            "vel_cmd_world_frame", vel_cmd, lambda cmd: obey_vel_cmd(pilot, cmd, False), reliable_qos(1)
        )
        subscribe_cmd_vel(group, stamped_cmd_vel, self._on_twist)
        group.subscribe_command("goal_pose", "geometry_msgs/msg/PoseStamped", self._on_goal)
        group.subscribe_command(
            "trajectory", "trajectory_msgs/msg/MultiDOFJointTrajectory", self._on_trajectory
        )
        group.subscribe_command("carry_by_teleport", "std_msgs/msg/String", self._on_carry)
        for name in MANOEUVRES:
            self._offer(name)

    def _offer(self, name: str) -> None:
        def upstream(request: Any) -> Any:
            return manoeuvre(name, [self._pilot], request.wait_on_last_task)

        def trigger(_: Any) -> Future:
            cut_short = "it was blocked or timed out, or a newer command replaced it"
            return then(MANOEUVRES[name](self._pilot), lambda done: (done, "" if done else cut_short))

        serve = self._drone.group.create_service
        serve(name, f"airsim_interfaces/srv/{name.title()}", upstream, lambda _: (False,))
        serve(f"{name}_trigger", "std_srvs/srv/Trigger", trigger, lambda error: (False, str(error)))

    def _frame(self, header: Any) -> Pose:
        return self._locate(self._drone.group.ros.frame_names.own(header.frame_id) or MAP)

    def _on_twist(self, frame: str, linear: Vector, angular: Vector) -> None:
        drone = self._drone
        if frame == f"{drone.name}/base_frd":
            frame, linear, angular = (
                "",
                frames.flu_from_frd_vector(linear),
                frames.flu_from_frd_vector(angular),
            )
        named = None if frame in ("", drone.name) else self._locate(frame).orientation

        def guide() -> Setpoint:
            axes = named or _level(drone.latest.pose)
            return Setpoint(frames.rotate(axes, linear), frames.rotate(axes, angular)[2])

        self._pilot.keep_velocity(guide, turns_with_body=named is None)

    def _on_goal(self, goal: Any) -> None:
        self._pilot.go_to(frames.compose(self._frame(goal.header), pose_of(goal.pose)))

    def _on_carry(self, message: Any) -> None:
        drone, pilot = self._drone, self._pilot
        vehicle = drone.group.ros.frame_names.own(message.data)
        if not vehicle:
            pilot.get_off()
        elif vehicle in (MAP, drone.name) or "/" in vehicle:
            raise BadInput(f"'{message.data}' is not another vehicle")
        else:
            pilot.ride(vehicle, frames.relative(self._locate(vehicle), (drone.placed or drone.motion).pose))

    def _on_trajectory(self, message: Any) -> None:
        """An empty one stops the drone. A stamp of zero is now."""
        frame, pilot = self._frame(message.header), self._pilot
        if len(message.points) > MAX_WAYPOINTS:
            raise BadInput(f"it has more than {MAX_WAYPOINTS} points")
        start_s = seconds_of(message.header.stamp) or pilot.now_s
        if start_s > pilot.now_s + 86_400:
            raise BadInput("its stamp is over a day ahead of the clock; set use_sim_time, or leave it zero")
        waypoints: list[Waypoint] = []
        for point in message.points:
            at_s = start_s + seconds_of(point.time_from_start)
            if len(point.transforms) != 1 or (waypoints and at_s <= waypoints[-1].at_s):
                raise BadInput("each point needs one transform, and a later time than the one before")
            given = point.transforms[0]
            pose = frames.compose(frame, Pose(vector_of(given.translation), quaternion_of(given.rotation)))
            velocities = [frames.rotate(frame.orientation, vector_of(v.linear)) for v in point.velocities[:1]]
            waypoints.append(Waypoint(at_s, pose.position, frames.yaw_of(pose.orientation), *velocities))
        if not waypoints:
            pilot.stop()
            return
        if waypoints[0].at_s > pilot.now_s:
            here = self._drone.latest
            heading = frames.yaw_of(here.pose.orientation)
            waypoints.insert(0, Waypoint(pilot.now_s, here.pose.position, heading, here.velocity))
        pilot.follow(waypoints)
