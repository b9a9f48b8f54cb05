"""Finding the NED origin from the drone's position in both simulators."""

import random

import pytest

from carla_air_ros.aerial.calibration import Calibration
from carla_air_ros.frames import Pose


def test_an_exact_sample_gives_the_origin_at_once_but_five_settle_it(server):
    server.answers["simGetVehiclePose"] = {
        "position": {"x_val": 1.0, "y_val": 2.0, "z_val": -4.0},
        "orientation": {"x_val": 0.0, "y_val": 0.0, "z_val": 0.0, "w_val": 1.0},
    }
    calibration, settled = Calibration(), []
    for _ in range(5):
        calibration.measure(server.rpc, Pose((11.0, -22.0, 34.0)), is_exact=True)
        assert calibration.can_place_drones and calibration.origin_in_map == pytest.approx((10, -20, 30))
        settled.append(calibration.is_settled)
    assert settled == [False] * 4 + [True]


def test_samples_that_never_agree_give_their_median_in_the_end():
    rng, calibration = random.Random(7), Calibration()
    errors_m = [0.1 * number for number in range(-29, 30)] + [500.0]
    rng.shuffle(errors_m)
    for error_m in errors_m:
        assert not calibration.can_place_drones
        calibration.add((3.0 + error_m, 5.0, 7.0), (0.0, 0.0, 0.0), is_exact=False)
    assert calibration.is_settled and calibration.origin_in_map == pytest.approx((3.05, 5, 7))


def test_without_an_actor_the_drones_are_placed_after_twenty_ticks_and_no_call(server):
    calibration = Calibration()
    for _ in range(20):
        assert not calibration.can_place_drones
        calibration.measure(server.rpc, None, is_exact=True)
    assert calibration.can_place_drones and calibration.origin_in_map is None
    assert not calibration.is_settled and server.take_calls() == []
