"""Ground-truth perception: the bodies of the world, and how far a car can go before it meets one."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from carla_air_ros.tools.lanes.network import unit

if TYPE_CHECKING:  # this module needs no ROS
    from carla_air_ros.client import Objects

LOOKOUT_M = 16.0  # of a car's way, from its middle
BRAKING_M_S2 = 2.5
_MARGIN_M, _KEPT_GAP_M = 0.35, 2.0
_CAR_HORIZON_S, _WALKER_HORIZON_S = 1.2, 2.5
_MOMENTS = np.linspace(0.0, 1.0, 4)
_RANGE_M, _STOREY_M = 26.0, 3.0


class Bodies(NamedTuple):
    """The vehicles and walkers of one tick as boxes seen from above: one row for each, in `map`."""

    ids: np.ndarray
    positions: np.ndarray  # (n, 3)
    yaws_rad: np.ndarray
    velocities: np.ndarray  # (n, 2)
    half_sizes_m: np.ndarray  # (n, 2): length and width
    are_walkers: np.ndarray

    @classmethod
    def of(cls, objects: "Objects") -> "Bodies":
        velocities, half_sizes_m = objects.velocities[:, :2], objects.sizes[:, :2] / 2
        return cls(
            objects.ids, objects.positions, objects.yaws_rad, velocities, half_sizes_m, objects.is_walker
        )

    def row_of(self, actor_id: int) -> int:
        return int(np.flatnonzero(self.ids == actor_id)[0])


def distances_to_boxes_m(offsets: np.ndarray, yaws_rad: np.ndarray, half_sizes_m: np.ndarray) -> np.ndarray:
    """The distances of points, given as offsets (..., 2) from the boxes' middles. Inside is 0."""
    cos, sin, x, y = np.cos(yaws_rad), np.sin(yaws_rad), offsets[..., 0], offsets[..., 1]
    along_m = np.maximum(np.abs(x * cos + y * sin) - half_sizes_m[..., 0], 0.0)
    return np.hypot(along_m, np.maximum(np.abs(y * cos - x * sin) - half_sizes_m[..., 1], 0.0))


def stopping_speed_m_s(free_m: np.ndarray | float) -> np.ndarray:
    """The speed from which a car stops gently, short of an obstacle that is this far from its nose."""
    return np.sqrt(2 * BRAKING_M_S2 * np.maximum(free_m - _KEPT_GAP_M, 0.0))


def free_ways_m(bodies: Bodies, cars: np.ndarray, ways: np.ndarray, spacing_m: float) -> np.ndarray:
    """For the cars in these rows, the room before their noses. Others are taken to keep their velocity.

    `ways` (cars, points, 2) are the points that each will pass, from its middle on.
    """
    offsets = bodies.positions - bodies.positions[cars, None]
    ahead_m = np.sum(offsets[..., :2] * unit(bodies.yaws_rad[cars, None]), axis=2)
    is_near = (np.hypot(offsets[..., 0], offsets[..., 1]) < _RANGE_M) & (np.abs(offsets[..., 2]) < _STOREY_M)
    car, other = np.nonzero(is_near & (ahead_m > 0))  # what is behind must observe out for itself
    free_m = np.full(len(cars), np.inf)
    if not len(car):
        return free_m
    times_s = np.where(bodies.are_walkers[other], _WALKER_HORIZON_S, _CAR_HORIZON_S)[:, None] * _MOMENTS
    places = bodies.positions[other, None, :2] + bodies.velocities[other, None] * times_s[..., None]
    distances_m = distances_to_boxes_m(
        ways[car, :, None] - places[:, None],
        bodies.yaws_rad[other, None, None],
        bodies.half_sizes_m[other, None, None],
    ).min(axis=2)
    half_length_m, half_width_m = bodies.half_sizes_m[cars[car]].T[..., None]
    # A point is blocked a radius before the body that blocks it.
    radius_m = half_width_m + _MARGIN_M
    room_m = np.arange(ways.shape[1]) * spacing_m - half_length_m + radius_m
    is_blocked = (distances_m < radius_m) & (room_m > 0)
    np.minimum.at(free_m, car, np.where(is_blocked, room_m, np.inf).min(axis=1))
    return free_m
