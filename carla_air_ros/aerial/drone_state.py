"""What the bridge knows of one drone."""

import math

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.aerial.sensor_frames import SensorFrames
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.geo import Fix, Geography
from carla_air_ros.messages.tf import Transform
from carla_air_ros.rig.kinds import BODY_FRAMES
from carla_air_ros.rig.settings import DroneSpec

# The physics is read a little after the tick, and so is ahead of the pawn by up to this.
MAX_READ_DELAY_S, USUAL_READ_DELAY_S = 0.2, 0.02
_SAME_M = 0.001


class DroneState:
    """One drone's names, frames and motion. All poses and motions are in `map`.

    `name` is its frame and its topics' prefix; AirSim knows it as `spec.name`. A drone has two poses: that
    of AirSim's physics, and that of the visible pawn, which follows the physics at each tick.
    """

    def __init__(self, spec: DroneSpec, name: str, home: Fix, geography: Geography) -> None:
        self.spec, self.name, self.home, self.geography = spec, name, home, geography
        self.origin_in_map: Vector = frames.ZERO  # of its NED frame
        self.start = Pose()  # where a reset puts it
        self.motion = Motion(Pose())  # with the visible pawn's pose
        self.physics = Motion(Pose())
        self.placed: Motion | None = None  # what it was set to since the last tick
        self.carried: Motion | None = None  # its motion while a vehicle carries it by teleport
        self.fresh_after_air_ns = 0  # samples up to this are from before a teleport
        self.is_blocked = False  # whether the pawn fell short of the physics at the last tick
        self.sensor_frames = SensorFrames(BODY_FRAMES)
        self.sensor_frames.static_transforms.append(Transform(name, f"{name}/base_frd", frames.FRD_IN_FLU))
        self._gap_m = self._widest_gap_m = 0.0

    @property
    def ned_frame(self) -> Pose:
        return Pose(self.origin_in_map, frames.FRD_IN_FLU.orientation)

    @property
    def latest_physics(self) -> Motion:
        """The motion of the physics, or what the drone was set to since the last tick."""
        return self.placed or self.physics

    @property
    def latest_visible(self) -> Motion:
        """The motion of the visible pawn, or what the drone was set to since the last tick."""
        return self.placed or self.motion

    def take_gap_m(self) -> float:
        """The greatest distance between the visible drone and its physics since the last call."""
        widest_m, self._widest_gap_m = self._widest_gap_m, 0.0
        return widest_m

    def update(self, kinematics: Struct, pawn_in_map: Pose, is_held: bool) -> None:
        """Take one tick's state."""
        pose = frames.map_from_ned_pose(airsim_types.pose_of(kinematics), self.origin_in_map)
        body_rate = frames.flu_from_frd_vector(airsim_types.vector_of(kinematics["angular_velocity"]))
        self.physics = Motion(
            pose,
            frames.map_from_ned_vector(airsim_types.vector_of(kinematics["linear_velocity"])),
            frames.rotate(pose.orientation, body_rate),
            frames.map_from_ned_vector(airsim_types.vector_of(kinematics["linear_acceleration"])),
        )
        speed_m_s = math.hypot(*self.physics.velocity)
        apart_m = math.dist(pose.position, pawn_in_map.position)
        self.is_blocked = apart_m > _SAME_M + (0.0 if is_held else USUAL_READ_DELAY_S * speed_m_s)
        # A teleport separates the two for one tick, so only a gap that lasts for two ticks counts.
        gap_m = apart_m - MAX_READ_DELAY_S * speed_m_s
        self._widest_gap_m, self._gap_m = max(self._widest_gap_m, min(gap_m, self._gap_m)), gap_m
        self.motion, self.placed = (self.carried or self.physics)._replace(pose=pawn_in_map), None
