"""Poses over time, and the tree that joins them. A pose is a 4x4 matrix, and NaN where it is unknown."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

LONGEST_GAP_S = 1.0
UNIT_TOLERANCE = 0.01


def is_pose(rows: np.ndarray) -> np.ndarray:
    """Of rows that begin with x, y, z, qx, qy, qz, qw."""
    is_unit = np.abs(np.linalg.norm(rows[:, 3:7], axis=1) - 1) < UNIT_TOLERANCE
    return is_unit & np.isfinite(rows[:, :3]).all(axis=1)


def matrices(rows: np.ndarray) -> np.ndarray:
    result, good = np.full((len(rows), 4, 4), np.nan), is_pose(rows)
    if good.any():
        result[good] = np.eye(4)
        result[good, :3, :3] = Rotation.from_quat(rows[good, 3:7]).as_matrix()
        result[good, :3, 3] = rows[good, :3]
    return result


def rotated(poses: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...ij,...j->...i", poses[..., :3, :3], vectors)


def interpolated(times_s: np.ndarray, known_s: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Linear in each column. NaN outside what is known, and inside its long gaps."""
    result = np.stack([np.interp(times_s, known_s, c, np.nan, np.nan) for c in values.T], axis=1)
    before = np.searchsorted(known_s, times_s, "right").clip(1, len(known_s)) - 1
    after = np.searchsorted(known_s, times_s).clip(0, len(known_s) - 1)
    result[known_s[after] - known_s[before] > LONGEST_GAP_S] = np.nan
    return result


def in_time_order(rows: Sequence[Sequence[float]] | np.ndarray) -> np.ndarray:
    """One row for each stamp, which is the first column."""
    table = np.array(rows, float)
    return table[np.unique(table[:, 0], return_index=True)[1]]


class PoseHistory:
    """A frame's pose in its parent over time. Rows are a stamp and a pose; a fixed frame has one row."""

    def __init__(
        self, parent: str, rows: Sequence[Sequence[float]] | np.ndarray, is_fixed: bool = False
    ) -> None:
        table = in_time_order(rows)
        self.parent, self.is_fixed, self.times_s, self.rows = parent, is_fixed, table[:, 0], table[:, 1:8]
        flips = np.sum(self.rows[1:, 3:] * self.rows[:-1, 3:], axis=1) < 0
        self.rows[1:, 3:] *= np.cumprod(np.where(flips, -1, 1))[:, None]  # q and -q are one rotation

    def at(self, times_s: np.ndarray) -> np.ndarray:
        if self.is_fixed:
            return matrices(self.rows).repeat(len(times_s), axis=0)
        rows = interpolated(times_s, self.times_s, self.rows)
        rows[:, 3:] /= np.maximum(np.linalg.norm(rows[:, 3:], axis=1, keepdims=True), 1e-9)
        return matrices(rows)


class Tree:
    """A TF tree over time: the pose history of each child frame."""

    def __init__(self, histories: Mapping[str, PoseHistory]) -> None:
        self.histories = histories
        self.frames = {*histories, *(history.parent for history in histories.values())}

    def chain(self, frame: str) -> list[str]:
        """From a frame up to its root. In a loop, the last is one that came before."""
        chain = [frame]
        while chain[-1] in self.histories and chain[-1] not in chain[:-1]:
            chain.append(self.histories[chain[-1]].parent)
        return chain

    def root_of(self, frame: str) -> str:
        return self.chain(frame)[-1]

    def poses(self, frame: str, times_s: np.ndarray) -> np.ndarray:
        """In its root."""
        result = np.eye(4)[None].repeat(len(times_s), axis=0)
        for child in self.chain(frame)[:-1]:
            result = self.histories[child].at(times_s) @ result
        return result
