"""The aerial node's warning about the drones' pace names the simulator that is slow."""

from types import SimpleNamespace

import numpy as np
import pytest

from carla_air_ros.aerial.health import WINDOW_REPORTS, SessionDiagnostics
from carla_air_ros.link.protocol import TickMode


def clock_warnings(spans_s, tick_mode):
    """The warning of each report. Before each, AirSim's, CARLA's and the wall's time advance by a row."""
    session = SimpleNamespace(
        hold_state=SimpleNamespace(is_requested=False, is_held=False),
        publisher=SimpleNamespace(first=SimpleNamespace(air_ns=0, stamp_ns=0)),
        parking=SimpleNamespace(),
        physics=SimpleNamespace(lost_s=0.0),
        calibration=SimpleNamespace(lacks_actor=False),
        fleet=[],
        tick_mode=tick_mode,
        real_time_factor=1.0,
    )
    diagnostics = SessionDiagnostics(session, link=None, imu_rate=200, clock_speed=1)
    for air_s, ground_s, session.ticked_at in np.cumsum(spans_s, axis=0).tolist():
        session.parking.clocks = SimpleNamespace(air_ns=air_s * 1e9, stamp_ns=ground_s * 1e9)
        yield diagnostics.diagnose()[0].warning


def clock_warning(air_s, ground_s, wall_s):
    return list(clock_warnings([(air_s, ground_s, wall_s)] * WINDOW_REPORTS, TickMode.FREE))[-1]


@pytest.mark.parametrize(
    ("air_s", "ground_s", "words"),
    [(1.2, 2.0, "AirSim runs at 0.60 times wall time"), (2.0, 0.8, "CARLA runs at 0.40 times wall time")],
)
def test_the_simulator_that_is_further_from_wall_time_is_named(air_s, ground_s, words):
    assert words in clock_warning(air_s, ground_s, wall_s=2.0)


def test_clocks_that_agree_draw_no_warning():
    assert clock_warning(0.7, 0.7, wall_s=1.0) == ""


def test_a_tick_whose_arrival_is_not_noted_yet_does_not_end_the_report():
    """The report reads the last tick and its wall time one after the other, while a tick may arrive."""
    assert "runs at 3.00 times the clock's" in clock_warning(1.5, 0.5, wall_s=0.0)


def test_a_ticking_script_is_blamed_for_a_lasting_lead_and_not_for_ticks_that_catch_up():
    steady, catching_up, fast = (1.0, 1.0, 1.0), (1.35, 1.6, 1.0), (1.0, 1.3, 1.0)
    assert not any(clock_warnings([steady] * 4 + [catching_up] + [steady] * 5, TickMode.FOLLOWED))
    *_, last = clock_warnings([fast] * 2 * WINDOW_REPORTS, TickMode.FOLLOWED)
    assert "CARLA runs at 1.30 times wall time. Make whatever ticks the world keep to real time" in last
