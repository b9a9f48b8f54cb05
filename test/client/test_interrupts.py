"""Ctrl+C waits for the end of a block, unless it comes twice."""

import signal

import pytest

from carla_air_ros.client.interrupts import deferred_interrupts


@pytest.fixture
def events():
    events = []
    found = signal.signal(signal.SIGTERM, lambda *_: events.append("handled"))
    yield events
    signal.signal(signal.SIGTERM, found)


def test_a_signal_is_handled_after_the_outermost_block_and_the_handler_is_restored(events):
    handler = signal.getsignal(signal.SIGTERM)
    with deferred_interrupts():
        with deferred_interrupts():
            signal.raise_signal(signal.SIGTERM)
        events.append("end")
    assert events == ["end", "handled"] and signal.getsignal(signal.SIGTERM) is handler


def test_a_second_signal_does_not_wait(events):
    with deferred_interrupts():
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        events.append("end")
    assert events == ["handled", "handled", "end"]


def test_a_second_signal_does_not_wait_in_an_inner_block_either(events):
    with deferred_interrupts():
        signal.raise_signal(signal.SIGTERM)
        with deferred_interrupts():
            signal.raise_signal(signal.SIGTERM)
            events.append("end")
    assert events == ["handled", "handled", "end"]


def test_ctrl_c_is_not_lost_to_a_second_signal_of_another_kind(events):
    found = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), deferred_interrupts():
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGINT, found)
    assert events == ["handled"]


def test_a_handler_that_is_set_within_the_block_stays(events):
    with deferred_interrupts():
        signal.signal(signal.SIGTERM, lambda *_: events.append("new"))
    signal.raise_signal(signal.SIGTERM)
    assert events == ["new"]
