"""What the agent sees and earns. All in `map`; no ROS, no simulator."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose

BEHIND_M, ABOVE_M = 5.0, 12.0
TOP_SPEEDS_M_S = (12.0, 12.0, 3.0)  # of an action of 1
NEIGHBOURS, RANGE_M = 8, 50.0
LOST_M = 40.0
COLLISION_PENALTY = 50.0
_FAR_M, _FAST_M_S = 1e5, 100.0

# The greatest magnitude of each number.
_BODY = [_FAR_M] * 3 + [_FAST_M_S] * 3 + [1.0] * 2
LIMITS = {
    "drone": np.array(_BODY, np.float32),
    "car": np.array(_BODY, np.float32),
    "relative": np.array([2 * LOST_M] * 3 + [_FAST_M_S] * 3, np.float32),
    "traffic": np.array([[1.0, RANGE_M, RANGE_M, _FAST_M_S, _FAST_M_S]] * NEIGHBOURS, np.float32),
}
_ALL_LIMITS = np.concatenate([most.ravel() for most in LIMITS.values()])


def viewpoint(car: Pose) -> Pose:
    level = Pose(car.position, frames.quaternion_from_rpy(0.0, 0.0, frames.yaw_of(car.orientation)))
    return frames.compose(level, Pose((-BEHIND_M, 0.0, ABOVE_M)))


def body_numbers(motion: Motion) -> list[float]:
    """The position, the velocity, and the cosine and sine of the yaw."""
    yaw = frames.yaw_of(motion.pose.orientation)
    return [*motion.pose.position, *motion.velocity, math.cos(yaw), math.sin(yaw)]


def observe(drone: Motion, car: Motion, others: np.ndarray) -> dict[str, np.ndarray]:
    """The observation. `others` has a row for each other vehicle and walker: x, y, vx and vy."""
    relative = others - (*car.pose.position[:2], *car.velocity[:2])
    distances_m = np.hypot(relative[:, 0], relative[:, 1])
    nearest = distances_m.argsort()[: min(NEIGHBOURS, np.count_nonzero(distances_m <= RANGE_M))]
    error = frames.subtract(viewpoint(car.pose).position, drone.pose.position)
    numbers = [*body_numbers(drone), *body_numbers(car), *error]
    numbers += frames.subtract(car.velocity, drone.velocity)
    for row in relative[nearest].tolist():
        numbers += (1.0, *row)
    values = np.zeros(_ALL_LIMITS.size, np.float32)
    values[: len(numbers)] = numbers
    return _split(np.minimum(np.maximum(values, -_ALL_LIMITS), _ALL_LIMITS))


def _split(values: np.ndarray) -> dict[str, np.ndarray]:
    """The observation whose numbers these are, in the order of `LIMITS`."""
    parts, start = {}, 0
    for key, most in LIMITS.items():
        parts[key] = values[start : start + most.size].reshape(most.shape)
        start += most.size
    return parts


def evaluate(observation: dict[str, np.ndarray], has_collided: bool) -> tuple[float, bool, dict[str, Any]]:
    """The reward, whether the episode is over, and the `info`."""
    east_m, north_m, up_m = observation["relative"][:3].tolist()
    off_m = math.hypot(east_m, north_m)
    reward = 0.75 * math.exp(-off_m / 3.0) + 0.25 * math.exp(-abs(up_m)) - COLLISION_PENALTY * has_collided
    is_lost = math.hypot(off_m, up_m) > LOST_M
    info = {"tracking_error_m": off_m, "altitude_error_m": -up_m, "collided": has_collided, "lost": is_lost}
    return reward, has_collided or is_lost, info
