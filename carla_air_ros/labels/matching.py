"""Which object each pixel of an instance image shows."""

import numpy as np

from carla_air_ros.labels.geometry import NEAR_M, Boxes, spans
from carla_air_ros.labels.schema import Category
from carla_air_ros.labels.view import DepthView, Runs

NOBODY = -1
# CARLA's classes. From 13 to 19 they are a rider and the kinds of vehicle.
_UNLABELLED, _PEDESTRIAN, _BICYCLE = 0, 12, 19
_LOOSE_PARTS = (_UNLABELLED, 20, 21, 22)  # a mesh's class is that of its folder, whatever it is a part of
_IS_BODY, _IS_LOOSE = np.zeros((2, 256), bool)
_IS_BODY[_PEDESTRIAN : _BICYCLE + 1] = _IS_LOOSE[list(_LOOSE_PARTS)] = True
MAY_SHOW_OBJECT = _IS_BODY | _IS_LOOSE  # by class

_OVERHANG_M = 1.5  # an open door or an arm reaches out of the box
# How far outside its box a pixel's point may lie. Meshes stick out, but a neighbour's box comes first.
_SURFACES_M = (0.03, 0.25)
_DRONE_MARGIN_M = 0.5  # a drone that runs free may be drawn a little apart from its pose


def shows_body(runs: Runs) -> np.ndarray:
    """Whether each run has the class of a vehicle or a person."""
    return _IS_BODY[runs.tags]


