"""Which object each pixel of an instance image shows."""

import numpy as np

from carla_air_ros.labels.geometry import NEAR_M, Boxes
from carla_air_ros.labels.schema import Category
from carla_air_ros.labels.view import DepthView, Runs

NOBODY = -1
# CARLA's classes. From 13 to 19 they are a rider and the kinds of vehicle.
_UNLABELLED, _PEDESTRIAN, _BICYCLE = 0, 12, 19
_LOOSE_PARTS = (_UNLABELLED, 20, 21, 22)  # a mesh's class is that of its folder, whatever it is a part of
_IS_BODY, _IS_LOOSE = np.zeros((2, 256), bool)
_IS_BODY[_PEDESTRIAN : _BICYCLE + 1] = _IS_LOOSE[list(_LOOSE_PARTS)] = True

_OVERHANG_M = 1.5  # an open door or an arm reaches out of the box
_SURFACE_M = 0.15  # how far from its box a pixel's point may lie, where no id vouches for the pixel
_DRONE_MARGIN_M = 0.5  # a drone that runs free may be drawn a little apart from its pose


def shows_body(runs: Runs) -> np.ndarray:
    """Whether each run has the class of a vehicle or a person."""
    return _IS_BODY[runs.tags]


def may_show_object(runs: Runs) -> np.ndarray:
    return (_IS_BODY | _IS_LOOSE)[runs.tags]


def _sole_rows(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The row of each wanted key, or NOBODY if no row or several rows have it."""
    order = np.argsort(keys)
    ordered = keys[order]
    order[1:][ordered[1:] == ordered[:-1]] = order[:-1][ordered[1:] == ordered[:-1]] = NOBODY
    places = np.minimum(np.searchsorted(ordered, wanted), len(keys) - 1)
    return np.where(ordered[places] == wanted, order[places], NOBODY)


class Matcher:
    """Finds the owners of runs among the objects in a camera's view. An owner is a row of `objects`."""

    def __init__(self, objects: np.ndarray, boxes: Boxes, bounds_px: np.ndarray, view: DepthView) -> None:
        self._boxes, self._bounds_px, self._view = boxes, bounds_px, view
        self._is_walker = objects["category"] == Category.WALKER
        self._is_drone = objects["category"] == Category.DRONE
        ids = objects["id"].astype(np.intp) & 0xFFFF
        self._ids = np.where(self._is_drone | (ids == 0), -1, ids)  # no pixel has -1

    def _overlaps(self, runs: Runs, bounds_px: np.ndarray) -> np.ndarray:
        """Whether runs touch rectangles. The four bounds, on the first axis, broadcast with the runs."""
        (left, top, right, bottom), (rows, columns) = bounds_px, np.divmod(runs.starts, self._view.width)
        return (columns < right) & (columns + runs.lengths > left) & (rows + 1 > top) & (rows < bottom)

    def by_id(self, runs: Runs) -> np.ndarray:
        """The owner of each run whose id only one object has, where the class and the place fit too."""
        keys = 2 * self._ids + self._is_walker
        owners = _sole_rows(keys, 2 * runs.ids + (runs.tags == _PEDESTRIAN))
        boxes = self._boxes
        nearest_m = np.maximum(boxes.centres[:, 2] - boxes.halves.max(axis=1), NEAR_M)
        padding_px = _OVERHANG_M * self._view.k[0, 0] / nearest_m
        padded = self._bounds_px.T + np.outer((-1, -1, 1, 1), padding_px)
        is_body = shows_body(runs)
        owners[~(is_body & self._overlaps(runs, padded.take(owners, axis=1)))] = NOBODY

        # With another class, an equal id may be chance, so only the depth can tell.
        if len(loose := np.flatnonzero(~is_body)):
            rows = _sole_rows(self._ids, runs.ids[loose])
            for row in set(rows[rows != NOBODY].tolist()):
                parts = loose[rows == row]
                owners[parts[boxes.outside_m(row, self._view.points(runs.take(parts))) < _SURFACE_M]] = row
        return owners

    def find_drones(self, runs: Runs, owners: np.ndarray) -> None:
        """Give the drones their runs: those without a class whose depth puts them at a drone's box.

        The ground or a wall may lack a class too. But most pixels with its id lie far from any drone.
        """
        drones = np.flatnonzero(self._is_drone)
        if not len(drones) or not len(
            free := np.flatnonzero((runs.tags == _UNLABELLED) & (owners == NOBODY))
        ):
            return
        runs = runs.take(free)
        points = self._view.points(runs)
        outside_m = np.array([self._boxes.outside_m(row, points) for row in drones])
        is_near = outside_m.min(axis=0) < _DRONE_MARGIN_M
        for number in set(runs.ids[is_near].tolist()):
            has_id = runs.ids == number
            if 2 * runs.lengths[taken := has_id & is_near].sum() > runs.lengths[has_id].sum():
                owners[free[taken]] = drones[outside_m[:, taken].argmin(axis=0)]

    def by_depth(self, runs: Runs, is_found: np.ndarray) -> tuple[Runs, np.ndarray]:
        """Single pixels of these runs of bodies, and their owners among the objects that no id has found.

        One run may cross several vehicles that share an id, so each pixel is judged by itself.
        """
        rows = np.flatnonzero(~is_found & ~self._is_drone)
        overlaps = self._overlaps(runs, self._bounds_px[rows].T[..., None])
        pixels = runs.take(np.flatnonzero(overlaps.any(axis=0))).pixels()
        points, owners = self._view.points(pixels), np.full(len(pixels.starts), NOBODY)
        rows = rows[overlaps.any(axis=1)]
        # Scenery has a box for each of its meshes. The largest comes first, and so takes its wheels along.
        for row in rows[np.argsort(-self._boxes.halves[rows].prod(axis=1))]:
            reach_m = np.linalg.norm(self._boxes.halves[row] + _SURFACE_M)
            is_free = (owners == NOBODY) & ((pixels.tags == _PEDESTRIAN) == self._is_walker[row])
            near = np.flatnonzero(is_free & (np.abs(points[2] - self._boxes.centres[row, 2]) < reach_m))
            owners[near[self._boxes.outside_m(row, points[:, near]) < _SURFACE_M]] = row
        owned = np.flatnonzero(owners != NOBODY)
        return pixels.take(owned), owners[owned]
