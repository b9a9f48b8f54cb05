"""An image gets the tick at which its camera's pose matches, or none."""

from types import SimpleNamespace

import pytest

from carla_air_ros.aerial.sensors import tick_finder
from carla_air_ros.timing.history import History


@pytest.fixture
def find(monkeypatch):
    monkeypatch.setattr(tick_finder, "TICK_WAIT_S", 0.0)
    history = History(100)
    finder = tick_finder.TickFinder(history)

    def find(seen, matching=None, is_next=False):
        """Both arguments count the ticks from the request."""
        after_id = history.latest_tick_id
        for count in seen:
            history.add(after_id + count, SimpleNamespace(id=after_id + count))
        tick = finder.find(after_id, is_next, lambda tick: tick.id - after_id == matching)
        return tick and tick.id - after_id

    return find


def test_a_match_wins_over_an_earlier_tick(find):
    assert find([1, 2, 5, 6], matching=5) == 5


def test_a_moved_camera_gets_the_next_tick_after_three_misses_in_a_row(find):
    found = [find([1, 2], matching) for matching in (None, None, 2, None, None, None)]
    assert found == [None, None, 2, None, None, 1]


def test_a_moved_camera_gets_the_next_tick_at_once_if_no_other_is_possible(find):
    assert find([1], is_next=True) == 1


def test_images_of_skipped_ticks_are_not_taken_for_those_of_a_moved_camera(find):
    assert [find([1, 4, 5], matching=2) for _ in range(5)] == [None] * 5
    assert [find([2, 3], matching=1) for _ in range(5)] == [None] * 5
