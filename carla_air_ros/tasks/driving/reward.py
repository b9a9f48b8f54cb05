"""The reward of the CARLA paper's reinforcement learning."""

from typing import NamedTuple


class Measurements(NamedTuple):
    """What the reward depends on at one tick. The shares are of the car's footprint."""

    distance_m: float
    speed_m_s: float
    damage_n_s: float
    pavement_share: float
    opposite_lane_share: float


# The paper gives the first two per km and per km/h.
_WEIGHTS = Measurements(-1.0, 0.05 * 3.6, -0.00002, -2.0, -2.0)


def reward_of(before: Measurements, after: Measurements) -> float:
    return sum(weight * (new - old) for weight, old, new in zip(_WEIGHTS, before, after, strict=True))
