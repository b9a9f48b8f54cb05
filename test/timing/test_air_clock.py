"""Which of AirSim's times are believed, and what a wrong one does to the time map."""

import random

import pytest

from carla_air_ros.timing.air_clock import AirClock, ImpossibleTime
from carla_air_ros.timing.time_map import Anchor, TimeMap

S = 10**9
START_NS = 1_700_000_000 * S


class Readings:
    """An `AirClock` with a wall clock that the test advances."""

    def __init__(self, speed=1.0):
        self.wall_s = 0.0
        self.clock = AirClock(lambda: self.wall_s)
        self.clock.speed = speed

    def read(self, air_ns, after_s=0.05):
        self.wall_s += after_s
        try:
            return self.clock.add_reading(air_ns, self.wall_s)
        except ImpossibleTime:
            return None


@pytest.mark.parametrize("speed", [0.5, 1, 100])
def test_true_times_are_believed_through_pauses_and_stalls_and_single_wrong_ones_are_not(speed):
    rng, readings, air_ns = random.Random(5), Readings(speed), START_NS
    assert readings.read(air_ns) == air_ns
    for _ in range(2000):
        if rng.random() < 0.3:
            assert readings.read(air_ns + rng.choice([-1, 1]) * rng.randint(1000, 10**7) * S, 0.0) is None
        passed_s = rng.choice([0.001, 0.05, 30.0])
        air_ns += round(passed_s * speed * S * rng.choice([0, 0.5, 1]))
        assert readings.read(air_ns, passed_s) == air_ns


@pytest.mark.parametrize("jump_ns", [-3600 * S, 3600 * S])
def test_a_jump_that_lasts_is_hidden_from_the_readings_and_the_samples(jump_ns):
    readings, step_ns = Readings(), S // 20
    taken = [readings.read(START_NS + tick * step_ns + jump_ns * (tick > 1)) for tick in range(6)]
    assert [ns and (ns - START_NS) // step_ns for ns in taken] == [0, 1, None, None, 3, 4]
    assert readings.clock.sample_time(START_NS + jump_ns + 4 * step_ns, 60) == START_NS + 3 * step_ns
    with pytest.raises(ImpossibleTime, match="3.6e\\+03 s"):
        readings.clock.sample_time(START_NS, 60)


def test_wrong_times_that_disagree_are_no_jump():
    readings = Readings()
    assert [readings.read(START_NS + hours * 3600 * S) for hours in (0, 5, 1, 7, 2, 0)][1:5] == [None] * 4
    assert readings.clock.offset_ns == 0


def test_an_anchor_that_was_a_little_ahead_is_forgotten_at_the_next_tick():
    time_map = TimeMap()
    for air_ns, stamp_ns in ((100, 10), (900, 20), (300, 30)):
        time_map.anchor(air_ns, stamp_ns, 10)
    assert time_map.ticks_around(200) == [Anchor(100, 10), Anchor(300, 30)]
