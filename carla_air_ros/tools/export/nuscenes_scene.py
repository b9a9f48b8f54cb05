"""One scene of nuScenes: what one agent senses in one episode."""

import math
from collections import Counter

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.labels.geometry import rotation_matrices
from carla_air_ros.labels.schema import Category
from carla_air_ros.tools.export.agents import Agent, Sensor
from carla_air_ros.tools.export.episode import Episode, Tick, category_name
from carla_air_ros.tools.export.folder import Draft
from carla_air_ros.tools.export.inputs import safe_names
from carla_air_ros.tools.export.json_rows import Row, RowWriter, rounded
from carla_air_ros.tools.export.nuscenes_tables import (
    Chains,
    attribute_tokens,
    pose_fields,
    token,
    visibility_token,
)

LIDAR_TOP = "LIDAR_TOP"
NOT_MEASURED = -1  # the devkit's own number of points for a box that it must not drop
# The axes of nuScenes's lidar are right, forward and up. Detectors are configured for them.
_LIDAR_AXES = Pose(frames.ZERO, frames.quaternion_from_rpy(0.0, 0.0, -math.pi / 2))
_SAME_MOUNT_M, _SAME_MOUNT_RAD = 1e-4, 1e-5
# Each scene has a day of its own. Loaders sort all samples by time, and the devkit's list of scenes fails if
# two begin at once.
_DAY_US = 86_400_000_000
_NEEDLESS_WORDS = ("CAM", "CAMERA", "RGB", "SCENE", "LIDAR")


def _channels(sensors: list[Sensor]) -> dict[Sensor | None, str]:
    """Evaluation needs a LIDAR_TOP, so an agent without a lidar gets an empty one, under the key None."""
    top = None if sensors[0].lens else sensors[0]
    others, names = [sensor for sensor in sensors if sensor is not top], [LIDAR_TOP]
    for sensor in others:
        words = [word for word in sensor.name.upper().split("_") if word not in _NEEDLESS_WORDS]
        names.append("_".join(["CAM", *(words or ["FRONT"])] if sensor.lens else ["LIDAR", *words]))
    return dict(zip([top, *others], safe_names(names), strict=True))


def _lidar_file(cloud: np.ndarray) -> np.ndarray:
    cloud[:, :3] = cloud[:, :3] @ rotation_matrices(_LIDAR_AXES.orientation)
    cloud[:, 3] *= 255
    return cloud


