"""One instant of CARLA's world."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.state_buffer import ExternalMotion
from carla_air_ros.ros.fields import stamp_of

FEW_ACTORS = 8  # for up to this many, numpy's cost per call outweighs its speed


class Tick:
    """One tick of CARLA's world. It reads each actor's motion from the snapshot on demand, and once."""

    def __init__(self, snapshot: Any) -> None:
        timestamp = snapshot.timestamp
        self.snapshot, self.received_at = snapshot, time.monotonic()
        self.id: int = timestamp.frame
        self.seconds: float = timestamp.elapsed_seconds
        self.step_s: float = timestamp.delta_seconds
        self.stamp_ns = round(self.seconds * 1e9)
        self.stamp = stamp_of(self.stamp_ns)
        self._motions: dict[int, Motion | None] = {}
        self.drone_poses: dict[str, Pose] = {}  # by name; complete only while a plugin needs them
        self._table: tuple[Sequence[int], np.ndarray] | None = None
        self.external_motion: dict[
            int, ExternalMotion
        ] = {}  # of the bodies that something other than CARLA's physics moves

    def set_rates(self, actor_id: int, external_motion: ExternalMotion) -> None:
        """Give an actor these rates. Its pose stays the snapshot's, which is what the sensors saw."""
        if (seen := self.motion(actor_id)) is not None:
            motion = self._motions[actor_id] = external_motion.motion._replace(pose=seen.pose)
            self.external_motion[actor_id] = external_motion._replace(motion=motion)

    def add_motion(self, entity_id: int, motion: Motion) -> None:
        """Give a motion to an entity that has no actor."""
        self._motions[entity_id] = motion

    def motion(self, actor_id: int) -> Motion | None:
        if actor_id not in self._motions:
            state = self.snapshot.find(actor_id)
            self._motions[actor_id] = None if state is None else convert.motion_of(state)
        return self._motions[actor_id]

    def motions(self, actor_ids: Sequence[int]) -> np.ndarray:
        """A row for each of many actors: position, orientation, both velocities, acceleration."""
        if self._table is None or self._table[0] is not actor_ids:
            if len(actor_ids) > FEW_ACTORS:
                rows = self._convert_together(actor_ids)
            else:
                known = filter(None, map(self.motion, actor_ids))
                rows = np.array([(*p, *q, *v, *w, *a) for (p, q), v, w, a in known]).reshape(-1, 16)
            self._table = (actor_ids, rows)
        return self._table[1]

    def _convert_together(self, actor_ids: Sequence[int]) -> np.ndarray:
        numbers: list[float] = []
        for state in map(self.snapshot.find, actor_ids):
            transform = state.get_transform()
            p, r = transform.location, transform.rotation
            v, w, a = state.get_velocity(), state.get_angular_velocity(), state.get_acceleration()
            numbers += (p.x, p.y, p.z, r.roll, r.pitch, r.yaw, v.x, v.y, v.z, w.x, w.y, w.z, a.x, a.y, a.z)
        columns = np.array(numbers).reshape(-1, 5, 3).transpose(1, 2, 0)
        position, rpy_deg, velocity, rate_deg_s, acceleration = columns
        converted = (
            *frames.ros_from_carla_vector(position),
            *frames.ros_from_carla_rotations(rpy_deg),
            *frames.ros_from_carla_vector(velocity),
            *frames.ros_from_carla_rate(np.radians(rate_deg_s)),
            *frames.ros_from_carla_vector(acceleration),
        )
        rows = np.array(converted).T
        for actor_id, (motion, _) in self.external_motion.items():
            if actor_id in actor_ids:
                rows[actor_ids.index(actor_id), 7:] = np.ravel(motion[1:])
        return rows


def offset_poses(motions: np.ndarray, offsets_in_body: np.ndarray) -> np.ndarray:
    """For each row of `Tick.motions`, the position and orientation of a point that is fixed in that body."""
    if len(motions) <= FEW_ACTORS:
        pairs = zip(motions.tolist(), offsets_in_body.tolist(), strict=True)
        poses = [(*frames.add(row[:3], frames.rotate(row[3:7], offset)), *row[3:7]) for row, offset in pairs]
        return np.array(poses).reshape(-1, 7)
    x, y, z = offsets_in_body.reshape(-1, 3).T
    body = frames.Pose(tuple(motions.T[:3]), tuple(motions.T[3:7]))
    position = frames.add(body.position, frames.rotate(body.orientation, (x, y, z)))
    return np.array((*position, *body.orientation)).T
