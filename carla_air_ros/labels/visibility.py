"""How much of an object is hidden. No image shows the hidden part, so this is an estimate from depth."""

import numpy as np

from carla_air_ros.labels.geometry import Boxes
from carla_air_ros.labels.view import DepthView, Mask

# A Fibonacci lattice on the unit square. No two of its points share a row or a column, so it measures
# an upright edge much more finely than a grid of as many points would.
_RAYS, _STRIDE = 144, 89
_ACROSS = ((np.arange(_RAYS) + 0.5) / _RAYS).astype(np.float32)
_DOWN = _ACROSS[np.arange(_RAYS) * _STRIDE % _RAYS]
_TOUCHING_M = 0.1  # the ground at the foot of a box hides nothing
_USUAL_FILL = 0.7  # of the silhouette of its box, by a vehicle or a walker


def visible_shares(
    boxes: Boxes, cut_px: np.ndarray, visible_px: np.ndarray, view: DepthView, mask: Mask
) -> np.ndarray:
    """The share of each object's silhouette in the image that nothing hides. Row i is i + 1 in the mask.

    Rays are sent through the object's box. A ray is blocked if it ends on something else before the box.
    """
    left, top, right, bottom = cut_px.T[..., None].astype(np.float32)
    columns = np.minimum(np.floor(left + _ACROSS * (right - left)), view.width - 1)
    rows = np.minimum(np.floor(top + _DOWN * (bottom - top)), view.height - 1)
    pixels = rows.astype(np.intp) * view.width + columns.astype(np.intp)
    across, down = view.slopes(columns, rows)
    depth_m = view.depth_m(pixels)

    # In each box's own axes, as [axis, box, ray].
    axes = boxes.axes.transpose(1, 2, 0)[..., None].astype(np.float32)
    centres = np.einsum("nij,ni->jn", boxes.axes, boxes.centres)[..., None].astype(np.float32)
    halves = boxes.halves.T[..., None].astype(np.float32)
    rays = axes[0] * across + axes[1] * down + axes[2]
    with np.errstate(all="ignore"):
        middles, reaches = centres / rays, halves / np.abs(rays)
        entry_m, exit_m = (middles - reaches).max(axis=0), (middles + reaches).min(axis=0)
    is_through = entry_m <= exit_m
    is_apart = (np.abs(rays * depth_m - centres) - halves).max(axis=0) > _TOUCHING_M
    box, ray = np.nonzero(is_through & (depth_m < entry_m) & is_apart)
    # The object's own open door hides nothing of it.
    blocked = np.bincount(box[mask.at(pixels[box, ray]) != box + 1], minlength=len(left))

    area_px = ((right - left) * (bottom - top))[:, 0]
    hidden_px, whole_px = area_px * blocked / _RAYS, area_px * np.maximum(is_through.sum(axis=1), 1) / _RAYS
    # An object does not fill its box. The open part tells how much it fills, the better the larger it is.
    fill = np.minimum((visible_px + _USUAL_FILL * hidden_px) / whole_px, 1)
    return visible_px / (visible_px + fill * hidden_px)
