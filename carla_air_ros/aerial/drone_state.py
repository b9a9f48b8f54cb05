"""One drone: where it is, its frames, and the topics of its true state."""

import math

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.geo import Fix, Geography
from carla_air_ros.messages.motion import OdometryPublisher, covariance, fix_publisher
from carla_air_ros.messages.tf import Transform
from carla_air_ros.names import MAP, as_token
from carla_air_ros.rig.settings import DroneSpec
from carla_air_ros.ros.endpoints import EndpointGroup

# The physics is read a little after the tick, and so is ahead of the pawn by up to this.
READ_DELAY_S, USUAL_READ_DELAY_S = 0.2, 0.02
_SAME_M = 0.001
_EXACT = covariance([0.0] * 3)


class Drone:
    """`name` is its frame and its topics' prefix; AirSim knows it as `spec.name`."""

    def __init__(self, spec: DroneSpec, name: str, home: Fix, group: EndpointGroup) -> None:
        self.spec, self.name, self.home, self.group = spec, name, home, group
        self.origin_in_map: Vector = frames.ZERO
        self.geography = Geography(Fix(0.0, 0.0, 0.0))
        self.start = Pose()  # in `map`
        self.motion = Motion(Pose())  # with the visible pawn's pose
        self.physics = Motion(Pose())
        self.placed: Motion | None = None  # what it was set to since the last tick
        self.carried: Motion | None = None  # of its seat, while a vehicle carries it by teleport
        self.fresh_after_air_ns = 0  # samples up to this are from before a reset
        self.mounts: list[Transform] = [Transform(name, f"{name}/base_frd", frames.FRD_IN_FLU)]
        self._taken = {"odom", "odom_ned", "base_frd"}
        self.is_blocked = False  # whether the pawn fell short of the physics at the last tick
        self._gap_m = self._widest_gap_m = 0.0
        self._odometry = OdometryPublisher(group, "odometry", MAP, name)
        self._odometry_ned = OdometryPublisher(
            group, "odom_local_ned", f"{name}/odom_ned", f"{name}/base_frd"
        )
        self._fix = fix_publisher(group, "global_gps", name)

    def new_frame(self, wanted: str, kind: str) -> str:
        """A legal name that none of its frames has yet, with or without `_link`."""
        token = as_token(wanted, kind)
        while {token, f"{token}_link"} & self._taken:
            token = f"{token.rstrip('_')}_{kind}"
        self._taken |= {token, f"{token}_link"}
        return token

    @property
    def ned_frame(self) -> Pose:
        return Pose(self.origin_in_map, frames.FRD_IN_FLU.orientation)

    @property
    def latest(self) -> Motion:
        """Of its physics, or as it has been placed since."""
        return self.placed or self.physics

    def take_gap_m(self) -> float:
        """The most that the visible drone has been apart from its physics since the last call."""
        widest_m, self._widest_gap_m = self._widest_gap_m, 0.0
        return widest_m

    def update(self, kinematics: Struct, pawn_in_map: Pose, is_stepped: bool) -> None:
        pose = frames.map_from_ned_pose(airsim_types.pose_of(kinematics), self.origin_in_map)
        body_rate = frames.flu_from_frd_vector(airsim_types.vector_of(kinematics["angular_velocity"]))
        self.physics = Motion(
            pose,
            frames.map_from_ned_vector(airsim_types.vector_of(kinematics["linear_velocity"])),
            frames.rotate(pose.orientation, body_rate),
            frames.map_from_ned_vector(airsim_types.vector_of(kinematics["linear_acceleration"])),
        )
        slack_m = _SAME_M + (0.0 if is_stepped else USUAL_READ_DELAY_S * math.hypot(*self.physics.velocity))
        apart_m = math.dist(pose.position, pawn_in_map.position)
        self.is_blocked = apart_m > slack_m
        # A teleport parts them for one tick. After a lift it takes two, and then the physics follows.
        gap_m = apart_m - READ_DELAY_S * math.hypot(*self.physics.velocity)
        self._widest_gap_m, self._gap_m = max(self._widest_gap_m, min(gap_m, self._gap_m)), gap_m
        self.motion, self.placed = (self.carried or self.physics)._replace(pose=pawn_in_map), None

    def publish(self, tick: AirTick) -> None:
        stamp, motion = tick.stamp, self.motion
        if self._odometry.publisher.has_subscribers:
            self._odometry.publish(stamp, motion)
        if self._odometry_ned.publisher.has_subscribers:
            pose_ned = frames.ned_from_map_pose(motion.pose, self.origin_in_map)
            self._odometry_ned.publish(stamp, Motion(pose_ned, *map(frames.ned_from_map_vector, motion[1:])))
        if self._fix.has_subscribers:
            self._fix.publish_values(*stamp, 0, *self.geography.fix(motion.pose.position), *_EXACT)
