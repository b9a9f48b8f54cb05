"""OPV2V: for each episode, the clouds, images and 3D boxes of all agents at the same ticks.

Everything in these files has CARLA's left-handed axes.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.labels.geometry import rotation_matrices
from carla_air_ros.labels.schema import Category
from carla_air_ros.tools.export import sheet
from carla_air_ros.tools.export.agents import Agent, Sensor
from carla_air_ros.tools.export.episode import Episode, Tick, category_name
from carla_air_ros.tools.export.inputs import TRAIN, VAL
from carla_air_ros.tools.export.json_rows import Row, rounded
from carla_air_ros.tools.export.writer import Writer

_FOLDERS = {TRAIN: "train", VAL: "validate"}
# OpenCOOD trains on everything under `vehicles` as one class.
_GROUPS = {Category.WALKER: "walkers", Category.DRONE: "drones"}
_KM_H_PER_M_S = 3.6
_MIRROR = np.diag([*frames.carla_from_ros_vector((1.0, 1.0, 1.0)), 1.0])
_LINK_IN_OPTICAL = frames.relative(frames.OPTICAL_IN_LINK, Pose())
_POINT = np.dtype([("xyz", "<f4", 3), ("rgb", "<u4")])
_PCD_HEADER = (
    "VERSION 0.7\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\n"
    "WIDTH {0}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {0}\nDATA binary\n"
)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Writes plain YAML, in which a list that occurs twice is written twice."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _yaml(content: Row) -> bytes:
    return yaml.dump(content, Dumper=_Dumper, default_flow_style=None, width=200).encode()


def _coordinates(pose: Pose) -> list[float]:
    roll, pitch, yaw = frames.carla_from_ros_rotation(pose.orientation)
    return rounded([*frames.carla_from_ros_vector(pose.position), roll, yaw, pitch], 6)


def _pose_of(coordinates: list[float]) -> Pose:
    x, y, z, roll, yaw, pitch = coordinates
    return Pose(frames.ros_from_carla_vector((x, y, z)), frames.ros_from_carla_rotation(roll, pitch, yaw))


def _matrix(pose: Pose) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation_matrices(pose.orientation), pose.position
    return matrix


def _pcd(cloud: np.ndarray) -> bytes:
    """OpenCOOD reads a point's intensity from the red of its colour."""
    points = np.empty(len(cloud), _POINT)
    points["xyz"] = cloud[:, :3] @ _MIRROR[:3, :3]
    points["rgb"] = np.rint(255 * np.clip(cloud[:, 3], 0, 1)).astype("<u4") << 16
    return _PCD_HEADER.format(len(points)).encode() + points.tobytes()


def _boxes(tick: Tick, agent: Agent, lidar: Sensor) -> dict[str, dict[int, Row]]:
    groups: dict[str, dict[int, Row]] = {name: {} for name in ("vehicles", *_GROUPS.values())}
    points = tick.point_counts(lidar)
    for box in tick.objects[np.isin(tick.objects["id"], list(points.keys() - {agent.id}))]:
        coordinates = _coordinates(Pose(box["centre"], box["orientation"]))
        groups[_GROUPS.get(box["category"], "vehicles")][int(box["id"])] = {
            # OpenCOOD adds `center` without turning it, and its documents turn it. Zero suits both.
            **{"location": coordinates[:3], "center": [0.0, 0.0, 0.0], "angle": coordinates[3:]},
            "extent": rounded(box["size"] / 2, 5),
            "speed": rounded(_KM_H_PER_M_S * math.hypot(*box["velocity"]), 3),
            "category": category_name(box["category"]),
            "points": points[box["id"]],
            "is_approximate": bool(box["is_approximate"]),
        }
    return groups


def _folder_of(agent: Agent) -> str:
    """OpenCOOD's ego is the first folder in the order of text. With zeros in front, that is a car."""
    return f"{agent.id:09}"


