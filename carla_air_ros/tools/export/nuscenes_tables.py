"""The 13 tables of nuScenes, written as streams, and the rows that are the same in every export."""

import hashlib
from collections.abc import Hashable
from pathlib import Path

from carla_air_ros.frames import Pose, Quaternion
from carla_air_ros.labels.schema import Category
from carla_air_ros.tools.export.json_rows import Row, RowWriter, rounded

VERSION = "v1.0-trainval"
NAMES = (
    *("attribute", "calibrated_sensor", "category", "ego_pose", "instance", "log", "map", "sample"),
    *("sample_annotation", "sample_data", "scene", "sensor", "visibility"),
)
# The devkit draws only its own categories. The last two are among those that it does not evaluate.
CATEGORIES = {
    Category.CAR: "vehicle.car",
    Category.VAN: "vehicle.car",
    Category.TRUCK: "vehicle.truck",
    Category.BUS: "vehicle.bus.rigid",
    Category.MOTORCYCLE: "vehicle.motorcycle",
    Category.BICYCLE: "vehicle.bicycle",
    Category.WALKER: "human.pedestrian.adult",
    Category.OTHER_VEHICLE: "movable_object.pushable_pullable",
    Category.DRONE: "movable_object.debris",
}
_ATTRIBUTES = {
    "vehicle.moving": "The vehicle moves.",
    "vehicle.stopped": "The vehicle is an actor that stands still.",
    "vehicle.parked": "The vehicle is part of the town's scenery.",
    "cycle.with_rider": "The bicycle or motorcycle is an actor.",
    "cycle.without_rider": "The bicycle or motorcycle is part of the town's scenery.",
    "pedestrian.moving": "The walker moves.",
    "pedestrian.standing": "The walker stands still.",
    "pedestrian.sitting_lying_down": "No walker has this attribute.",
}
_VISIBILITIES = {"1": (0, 40), "2": (40, 60), "3": (60, 80), "4": (80, 100)}  # in percent
_MOVING_M_S = 0.2


def token(*key: object) -> str:
    """The same key gives the same token in every export."""
    return hashlib.blake2b("\0".join(map(str, key)).encode(), digest_size=16).hexdigest()


def wxyz(orientation: Quaternion) -> list[float]:
    return rounded([orientation[3], *orientation[:3]], 9)


def pose_fields(pose: Pose) -> Row:
    return {"translation": rounded(pose.position, 6), "rotation": wxyz(pose.orientation)}


def pose_of(row: Row) -> Pose:
    w, x, y, z = row["rotation"]
    return Pose(tuple(row["translation"]), (x, y, z, w))


def visibility_token(share: float) -> str:
    return next((name for name, (_, most) in _VISIBILITIES.items() if 100 * share < most), "4")


def attribute_tokens(category: int, is_scenery: bool, speed_m_s: float) -> list[str]:
    is_moving = speed_m_s > _MOVING_M_S
    if category in (Category.DRONE, Category.OTHER_VEHICLE):
        return []
    if category == Category.WALKER:
        return [token("pedestrian.moving" if is_moving else "pedestrian.standing")]
    if category in (Category.BICYCLE, Category.MOTORCYCLE):
        return [token("cycle.without_rider" if is_scenery else "cycle.with_rider")]
    return [token("vehicle.parked" if is_scenery else "vehicle.moving" if is_moving else "vehicle.stopped")]


class Chains:
    """Links rows by `prev` and `next`. Each chain's last row waits until its successor is known."""

    def __init__(self, table: RowWriter) -> None:
        self._table = table
        self._last: dict[Hashable, Row] = {}

    def add(self, chain: Hashable, row: Row) -> None:
        previous = self._last.get(chain)
        if previous:
            self._table.add({**previous, "next": row["token"]})
        self._last[chain] = {**row, "prev": previous["token"] if previous else "", "next": ""}

    def close(self) -> None:
        for row in self._last.values():
            self._table.add(row)


def open_tables(folder: Path, categories: dict[Category, str]) -> dict[str, RowWriter]:
    folder.mkdir()
    tables = {name: RowWriter(folder / f"{name}.json") for name in NAMES}
    for index, name in enumerate(dict.fromkeys(categories.values())):
        ours = " or ".join(category.name.lower() for category in categories if categories[category] == name)
        tables["category"].add({"token": token(name), "name": name, "description": ours, "index": index})
    for name, description in _ATTRIBUTES.items():
        tables["attribute"].add({"token": token(name), "name": name, "description": description})
    for name, (least, most) in _VISIBILITIES.items():
        description = f"In the best camera, {least} to {most}% of the object is visible."
        tables["visibility"].add({"token": name, "level": f"v{least}-{most}", "description": description})
    return tables
