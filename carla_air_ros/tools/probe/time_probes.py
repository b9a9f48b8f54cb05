"""The two clocks, and what waits for a tick."""

import math
import queue
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from carla_air_ros.aerial.airsim_types import vector_of
from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.aerial.hold import HoldState
from carla_air_ros.aerial.reply_checker import ReplyChecker
from carla_air_ros.aerial.server_threads import ServerThreads
from carla_air_ros.aerial.stepper import Stepper
from carla_air_ros.rpc import RemoteError
from carla_air_ros.timing.time_map import Anchor
from carla_air_ros.tools.probe.airsim_client import IMAGE_CALL
from carla_air_ros.tools.probe.fixture import QUIET_S, STEP_S, Fixture, transform
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, at_least, at_most, near, probe

PHYSICS_STEP_S = 0.003
_TICK_REQUESTS, _STEPS = 5, 12
# As float32 values, all but the first are shorter than as doubles.
_STEPS_S = (STEP_S, 0.02, 0.005)
_NO_LOCKSTEP = f"Leave lockstep off. {REPORT_IT}"


@contextmanager
def _snapshots(fixture: Fixture) -> Iterator["queue.SimpleQueue[Any]"]:
    arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
    callback = fixture.world.on_tick(arrived.put)
    try:
        yield arrived
    finally:
        fixture.world.remove_on_tick(callback)


def _request_tick(fixture: Fixture, arrived: "queue.SimpleQueue[Any]", within_s: float) -> Any:
    """Tick as the bridge does. None if no snapshot comes."""
    after = fixture.world.get_snapshot().frame
    fixture.client.apply_batch([], True)
    try:
        while (snapshot := arrived.get(timeout=within_s)).frame <= after:
            pass
    except queue.Empty:
        return None
    return snapshot


@probe(
    "apply_batch([], True) makes one tick of a fixed step that is no longer than its float32 value",
    "This is how the bridge ticks. Stop other clients that tick. If there are none, start the bridge with "
    "passive:=true and tick from your own client.",
    unanswered_cues=near(0),
    extra_frames=near(0),
    step_error_ms=at_most(0.01),
)
def tick_cue(fixture: Fixture) -> Figures:
    unanswered, extra, errors_s = 0, 0, []
    for step_s in _STEPS_S:
        with fixture.stepping_by(step_s), _snapshots(fixture) as arrived:
            first, answered = fixture.tick(), 0
            while answered < _TICK_REQUESTS and _request_tick(fixture, arrived, fixture.timeout_s):
                answered += 1
                fixture.await_idle()  # so that the next request does not hide a second tick
            time.sleep(QUIET_S / 2)
            last = fixture.world.get_snapshot()
        unanswered += _TICK_REQUESTS - answered
        extra += last.frame - first.frame - answered
        elapsed_s = last.timestamp.elapsed_seconds - first.timestamp.elapsed_seconds
        errors_s.append(abs(elapsed_s - answered * step_s) / _TICK_REQUESTS)
    return {"unanswered_cues": unanswered, "extra_frames": extra, "step_error_ms": 1000 * max(errors_s)}


@probe(
    "without a tick, AirSim's clock runs on at ClockSpeed times wall time",
    "Outside lockstep, the drone's twist will not match its motion by /clock. If the rate is low, "
    "AirSim's physics is short of CPU time: close other programs, and set ClockSpeed to at most 1.",
    rate_of_expected=near(1, 0.15),
    carla_frames=near(0),
)
def own_clock(fixture: Fixture) -> Figures:
    tick_id = fixture.tick().frame
    air_s, wall_s = fixture.air.now_s(), time.monotonic()
    time.sleep(2 * QUIET_S)
    rate = (fixture.air.now_s() - air_s) / (time.monotonic() - wall_s)
    ticks = fixture.world.get_snapshot().frame - tick_id
    return {"rate_of_expected": rate / fixture.airsim_settings.clock_speed, "carla_frames": ticks}


@probe(
    "simPause stops the drone's clock, and CARLA's snapshots too",
    f"Pausing and lockstep are built on this. {_NO_LOCKSTEP}",
    reports_paused=near(1),
    clock_moved_ms=near(0),
    snapshots_in_pause=near(0),
)
def pause(fixture: Fixture) -> Figures:
    fixture.require_pausing()
    air, started = fixture.air, time.monotonic()
    fixture.tick()
    quiet_s = QUIET_S + 3 * (time.monotonic() - started)
    air.call("simPause", True)
    time.sleep(10 * PHYSICS_STEP_S)  # a step may be under way
    is_paused, air_s = air.call("simIsPaused"), air.now_s()
    with _snapshots(fixture) as arrived:
        heard = _request_tick(fixture, arrived, quiet_s) is not None
    moved_s = air.now_s() - air_s
    fixture.await_idle()
    air.call("simPause", False)
    air.let_run(PHYSICS_STEP_S)
    fixture.tick()
    return {"reports_paused": is_paused, "clock_moved_ms": 1000 * moved_s, "snapshots_in_pause": heard}


