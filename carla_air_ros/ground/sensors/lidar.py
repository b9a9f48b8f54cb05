"""CARLA's two lidars. A cloud is a whole sweep, stamped at its first slice."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.ground.sensors.sweeps import Slice, Sweeps
from carla_air_ros.ground.tick import Tick
from carla_air_ros.messages.cloud import XYZ, CloudOutlet, ScanOutlet, point_type
from carla_air_ros.messages.fields import stamp_of
from carla_air_ros.messages.hub import Group

# FAST-LIO takes a last `time` of zero for "no times given", and makes up its own.
LEAST_LAST_TIME_S = 1e-6


class Lidar(Sensor):
    point = point_type(24, **XYZ, intensity=("<f4", 12), ring=("<u2", 16), time=("<f4", 20))

    def set_up(self, group: Group) -> None:
        entity = self.entity
        self._cloud = CloudOutlet(group, "", entity.path, self.point)
        self.outlet = self._cloud.outlet
        self._channels = int(entity.number("channels"))
        self._rings = np.arange(self._channels, dtype="<u4")[::-1]  # CARLA begins with the top beam
        fov_deg, turns_hz = entity.number("horizontal_fov", 360), entity.number("rotation_frequency")
        rays = max(1, round(entity.number("points_per_second") / self._channels / (turns_hz or 1)))
        self._speed_deg_s = fov_deg * turns_hz if turns_hz > 0 else math.inf
        self._sweeps = Sweeps(fov_deg, fov_deg / rays)
        self._last: Tick | None = None
        self._scan = None
        if self._channels == 1 and turns_hz > 0:
            geometry = math.radians(fov_deg), rays, entity.number("range"), 1 / turns_hz
            self._scan = ScanOutlet(group, "scan", entity.path, *geometry)

    @property
    def wanted(self) -> bool:
        return self.outlet.wanted or (self._scan is not None and self._scan.outlet.wanted)

    def _slice(self, tick: Tick, data: Any) -> Slice:
        words = self.point.itemsize // 4
        sent = np.frombuffer(data.raw_data, f"V{4 * (words - 2)}")
        points = np.empty((len(sent), words), "<u4")
        points[:, :-2].view(sent.dtype)[:, 0] = sent
        frames.mirror_carla_points(points.view("<f4")[:, 1])
        points[:, -2] = self._rings.repeat(list(map(data.get_point_count, range(self._channels))))
        return Slice(tick.stamp_ns, points)

    def publish(self, tick: Tick, data: Any) -> None:
        last, self._last = self._last, tick
        if last is not None and last.frame <= self.entity.root.jumped_after_frame < tick.frame:
            self._sweeps.forget()
        cast_s = tick.seconds - last.seconds if last and self.period_s > tick.step_s else tick.step_s
        end_deg = math.degrees(data.horizontal_angle)
        if (slices := self._sweeps.add(self._slice(tick, data), end_deg, self._speed_deg_s * cast_s)) is None:
            return
        start_ns = slices[0].stamp_ns
        for stamp_ns, points in slices:
            points.view("<f4")[:, -1] = (stamp_ns - start_ns) / 1e9
        cloud = (np.concatenate([points for _, points in slices]) if slices[1:] else slices[0].points).view(
            "<f4"
        )
        cloud[-1:, -1] = np.maximum(cloud[-1:, -1], LEAST_LAST_TIME_S)
        if self.outlet.wanted:
            self._cloud.send(stamp_of(start_ns), cloud)
        if self._scan is not None and self._scan.outlet.wanted:
            self._scan.send(stamp_of(start_ns), cloud[:, 0], cloud[:, 1])


class SemanticLidar(Lidar):
    point = point_type(
        32,
        **XYZ,
        CosAngle=("<f4", 12),
        ObjIdx=("<u4", 16),
        ObjTag=("<u4", 20),
        ring=("<u2", 24),
        time=("<f4", 28),
    )