class Scene:
    """Adds one agent's samples to the tables. A key frame is a tick that all of the agent's sensors have."""

    def __init__(
        self,
        episode: Episode,
        agent: Agent,
        tables: dict[str, RowWriter],
        draft: Draft,
        origin_in_map: Vector,
        number: int,
    ) -> None:
        self.agent, self.name = agent, f"{episode.name}__{agent.name}"
        self.key_ticks, self.sensors = episode.common_ticks(agent.sensors)
        self._start_us = number * _DAY_US
        self.channels = _channels(self.sensors)
        self._tables, self._draft, self._origin = tables, draft, Pose(origin_in_map)
        self._samples, self._data = Chains(tables["sample"]), Chains(tables["sample_data"])
        self._annotations = Chains(tables["sample_annotation"])
        self._instances: dict[int, Row] = {}
        self._mounts: dict[str, tuple[Pose, str]] = {}  # each channel's last, with its token
        if None in self.channels:
            episode.note(f"{agent.path} has no lidar, so its LIDAR_TOP is empty and num_lidar_pts is -1")
        if any(len(sensor.ticks) > len(self.key_ticks) for sensor in self.sensors):
            episode.note(
                f"only the {len(self.key_ticks)} ticks that all sensors of {agent.path} share are key frames"
            )

    def _sample_token(self, tick_id: int) -> str:
        return token(self.name, "sample", tick_id)

    def _timestamp_us(self, tick: Tick) -> int:
        return self._start_us + tick.stamp_ns // 1000

    def add(self, tick: Tick) -> tuple[str, int] | None:
        """Write a tick. For a key frame, return the sample's token and the number of its annotations."""
        following = np.searchsorted(self.key_ticks, tick.id)
        if following == len(self.key_ticks):  # a sweep belongs to the next key frame
            return None
        sample, is_key = self._sample_token(self.key_ticks[following]), tick.is_in(self.key_ticks)
        for sensor, channel in self.channels.items():
            if tick.has(sensor) if sensor else is_key:
                self._add_data(tick, sensor, channel, {"sample_token": sample, "is_key_frame": is_key})
        if not is_key:
            return None
        times = {"timestamp": self._timestamp_us(tick), "frame": tick.id, "stamp_ns": tick.stamp_ns}
        self._samples.add(None, {"token": sample, **times, "scene_token": token(self.name)})
        return sample, self._annotate(tick, sample)

    def _calibration_token(self, tick: Tick, sensor: Sensor | None, channel: str) -> str:
        """A mount that moves gets a new row for each of its poses."""
        mount = frames.relative(tick.pose(self.agent), tick.pose(sensor)) if sensor else Pose()
        if not (lens := sensor.lens if sensor else None):
            mount = frames.compose(mount, _LIDAR_AXES)
        last, name = self._mounts.get(channel, (None, ""))
        if (
            last is None
            or math.dist(last.position, mount.position) > _SAME_MOUNT_M
            or frames.angle_between(last.orientation, mount.orientation) > _SAME_MOUNT_RAD
        ):
            name = token(self.name, "mount", channel, tick.id)
            self._mounts[channel] = mount, name
            self._tables["calibrated_sensor"].add(
                {"token": name, "sensor_token": token(channel), **pose_fields(mount)}
                | {"camera_intrinsic": lens["K"] if lens else [], "stream": sensor.stream if sensor else ""}
            )
        return name

    def _add_data(self, tick: Tick, sensor: Sensor | None, channel: str, fields: Row) -> None:
        suffix, data, size = ".pcd.bin", np.empty(0), {"width": 0, "height": 0}
        if sensor and sensor.lens:
            (suffix, data), size = tick.image_file(sensor), {side: sensor.lens[side] for side in size}
        elif sensor:
            data = _lidar_file(tick.cloud(sensor))
        folder = "samples" if fields["is_key_frame"] else "sweeps"
        file_name = f"{folder}/{channel}/{self.name}__{channel}__{tick.id:08}{suffix}"
        self._draft.write(file_name, data.tobytes())
        row = {"token": token(self.name, "data", channel, tick.id), "timestamp": self._timestamp_us(tick)}
        self._tables["ego_pose"].add(row | pose_fields(frames.relative(self._origin, tick.pose(self.agent))))
        row |= {**fields, "ego_pose_token": row["token"], "filename": file_name, **size}
        row |= {"calibrated_sensor_token": self._calibration_token(tick, sensor, channel)}
        self._data.add(channel, row | {"fileformat": suffix.split(".")[1]})

    def _annotate(self, tick: Tick, sample: str) -> int:
        """Annotate what the agent senses: objects with a point of its lidar, or in one of its images."""
        top, cameras = next(iter(self.channels)), [sensor for sensor in self.sensors if sensor.lens]
        points, pixels = tick.point_counts(top) if top else {}, Counter[int]()
        labelled, shares = [camera for camera in cameras if camera.labels], dict[int, float]()
        for camera in labelled:
            for key, count, share in tick.visible(camera)[0][["id", "visible_px", "visible_share"]].tolist():
                pixels[key] += count
                shares[key] = max(shares.get(key, 0.0), share)
        sensed = {*points, *pixels}
        for camera in (camera for camera in cameras if camera.projections and not labelled):
            sensed.update(tick.projected(camera, self.agent)["id"].tolist())
        boxes = tick.objects[np.isin(tick.objects["id"], list(sensed - {self.agent.id}))]
        for box in boxes:
            key, (length, width, height) = int(box["id"]), rounded(box["size"], 4)
            name, speed_m_s = token(self.name, "box", key, tick.id), math.hypot(*box["velocity"])
            pose = Pose(frames.subtract(box["centre"], self._origin.position), box["orientation"])
            row: Row = {"token": name, "sample_token": sample, "instance_token": self._count_in(box, name)}
            row |= {**pose_fields(pose), "size": [width, length, height]}
            row |= {
                "attribute_tokens": attribute_tokens(box["category"], box["is_scenery"], speed_m_s),
                "visibility_token": visibility_token(shares.get(key, 0.0)) if labelled else "",
                "num_lidar_pts": points.get(key, 0) if top else NOT_MEASURED,
                "num_radar_pts": 0,
                "num_visible_px": pixels[key] if labelled else NOT_MEASURED,
                "velocity": rounded(box["velocity"], 3),
                "is_approximate": bool(box["is_approximate"]),
            }
            self._annotations.add(key, row)
        return len(boxes)

    def _count_in(self, box: np.void, annotation: str) -> str:
        if (key := int(box["id"])) not in self._instances:
            self._instances[key] = {
                **{"token": token(self.name, "object", key), "object_id": key, "nbr_annotations": 0},
                **{"category": category_name(box["category"]), "first_annotation_token": annotation},
            }
        instance = self._instances[key]
        instance["nbr_annotations"] += 1
        instance["last_annotation_token"] = annotation
        return instance["token"]

    def close(self, categories: dict[Category, str], fields: Row) -> None:
        for chains in (self._samples, self._data, self._annotations):
            chains.close()
        for row in self._instances.values():
            name = categories[Category[row["category"].upper()]]
            self._tables["instance"].add({**row, "category_token": token(name)})
        first, last = map(self._sample_token, self.key_ticks[[0, -1]])
        self._tables["scene"].add(
            {"token": token(self.name), "name": self.name, "nbr_samples": len(self.key_ticks), **fields}
            | {"first_sample_token": first, "last_sample_token": last}
            | {"agent": self.agent.path, "agent_kind": self.agent.kind, "object_id": self.agent.id}
        )