@probe(
    "a tick right after simPause(False) brings its snapshot, and simPause(True) may follow at once",
    "Steps with parked drones will stall. To make each step a whole one, subscribe to "
    f"airsim_node/time_reference. {REPORT_IT}",
    snapshots=near(_TICK_REQUESTS),
    clock_moved_in_pause_ms=near(0),
)
def parked_steps(fixture: Fixture) -> Figures:
    fixture.require_pausing()
    air, heard = fixture.air, 0
    air.call("simPause", True)
    with _snapshots(fixture) as arrived:
        for _ in range(_TICK_REQUESTS):
            air.call("simPause", False)
            if _request_tick(fixture, arrived, fixture.timeout_s) is None:
                break
            air.call("simPause", True)
            heard += 1
    time.sleep(10 * PHYSICS_STEP_S)  # a step may be under way
    air_s = air.now_s()
    time.sleep(10 * PHYSICS_STEP_S)
    moved_s = air.now_s() - air_s
    fixture.await_idle()
    air.call("simPause", False)
    return {"snapshots": heard, "clock_moved_in_pause_ms": 1000 * moved_s}


def _anchor(fixture: Fixture, snapshot: Any) -> Anchor:
    air_ns = fixture.air.call("getMultirotorState", "")["timestamp"]
    return Anchor(air_ns, round(snapshot.timestamp.elapsed_seconds * 1e9))


@probe(
    "the bridge's stepping, then a tick, moves both simulators together and brings an image",
    f"With lockstep:=true the bridge would stall, or the clocks would drift apart. {_NO_LOCKSTEP}",
    steps=near(_STEPS),
    median_skew_ms=at_most(10),
    pawn_from_physics_m=at_most(0.01),
    image_from_pawn_m=at_most(0.05),
    flown_m=at_least(0.5),
)
def lockstep(fixture: Fixture) -> Figures:
    fixture.require_pausing()
    air = fixture.air
    fixture.images(*IMAGE_CALL[1])
    fixture.hover(60)
    fixture.put_drone(transform(fixture.above_site(60)), (3.0, 1.0, 0.0))
    first = fixture.tick()
    with closing(AirSimConnection(*air.address, ReplyChecker(_fail, air.timeout_s))) as rpc:
        rpc.checker.clock.speed = speed = fixture.airsim_settings.clock_speed
        threads = ServerThreads(rpc, len(fixture.airsim_settings.drones))
        # The pause needs no journal, since the probes' parent process restores it.
        return _step(fixture, Stepper(rpc, threads, HoldState(), speed, lambda _: None, _fail), first)


def _fail(warning: str, *_: Any) -> None:
    """What the bridge would outlive with a warning fails the probe."""
    raise RemoteError(warning)


def _step(fixture: Fixture, stepper: Stepper, first: Any) -> Figures:
    air = fixture.air
    stepper.hold(True)
    time.sleep(10 * PHYSICS_STEP_S)
    start = last = _anchor(fixture, first)
    start_ned, started = vector_of(air.physics()["position"]), time.monotonic()
    skews_s, lags_m, arms_m = [], [], []
    with _snapshots(fixture) as arrived:
        for _ in range(_STEPS):
            stepper.advance(*stepper.plan(last, round(STEP_S * 1e9)), renders_to_come=1)
            picture = air.send(*IMAGE_CALL)
            air.call("ping")
            if (snapshot := _request_tick(fixture, arrived, fixture.timeout_s)) is None:
                break
            image = air.wait(picture)
            stepper.finish()
            fixture.await_idle()
            last = _anchor(fixture, snapshot)
            skews_s.append(abs(last.air_ns - start.air_ns - last.stamp_ns + start.stamp_ns) / 1e9)
            pawn_ned = air.pawn_ned().position
            lags_m.append(math.dist(pawn_ned, vector_of(air.physics()["position"])))
            arms_m.append(math.dist(pawn_ned, vector_of(image[0]["camera_position"])))
    speed = len(skews_s) * STEP_S / (time.monotonic() - started)
    flown_m = math.dist(start_ned, vector_of(air.physics()["position"]))
    stepper.hold(False)
    return {
        "steps": len(skews_s),
        "median_skew_ms": 1000 * statistics.median(skews_s or [math.nan]),
        "worst_skew_ms": 1000 * max(skews_s, default=math.nan),
        "pawn_from_physics_m": max(lags_m, default=math.nan),
        "image_from_pawn_m": _arm_change_m(fixture, arms_m),
        "flown_m": flown_m,
        "real_time_factor": speed,
    }


def _arm_change_m(fixture: Fixture, arms_m: list[float]) -> float:
    """How far the camera's distance from the body differs from that at rest, as for another tick's image."""
    fixture.hover(60)
    (image,), _ = fixture.images(*IMAGE_CALL[1])
    at_rest_m = math.dist(fixture.air.pawn_ned().position, vector_of(image["camera_position"]))
    return max((abs(arm_m - at_rest_m) for arm_m in arms_m), default=math.nan)


PROBES = [tick_cue, own_clock, pause, parked_steps, lockstep]
