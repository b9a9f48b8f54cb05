"""nuScenes: a scene for each agent and episode, with images, clouds and 3D boxes."""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from carla_air_ros import frames
from carla_air_ros.labels.geometry import rotation_matrices
from carla_air_ros.labels.schema import Category
from carla_air_ros.tools.export import sheet
from carla_air_ros.tools.export.episode import Episode
from carla_air_ros.tools.export.folder import Draft
from carla_air_ros.tools.export.inputs import SPLITS
from carla_air_ros.tools.export.json_rows import Row, read_rows
from carla_air_ros.tools.export.nuscenes_scene import LIDAR_TOP, Scene
from carla_air_ros.tools.export.nuscenes_tables import CATEGORIES, VERSION, open_tables, pose_of, token
from carla_air_ros.tools.export.writer import Writer

# The devkit answers `train` and `val` with the scenes of the original dataset, whatever splits.json says.
_SPLIT_PREFIX = "carla_air_"
_MAP_MARGIN_M = 70  # the devkit draws the map up to 57 m from the agent
_MAP_PX_PER_M, _LARGEST_MAP_PX = 10, 20_000


class NuScenesWriter(Writer):
    """Writes the format of nuScenes."""

    ENTRIES = ("samples", "sweeps", "maps", VERSION)

    def __init__(self, draft: Draft, options: argparse.Namespace) -> None:
        super().__init__(draft, options)
        self._categories = CATEGORIES | {Category.DRONE: options.drone_category}
        self._tables = open_tables(draft.root / VERSION, self._categories)
        self._splits: dict[str, list[str]] = {split: [] for split in SPLITS}
        self._channels: set[str] = set()

    def add(self, episode: Episode) -> bool:
        episode.drop_older_samples()
        episode.note_unlabelled_cameras()
        if not episode.agents:
            episode.note("the episode is left out, because nuScenes needs a colour camera or a lidar")
            return False
        # The map's mask has no origin of its own, so all places must have positive coordinates.
        low, high = np.floor(episode.area_m[0]) - _MAP_MARGIN_M, np.ceil(episode.area_m[1]) + _MAP_MARGIN_M
        origin_in_map = (float(low[0]), float(low[1]), 0.0)
        scenes = [
            Scene(episode, agent, self._tables, self.draft, origin_in_map, number)
            for number, agent in enumerate(episode.agents, self._tables["scene"].count)
        ]
        for tick in episode.ticks({scene.agent: scene.sensors for scene in scenes}):
            for scene in scenes:
                if added := scene.add(tick):
                    self.offer_example((scene.name,), added[1], added[0])
        for scene in scenes:
            self._close(scene, episode, origin_in_map)
        self._add_map(episode, high - low, [token(scene.name, "log") for scene in scenes])
        return True

    def _close(self, scene: Scene, episode: Episode, origin_in_map: frames.Vector) -> None:
        log, town = token(scene.name, "log"), episode.attributes["map"].rpartition("/")[2]
        facts = (f"{key} {value}" for key, value in episode.attributes.get("episode", {}).items())
        description = ", ".join([f"{scene.agent.kind} in {town}", *facts])
        scene.close(self._categories, {"log_token": log, "description": description, "episode": episode.name})
        self._tables["log"].add(
            {"token": log, "logfile": episode.file_name, "vehicle": scene.agent.path, "date_captured": ""}
            | {"location": town, "origin_in_map": origin_in_map}
        )
        self._splits[episode.split].append(scene.name)
        self._channels.update(scene.channels.values())

    def _add_map(self, episode: Episode, size_m: np.ndarray, logs: list[str]) -> None:
        """The devkit needs a mask of the roads. A recording has no roads, so the mask is blank."""
        width, height = np.minimum(size_m * _MAP_PX_PER_M, _LARGEST_MAP_PX).astype(int)
        name = f"maps/{episode.name}.png"
        self.draft.write(name, cv2.imencode(".png", np.zeros((height, width), np.uint8))[1])
        row = {"token": token(name), "category": "semantic_prior", "filename": name, "log_tokens": logs}
        self._tables["map"].add(row)

    def finish(self) -> None:
        for channel in sorted(self._channels):
            modality = "camera" if channel.startswith("CAM") else "lidar"
            self._tables["sensor"].add({"token": token(channel), "channel": channel, "modality": modality})
        for rows in self._tables.values():
            rows.close()
        splits = {**self._splits, "all": [name for names in self._splits.values() for name in names]}
        text = json.dumps({_SPLIT_PREFIX + split: names for split, names in splits.items()}, indent=1)
        self.draft.write(f"{VERSION}/splits.json", text.encode())
        for name, table in (("scenes", "scene"), ("samples", "sample"), ("boxes", "sample_annotation")):
            self.counts[name] = self._tables[table].count

    def tiles(self) -> Iterator[sheet.Tile]:
        return _tiles(self.draft.root, self.examples)


def _tiles(root: Path, samples: list[str]) -> Iterator[sheet.Tile]:
    """Each sample's first camera, and its lidar."""

    def rows(table: str, values: Iterable[str], key: str = "token") -> dict[str, Row]:
        return {row["token"]: row for row in read_rows(root / VERSION / f"{table}.json", key, values)}

    data = [row for row in rows("sample_data", samples, "sample_token").values() if row["is_key_frame"]]
    boxes = rows("sample_annotation", samples, "sample_token").values()
    instances = rows("instance", (box["instance_token"] for box in boxes))
    egos = rows("ego_pose", (row["ego_pose_token"] for row in data))
    mounts = rows("calibrated_sensor", (row["calibrated_sensor_token"] for row in data))
    for sample in samples:
        own = [box for box in boxes if box["sample_token"] == sample]
        names = [instances[box["instance_token"]]["category"] for box in own]
        corners = sheet.corners_of(
            [box["translation"] for box in own],
            [rotation_matrices(pose_of(box).orientation) for box in own],
            [np.take(box["size"], (1, 0, 2)) / 2 for box in own],
        )
        channels = {Path(row["filename"]).parent.name: row for row in data if row["sample_token"] == sample}
        cameras = sorted(
            (name for name in channels if name.startswith("CAM")), key=lambda n: (n != "CAM_FRONT", n)
        )
        for row in map(channels.__getitem__, (*cameras[:1], LIDAR_TOP)):
            mount, path = mounts[row["calibrated_sensor_token"]], root / row["filename"]
            position, orientation = frames.compose(pose_of(egos[row["ego_pose_token"]]), pose_of(mount))
            turn, title = rotation_matrices(orientation), " ".join(path.name.split("__")[1:3])
            if row["width"]:
                tile = sheet.Tile.of_file(title, path)
                tile.wireframes((corners - position) @ turn, names, np.array(mount["camera_intrinsic"]))
                yield tile
            elif mount["stream"]:
                points = np.fromfile(path, "<f4").reshape(-1, 5)[:, :3]
                yield sheet.plan(title, points @ turn.T, corners - position, names)
