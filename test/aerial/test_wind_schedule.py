"""Which of several winds blows when."""

import math

from carla_air_ros.aerial.wind_schedule import WindSchedule
from carla_air_ros.span import Span

S = 10**9
BREEZE, GUST, SQUALL = (1.0, 2.0, 0.0), (9.0, -4.0, 1.0), (-15.0, 3.0, 0.0)


def scheduled(*winds):
    schedule = WindSchedule()
    for start_s, end_s, velocity in winds:
        schedule.add(Span(start_s * S, end_s * S), velocity)
    return schedule


def test_the_wind_that_began_last_blows_and_the_earlier_one_comes_back():
    schedule = scheduled((3, 4, SQUALL), (2, 6, GUST), (1, math.inf, BREEZE))
    winds = [schedule.advance(second * S) for second in range(8)]
    assert winds == [None, BREEZE, GUST, SQUALL, GUST, GUST, BREEZE, BREEZE]
    assert len(schedule) == 1 and schedule.next_change_ns(7 * S) == math.inf


def test_a_lasting_wind_ends_a_gust_and_winds_at_every_tick_do_not_pile_up():
    schedule = scheduled((0, 50, GUST))
    for second in range(40):
        schedule.add(Span(second * S, math.inf), (second, 0.0, 0.0))
        assert schedule.advance(second * S) == (second, 0.0, 0.0) and len(schedule) == 1


def test_a_tick_that_is_a_little_short_counts_as_on_time():
    schedule = scheduled((1, 2, GUST))
    assert schedule.advance(S - 10**6) is None
    assert S - 10**6 < schedule.next_change_ns(0) <= S - 30
    assert schedule.advance(S - 30) == GUST and schedule.advance(2 * S - 60) is None
