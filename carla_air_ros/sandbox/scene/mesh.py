"""Everything visible is made of flat, one-sided quads with one colour each."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..pose import Array

Colour = tuple[float, float, float]


class Tag(IntEnum):
    """CARLA's semantic classes, as far as the sandbox has them."""

    NONE = 0
    ROAD = 1
    PAVEMENT = 2
    BUILDING = 3
    POLE = 6
    TRAFFIC_LIGHT = 7
    VEGETATION = 9
    TERRAIN = 10
    SKY = 11
    PEDESTRIAN = 12
    RIDER = 13
    CAR = 14
    TRUCK = 15
    BUS = 16
    MOTORCYCLE = 18
    BICYCLE = 19
    STATIC = 20
    ROAD_LINE = 24


@dataclass(frozen=True)
class Mesh:
    """A set of quads, with one row per quad in each array."""

    corners: Array  # (n, 4, 3)
    normals: Array  # (n, 3), towards the visible side
    colours: Array  # (n, 3), RGB from 0 to 255
    tags: Array  # (n,)
    owners: Array  # (n,), the number of the body or of the piece of scenery; -1 for the ground

    def __len__(self) -> int:
        return len(self.tags)


def join(meshes: list[Mesh]) -> Mesh:
    return Mesh(*(np.concatenate(field) for field in zip(*(vars(m).values() for m in meshes), strict=True)))


def quads(corners: Array, facing: Array, colour: Colour, tag: Tag, owner: int = -1) -> Mesh:
    """Quads whose visible side is the one towards `facing`."""
    normals = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])
    sizes = np.linalg.norm(normals, axis=1) * np.sign((normals * facing).sum(axis=1))
    keep = np.abs(sizes) > 1e-6
    count = int(keep.sum())
    return Mesh(
        corners[keep],
        normals[keep] / sizes[keep, None],
        np.full((count, 3), colour, float),
        np.full(count, tag, np.int64),
        np.full(count, owner, np.int64),
    )


# A box has its faces in the order -x, +x, -y, +y, -z, +z.
_NORMALS = np.array([sign * axis for axis in np.eye(3) for sign in (-1, 1)])
_CORNERS = np.array(
    [
        np.roll((sign, a, b), axis)
        for axis in range(3)
        for sign in (-1.0, 1.0)
        for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))
    ]
)


def boxes(
    rotations: Array, centres: Array, halves: Array, colours: Array, tags: Array, owners: Array
) -> Mesh:
    turn = rotations.transpose(0, 2, 1)
    corners = (_CORNERS * halves[:, None]) @ turn + centres[:, None]
    return Mesh(
        corners.reshape(-1, 4, 3),
        (_NORMALS @ turn).reshape(-1, 3),
        np.repeat(colours, 6, axis=0),
        np.repeat(tags, 6),
        np.repeat(owners, 6),
    )
