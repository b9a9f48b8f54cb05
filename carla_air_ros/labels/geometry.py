"""The boxes of many objects at once: their corners, their projections, and the points inside them."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose

NEAR_M = 0.05  # what is nearer to a camera's plane than this is not projected
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
EDGES = [(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]  # between `Boxes.corners`
_STARTS, _ENDS = np.array(EDGES).T


def _matrix_of_products() -> np.ndarray:
    """The entries of a rotation matrix, as sums of the 16 products of a quaternion's components."""
    units: list[Any] = np.eye(4).tolist()
    terms = [
        [frames.multiply(frames.multiply(a, axis), frames.inverse(b))[:3] for axis in units[:3]]
        for a, b in itertools.product(units, repeat=2)
    ]
    return np.array(terms).transpose(0, 2, 1).reshape(16, 9)


_MATRIX_OF_PRODUCTS = _matrix_of_products()


def rotation_matrices(quaternions: Any) -> np.ndarray:
    """The matrices [..., 3, 3] of unit quaternions [..., 4]. The columns are the child's axes."""
    q = np.asarray(quaternions, float)
    products = (q[..., :, None] * q[..., None, :]).reshape(-1, 16)
    return (products @ _MATRIX_OF_PRODUCTS).reshape(*q.shape[:-1], 3, 3)


class Boxes(NamedTuple):
    """Turned boxes in one frame, in metres."""

    centres: np.ndarray  # [n, 3]
    axes: np.ndarray  # [n, 3, 3], as columns
    halves: np.ndarray  # [n, 3]

    def take(self, rows: np.ndarray) -> "Boxes":
        return Boxes(self.centres[rows], self.axes[rows], self.halves[rows])

    def corners(self) -> np.ndarray:
        """[n, 8, 3]. Bits 2, 1 and 0 of a corner's number say that it is in front, left and on top."""
        arms = (self.axes * self.halves[:, None]).reshape(-1, 3) @ _CORNERS.T
        return (arms.reshape(-1, 3, 8) + self.centres[..., None]).transpose(0, 2, 1)

    def outside_m(self, row: int, points: np.ndarray) -> np.ndarray:
        """How far each of the points [3, n] lies beyond the faces of one box. Inside, that is negative."""
        local = self.axes[row].T @ (points - self.centres[row, :, None])
        return (np.abs(local) - self.halves[row, :, None]).max(axis=0)


def boxes_in(objects: np.ndarray, frame_in_map: Pose) -> Boxes:
    """The objects' boxes, as seen from a frame."""
    turn = rotation_matrices(frame_in_map.orientation)
    centres = (objects["centre"] - frame_in_map.position) @ turn
    return Boxes(centres, turn.T @ rotation_matrices(objects["orientation"]), objects["size"] / 2)


def may_be_in_view(
    objects: np.ndarray, optical_in_map: Pose, k: np.ndarray, width: int, height: int
) -> np.ndarray:
    """A quick first choice: whether the sphere around each object's box reaches into a camera's view."""
    (fx, _, cx), (_, fy, cy), _ = k.tolist()
    sides = ((fx, 0, cx), (-fx, 0, width - cx), (0, fy, cy), (0, -fy, height - cy))
    inward = [frames.rotate(optical_in_map.orientation, frames.scale(n, 1 / math.hypot(*n))) for n in sides]
    inside_m = (np.array(inward) @ (objects["centre"] - optical_in_map.position).T).min(axis=0)
    return 2 * inside_m > -np.sqrt(np.square(objects["size"]) @ np.ones(3))


def _slopes_of_cut(corners: np.ndarray) -> np.ndarray:
    """The bounds of x/z and y/z for the part of each box that lies beyond the near plane."""
    starts, ends = corners[:, _STARTS], corners[:, _ENDS]
    with np.errstate(all="ignore"):
        share = (NEAR_M - starts[..., 2]) / (ends[..., 2] - starts[..., 2])
        points = np.concatenate([corners, starts + share[..., None] * (ends - starts)], axis=1)
        slopes = points[..., :2] / points[..., 2:]
    is_ahead = np.concatenate([corners[..., 2] >= NEAR_M, (share > 0) & (share < 1)], axis=1)[..., None]
    low, high = np.where(is_ahead, slopes, np.inf), np.where(is_ahead, slopes, -np.inf)
    return np.concatenate([low.min(axis=1), high.max(axis=1)], axis=1)


def projected_px(boxes: Boxes, k: np.ndarray) -> np.ndarray:
    """Left, top, right and bottom of the projection of each box in an optical frame, not cut to the image.

    A box behind the camera has an empty projection, from +inf to -inf.
    """
    corners = boxes.corners()
    x, y, z = np.ascontiguousarray(corners.T)  # numpy reduces fastest over the first axis
    ahead = np.maximum(z, NEAR_M)
    right, down = x / ahead, y / ahead
    slopes = np.array([right.min(axis=0), down.min(axis=0), right.max(axis=0), down.max(axis=0)]).T
    is_behind = z.max(axis=0) < NEAR_M
    slopes[is_behind] = np.inf, np.inf, -np.inf, -np.inf
    if len(cut := np.flatnonzero((z.min(axis=0) < NEAR_M) & ~is_behind)):
        slopes[cut] = _slopes_of_cut(corners[cut])
    return slopes * ((k[0, 0], k[1, 1]) * 2) + ((k[0, 2], k[1, 2]) * 2)


def cut_to_image(bounds_px: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Projections cut to the image, and whether anything is left of each."""
    cut = np.minimum(np.maximum(bounds_px, 0), (width, height, width, height))
    return cut, (cut[:, 0] < cut[:, 2]) & (cut[:, 1] < cut[:, 3])


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges of whole numbers with these starts and lengths, joined."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
