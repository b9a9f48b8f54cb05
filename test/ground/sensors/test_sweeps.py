"""Whole sweeps from a lidar that does not tell its angle, and samples thinned to a period."""

import numpy as np
import pytest

from carla_air_ros.ground.sensors.pace import Pace
from carla_air_ros.ground.sensors.sweeps import RotationTracker, Slice, Sweeps


def sweeps_of(fov_deg, rays_a_turn, rays_a_tick, first_ray, is_heard, channels=3, ticks=300):
    """Each sweep as the numbers of its rays, which count on through the turns."""
    step_deg = fov_deg / rays_a_turn
    rotor, sweeps, found = RotationTracker(fov_deg), Sweeps(fov_deg, step_deg), []
    for tick in range(ticks):
        cast = first_ray + tick * rays_a_tick + np.arange(rays_a_tick)
        heard = [cast[is_heard(cast)] for _ in range(channels)]
        rays = np.concatenate(heard)
        leftwards = np.radians(fov_deg / 2 - rays % rays_a_turn * step_deg)
        points = np.stack([7 * np.cos(leftwards), 7 * np.sin(leftwards), rays], axis=1).astype("<f4")
        width_deg = rays_a_tick * step_deg
        end_deg = rotor.advance(points[:, :2], np.array([len(row) for row in heard]), width_deg, rays_a_tick)
        if slices := sweeps.add(Slice(tick, points.view("<u4")), end_deg, width_deg):
            found.append(np.concatenate([part.points.view("<f4")[:, 2] for part in slices]).astype(int))
    return found


@pytest.mark.parametrize("fov_deg", [360, 130])
@pytest.mark.parametrize("rays_a_tick", [10, 60, 100, 190])
@pytest.mark.parametrize("first_ray", [0, 83, 100])
@pytest.mark.parametrize("view", ["all", "dropping", "one wall"])
def test_each_sweep_holds_one_turn_wherever_the_lidar_stood(fov_deg, rays_a_tick, first_ray, view):
    chance, count = np.random.default_rng(5), np.zeros(60_000, int)

    def is_heard(rays):
        kept = {
            "all": rays >= 0,
            "dropping": chance.random(len(rays)) > 0.45,
            "one wall": (rays % 200 > 70) & (rays % 200 < 125),
        }[view]
        count[rays[kept]] += 1
        return kept

    found = sweeps_of(fov_deg, 200, rays_a_tick, first_ray, is_heard)
    assert len(found) >= 300 * rays_a_tick // 200 - 4
    for rays in found[2:]:
        (turn,) = set(rays // 200)
        assert len(rays) == count[200 * turn : 200 * (turn + 1)].sum()


@pytest.mark.parametrize("step_s", [0.005, 0.01, 0.05])
def test_a_period_of_whole_steps_never_slips(step_s):
    pace = Pace(0.1)
    passed = [n for n in range(100_000) if pace.passes(3.7 + n * float(np.float32(step_s)))]
    assert set(np.diff(passed)) == {round(0.1 / step_s)}


def test_another_period_is_kept_on_average_and_a_silence_is_not_made_up_for():
    pace = Pace(0.13)
    assert sum(pace.passes(n * 0.05) for n in range(2600)) == pytest.approx(1000, abs=1)
    assert [pace.passes(500 + n * 0.05) for n in range(4)] == [True, False, False, True]
