"""The labels of one image, from the objects' boxes and from CARLA's instance and depth images."""

import numpy as np

from carla_air_ros.frames import Pose
from carla_air_ros.labels.geometry import boxes_in, cut_to_image, may_be_in_view, projected_px
from carla_air_ros.labels.matching import MAY_SHOW_OBJECT, NOBODY, Matcher, shows_body
from carla_air_ros.labels.schema import IGNORED, OBJECT_2D
from carla_air_ros.labels.view import DepthView, Mask, Runs, runs_of
from carla_air_ros.labels.visibility import visible_shares


def _area(bounds_px: np.ndarray) -> np.ndarray:
    return (bounds_px[:, 2] - bounds_px[:, 0]) * (bounds_px[:, 3] - bounds_px[:, 1])


def _tight_boxes(runs: Runs, values: np.ndarray, count: int, width: int) -> np.ndarray:
    """The bounds of the runs with each of the values from 1 to `count`."""
    order = np.argsort(values, kind="stable")  # a radix sort, which keeps each value's runs from the top down
    edges = np.searchsorted(values[order], np.arange(1, count + 2, dtype=np.uint16))
    order, firsts = order[: edges[-1]], edges[:-1]
    rows, columns = np.divmod(runs.starts[order], width)
    left, right = (
        np.minimum.reduceat(columns, firsts),
        np.maximum.reduceat(columns + runs.lengths[order], firsts),
    )
    return np.array([left, rows[firsts], right, rows[edges[1:] - 1] + 1]).T


def label_image_in_runs(
    objects: np.ndarray,
    optical_in_map: Pose,
    k: np.ndarray,
    instance_bgra: np.ndarray,
    depth_m: np.ndarray,
    own_id: int = 0,
) -> tuple[np.ndarray, Mask]:
    """As `label_image`, but faster, since the mask's pixels are not drawn."""
    if instance_bgra.shape != (*depth_m.shape, 4) or instance_bgra.dtype != np.uint8:
        raise ValueError(
            f"the instance image must be uint8 with the shape {(*depth_m.shape, 4)} to fit the depth image, "
            f"but is {instance_bgra.dtype} with the shape {instance_bgra.shape}"
        )
    view = DepthView(depth_m, np.asarray(k, float).reshape(3, 3))
    runs = runs_of(instance_bgra, MAY_SHOW_OBJECT)
    objects = objects.compress(may_be_in_view(objects, optical_in_map, view.k, view.width, view.height))
    if not len(objects) or not len(runs.starts):
        runs = runs.take(np.flatnonzero(shows_body(runs)))
        values = np.full(len(runs.starts), IGNORED, np.uint16)
        return np.empty(0, OBJECT_2D), Mask(runs.starts, runs.lengths, values, depth_m.shape)

    boxes = boxes_in(objects, optical_in_map)
    whole_px = projected_px(boxes, view.k)
    cut_px, is_in_view = cut_to_image(whole_px, view.width, view.height)
    runs, owners, is_guessed = Matcher(objects, boxes, cut_px, is_in_view, view).match(runs)
    counts = np.bincount(owners - NOBODY, runs.lengths, len(objects) + 1)[1:]
    shown = np.flatnonzero((counts > 0) & (objects["id"] != own_id))
    value_of_owner = np.full(len(objects) + 1, IGNORED, np.uint16)  # the last is that of NOBODY
    value_of_owner[shown] = np.arange(1, len(shown) + 1)
    mask = Mask(runs.starts, runs.lengths, value_of_owner[owners], depth_m.shape)

    labels = np.empty(len(shown), OBJECT_2D)
    if len(shown):
        objects, boxes, whole_px, cut_px = (
            objects.take(shown),
            boxes.take(shown),
            whole_px[shown],
            cut_px[shown],
        )
        labels["id"], labels["category"] = objects["id"], objects["category"]
        labels["visible_box_px"] = _tight_boxes(runs, mask.values, len(shown), view.width)
        labels["projected_box_px"], labels["truncation"] = whole_px, 1 - _area(cut_px) / _area(whole_px)
        labels["visible_px"], labels["depth_m"] = counts[shown], boxes.centres[:, 2]
        labels["visible_share"] = visible_shares(boxes, cut_px, counts[shown], view, mask)
        labels["is_approximate"] = objects["is_approximate"] | is_guessed[shown]
    return labels, mask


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
    labels, mask = label_image_in_runs(objects, optical_in_map, k, instance_bgra, depth_m, own_id)
    return labels, mask.pixels()
