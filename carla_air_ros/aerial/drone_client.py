"""The AirSim calls that command one drone."""

import contextlib
import math

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types, replies
from carla_air_ros.aerial.connection import ATTEMPTS, AirSimConnection
from carla_air_ros.aerial.drone_state import DroneState
from carla_air_ros.aerial.guidance import AttitudeSetpoint, Setpoint
from carla_air_ros.aerial.moves import MoveSender
from carla_air_ros.aerial.reply_checker import ReplyError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.rpc import Call, PendingCall

_MAX_DEGREE_OF_FREEDOM = 0  # AirSim's DrivetrainType in which the heading is independent of the velocity
_POSITION_LOOP_GAIN = 1.5  # 1/s: SimpleFlight's default gain of 0.25, times its 6 m/s
# AirSim's physics diverges far beyond these rates, and a reply about a drone much further away is invalid.
MAX_DISTANCE_M, MAX_SPEED_M_S, MAX_TURN_RAD_S = replies.LIMIT / 2, 200.0, 20.0


def check_state(motion: Motion) -> None:
    """Refuse a state in `map` that a drone cannot be given."""
    for name, vector, limit, unit in (
        ("distance from the map's origin", motion.pose.position, MAX_DISTANCE_M, "m"),
        ("speed", motion.velocity, MAX_SPEED_M_S, "m/s"),
        ("angular speed", motion.angular_velocity, MAX_TURN_RAD_S, "rad/s"),
    ):
        if not (size := math.hypot(*vector)) <= limit:
            raise BadInput(
                f"the drone's {name} would be {size:.3g} {unit}, and the limit is {limit:g} {unit}"
            )


def move_call(setpoint: Setpoint | AttitudeSetpoint, air_s: float) -> Call:
    """The call that flies a setpoint for some seconds of AirSim's time. It lacks the vehicle's name."""
    if isinstance(setpoint, AttitudeSetpoint):
        if setpoint.orientation is None:
            rates = map(float, frames.frd_from_flu_vector(setpoint.body_rate))
            return ("moveByAngleRatesThrottle", *rates, setpoint.thrust, air_s)
        ned = frames.ned_from_map_pose(Pose(orientation=setpoint.orientation), frames.ZERO)
        return (
            "moveByRollPitchYawThrottle",
            *frames.rpy_from_quaternion(ned.orientation),
            setpoint.thrust,
            air_s,
        )
    velocity = map(float, frames.ned_from_map_vector(setpoint.velocity))
    yaw_deg = math.degrees(frames.ned_from_map_yaw(setpoint.yaw))
    yaw_mode = {"is_rate": setpoint.yaw_is_rate, "yaw_or_rate": yaw_deg}
    return ("moveByVelocity", *velocity, air_s, _MAX_DEGREE_OF_FREEDOM, yaw_mode)


def with_height_goal(velocity_call: Call, down_m: float) -> Call:
    """The same move for a drone at this NED height, but made by SimpleFlight's position loop."""
    _, north, east, down_m_s, *rest = velocity_call
    return ("moveByVelocityZ", north, east, down_m + down_m_s / _POSITION_LOOP_GAIN, *rest)


class DroneClient:
    """One drone's side of AirSim's API, in `map`: API control, moves and teleports."""

    def __init__(
        self, drone: DroneState, rpc: AirSimConnection, moves: MoveSender, journal: RecoveryJournal
    ) -> None:
        self._drone, self._rpc, self._moves, self._journal = drone, rpc, moves, journal
        self._name = drone.spec.name
        self._is_armed = self._lacks_control = False
        self.has_api_control = False  # as AirSim has last said, whichever client has switched it on
        self.has_enabled_control = False  # whether that client was the bridge
        self.control_failure = ""
        self._control_reply: PendingCall | None = None

    @property
    def control_query(self) -> Call:
        return ("isApiControlEnabled", self._name)

    def ask_for_control(self) -> None:
        """Ask whether API control is on. `take_control_reply` takes the reply, so no tick waits for it."""
        self._end_control_query()
        self._control_reply = self._rpc.send(*self.control_query)

    def _end_control_query(self) -> None:
        """Wait for a reply that is still missing, so that its loss gets a warning."""
        if self._control_reply is not None:
            self._rpc.result_or_none(self._control_reply)
            self.take_control_reply()

    def take_control_reply(self) -> None:
        if (reply := self._control_reply) is not None and reply.done():
            self._control_reply = None
            if not reply.exception():
                self.has_api_control = reply.result()
                self.has_enabled_control &= self.has_api_control

    def take_control(self, query: PendingCall | None = None) -> None:
        """Switch API control on, and arm the drone. If a call fails, this is repeated at each tick.

        `query` is a call of `control_query` that has just been sent, in one write with other drones' calls.
        """
        name, journal = self._name, self._journal
        self._end_control_query()
        self._lacks_control = True
        self.control_failure = "AirSim has not given the bridge API control of the drone"
        with contextlib.suppress(ReplyError):
            # Another client may have switched it off.
            has_control = self._rpc.result(query or self._rpc.send(*self.control_query))
            if not (has_control and self._is_armed):
                self._is_armed = False
                journal.note(had_control={name: has_control, **journal.entries.get("had_control", {})})
                if not has_control:  # asking again would cut the throttle
                    self._rpc.call("enableApiControl", True, name)
                    self.has_enabled_control = True
                self._is_armed = self._rpc.call("armDisarm", True, name)
            self._lacks_control, self.has_api_control = False, True
            self.control_failure = "" if self._is_armed else "AirSim has not armed the drone"

    def repeat_failed_take_control(self) -> None:
        if self._lacks_control:
            self.take_control()

    def release_control(self) -> bool:
        """Leave the drone to whoever had it before this run, and before any dead run that it followed.

        Returns whether that has worked.
        """
        if (had_control := self._journal.entries.get("had_control", {}).get(self._name)) is None:
            return True
        self._rpc.try_all([("cancelLastTask", self._name)], ATTEMPTS)
        # Enabling it again would end AirSim's position hold.
        return had_control or not self._rpc.try_all([("enableApiControl", False, self._name)], ATTEMPTS)

    def cancel_moves(self) -> None:
        """End the bridge's move, and that of any other client."""
        self._moves.end([self._name])
        self._rpc.try_all([("cancelLastTask", self._name)])

    def clear_collision(self) -> int:
        """Clear a collision that the physics has not been told of. Returns AirSim's time of the last one."""
        collision = self._rpc.result_or_none(self._rpc.send("simGetCollisionInfo", self._name))
        return collision.air_ns if collision else self._rpc.checker.clock.latest_ns  # there may have been one

    def now_air_ns(self) -> int:
        return self._rpc.now_air_ns(self._name)

    def teleport(self, motion: Motion) -> None:
        check_state(motion)
        body_rate = frames.unrotate(motion.pose.orientation, motion.angular_velocity)
        kinematics = airsim_types.to_kinematics(
            frames.ned_from_map_pose(motion.pose, self._drone.origin_in_map),
            frames.ned_from_map_vector(motion.velocity),
            frames.frd_from_flu_vector(body_rate),
        )
        self._rpc.call("simSetKinematics", kinematics, True, self._name)
