"""The labels of one image, from the objects' boxes and from CARLA's instance and depth images."""

import numpy as np

from carla_air_ros.frames import Pose
from carla_air_ros.labels.geometry import boxes_in, cut_to_image, may_be_in_view, projected_px, spans
from carla_air_ros.labels.matching import NOBODY, Matcher, may_show_object, shows_body
from carla_air_ros.labels.schema import IGNORED, OBJECT_2D
from carla_air_ros.labels.view import DepthView, runs_of
from carla_air_ros.labels.visibility import visible_shares


def _area(bounds_px: np.ndarray) -> np.ndarray:
    return (bounds_px[:, 2] - bounds_px[:, 0]) * (bounds_px[:, 3] - bounds_px[:, 1])


def _tight_boxes(starts: np.ndarray, lengths: np.ndarray, owners: np.ndarray, width: int) -> np.ndarray:
    """The bounds of the runs of each owner that has any, in the order of the owners."""
    order = np.argsort(owners.astype(np.uint16), kind="stable")  # which is a radix sort
    firsts = np.flatnonzero(np.diff(owners[order], prepend=NOBODY))
    rows, columns = np.divmod(starts[order], width)
    low = np.minimum.reduceat([columns, rows], firsts, axis=1)
    return np.concatenate([low, np.maximum.reduceat([columns + lengths[order], rows + 1], firsts, axis=1)]).T


def label_image(
    objects: np.ndarray,
    optical_in_map: Pose,
    k: np.ndarray,
    instance_bgra: np.ndarray,
    depth_m: np.ndarray,
    own_id: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """The `OBJECT_2D` rows of the `OBJECT_3D` rows that an image shows, in their order, and the mask.

    `own_id` is the object that carries the camera. It gets no label, and its pixels are `IGNORED`.
    """
    if instance_bgra.shape != (*depth_m.shape, 4) or instance_bgra.dtype != np.uint8:
        raise ValueError(
            f"the instance image must be uint8 with the shape {(*depth_m.shape, 4)} to fit the depth image, "
            f"but is {instance_bgra.dtype} with the shape {instance_bgra.shape}"
        )
    view = DepthView(depth_m, np.asarray(k, float).reshape(3, 3))
    every_run = runs_of(instance_bgra)
    values = shows_body(every_run) * np.uint16(IGNORED)
    objects = objects.compress(may_be_in_view(objects, optical_in_map, view.k, view.width, view.height))
    boxes = boxes_in(objects, optical_in_map)
    whole_px = projected_px(boxes, view.k)
    cut_px, is_in_view = cut_to_image(whole_px, view.width, view.height)
    in_view, places = np.flatnonzero(is_in_view), np.flatnonzero(may_show_object(every_run))
    if not len(in_view) or not len(places):
        return np.empty(0, OBJECT_2D), values.repeat(every_run.lengths).reshape(depth_m.shape)

    objects, boxes, runs = objects.take(in_view), boxes.take(in_view), every_run.take(places)
    matcher = Matcher(objects, boxes, cut_px[in_view], view)
    owners = matcher.by_id(runs)
    matcher.find_drones(runs, owners)
    is_owned = owners != NOBODY
    places, starts, lengths, owners = (a[is_owned] for a in (places, runs.starts, runs.lengths, owners))
    is_approximate = objects["is_approximate"].copy()
    if len(unknown := np.flatnonzero(shows_body(runs) & ~is_owned)):
        parts, guesses = matcher.by_depth(runs.take(unknown), np.bincount(owners, minlength=len(objects)) > 0)
        starts, lengths = np.concatenate([starts, parts.starts]), np.concatenate([lengths, parts.lengths])
        owners, is_approximate[guesses] = np.concatenate([owners, guesses]), True

    counts = np.bincount(owners, lengths, len(objects))
    is_shown = (counts > 0) & (objects["id"] != own_id)
    value_of_owner = np.where(is_shown, np.cumsum(is_shown), IGNORED)
    whole, part = slice(len(places)), slice(len(places), None)
    values[places] = value_of_owner[owners[whole]]
    mask = values.repeat(every_run.lengths)
    mask[spans(starts[part], lengths[part])] = value_of_owner[owners[part]].repeat(lengths[part])
    mask = mask.reshape(depth_m.shape)

    shown = np.flatnonzero(is_shown)
    labels = np.empty(len(shown), OBJECT_2D)
    if len(shown):
        objects, boxes = objects.take(shown), boxes.take(shown)
        whole_px, cut_px = whole_px[in_view[shown]], cut_px[in_view[shown]]
        labels["id"], labels["category"] = objects["id"], objects["category"]
        labels["visible_box_px"] = _tight_boxes(starts, lengths, owners, view.width)[is_shown[counts > 0]]
        labels["projected_box_px"], labels["truncation"] = whole_px, 1 - _area(cut_px) / _area(whole_px)
        labels["visible_px"], labels["depth_m"] = counts[shown], boxes.centres[:, 2]
        labels["visible_share"] = visible_shares(boxes, cut_px, counts[shown], view, mask)
        labels["is_approximate"] = is_approximate[shown]
    return labels, mask
