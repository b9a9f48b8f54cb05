"""Scores a landing as the benchmark of CARLA-Air's authors does. No ROS, no simulator.

docs/landing-environments.md lists where this differs from their code.
"""

import math
from typing import Any, NamedTuple

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose, Vector

# The authors' numbers.
TIME_LIMIT_S, HOLD_S, TRACKING_S = 60.0, 2.0, 3.0
CONTACT_RADIUS_M, CONTACT_HEIGHT_M, MOST_DRIFT_M = 1.5, 0.4, 0.3
PAD_HALF_SIZE_M = (1.6, 1.2)
FORWARD_CAMERA_DOWN_DEG, CAMERA_FOV_DEG, CAMERA_ASPECT = 30.0, 90.0, 640 / 360
# Ours.
MOST_IMPACT_M_S, LOST_M, FINAL_REWARD = 1.0, 40.0, 50.0
_NEAR_PLANE_M, _ROUNDING_S = 0.05, 1e-4


class _Sample(NamedTuple):
    """The drone at one tick, relative to the pad."""

    time_s: float
    position: Vector
    speed_m_s: float

    @property
    def is_in_contact(self) -> bool:
        x, y, z = self.position
        return math.hypot(x, y) <= CONTACT_RADIUS_M and abs(z) <= CONTACT_HEIGHT_M


def is_in_view(pad: Pose, drone: Pose) -> bool:
    """Whether the box around the pad's corners overlaps the image of a level drone's forward camera."""
    down_rad, yaw_rad = math.radians(FORWARD_CAMERA_DOWN_DEG), frames.yaw_of(drone.orientation)
    in_camera = frames.relative(Pose(drone.position, frames.quaternion_from_rpy(0.0, down_rad, yaw_rad)), pad)
    offsets = [(x * PAD_HALF_SIZE_M[0], y * PAD_HALF_SIZE_M[1], 0.0) for x in (-1, 1) for y in (-1, 1)]
    corners = (frames.add(in_camera.position, frames.rotate(in_camera.orientation, o)) for o in offsets)
    slopes = [(left / ahead, up / ahead) for ahead, left, up in corners if ahead > _NEAR_PLANE_M]
    half_width = math.tan(math.radians(CAMERA_FOV_DEG / 2))
    axes = zip(zip(*slopes, strict=True), (half_width, half_width / CAMERA_ASPECT), strict=False)
    return bool(slopes) and all(min(axis) < half and max(axis) > -half for axis, half in axes)


class Referee:
    """The score of one landing. It takes the state at the start, and then that of each tick, in `map`."""

    def __init__(self, pad: Motion, drone: Motion) -> None:
        self._samples: list[_Sample] = []
        self._contact: int | None = None  # the index of the first sample in contact
        self._tracking_s = 0.0
        self.has_collided = False
        self.see(0.0, pad, drone)

    def see(self, time_s: float, pad: Motion, drone: Motion) -> None:
        if self._samples and is_in_view(pad.pose, drone.pose):
            self._tracking_s += time_s - self._samples[-1].time_s
        position = frames.relative(pad.pose, drone.pose).position
        self._samples.append(_Sample(time_s, position, math.dist(pad.velocity, drone.velocity)))
        if self._contact is None and self._samples[-1].is_in_contact:
            self._contact = len(self._samples) - 1

    def touch(self, time_s: float) -> Vector | None:
        """Judge a collision of the drone. Return where it rests on the pad, or None after a crash.

        AirSim stops the drone while the car drives on, and reports that a tick later. That slip is undone.
        """
        first = next(i for i, sample in enumerate(self._samples) if sample.time_s > time_s - _ROUNDING_S)
        before = self._samples[max(first - 1, 0)]
        if not before.is_in_contact or before.speed_m_s > MOST_IMPACT_M_S:
            self.has_collided = True
            return None
        at_rest = (*before.position[:2], self._samples[first].position[2])
        self._samples[first:] = [_Sample(sample.time_s, at_rest, 0.0) for sample in self._samples[first:]]
        return at_rest

    @property
    def distance_m(self) -> float:
        return math.hypot(*self._samples[-1].position)

    @property
    def _has_held(self) -> bool:
        """Whether the time after the first contact is over."""
        if self._contact is None:
            return False
        return self._samples[-1].time_s - self._samples[self._contact].time_s > HOLD_S - _ROUNDING_S

    def info(self) -> dict[str, Any]:
        last, held = self._samples[-1], [] if self._contact is None else self._samples[self._contact :]
        drift_m = max((math.dist(s.position[:2], held[0].position[:2]) for s in held), default=0.0)
        is_stable = self._has_held and drift_m <= MOST_DRIFT_M and last.is_in_contact
        return {
            "is_success": is_stable and not self.has_collided,
            "tracked": self._tracking_s > TRACKING_S - _ROUNDING_S,
            "collided": self.has_collided,
            "lost": self.distance_m > LOST_M,
            "contact": bool(held),
            "drift_m": drift_m,
            "tracking_s": self._tracking_s,
            "time_s": last.time_s,
        }

    def verdict(self, distance_before_m: float) -> tuple[float, bool, bool, dict[str, Any]]:
        """The last tick's reward, whether it terminates or truncates the episode, and its `info`."""
        info = self.info()
        is_over = self._has_held or info["collided"] or info["lost"]
        final = FINAL_REWARD * (info["is_success"] - (info["collided"] or info["lost"]))
        is_late = not is_over and info["time_s"] > TIME_LIMIT_S - _ROUNDING_S
        return distance_before_m - self.distance_m + final, is_over, is_late, info
