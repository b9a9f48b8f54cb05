"""AirSim's time on CARLA's clock."""

import itertools
import random

import pytest

from carla_air_ros.timing.time_map import Stamper, TimeMap

STEP_NS, EPOCH_NS = 50_000_000, 1_700_000_000 * 10**9


def stamps_for(tick_air_ns):
    """A sample every 6 ms of AirSim's time. Gives each one's stamp, and the clock when it was stamped."""
    time_map, waiting, stamped = TimeMap(), [], []
    stamper = Stamper(time_map)
    ticks = [(air_ns, n * STEP_NS) for n, air_ns in enumerate(tick_air_ns, 1)]
    for air_ns, stamp_ns in sorted(
        [*ticks, *((t, 0) for t in range(ticks[0][0] + 1, ticks[-1][0], 6_000_000))]
    ):
        if stamp_ns:
            time_map.anchor(EPOCH_NS + air_ns, stamp_ns, STEP_NS)
        else:
            waiting.append(air_ns)
        while waiting and (stamp := stamper.stamp_ns(EPOCH_NS + waiting[0])) is not None:
            stamped.append((waiting.pop(0), stamp, time_map.now[0].stamp_ns))
    assert not waiting
    return stamped


def test_at_half_speed_stamps_are_half_as_far_apart():
    stamped = stamps_for(range(0, 20 * 10**8, 10**8))
    assert all(abs(stamp_ns - STEP_NS - air_ns / 2) < 2 for air_ns, stamp_ns, _ in stamped[40:])


def test_one_late_tick_does_not_spoil_the_stamps_of_the_ticks_after_it():
    tick_air_ns = list(itertools.accumulate([60_000_000] * 15 + [400_000_000] + [60_000_000] * 15))
    after = [
        (air_ns, stamp_ns) for air_ns, stamp_ns, _ in stamps_for(tick_air_ns) if air_ns > tick_air_ns[15]
    ]
    true_ns = [16 * STEP_NS + (air_ns - tick_air_ns[15]) * 50 / 60 for air_ns, _ in after]
    assert len(after) == 150 and [stamp_ns for _, stamp_ns in after] == pytest.approx(true_ns, abs=1000)


@pytest.mark.parametrize("gaps_ms", [(10, 90), (30, 30, 90), (0, 3, 3, 3, 241)])
def test_ticks_that_keep_arriving_unevenly_give_the_average_rate(gaps_ms):
    time_map = TimeMap()
    for n, air_ms in enumerate(itertools.accumulate(gaps_ms * 12)):
        time_map.anchor(air_ms * 10**6, n * STEP_NS, STEP_NS)
    assert time_map.now[1] == pytest.approx(1, abs=0.08)


def test_through_stalls_stamps_rise_and_stay_within_a_tick_of_the_clock():
    chance = random.Random(5)
    gaps_ns = [chance.choice((3, 48, 51, 54, 400)) * 10**6 for _ in range(300)]
    stamped = stamps_for(list(itertools.accumulate(gaps_ns)))
    assert all(a[1] < b[1] for a, b in itertools.pairwise(stamped))
    assert all(abs(stamp_ns - clock_ns) <= STEP_NS for _, stamp_ns, clock_ns in stamped)


def test_after_skipped_time_old_samples_and_new_ones_are_stamped_at_the_pace_of_the_ticks():
    time_map = TimeMap()
    stamper = Stamper(time_map)
    time_map.anchor(EPOCH_NS, STEP_NS, STEP_NS)
    assert stamper.stamp_ns(EPOCH_NS) == STEP_NS
    for n in range(1, 100):  # AirSim advances by 3 ms in each tick
        time_map.anchor(EPOCH_NS + n * 3_000_000, (n + 1) * STEP_NS, STEP_NS)
    time_map.level()
    woken_ns = EPOCH_NS + 297_000_000
    time_map.anchor(woken_ns + STEP_NS, 101 * STEP_NS, STEP_NS)
    assert stamper.stamp_ns(woken_ns + 6_000_000) == 100 * STEP_NS + 6_000_000
    assert time_map.nearest_tick(woken_ns - 210_000_000).stamp_ns == 96 * STEP_NS
