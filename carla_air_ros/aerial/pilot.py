"""Flies one drone. It takes control at the first command, and the latest command wins."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from carla_air_ros import frames
from carla_air_ros.aerial import wire
from carla_air_ros.aerial.drone import Drone
from carla_air_ros.aerial.guidance import Setpoint, Trajectory, Waypoint
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.parameters import AerialParameters
from carla_air_ros.rpc import Connection
from carla_air_ros.workers import then

# A setpoint is renewed at each tick. If ticks cease it lapses, and AirSim holds the position.
SETPOINT_S = 0.5
STOPPING_S = 1.5
TAKEOFF_TIMEOUT_S, LAND_TIMEOUT_S = 20.0, 60.0
STILL_M_S = 0.05  # AirSim refuses to take off above this
TAKEOFF_M = 3.0
ARRIVED_M = 0.2
_FREE_YAW = 0


class Pilot:
    """While the physics is held, a call could not end and would block a server thread. So calls wait here."""

    def __init__(
        self, drone: Drone, rpc: Connection, parameters: AerialParameters, clock_speed: float
    ) -> None:
        self.drone, self._rpc, self._parameters = drone, rpc, parameters
        self._setpoint_s = SETPOINT_S * max(clock_speed, 1.0)
        self._guide: Callable[[], Setpoint] | None = None
        self._expires_at_s = math.inf
        self._next_call: tuple[tuple, Future] | None = None
        self._goal: Waypoint | None = None
        self._had_control: bool | None = None
        self.now_s = 0.0
        self.is_held = False

    def _begin(self, guide: Callable[[], Setpoint] | None, lasts_s: float = math.inf) -> None:
        name = self.drone.spec.name
        has_control = self._rpc.call("isApiControlEnabled", name)  # another client may have switched it off
        if self._had_control is None or not has_control:
            self._had_control = bool(self._had_control) or has_control
            self._rpc.call("enableApiControl", True, name)
            self._rpc.call("armDisarm", True, name)
        if self._next_call is not None:
            self._next_call[1].set_result(False)
        self._guide, self._expires_at_s = guide, self.now_s + lasts_s
        self._next_call = self._goal = None

    def _fly(self, guide: Callable[[], Setpoint], lasts_s: float = math.inf) -> None:
        self._begin(guide, lasts_s)
        if not self.is_held:
            self.act()

    def _call(self, *call: Any) -> Future:
        self._begin(None)
        done: Future = Future()
        self._next_call = (call, done)
        if not self.is_held:
            self.act()
        return done

    def act(self) -> None:
        """Send what the physics is to do from now on."""
        if self._next_call is not None:
            (call, done), self._next_call = self._next_call, None
            then(self._rpc.send(*call, self.drone.spec.name), bool, done)
        elif self._guide is not None:
            has_lapsed = self.now_s > self._expires_at_s - 1e-6
            call = _move(Setpoint(), STOPPING_S) if has_lapsed else _move(self._guide(), self._setpoint_s)
            self._rpc.send(*call, self.drone.spec.name)
            if has_lapsed:
                self._guide = None

    def keep_velocity(self, guide: Callable[[], Setpoint]) -> None:
        """Until `command_timeout`; then it hovers."""
        self._fly(guide, self._parameters.command_timeout)

    def nudge(self, setpoint: Setpoint, air_s: float) -> None:
        self._call(*_move(setpoint, air_s))

    def follow(self, waypoints: list[Waypoint]) -> None:
        path, drone = Trajectory(waypoints, self._parameters.goal_speed), self.drone
        self._fly(lambda: path.setpoint(self.now_s, drone.placed or drone.physics))
        self._goal = waypoints[-1]

    def go_to(self, goal: Pose) -> None:
        self.follow([Waypoint(self.now_s, goal.position, frames.yaw_of(goal.orientation))])

    @property
    def is_under_way(self) -> bool:
        return bool(
            self._goal and math.dist(self._goal.position, self.drone.physics.pose.position) > ARRIVED_M
        )

    def stop(self) -> None:
        self._call(*_move(Setpoint(), STOPPING_S))

    def take_off(self) -> Future:
        """Climb 3 m. AirSim refuses that while the drone moves, as in its fall from the spawn point."""
        kinematics = self._rpc.call("simGetGroundTruthKinematics", self.drone.spec.name)
        if math.hypot(*wire.vector_of(kinematics["linear_velocity"])) < STILL_M_S:
            return self._call("takeoff", TAKEOFF_TIMEOUT_S)
        north, east, down = wire.vector_of(kinematics["position"])
        goal, keep_yaw = (north, east, down - TAKEOFF_M), {"is_rate": True, "yaw_or_rate": 0.0}
        return self._call("moveToPosition", *goal, 2.0, TAKEOFF_TIMEOUT_S, _FREE_YAW, keep_yaw, -1.0, 1.0)

    def land(self) -> Future:
        return self._call("land", LAND_TIMEOUT_S)

    def place(self, motion: Motion) -> None:
        """Teleport it. It then holds that pose, or keeps the velocity as if that had been commanded."""
        drone, name = self.drone, self.drone.spec.name
        self._rpc.call("cancelLastTask", name)
        body_rate = frames.unrotate(motion.pose.orientation, motion.angular_velocity)
        state = {
            **wire.to_pose(frames.ned_from_map_pose(motion.pose, drone.origin_in_map)),
            "linear_velocity": wire.to_struct(frames.ned_from_map_vector(motion.velocity)),
            "angular_velocity": wire.to_struct(frames.frd_from_flu_vector(body_rate)),
            **dict.fromkeys(("linear_acceleration", "angular_acceleration"), wire.to_struct(frames.ZERO)),
        }
        self._rpc.call("simSetKinematics", state, True, name)
        drone.placed = motion
        drone.fresh_after_air_ns = self._rpc.call("getMultirotorState", name)["timestamp"]
        if any((*motion.velocity, *motion.angular_velocity)):
            self.keep_velocity(lambda: Setpoint(motion.velocity, motion.angular_velocity[2]))
        else:
            self.go_to(motion.pose)

    def release(self) -> None:
        """Leave the drone to whoever had it before."""
        if self._had_control is not None:
            self._rpc.call("cancelLastTask", self.drone.spec.name)
            self._rpc.call("enableApiControl", self._had_control, self.drone.spec.name)


def _move(setpoint: Setpoint, air_s: float) -> tuple:
    yaw = {
        "is_rate": setpoint.yaw_is_rate,
        "yaw_or_rate": math.degrees(frames.ned_from_map_yaw(setpoint.yaw)),
    }
    return (
        "moveByVelocity",
        *map(float, frames.ned_from_map_vector(setpoint.velocity)),
        air_s,
        _FREE_YAW,
        yaw,
    )
