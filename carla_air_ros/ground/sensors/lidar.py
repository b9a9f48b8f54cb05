"""CARLA's two lidars. A cloud is a whole sweep, stamped at its first slice."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.sensors.pace import ROUNDING
from carla_air_ros.ground.sensors.reseeded import ReseededSensor
from carla_air_ros.ground.sensors.sweeps import RotationTracker, Slice, Sweeps
from carla_air_ros.messages.cloud import XYZ, CloudPublisher, ScanPublisher, point_type
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import stamp_of

# FAST-LIO takes a last `time` of zero for "no times given", and makes up its own.
MIN_LAST_TIME_S = 1e-6


class Lidar(ReseededSensor):
    """The ray-cast lidar. It publishes whole sweeps, and also a `LaserScan` if it has one channel."""

    has_large_samples = True
    point = point_type(24, **XYZ, intensity=("<f4", 12), ring=("<u2", 16), time=("<f4", 20))

    def set_up(self, group: EndpointGroup) -> None:
        entity = self.entity
        self._cloud = CloudPublisher(group, "", entity.path, self.point)
        self.publisher = self._cloud.publisher
        self._channels = int(entity.number("channels"))
        self._rings = np.arange(self._channels, dtype="<u4")[::-1]  # CARLA begins with the top beam
        fov_deg, turns_hz = entity.number("horizontal_fov", 360), entity.number("rotation_frequency")
        self._points_hz = entity.number("points_per_second")
        rays = max(1, round(self._points_hz / self._channels / (turns_hz or 1)))
        self._fov_deg, self._turns_hz = fov_deg, turns_hz if turns_hz > 0 else math.inf
        self._sweeps, self._rotation = Sweeps(fov_deg, fov_deg / rays), RotationTracker(fov_deg)
        self._last: Tick | None = None
        self._scan = None
        if self._channels == 1 and turns_hz > 0:
            geometry = math.radians(fov_deg), rays, entity.number("range"), 1 / turns_hz
            self._scan = ScanPublisher(group, "scan", entity.path, *geometry)

    def on_new_twin(self) -> None:
        self._rotation = RotationTracker(self._fov_deg)
        self._sweeps.restart()

    @property
    def has_subscribers(self) -> bool:
        return self.publisher.has_subscribers or (
            self._scan is not None and self._scan.publisher.has_subscribers
        )

    def _slice(self, tick: Tick, data: Any, counts: np.ndarray) -> Slice:
        words = self.point.itemsize // 4
        sent = np.frombuffer(data.raw_data, f"V{4 * (words - 2)}")
        points = np.empty((len(sent), words), "<u4")
        points.reshape(-1).view([("sent", sent.dtype), ("added", "V8")])["sent"] = sent
        frames.mirror_carla_points(points.view("<f4")[:, 1])
        points[:, -2] = self._rings.repeat(counts)
        return Slice(tick.stamp_ns, points)

    def _end_deg(self, data: Any, new: Slice, counts: np.ndarray, turns: float, rays: int) -> float:
        if turns >= 1:
            return 0.0
        return self._rotation.advance(new.points.view("<f4")[:, :2], counts, turns * self._fov_deg, rays)

    def _sweep(self, tick: Tick, data: Any) -> list[Slice] | None:
        """The slices of the sweep that this sample completes, if any. A sample covers one tick's rotation."""
        turns, path, ros = self._turns_hz * tick.step_s, self.entity.path, self.context.ros
        rays = int(np.float32(self._points_hz * tick.step_s) / self._channels + 0.5)
        if not rays:
            ros.log.warn(
                f"{path} casts no ray in one tick of {tick.step_s:.3g} s; raise its points_per_second",
                key=path,
                period_s=60.0,
            )
            return None
        last, self._last = self._last, tick
        if last is not None:
            has_gap = self.is_resumed or (self.samples_at_every(tick) and tick.id > last.id + 1)
            if has_gap or self.entity.root.was_teleported_between(last.id, tick.id):
                self._sweeps.forget()
        elif turns < 1 - ROUNDING and not self.samples_at_every(tick):
            ros.log.warn(
                f"{path} turns only when it samples, so its sweeps are slow; spawn it without sensor_tick"
            )
        counts = np.fromiter(map(data.get_point_count, range(self._channels)), int)
        new = self._slice(tick, data, counts)
        return self._sweeps.add(new, self._end_deg(data, new, counts, turns, rays), turns * self._fov_deg)

    def publish(self, tick: Tick, data: Any) -> None:
        if (slices := self._sweep(tick, data)) is None or not self.pace.passes(slices[0].stamp_ns / 1e9):
            return
        start_ns = slices[0].stamp_ns
        for stamp_ns, points in slices:
            points.view("<f4")[:, -1] = (stamp_ns - start_ns) / 1e9
        cloud = (np.concatenate([points for _, points in slices]) if slices[1:] else slices[0].points).view(
            "<f4"
        )
        cloud[-1:, -1] = np.maximum(cloud[-1:, -1], MIN_LAST_TIME_S)
        if self.publisher.has_subscribers:
            self._cloud.publish(stamp_of(start_ns), cloud)
        if self._scan is not None and self._scan.publisher.has_subscribers:
            self._scan.publish(stamp_of(start_ns), cloud[:, 0], cloud[:, 1])


class SemanticLidar(Lidar):
    """The lidar whose points have the id and the class of the object that they hit."""

    point = point_type(
        32,
        **XYZ,
        CosAngle=("<f4", 12),
        ObjIdx=("<u4", 16),
        ObjTag=("<u4", 20),
        ring=("<u2", 24),
        time=("<f4", 28),
    )

    def _end_deg(self, data: Any, new: Slice, counts: np.ndarray, turns: float, rays: int) -> float:
        return math.degrees(data.horizontal_angle)
