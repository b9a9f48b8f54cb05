"""The contact sheet: exported images and clouds, with their exported labels drawn on them."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from carla_air_ros.errors import ConfigError
from carla_air_ros.labels.geometry import EDGES, NEAR_M, Boxes
from carla_air_ros.tools.drawing import write_label

MOST_TILES, COLUMNS = 12, 4
WIDTH_PX, HEIGHT_PX = 400, 300
PLAN_RADIUS_M = 50.0
IGNORED = "ignored"
_BGR = {
    **{"car": (0, 220, 0), "van": (255, 220, 0), "truck": (0, 140, 255), "bus": (0, 230, 255)},
    **{"motorcycle": (255, 100, 170), "bicycle": (255, 120, 0), "walker": (60, 60, 255)},
    **{"drone": (255, 0, 255), "other_vehicle": (150, 190, 150), IGNORED: (235, 235, 235)},
}
_EDGES = [*EDGES, (4, 7), (5, 6)]  # the last two cross out the front, to show the heading


class Tile:
    """One picture of the sheet. It is drawn on in the pixels of the original."""

    def __init__(self, title: str, bgr: np.ndarray) -> None:
        self.title, self._scale = title, min(WIDTH_PX / bgr.shape[1], HEIGHT_PX / bgr.shape[0])
        self._size = tuple(max(1, round(side * self._scale)) for side in bgr.shape[1::-1])
        self.bgr = cv2.resize(bgr, self._size, interpolation=cv2.INTER_AREA)

    @classmethod
    def of_file(cls, title: str, path: Path) -> "Tile":
        if (bgr := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)) is None:
            raise ConfigError(f"the recording's image for {path.name} is damaged")
        return cls(title, bgr)

    def line(self, start_px: np.ndarray, end_px: np.ndarray, category: str) -> None:
        ends = np.clip(np.array([start_px, end_px]) * self._scale, -1e8, 1e8).astype(int).tolist()
        cv2.line(self.bgr, tuple(ends[0]), tuple(ends[1]), _BGR[category])

    def rectangle(self, bbox: list[float], category: str) -> None:
        left, top, width, height = bbox
        corners = np.array([(0, 0), (width, 0), (width, height), (0, height), (0, 0)]) + (left, top)
        for start, end in itertools.pairwise(corners):
            self.line(start, end, category)

    def tint(self, mask: np.ndarray, category: str) -> None:
        inside = cv2.resize(mask.astype(np.uint8) * 255, self._size, interpolation=cv2.INTER_AREA) > 127
        self.bgr[inside] = self.bgr[inside] // 2 + np.array(_BGR[category], np.uint8) // 2

    def wireframes(self, corners_in_optical: np.ndarray, categories: list[str], k: np.ndarray) -> None:
        for corners, category in zip(corners_in_optical, categories, strict=True):
            for edge in _EDGES:
                near, far = sorted(corners[list(edge)], key=lambda point: point[2])
                if far[2] > NEAR_M:
                    if near[2] < NEAR_M:
                        near = near + (far - near) * (NEAR_M - near[2]) / (far[2] - near[2])
                    self.line((k @ near)[:2] / near[2], (k @ far)[:2] / far[2], category)


def corners_of(centres: list, axes: list, halves: list) -> np.ndarray:
    """The corners [n, 8, 3] of boxes, of which there may be none."""
    return Boxes(
        np.reshape(centres, (-1, 3)), np.reshape(axes, (-1, 3, 3)), np.reshape(halves, (-1, 3))
    ).corners()


def plan(title: str, points_m: np.ndarray, corners_m: np.ndarray, categories: list[str]) -> Tile:
    """A cloud and boxes from above. Both are relative to the lidar, with x east and y north."""

    def pixels(places_m: np.ndarray) -> np.ndarray:
        return places_m[..., :2] * (1, -1) * WIDTH_PX / (2 * PLAN_RADIUS_M) + (WIDTH_PX / 2, HEIGHT_PX / 2)

    tile, places = Tile(title, np.zeros((HEIGHT_PX, WIDTH_PX, 3), np.uint8)), pixels(points_m)
    columns, rows = places[((places >= 0) & (places < (WIDTH_PX, HEIGHT_PX))).all(axis=1)].astype(int).T
    tile.bgr[rows, columns] = 130
    for corners, category in zip(pixels(corners_m), categories, strict=True):
        for start, end in _EDGES:
            tile.line(corners[start], corners[end], category)
    return tile


def sheet_png(tiles: Iterable[Tile]) -> np.ndarray:
    """The bytes of the sheet, with a legend of the colours below."""
    shown = list(itertools.islice(tiles, MOST_TILES))
    columns = min(max(len(shown), 3), COLUMNS)
    sheet = np.zeros((-(-len(shown) // columns) * HEIGHT_PX + 24, columns * WIDTH_PX, 3), np.uint8)
    for number, tile in enumerate(shown):
        place = sheet[number // columns * HEIGHT_PX :, number % columns * WIDTH_PX :][:HEIGHT_PX, :WIDTH_PX]
        place[: tile.bgr.shape[0], : tile.bgr.shape[1]] = tile.bgr
        write_label(place, tile.title[-44:])
    for number, (name, colour) in enumerate(_BGR.items()):
        origin = (8 + 118 * number, sheet.shape[0] - 7)
        cv2.putText(sheet, name, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
    return cv2.imencode(".png", sheet)[1].ravel()
