"""Holding and stepping AirSim's physics: the calls, the crash notes, and the one `HoldState`."""

import pytest

from carla_air_ros.aerial.hold import HoldState
from carla_air_ros.aerial.server_threads import ServerThreads
from carla_air_ros.aerial.stepper import Stepper

MS = 1_000_000


def stepper_of(server, hold, note_paused=lambda _: None, clock_speed=1.0):
    return Stepper(server.rpc, ServerThreads(server.rpc, 1), hold, clock_speed, note_paused, pytest.fail)


def test_a_pause_is_noted_before_it_begins_and_until_it_has_ended(server):
    events, hold = [], HoldState()
    server.answers["simPause"] = lambda paused: events.append(f"simPause {paused}")
    stepper = stepper_of(server, hold, events.append)
    assert stepper.hold(True) and not stepper.hold(True)
    assert hold.is_held and not hold.wait_until_running(0)
    assert stepper.hold(False)
    assert not hold.is_held and hold.wait_until_running(0)
    assert events == [True, "simPause True", True, True, "simPause False", False]


def test_drones_that_cannot_be_held_are_never_paused(server):
    hold = HoldState(refusal="PX4 flies it")
    stepper = stepper_of(server, hold)
    stepper.hold(True)
    assert hold.is_requested and not hold.is_held and hold.wait_until_running(0)
    stepper.hold(False)
    assert not hold.is_requested and server.take_calls() == []


def test_a_dead_runs_pause_is_ended_until_two_ticks_have_passed(server):
    notes = []
    stepper = stepper_of(server, HoldState(), notes.append)
    stepper.expect_old_pause()
    for ticks_passed in (0, 1, 0, 1, 0, 1):
        stepper.end_old_pause(ticks_passed)
    assert server.take_calls() == [("simPause", False)] * 4
    assert notes == [True, True, True, False]


def test_a_span_that_falls_short_is_followed_by_another_for_the_rest(server):
    hold, clock, runs_ms, is_running = HoldState(), {"timestamp": 900 * MS}, [12, 18], []

    def run(_):
        clock["timestamp"] += runs_ms.pop(0) * MS
        is_running.append(hold.wait_until_running(0))

    server.answers |= {"getMultirotorState": clock, "simContinueForTime": run}
    stepper = stepper_of(server, hold, clock_speed=2.0)
    stepper.hold(True)
    stepper.advance(*stepper.plan(None, 30 * MS), renders_to_come=1)
    spans_s = [call[1] for call in server.take_calls() if call[0] == "simContinueForTime"]
    assert spans_s == [0.015, 0.009]  # of wall time
    assert is_running == [True, True] and not hold.wait_until_running(0)


@pytest.mark.parametrize(
    "short_steps, free_steps",
    [((2,), []), ((1, 2, 13, 14), []), ((0, 1, 2, 4, 6), [3, 5, 7])],
    ids=["once", "rarely", "often"],
)
def test_the_physics_runs_freely_only_if_spans_often_fall_short(server, short_steps, free_steps):
    """A stall of the bridge during such a run would put the drones ahead of the clock."""
    clock, runs_ms, unpaused_steps = {"timestamp": 900 * MS}, [], []

    def run(_):
        clock["timestamp"] += runs_ms.pop(0) * MS

    def pause(is_paused):
        if not is_paused:
            unpaused_steps.append(step)
            clock["timestamp"] += 24 * MS
            runs_ms[:] = [6]

    server.answers |= {"getMultirotorState": clock, "simContinueForTime": run, "simPause": pause}
    stepper = stepper_of(server, HoldState(), clock_speed=3.0)
    stepper.hold(True)
    for step in range(16):
        runs_ms[:] = [12, 18] if step in short_steps else [30]
        stepper.advance(*stepper.plan(None, 30 * MS), renders_to_come=0)
        server.tick()
    assert unpaused_steps == free_steps and clock["timestamp"] == (900 + 16 * 30) * MS


def test_a_step_takes_the_time_from_the_ticks_own_reading_and_polls_once(server):
    clock = {"timestamp": 900 * MS}
    server.answers |= {
        "getMultirotorState": clock,
        "simContinueForTime": lambda _: clock.update(timestamp=clock["timestamp"] + 30 * MS),
    }
    stepper = stepper_of(server, HoldState(), clock_speed=10.0)
    stepper.hold(True)
    methods = []
    for _ in range(20):
        stepper.advance(*stepper.plan(None, 30 * MS), renders_to_come=0)
        methods.append(server.take_methods())
        server.tick()
        server.rpc.read_clock_ns()
        server.take_calls()
    assert methods[0][:2] == ["simPause", "getMultirotorState"]
    # After a stall of the machine, the reading is too old.
    assert methods.count(["simContinueForTime", "simIsPaused", "getMultirotorState"]) > 10
    assert clock["timestamp"] == (900 + 20 * 30) * MS


def test_a_refused_pause_after_a_parked_step_is_repeated_until_it_works(server):
    stepper = stepper_of(server, HoldState())
    stepper.hold(True)
    assert stepper.run_during_tick()
    server.errors["simPause"] = "refused"
    stepper.on_tick()
    stepper.finish()
    del server.errors["simPause"]
    assert server.take_calls()[:3] == [("simPause", True), ("simPause", False), ("simPause", True)]
    for _ in range(2):
        stepper.repeat_failed_pause()
    assert server.take_calls() == [("simPause", True)]
