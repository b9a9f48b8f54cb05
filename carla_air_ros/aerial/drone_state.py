"""What the bridge knows of one drone."""

import collections
import math
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.aerial.samples import Kinematics
from carla_air_ros.aerial.sensor_frames import SensorFrames
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.geo import Fix, Geography
from carla_air_ros.messages.tf import Transform
from carla_air_ros.rig.reserved_names import BODY_FRAMES
from carla_air_ros.rig.settings import DroneSpec
from carla_air_ros.timing.follow import MAX_WAITING_TICKS

USUAL_READ_DELAY_S = 0.02  # the physics is read a little after the tick, and so is ahead of the pawn
_SAME_M = 0.001
_FASTEST_M_S = 20.0  # a drone that got further, and was slower at both readings, was teleported
# The pawn shows the physics as it was at a tick. A bridge that is behind reads the physics many ticks later.
_READINGS_KEPT = MAX_WAITING_TICKS + 2
# Until ticks come, the physics falls without collisions. The first ticks put it back on the ground.
_FIRST_READINGS = 4


class _Reading(NamedTuple):
    """Where the physics was at one reading, and how far it can have flown since the reading before."""

    air_ns: int
    position: Vector
    speed_m_s: float
    flown_m: float


class Gap(NamedTuple):
    """How far the visible drone is from anywhere that its physics has lately been."""

    distance_m: float = 0.0
    is_above: bool = False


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
        self.is_outdated = False  # whether the last tick's state could not be read
        self._readings: collections.deque[_Reading] = collections.deque(maxlen=_READINGS_KEPT)
        self._gap_m, self._widest_gap = 0.0, Gap()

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

    @property
    def is_locked(self) -> bool:
        """Whether AirSim has locked the drone in place, as it does once the drone has landed."""
        return self.placed is None and not any(self.physics.velocity)

    def take_gap(self) -> Gap:
        """The greatest gap between the visible drone and its physics since the last call."""
        widest, self._widest_gap = self._widest_gap, Gap()
        return widest

    def set_start(self, start: Pose) -> None:
        """Set where a reset puts the drone. It is taken to be there until its state has been read."""
        self.start = start
        if not self._readings:
            self.motion = self.physics = Motion(start)

    def _motion_of(self, kinematics: Kinematics) -> Motion:
        pose = frames.map_from_ned_pose(kinematics.pose, self.origin_in_map)
        return Motion(
            pose,
            frames.map_from_ned_vector(kinematics.velocity),
            frames.rotate(pose.orientation, frames.flu_from_frd_vector(kinematics.body_rate)),
            frames.map_from_ned_vector(kinematics.acceleration),
        )

    def predicted(self, kinematics: Kinematics, ahead_s: float) -> Motion:
        """The pawn's motion at a tick that comes `ahead_s` after this reading of the physics.

        A pawn that the ground or an obstacle kept from the physics at the last tick is taken to stay so,
        unless the response to that collision has brought the physics back to the pawn.
        """
        motion = self._motion_of(kinematics)
        position = frames.add(motion.pose.position, motion.velocity, ahead_s)
        now, pawn, physics = motion.pose.position, self.motion.pose.position, self.physics.pose.position
        if self.is_blocked and self.placed is None and math.dist(now, physics) <= math.dist(now, pawn):
            position = frames.add(position, frames.subtract(pawn, physics))
        turn = frames.quaternion_from_rotation_vector(frames.scale(motion.angular_velocity, ahead_s))
        return motion._replace(pose=Pose(position, frames.multiply(turn, motion.pose.orientation)))

    def update(self, kinematics: Kinematics, air_ns: int, pawn_in_map: Pose, is_held: bool) -> None:
        """Take one tick's state."""
        self.physics = self._motion_of(kinematics)
        speed_m_s = math.hypot(*self.physics.velocity)
        apart_m = math.dist(self.physics.pose.position, pawn_in_map.position)
        self.is_blocked = apart_m > _SAME_M + (0.0 if is_held else USUAL_READ_DELAY_S * speed_m_s)
        self._measure_gap(air_ns, speed_m_s, pawn_in_map.position)
        _, velocity, angular_velocity, acceleration = self.carried or self.physics
        self.motion, self.placed = Motion(pawn_in_map, velocity, angular_velocity, acceleration), None

    def _measure_gap(self, air_ns: int, speed_m_s: float, pawn: Vector) -> None:
        position, readings, flown_m = self.physics.pose.position, self._readings, 0.0
        if readings:
            last = readings[-1]
            passed_s = (air_ns - last.air_ns) / 1e9
            straight_m = min(math.dist(position, last.position), _FASTEST_M_S * passed_s)
            flown_m = max(max(speed_m_s, last.speed_m_s) * passed_s, straight_m)
        readings.append(_Reading(air_ns, position, speed_m_s, flown_m))
        last_gap_m, self._gap_m = self._gap_m, 0.0
        if self.is_blocked and len(readings) > _FIRST_READINGS:
            self._gap_m = min(math.dist(pawn, reading.position) - reading.flown_m for reading in readings)
            # A teleport can separate the two for one tick, so only a gap that lasts for two ticks counts.
            gap = Gap(min(self._gap_m, last_gap_m), pawn[2] > position[2])
            self._widest_gap = max(self._widest_gap, gap)
