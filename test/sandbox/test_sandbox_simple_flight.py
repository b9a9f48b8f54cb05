"""The sandbox's drone against step responses that were measured on AirLib, and its queue of move calls."""

from pathlib import Path

import numpy as np
import pytest

from carla_air_ros.sandbox.air import flight
from carla_air_ros.sandbox.air.airframe import STEP_NS, ZERO, State
from carla_air_ros.sandbox.air.simple_flight import Goal
from support.plant import Plant

MEASURED = np.genfromtxt(
    Path(__file__).parents[1] / "data/simpleflight_steps.csv", delimiter=",", names=True, deletechars=""
)


@pytest.mark.parametrize(
    ("column", "goal", "read", "size"),
    [
        ("vx_1", Goal((1, 0, 0)), lambda s: s.velocity[0], 1),
        ("vx_3", Goal((3, 0, 0)), lambda s: s.velocity[0], 3),
        ("vx_8", Goal((8, 0, 0)), lambda s: s.velocity[0], 8),
        ("vx_3_dz", Goal((3, 0, 0)), lambda s: s.position[2], 0.44),
        ("vx_3_pitch", Goal((3, 0, 0)), lambda s: s.angles[1], 0.27),
        ("vz_down_2", Goal((0, 0, 2)), lambda s: s.velocity[2], 2),
        ("vz_up_1", Goal((0, 0, -1)), lambda s: s.velocity[2], 1),
        ("vz_up_3", Goal((0, 0, -3)), lambda s: s.velocity[2], 3),
        ("yaw_rate_0.5", Goal(ZERO, 0.5), lambda s: s.body_rates[2], 0.5),
        ("yaw_rate_2", Goal(ZERO, 2.0), lambda s: s.body_rates[2], 2),
    ],
)
def test_a_step_follows_airlibs_within_5_percent(column, goal, read, size):
    plant = Plant()
    values = np.array(
        [read(state) for state in (plant.state, *plant.fly_ned(goal, MEASURED["t_s"][-1] + 0.1))]
    )
    times_s, measured = np.arange(len(values)) * STEP_NS / 1e9, MEASURED[column] - MEASURED[column][0]
    # The measurement's zero is uncertain by 20 ms.
    errors = [
        abs(np.interp(MEASURED["t_s"] + shift_s, times_s, values - values[0]) - measured).max()
        for shift_s in np.linspace(-0.02, 0.02, 21)
    ]
    assert min(errors) < 0.05 * size


@pytest.mark.parametrize(("wind_m_s", "drift_m_s"), [(5, 0.14), (10, 0.52)])
def test_wind_drifts_it_as_on_airlib(wind_m_s, drift_m_s):
    state = Plant(wind_ned=(wind_m_s, 0, 0)).fly_ned(Goal(ZERO), 6)[-1]
    assert state.velocity[0] == pytest.approx(drift_m_s, rel=0.1)


def test_of_two_moves_that_come_together_one_waits_and_the_older_is_obeyed():
    goals = []
    moves = flight.MoveQueue(goals.append)
    first, second, third = (
        moves.add(flight.hold_goal(lambda: State(0, ZERO, ZERO), Goal((speed, 0, 0)), 1.0), 0)
        for speed in (1, 2, 3)
    )
    moves.end_cancelled(0)
    moves.end_cancelled(0)
    assert [move.is_answered.is_set() for move in (first, second, third)] == [True, False, False]
    assert not first.answer and goals[-1].values == (2, 0, 0)
