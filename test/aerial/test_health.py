"""The aerial node's warning about the drones' pace names the simulator that is slow."""

from types import SimpleNamespace

import pytest

from carla_air_ros.aerial.health import WINDOW_REPORTS, SessionDiagnostics
from carla_air_ros.link.protocol import TickMode


def clock_warning(air_s, ground_s, wall_s):
    """The warning after each of the three clocks has advanced by these seconds per report."""
    session = SimpleNamespace(
        hold_state=SimpleNamespace(is_requested=False, is_held=False),
        publisher=SimpleNamespace(first=SimpleNamespace(air_ns=0, stamp_ns=0)),
        physics=SimpleNamespace(lost_s=0.0),
        calibration=SimpleNamespace(lacks_actor=False),
        fleet=[],
        tick_mode=TickMode.FREE,
        real_time_factor=1.0,
    )
    diagnostics = SessionDiagnostics(session, link=None, imu_rate=200, clock_speed=1)
    for report in range(WINDOW_REPORTS):
        session.publisher.last = SimpleNamespace(
            air_ns=report * air_s * 1e9, stamp_ns=report * ground_s * 1e9
        )
        session.ticked_at = report * wall_s
        clock, _, _ = diagnostics.diagnose()
    return clock.warning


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
