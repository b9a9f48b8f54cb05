"""CARLA's radar, as a cloud in upstream's layout."""

from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.sensors.reseeded import ReseededSensor
from carla_air_ros.messages.cloud import XYZ, CloudPublisher, point_type
from carla_air_ros.ros.endpoints import EndpointGroup

_POINT = point_type(
    32, **XYZ, Range=("<f4", 12), Velocity=("<f4", 16), AzimuthAngle=("<f4", 20), ElevationAngle=("<f4", 28)
)


class Radar(ReseededSensor):
    """The radar. It corrects the server's velocities after a teleport or a gap between samples."""

    def set_up(self, group: EndpointGroup) -> None:
        self._cloud = CloudPublisher(group, "", self.entity.path, _POINT)
        self.publisher = self._cloud.publisher
        self._last: tuple[int, frames.Vector] | None = None  # the tick id and the position of its last sample

    def _velocity_error(self, tick: Tick, pose: frames.Pose) -> frames.Vector | None:
        """The server's error in the radar's own velocity, in the radar's frame. None if that is unknown.

        The server divides the displacement since the last sample by one tick's time, even after a teleport
        or a long pause.
        """
        last, self._last = self._last, (tick.id, pose.position)
        if last is None or self.is_resumed:
            return None
        last_tick_id, position = last
        is_next = tick.id == last_tick_id + 1
        if is_next and not self.entity.root.was_teleported_between(last_tick_id, tick.id):
            return frames.ZERO
        motion = self.entity.carried_motion(tick)
        if motion is None or (self.samples_at_every(tick) and not is_next):
            return None
        assumed = frames.scale(frames.subtract(pose.position, position), 1 / tick.step_s)
        return frames.unrotate(pose.orientation, frames.subtract(assumed, motion.velocity))

    def publish(self, tick: Tick, data: Any) -> None:
        error = self._velocity_error(tick, convert.pose_of(data.transform))
        if error is None or not self.pace.passes(tick.seconds):
            return
        velocity, carla_azimuth, elevation, range_m = np.frombuffer(data.raw_data, "<f4").reshape(-1, 4).T
        azimuth, level_m = frames.ros_from_carla_yaw(carla_azimuth), range_m * np.cos(elevation)
        xyz = level_m * np.cos(azimuth), level_m * np.sin(azimuth), range_m * np.sin(elevation)
        if any(error):
            velocity = velocity + (np.dot(error, xyz) / np.maximum(range_m, 1e-6)).astype("<f4")
        columns = np.array((*xyz, range_m, velocity, azimuth, np.zeros_like(azimuth), elevation))
        self._cloud.publish(tick.stamp, columns.T.copy())