class Opv2vWriter(Writer):
    """Writes the format of OPV2V, which OpenCOOD reads."""

    ENTRIES = tuple(_FOLDERS.values())

    def _sensors(self, episode: Episode) -> tuple[np.ndarray | None, dict[Agent, list[Sensor]]]:
        """OpenCOOD expects a cloud from every agent at every tick. Each agent's lidar comes first."""
        for agent in episode.agents:
            if not agent.lidars:
                episode.note(f"{agent.path} is left out, because an agent of OPV2V needs a lidar")
        if not (lidars := {agent.lidars[0]: agent for agent in episode.agents if agent.lidars}):
            return None, {}
        agents = [lidars[lidar] for lidar in episode.common_ticks(list(lidars))[1]]
        sensors = [*(a.lidars[0] for a in agents), *(camera for a in agents for camera in a.cameras)]
        tick_ids, kept = episode.common_ticks(sensors)
        if any(len(sensor.ticks) > len(tick_ids) for sensor in kept):
            episode.note(f"only the {len(tick_ids)} ticks that all sensors share are exported")
        return tick_ids, {agent: [sensor for sensor in agent.sensors if sensor in kept] for agent in agents}

    def add(self, episode: Episode) -> bool:
        episode.drop_older_samples()
        tick_ids, wanted = self._sensors(episode)
        if not wanted:
            episode.note("the episode is left out, because OPV2V needs a lidar")
            return False
        folder = f"{_FOLDERS[episode.split]}/{episode.name}"
        protocol = {key: episode.attributes.get(key) for key in ("map", "weather", "episode")}
        protocol["agents"] = {
            agent.id: {"name": agent.path, "kind": agent.kind, "lidar": lidar.path}
            | {f"camera{number}": camera.path for number, camera in enumerate(cameras)}
            for agent, (lidar, *cameras) in wanted.items()
        }
        self.draft.write(f"{folder}/data_protocol.yaml", _yaml(protocol))
        for number, tick in enumerate(episode.ticks(wanted, tick_ids)):
            self.counts["ticks"] += 1
            for agent, sensors in wanted.items():
                self._add_sample(episode, tick, agent, sensors, f"{folder}/{_folder_of(agent)}/{number:06}")
        return True

    def _add_sample(
        self, episode: Episode, tick: Tick, agent: Agent, sensors: list[Sensor], stem: str
    ) -> None:
        lidar, *cameras = sensors
        lidar_in_map, body, boxes = (
            tick.pose(lidar),
            _coordinates(tick.pose(agent)),
            _boxes(tick, agent, lidar),
        )
        content: Row = {"lidar_pose": _coordinates(lidar_in_map), "true_ego_pos": body, **boxes}
        content |= {"predicted_ego_pos": body, "plan_trajectory": [], "frame": tick.id}
        content |= {"ego_speed": rounded(_KM_H_PER_M_S * tick.speed_m_s(agent), 3), "stamp_ns": tick.stamp_ns}
        for number, camera in enumerate(cameras):
            link_in_map = frames.compose(tick.pose(camera), _LINK_IN_OPTICAL)
            content[f"camera{number}"] = {
                "cords": _coordinates(link_in_map),
                "extrinsic": rounded(
                    _MIRROR @ _matrix(frames.relative(link_in_map, lidar_in_map)) @ _MIRROR, 9
                ),
                "intrinsic": camera.lens["K"],
            }
            suffix, data = tick.image_file(camera)
            if suffix != ".png":
                episode.note("the images stay JPEG, but have the ending .png that OpenCOOD looks for")
            self.draft.write(f"{stem}_camera{number}.png", data)
        self.draft.write(f"{stem}.pcd", _pcd(tick.cloud(lidar)))
        self.draft.write(f"{stem}.yaml", _yaml(content))
        count = sum(map(len, boxes.values()))
        self.counts.update(clouds=1, boxes=count)
        self.offer_example((episode.name, agent.name), count, (agent.name, stem))

    def finish(self) -> None:
        for name in self.ENTRIES:
            self.draft.path(name).mkdir(exist_ok=True)

    def tiles(self) -> Iterator[sheet.Tile]:
        for name, stem in self.examples:
            yield from _tiles(name, self.draft.root / stem)


def _tiles(name: str, stem: Path) -> Iterator[sheet.Tile]:
    """A sample's first camera, by way of the lidar's pose and the extrinsic matrix, and its lidar."""
    content = yaml.safe_load(stem.with_suffix(".yaml").read_bytes())
    boxes = [box for group in ("vehicles", *_GROUPS.values()) for box in content[group].values()]
    poses = [_pose_of([*np.add(box["location"], box["center"]), *box["angle"]]) for box in boxes]
    axes, names = [rotation_matrices(pose.orientation) for pose in poses], [box["category"] for box in boxes]
    position, orientation = _pose_of(content["lidar_pose"])
    corners = sheet.corners_of([pose.position for pose in poses], axes, [box["extent"] for box in boxes])
    corners, turn = corners - position, rotation_matrices(orientation)
    if camera := content.get("camera0"):
        lidar_in_optical = _matrix(_LINK_IN_OPTICAL) @ _MIRROR @ camera["extrinsic"] @ _MIRROR
        seen = corners @ turn @ lidar_in_optical[:3, :3].T + lidar_in_optical[:3, 3]
        tile = sheet.Tile.of_file(f"{name} camera0 {stem.name}", stem.with_name(f"{stem.name}_camera0.png"))
        tile.wireframes(seen, names, np.array(camera["intrinsic"]))
        yield tile
    points = np.frombuffer(stem.with_suffix(".pcd").read_bytes().partition(b"DATA binary\n")[2], _POINT)
    yield sheet.plan(f"{name} lidar {stem.name}", points["xyz"] @ _MIRROR[:3, :3] @ turn.T, corners, names)
