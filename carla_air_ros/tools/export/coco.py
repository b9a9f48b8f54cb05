"""COCO: each colour image with its 2D boxes and masks."""

import argparse
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from carla_air_ros.labels.schema import IGNORED, Category
from carla_air_ros.tools.export import rle, sheet
from carla_air_ros.tools.export.agents import Agent, Sensor
from carla_air_ros.tools.export.episode import Episode, Tick, category_name
from carla_air_ros.tools.export.folder import Draft
from carla_air_ros.tools.export.inputs import SPLITS
from carla_air_ros.tools.export.json_rows import Row, RowWriter, read_rows, rounded
from carla_air_ros.tools.export.writer import Writer

_JOINED_PX = 9  # ignored pixels that are nearer than this to each other are one region
_CATEGORIES = [
    {"id": c + 1, "name": category_name(c), "supercategory": "person" if c is Category.WALKER else "vehicle"}
    for c in Category
]


def _annotation_file(split: str) -> str:
    return f"annotations/instances_{split}.json"


def _bbox(box_px: np.ndarray) -> list[float]:
    left, top, right, bottom = box_px.tolist()
    return rounded([left, top, right - left, bottom - top], 2)


def _region(mask: np.ndarray, value: int, box_px: np.ndarray) -> Row:
    left, top, right, bottom = map(int, box_px)
    patch = mask[top:bottom, left:right] == value
    segmentation = rle.encode(patch, left, top, *mask.shape)
    return {"bbox": _bbox(box_px), "area": int(patch.sum()), "segmentation": segmentation}


def _ignored_regions(mask: np.ndarray) -> Iterator[Row]:
    """COCO ignores a detection inside a crowd's box, so pixels that are far apart must not share one."""
    if not (is_ignored := mask == IGNORED).any():
        return
    grown = cv2.dilate(is_ignored.view(np.uint8), np.ones((_JOINED_PX, _JOINED_PX), np.uint8))
    count, regions, bounds, _ = cv2.connectedComponentsWithStats(grown)
    regions[~is_ignored] = 0
    for number in range(1, count):
        left, top, width, height, _ = bounds[number]
        rows, columns = np.nonzero(regions[top : top + height, left : left + width] == number)
        box_px = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) + (left, top) * 2
        yield _region(regions, number, box_px)


