"""The checks of cameras: each has a calibration that fits it, and its depth is what the lidar finds."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.projection import (
    ENCODINGS,
    Overlay,
    info_topic_of,
    is_depth,
    is_uncalibrated,
    overlays,
    pixels_of,
)
from carla_air_ros.tools.check.results import FAIL, PASS, SKIP, Result, counted, listed
from carla_air_ros.tools.check.window import WindowView

DEPTH_TOLERANCE_M, SHARE_OF_DEPTH, LEAST_AGREEING, LEAST_POINTS = 0.2, 0.03, 0.5, 100
CENTRE_TOLERANCE = 0.1  # of the image's size
_OPTICAL_IN_LINK = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def _faults(image: Any, info: Any) -> Iterator[str]:
    k, p = np.reshape(info.k, (3, 3)), np.reshape(info.p, (3, 4))
    if (info.width, info.height) != (image.width, image.height):
        yield f"is {image.width}x{image.height}, but its camera_info says {info.width}x{info.height}"
    if info.header.frame_id != image.header.frame_id:
        yield f"is in {image.header.frame_id}, but its camera_info is in {info.header.frame_id}"
    if image.encoding in ENCODINGS and pixels_of(image) is None:
        yield "has data that does not fit its size, step and encoding"
    if not (np.isfinite(k).all() and k[0, 0] > 0 and k[1, 1] > 0 and k[2, 2] == 1):
        yield "has a K matrix that no pinhole camera has"
    elif (
        np.abs(k[:2, 2] - (info.width / 2, info.height / 2))
        > CENTRE_TOLERANCE * np.array([info.width, info.height])
    ).any():
        yield f"has its principal point at ({k[0, 2]:g}, {k[1, 2]:g}), far from its centre"
    elif not np.any(info.d) and not np.allclose(p[:, :3], k, rtol=1e-3):
        yield "has no distortion, yet a P that differs from its K"


class CameraInfoCheck:
    """Checks that each camera's `camera_info` fits its images, and that the camera's frame is optical."""

    def __init__(self) -> None:
        self._cameras: set[str] = set()
        self._examined: set[str] = set()
        self._faults: set[str] = set()

    def examine(self, view: WindowView) -> None:
        for topic, series in view.of_type(topics.IMAGE).items():
            self._cameras.add(topic)
            info_topic = info_topic_of(view, topic)
            if info_topic not in view.window.series or not (
                view.messages(topic) and view.messages(info_topic)
            ):
                continue
            if is_uncalibrated(view.messages(info_topic)[-1]):
                continue
            self._examined.add(topic)
            faults = list(_faults(view.messages(topic)[-1], view.messages(info_topic)[-1]))
            stamps_s, infos_s = series.stamps_s, view.around[info_topic].stamps_s
            stamps_s = stamps_s[(stamps_s >= infos_s.min()) & (stamps_s <= infos_s.max())]
            if len(stamps_s) > 2 and not np.isin(stamps_s, infos_s).any():
                faults.append("shares no stamp with its camera_info")
            mount = view.tree.histories.get(series.frame)
            if mount is not None and mount.is_fixed and mount.parent == f"{series.frame}_link":
                axes = mount.at(np.zeros(1))[0, :3, :3]
                if not np.allclose(axes, _OPTICAL_IN_LINK, atol=0.01):
                    faults.append("is not in an optical frame: z ahead, x right and y down")
            self._faults |= {f"{topic} {fault}" for fault in faults}

    def results(self) -> list[Result]:
        remedy = "Whatever resizes, restamps or relays an image must do the same to its camera_info."
        results = [Result(FAIL, "camera_info", fault, remedy) for fault in sorted(self._faults)]
        if not self._examined:
            return [Result(SKIP, "camera_info", "needs an uncompressed image with its camera_info")]
        text = f"fits the images of {counted(len(self._examined), 'camera')}"
        results = results or [Result(PASS, "camera_info", text)]
        if left := self._cameras - self._examined:
            results.append(
                Result(SKIP, "camera_info", f"{listed(left)}: needs its camera_info, with a calibration")
            )
        return results


def _agreeing(overlay: Overlay) -> np.ndarray:
    """Against the pixels around each point, since depth changes fast at an edge and along the ground."""
    pixels = pixels_of(overlay.image)
    assert pixels is not None
    rows, columns = overlay.rows.astype(int), overlay.columns.astype(int)
    around_m = np.array(
        [
            pixels[(rows + down).clip(0, len(pixels) - 1), (columns + right).clip(0, pixels.shape[1] - 1), 0]
            for down in (-1, 0, 1)
            for right in (-1, 0, 1)
        ],
        float,
    ) / (1000 if overlay.image.encoding == "16UC1" else 1)
    around_m[~np.isfinite(around_m)] = np.nan  # the sky bounds nothing
    tolerances_m = DEPTH_TOLERANCE_M + SHARE_OF_DEPTH * overlay.depths_m
    nearest_m, farthest_m = np.fmin.reduce(around_m), np.fmax.reduce(around_m)
    return (overlay.depths_m >= nearest_m - tolerances_m) & (overlay.depths_m <= farthest_m + tolerances_m)


class DepthCheck:
    """Checks each depth image against the points of a lidar on the same vehicle.

    Flat ground looks the same mirrored or rotated, so the points above it must agree by themselves.
    """

    def __init__(self) -> None:
        self._cameras: set[str] = set()
        # For all points and for those above the ground: how many agree, and how many there are.
        self._counts: dict[tuple[str, str], np.ndarray] = collections.defaultdict(
            lambda: np.zeros((2, 2), int)
        )

    def examine(self, view: WindowView) -> None:
        self._cameras |= {
            t for t in view.of_type(topics.IMAGE) if any(is_depth(t, i) for i in view.messages(t))
        }
        for overlay in overlays(view, depth_only=True):
            agrees = _agreeing(overlay)
            groups = (agrees, agrees[overlay.is_above_ground])
            self._counts[overlay.image_topic, overlay.cloud_topic] += [(g.sum(), len(g)) for g in groups]

    def results(self) -> list[Result]:
        shares = {
            pair: min(agreeing / count for agreeing, count in counts if count >= LEAST_POINTS)
            for pair, counts in sorted(self._counts.items())
            if counts[0, 1] >= LEAST_POINTS
        }
        missing = "a pinhole depth image, its camera_info, and a lidar on its vehicle that sees the same"
        if not shares:
            return [Result(SKIP, "depth", f"needs {missing}")]
        remedy = (
            "Depth is in metres along the optical axis. Check both mounts and the focal length; try --plot."
        )
        results = [
            Result(FAIL, "depth", f"{camera} agrees with only {share:.0%} of the points of {lidar}", remedy)
            for (camera, lidar), share in shares.items()
            if share < LEAST_AGREEING
        ]
        text = (
            f"agrees with {min(shares.values()):.0%} of the lidar's points, in {counted(len(shares), 'pair')}"
        )
        results = results or [Result(PASS, "depth", text)]
        if left := self._cameras - {camera for camera, _ in shares}:
            results.append(Result(SKIP, "depth", f"{listed(left)}: needs {missing}"))
        return results
