"""One picture of a recording: every camera at one tick, for each of some labels."""

import math

import cv2
import numpy as np

from carla_air_ros.tools.picture import depth_bgr, write_label
from carla_air_ros.tools.record.columns import pixels_of
from carla_air_ros.tools.record.rows import Row

THUMBNAIL_PX, MOST_CAMERAS, ROWS = (192, 144), 8, 7


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """A small BGR picture of an RGB or a depth image."""
    if pixels.ndim == 2:
        return depth_bgr(cv2.resize(pixels, THUMBNAIL_PX, interpolation=cv2.INTER_NEAREST))
    return cv2.cvtColor(cv2.resize(pixels, THUMBNAIL_PX, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)


class ContactSheet:
    """Collects one row's images for each label, and lays them out as thumbnails."""

    def __init__(self) -> None:
        self._images: dict[str, dict[str, bytes]] = {}  # by label and camera
        self._thumbnails: dict[str, dict[str, np.ndarray]] = {}

    def offer(self, label: str, row: Row) -> None:
        """Keep this row for its label, unless an earlier row of that label has more cameras."""
        images = {
            s.stream.name: s.raw for s in row.samples if s.stream.kind == "Image" and s.tick_id == row.tick_id
        }
        if label not in self._images:
            self._shrink()
        if len(images) >= len(self._images.get(label, ())):
            self._images[label] = images

    def _shrink(self) -> None:
        for label, images in self._images.items():
            shown = ((name, pixels_of(raw)) for name, raw in images.items())
            self._thumbnails[label] = {n: thumbnail(p) for n, p in shown if p.shape[2:] in ((), (3,))}
        self._images = {}

    def png(self) -> bytes | None:
        """The sheet as a PNG file, or None without any image."""
        self._shrink()
        cameras = sorted({name for shown in self._thumbnails.values() for name in shown}, reverse=True)
        if not cameras:
            return None
        blank = np.zeros((*THUMBNAIL_PX[::-1], 3), np.uint8)
        strips = []
        for label, shown in self._thumbnails.items():
            strips.append(np.hstack([shown.get(name, blank) for name in cameras[:MOST_CAMERAS]]))
            write_label(strips[-1], label)
        height = math.ceil(len(strips) / math.ceil(len(strips) / ROWS))
        strips += [np.zeros_like(strips[0])] * (-len(strips) % height)
        columns = [np.vstack(strips[first : first + height]) for first in range(0, len(strips), height)]
        return cv2.imencode(".png", np.hstack(columns))[1].tobytes()