class CocoWriter(Writer):
    """Writes COCO's format for object detection and instance segmentation."""

    ENTRIES = ("images", "annotations")

    def __init__(self, draft: Draft, options: argparse.Namespace) -> None:
        super().__init__(draft, options)
        self._images = {split: RowWriter(draft.scratch / f"images_{split}") for split in SPLITS}
        self._annotations = {split: RowWriter(draft.scratch / f"annotations_{split}") for split in SPLITS}
        self._last_id = 0

    def _cameras(self, episode: Episode) -> dict[Agent, list[Sensor]]:
        """Boxes of hidden objects must not get among true labels, where they would spoil the training."""
        if not (has_labels := any(camera.labels for agent in episode.agents for camera in agent.cameras)):
            episode.drop_older_samples(lidars_too=False)
        wanted: dict[Agent, list[Sensor]] = {}
        for agent in episode.agents:
            for camera in agent.cameras:
                if camera.labels if has_labels else camera.projections:
                    wanted.setdefault(agent, []).append(camera)
                else:
                    episode.note(f"{camera.path} is left out, because it has no labels")
        if wanted and not has_labels and self.options.min_visible_share:
            episode.note("--min-visible-share has no effect on projected boxes")
        return wanted

    def add(self, episode: Episode) -> bool:
        episode.note_unlabelled_cameras()
        if not (wanted := self._cameras(episode)):
            episode.note("the episode is left out, because COCO needs a colour camera with boxes")
            return False
        for tick in episode.ticks(wanted):
            for agent, cameras in wanted.items():
                for camera in filter(tick.has, cameras):
                    self._add_image(episode, tick, agent, camera)
        return True

    def _visible(self, tick: Tick, camera: Sensor) -> Iterator[Row]:
        labels, mask = tick.visible(camera)
        for value, label in enumerate(labels, 1):
            is_faint = label["visible_share"] < np.float32(self.options.min_visible_share)
            yield {
                "category_id": int(label["category"]) + 1,
                "iscrowd": int(is_faint or label["visible_px"] < self.options.min_pixels),
                **_region(mask, value, label["visible_box_px"]),
                "track_id": int(label["id"]),
                "projected_bbox": _bbox(label["projected_box_px"]),
                **{name: rounded(label[name], 3) for name in ("visible_share", "truncation", "depth_m")},
                "is_approximate": bool(label["is_approximate"]),
            }
        for region in _ignored_regions(mask):  # a crowd excuses only the detections of its own category
            yield from ({"category_id": category["id"], "iscrowd": 1, **region} for category in _CATEGORIES)

    def _projected(self, tick: Tick, agent: Agent, camera: Sensor) -> Iterator[Row]:
        categories = dict(tick.objects[["id", "category"]].tolist())
        for box in tick.projected(camera, agent):
            bbox = _bbox(box["box_px"])
            if area := rounded(bbox[2] * bbox[3], 4):
                yield {
                    "category_id": categories[box["id"]] + 1,
                    "iscrowd": int(area < self.options.min_pixels),
                    **{"bbox": bbox, "area": area, "segmentation": [], "track_id": int(box["id"])},
                    **{"depth_m": rounded(box["depth_m"], 3), "is_approximate": True},
                }

    def _add_image(self, episode: Episode, tick: Tick, agent: Agent, camera: Sensor) -> None:
        suffix, data = tick.image_file(camera)
        file_name = f"{episode.name}__{agent.name}__{camera.name}__{tick.id:08}{suffix}"
        self.draft.write(f"images/{episode.split}/{file_name}", data)
        self.counts["images"] += 1
        image_id, size = self.counts["images"], {side: camera.lens[side] for side in ("width", "height")}
        self._images[episode.split].add(
            {"id": image_id, "file_name": file_name, **size, "episode": episode.name, "agent": agent.path}
            | {"camera": camera.path, "frame": tick.id, "stamp_ns": tick.stamp_of(camera)}
            | {"labels": "visible" if camera.labels else "projected"}
        )
        rows = list(self._visible(tick, camera) if camera.labels else self._projected(tick, agent, camera))
        for row in rows:
            self._last_id += 1
            self._annotations[episode.split].add({"id": self._last_id, "image_id": image_id, **row})
        objects = sum(not row["iscrowd"] for row in rows)
        self.counts["objects"] += objects
        self.offer_example((episode.name, camera.stream), objects, (episode.split, image_id))

    def finish(self) -> None:
        head = {
            "info": {"description": "Exported by carla_air_ros"},
            "licenses": [],
            "categories": _CATEGORIES,
        }
        for split in SPLITS:
            self.draft.path(f"images/{split}").mkdir(exist_ok=True)
            with self.draft.path(_annotation_file(split)).open("xb") as file:
                file.write(json.dumps(head, indent=1).removesuffix("\n}").encode())
                for key, rows in (("images", self._images[split]), ("annotations", self._annotations[split])):
                    rows.close()
                    file.write(f',\n"{key}": '.encode())
                    with rows.path.open("rb") as part:
                        shutil.copyfileobj(part, file)
                    rows.path.unlink()
                file.write(b"}\n")

    def tiles(self) -> Iterator[sheet.Tile]:
        for split in SPLITS:
            ids = [image_id for own_split, image_id in self.examples if own_split == split]
            yield from _tiles(self.draft.root, split, ids)


def _tiles(root: Path, split: str, image_ids: list[int]) -> Iterator[sheet.Tile]:
    path = root / _annotation_file(split)
    annotations = list(read_rows(path, "image_id", image_ids))
    for image in (row for row in read_rows(path, "id", image_ids) if "file_name" in row):
        title = " ".join(Path(image["file_name"]).stem.split("__")[1:3])
        tile, crowds = sheet.Tile.of_file(title, root / "images" / split / image["file_name"]), []
        for row in annotations:
            if row["image_id"] != image["id"] or row["bbox"] in crowds:
                continue
            name = sheet.IGNORED if row["iscrowd"] else category_name(row["category_id"] - 1)
            if row["segmentation"]:
                tile.tint(rle.decode(row["segmentation"]), name)
            if row["iscrowd"]:
                crowds.append(row["bbox"])
            else:
                tile.rectangle(row["bbox"], name)
        yield tile