def _equal_pairs(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of an index into `keys` and an index into `wanted` at which the two are equal."""
    order = np.argsort(keys)
    first, last = np.searchsorted(keys[order], (wanted, wanted + 1))
    return order[spans(first, last - first)], np.arange(len(wanted)).repeat(last - first)


class Matcher:
    """Finds the owners of runs among the objects in a camera's view. An owner is a row of `objects`."""

    def __init__(
        self,
        objects: np.ndarray,
        boxes: Boxes,
        bounds_px: np.ndarray,
        is_in_view: np.ndarray,
        view: DepthView,
    ) -> None:
        self._boxes, self._bounds_px, self._view = boxes, bounds_px, view
        self._is_walker = objects["category"] == Category.WALKER
        is_drone = objects["category"] == Category.DRONE
        self._drones, self._others = (
            np.flatnonzero(is_in_view & is_drone),
            np.flatnonzero(is_in_view & ~is_drone),
        )
        self._is_scenery = objects["is_scenery"]
        ids = objects["id"].astype(np.intp) & 0xFFFF
        self._ids = np.where(is_drone | (ids == 0) | ~is_in_view, -1, ids)  # no pixel has -1

    def _overlaps(self, runs: Runs, bounds_px: np.ndarray) -> np.ndarray:
        """Whether runs touch rectangles. The four bounds, on the first axis, broadcast with the runs."""
        (left, top, right, bottom), (rows, columns) = bounds_px, np.divmod(runs.starts, self._view.width)
        return (columns < right) & (columns + runs.lengths > left) & (rows + 1 > top) & (rows < bottom)

    def match(self, runs: Runs) -> tuple[Runs, np.ndarray, np.ndarray]:
        """The runs of all objects and bodies, their owners, and for each object whether depth decided."""
        owners, is_guessed = self._by_id(runs), np.zeros(len(self._ids), bool)
        self._find_drones(runs, owners)
        owned = np.flatnonzero(owners != NOBODY)
        unknown = np.flatnonzero(shows_body(runs) & (owners == NOBODY))
        known, owners = runs.take(owned), owners[owned]
        if not len(unknown):
            return known, owners, is_guessed
        parts, guesses = self._by_depth(runs.take(unknown), np.bincount(owners, minlength=len(self._ids)) > 0)
        is_guessed[guesses[guesses != NOBODY]] = True
        joined = Runs(*map(np.concatenate, zip(known, parts, strict=True)))
        order = np.argsort(joined.starts, kind="stable")
        return joined.take(order), np.concatenate([owners, guesses])[order], is_guessed

    def _by_id(self, runs: Runs) -> np.ndarray:
        """The owner of each run whose id, class and place in the image fit exactly one object."""
        boxes, owners = self._boxes, np.full(len(runs.ids), NOBODY)
        rows, places = _equal_pairs(self._ids, runs.ids)
        pairs = runs.take(places)
        nearest_m = np.maximum(boxes.centres[:, 2] - boxes.halves.max(axis=1), NEAR_M)
        padded = self._bounds_px.T + np.outer((-1, -1, 1, 1), _OVERHANG_M * self._view.k[0, 0] / nearest_m)
        is_body = shows_body(pairs)
        fits = is_body & ((pairs.tags == _PEDESTRIAN) == self._is_walker[rows])
        fits &= self._overlaps(pairs, padded.take(rows, axis=1))
        # With another class, an equal id may be chance, so only the depth can tell. Scenery gets no such
        # parts, because AirSim can make CARLA list a mesh without a class among the vehicles.
        if len(loose := np.flatnonzero(~is_body & ~self._is_scenery[rows])):
            points = self._view.points(pairs.take(loose))
            for row in set(rows[loose].tolist()):
                fits[loose] |= (rows[loose] == row) & (boxes.outside_m(row, points) < _SURFACES_M[-1])
        rows, places = rows[fits], places[fits]
        owners[places] = rows
        owners[places[1:][places[1:] == places[:-1]]] = NOBODY
        return owners

    def _find_drones(self, runs: Runs, owners: np.ndarray) -> None:
        """Give the drones their runs: those without a class whose depth puts them at a drone's box.

        The ground or a wall may lack a class too. But most pixels with its id lie far from any drone.
        """
        drones = self._drones
        if not len(drones) or not len(
            free := np.flatnonzero((runs.tags == _UNLABELLED) & (owners == NOBODY))
        ):
            return
        runs = runs.take(free)
        points = self._view.points(runs)
        outside_m = np.array([self._boxes.outside_m(row, points) for row in drones.tolist()])
        is_near = outside_m.min(axis=0) < _DRONE_MARGIN_M
        for number in set(runs.ids[is_near].tolist()):
            has_id = runs.ids == number
            if 2 * runs.lengths[taken := has_id & is_near].sum() > runs.lengths[has_id].sum():
                owners[free[taken]] = drones[outside_m[:, taken].argmin(axis=0)]

    def _by_depth(self, runs: Runs, is_found: np.ndarray) -> tuple[Runs, np.ndarray]:
        """These runs of bodies in parts, and for each part the object in whose box its depth puts it.

        An object that its id has found elsewhere in the image takes only parts with that id.
        """
        rows = self._others
        may_own = self._overlaps(runs, self._bounds_px[rows].T[..., None])
        may_own &= ~is_found[rows, None] | (self._ids[rows, None] == runs.ids)
        if not len(rows := rows[may_own.any(axis=1)]):
            return runs, np.full(len(runs.ids), NOBODY)
        # One run may cross several vehicles that share an id.
        parts = self._view.split_at_steps(runs)
        # Scenery has a box for each of its meshes. The largest comes first, and so takes its wheels along.
        rows = rows[np.argsort(-self._boxes.halves[rows].prod(axis=1))]
        points = self._view.points(parts)
        outside_m = np.array([self._boxes.outside_m(row, points) for row in rows.tolist()])
        may_own = ~is_found[rows, None] | (self._ids[rows, None] == parts.ids)
        may_own &= (parts.tags == _PEDESTRIAN) == self._is_walker[rows, None]
        fits = np.concatenate([may_own & (outside_m < margin_m) for margin_m in _SURFACES_M])
        return parts, np.where(fits.any(axis=0), rows[fits.argmax(axis=0) % len(rows)], NOBODY)
