"""`--plot`: the trajectories from above, and a lidar's points over a camera's image."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from carla_air_ros.tools.check.projection import Overlay, is_depth, overlays, pixels_of
from carla_air_ros.tools.check.results import Result
from carla_air_ros.tools.check.window import WindowView

MOST_POINTS, MOST_VEHICLES, MOST_DOTS = 4000, 10, 6000


def _rank(overlay: Overlay) -> tuple[bool, bool, int]:
    return len(overlay.rows) > 100, overlay.image.encoding.endswith("8"), int(overlay.is_above_ground.sum())


def _escaped(text: str) -> str:
    return text.replace("$", r"\$")


def _show_note(axes: Any, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", transform=axes.transAxes)
    axes.set_axis_off()


class Plot:
    """Collects the trajectories and the best overlay for `--plot`. It is a check without results."""

    def __init__(self) -> None:
        self._paths: dict[str, np.ndarray] = {}
        self._strides: dict[str, int] = {}
        self._overlay: Overlay | None = None

    def examine(self, view: WindowView) -> None:
        for vehicle, series in view.odometries_in_root.items():
            if vehicle not in self._paths and len(self._paths) == MOST_VEHICLES:
                continue
            own = [s for s in view.window.series.values() if s[:3] == series[:3]][:1]
            for table in (s.table for s in own):
                new = table[:: self._strides.setdefault(vehicle, 1), 1:3]
                path = self._paths[vehicle] = np.r_[self._paths.get(vehicle, new[:0]), new]
                if len(path) > MOST_POINTS:
                    self._paths[vehicle], self._strides[vehicle] = path[::2], self._strides[vehicle] * 2
        best = [self._overlay] if self._overlay else []
        self._overlay = max([*best, *overlays(view, depth_only=False)], key=_rank, default=None)

    def results(self) -> list[Result]:
        return []

    def _draw_paths(self, axes: Any) -> None:
        for vehicle, path in sorted(self._paths.items()):
            (line,) = axes.plot(*path.T, label=_escaped(vehicle))
            axes.plot(*path[-1], "o", color=line.get_color())
        axes.set(title="Odometry (a dot is the end)", xlabel="x, east (m)", ylabel="y, north (m)")
        axes.set_aspect("equal", adjustable="datalim")
        axes.grid(alpha=0.3)
        axes.legend()

    def _draw_overlay(self, axes: Any, overlay: Overlay) -> None:
        image, pixels = overlay.image, pixels_of(overlay.image)
        assert pixels is not None
        if pixels.shape[2] >= 3:
            shown = pixels[..., 2::-1] if image.encoding.startswith("bgr") else pixels[..., :3]
        else:
            shown = (
                -np.log(pixels[..., 0].clip(0.1, 1e5))
                if is_depth(overlay.image_topic, image)
                else pixels[..., 0]
            )
        axes.imshow(shown, cmap="gray", extent=(0, image.width, image.height, 0))
        some = np.random.default_rng(0).permutation(len(overlay.rows))[:MOST_DOTS]
        dots = axes.scatter(
            overlay.columns[some], overlay.rows[some], 4, overlay.depths_m[some], cmap="turbo", lw=0
        )
        axes.figure.colorbar(dots, ax=axes, label="the lidar's depth (m)", shrink=0.7)
        axes.set_title(_escaped(f"{overlay.cloud_topic}\nover {overlay.image_topic}"))
        axes.set_axis_off()

    def save(self, path: Path) -> None:
        figure = Figure(figsize=(14, 6), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=(2, 3))
        if self._paths:
            self._draw_paths(left)
        else:
            _show_note(left, "No odometry")
        if self._overlay is not None and len(self._overlay.rows):
            self._draw_overlay(right, self._overlay)
        else:
            _show_note(right, "No camera and lidar of one vehicle see the same things")
        figure.savefig(path, format="png", dpi=100)
