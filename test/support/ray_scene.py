"""A small ray caster for the tests of the labels. It shares no code with the bridge or the sandbox."""

from dataclasses import dataclass

import numpy as np
from transforms3d.euler import euler2mat
from transforms3d.quaternions import mat2quat

from carla_air_ros.frames import Pose
from carla_air_ros.labels.schema import OBJECT_3D, Category

WIDTH, HEIGHT = 200, 150
SCENERY = 2**29  # the first id of the vehicles that are scenery
K = np.array([[130.0, 0, 97], [0, 140, 78], [0, 0, 1]])
NONE, ROAD, WALL, PEDESTRIAN, RIDER, CAR, BICYCLE, OTHER = 0, 1, 4, 12, 13, 14, 19, 22


def turn(roll_deg=0.0, pitch_deg=0.0, yaw_deg=0.0):
    return euler2mat(*np.radians([roll_deg, pitch_deg, yaw_deg]))


def pose_of(position, matrix):
    return Pose(tuple(map(float, position)), tuple(np.roll(mat2quat(matrix), -1)))


@dataclass
class Solid:
    """A box that rays hit, with the class and the number that an instance image shows for it."""

    number: int
    centre: tuple
    size: tuple = (4.4, 1.8, 1.5)
    rpy_deg: tuple = (0, 0, 0)
    tag: int = CAR

    def row(self, category=Category.CAR, label_id=None):
        pose = pose_of(self.centre, turn(*self.rpy_deg))
        label_id, is_drone = label_id or self.number, category == Category.DRONE
        return (label_id, category, *pose, self.size, (0, 0, 0), label_id >= SCENERY, is_drone)

    def ranges(self, origin, rays):
        """Intersect the rays with each of the six faces."""
        matrix, half = turn(*self.rpy_deg), np.divide(self.size, 2)
        start, ways = np.subtract(origin, self.centre) @ matrix, rays @ matrix
        nearest = np.full(len(rays), np.inf)
        for axis in range(3):
            for side in (-1, 1):
                with np.errstate(all="ignore"):
                    ranges = (side * half[axis] - start[axis]) / ways[:, axis]
                    is_hit = (np.abs(start + ranges[:, None] * ways) <= half + 1e-9).all(axis=1)
                nearest = np.where(is_hit & (ranges > 0), np.minimum(ranges, nearest), nearest)
        return nearest


GROUND = Solid(0, (0, 0, -0.5), (400, 400, 1), tag=ROAD)


def table(*rows):
    return np.array(list(rows), OBJECT_3D)


def cast(solids, origin, rays):
    """Each ray's range, and the index of the solid that it hits, or -1."""
    ranges = np.array([solid.ranges(origin, rays) for solid in solids])
    return ranges.min(axis=0), np.where(np.isfinite(ranges).any(axis=0), ranges.argmin(axis=0), -1)


class Shot:
    """The instance and depth images of some solids. The angles are those of a camera that looks along x."""

    def __init__(self, solids, position=(0.3, -0.2, 3.0), rpy_deg=(7, 12, 4)):
        self.solids = solids
        self.matrix = turn(*rpy_deg) @ np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
        self.pose = pose_of(position, self.matrix)
        rows, columns = np.mgrid[:HEIGHT, :WIDTH].reshape(2, -1) + 0.5
        rays = (self.matrix @ np.linalg.solve(K, [columns, rows, np.ones_like(rows)])).T
        depth, hits = cast(solids, position, rays)
        self.depth, self.hits = depth.reshape(HEIGHT, WIDTH).astype(np.float32), hits.reshape(HEIGHT, WIDTH)
        colours = [(s.number >> 8 & 255, s.number & 255, s.tag, 255) for s in solids]
        self.bgra = np.array([*colours, (0, 0, 0, 0)], np.uint8)[self.hits]

    def pixels_of(self, *solids):
        found = np.isin(self.hits, [self.solids.index(solid) for solid in solids])
        assert found.any(), "the test's scene does not show this solid"
        return found
