"""The plan of each lockstep step, against a physics that runs in whole steps of 3 ms."""

import random

import pytest

from carla_air_ros.aerial.step_planner import StepPlanner
from carla_air_ros.timing.time_map import Anchor

MS = 1_000_000
START = Anchor(air_ns=7_001 * MS, stamp_ns=120 * MS)


def stepped(planner, losses_ms, step_ms=50, last=START):
    """Each step's planned span and the skew after it, in ms. A step falls short by its loss."""
    spans_ms, skews_ms = [], []
    for loss_ms in losses_ms:
        span_ns = planner.target_air_ns(last.air_ns, last, step_ms * MS) - last.air_ns
        run_ns = (span_ns - loss_ms * MS) // (3 * MS) * 3 * MS
        last = Anchor(last.air_ns + run_ns, last.stamp_ns + step_ms * MS)
        spans_ms.append(span_ns / MS)
        skews_ms.append((last.air_ns - START.air_ns - last.stamp_ns + START.stamp_ns) / MS)
    return spans_ms, skews_ms


@pytest.mark.parametrize("step_ms", [5, 20, 50, 100])
def test_rounding_to_physics_steps_does_not_add_up(step_ms):
    assert max(map(abs, stepped(StepPlanner(), [0] * 1000, step_ms)[1])) < 3


def test_random_losses_are_made_up_in_the_next_step():
    rng, planner = random.Random(2), StepPlanner()
    losses_ms = [rng.choice([0, 0, 9, 31]) for _ in range(500)]
    skews_ms = stepped(planner, losses_ms)[1]
    assert all(abs(skew + loss) < 3 for skew, loss in zip(skews_ms, losses_ms, strict=True))
    assert planner.lost_ns == 0


def test_a_great_lag_is_made_up_in_spans_of_at_most_three_ticks():
    spans_ms, skews_ms = stepped(StepPlanner(), [50, 100, 150, 150, 150, 0, 0, 0, 0])
    assert min(skews_ms) < -240 and max(spans_ms) == 150 and abs(skews_ms[-1]) < 3


def test_a_lag_of_over_half_a_second_is_given_up_and_counted():
    planner = StepPlanner()
    planner.target_air_ns(START.air_ns, START, 50 * MS)
    late = Anchor(START.air_ns + 30 * MS, START.stamp_ns + 650 * MS)
    assert planner.target_air_ns(late.air_ns, late, 50 * MS) == late.air_ns + 50 * MS
    assert planner.lost_ns == 620 * MS


@pytest.mark.parametrize("ran_on_ms, span_ms", [(0, 50), (21, 29), (400, 50)])
def test_the_first_step_allows_for_a_short_run_since_the_last_tick_but_not_a_long_one(ran_on_ms, span_ms):
    planner, air_ns = StepPlanner(), START.air_ns + ran_on_ms * MS
    assert planner.target_air_ns(air_ns, START, 50 * MS) == air_ns + span_ms * MS
    assert planner.lost_ns == 0


def test_skew_from_a_free_run_is_not_made_up_after_a_restart():
    planner = StepPlanner()
    stepped(planner, [0, 0])
    planner.restart()
    later = Anchor(START.air_ns + 800 * MS, START.stamp_ns + 1000 * MS)
    assert planner.target_air_ns(later.air_ns, later, 50 * MS) == later.air_ns + 50 * MS
