"""Which calls wait for a tick, and how many of them AirSim's server can hold."""

import math
import time
from typing import Any

import numpy as np

from carla_air_ros.aerial.server_threads import SPARE_THREADS
from carla_air_ros.protocol_version import WANTS_REPLY
from carla_air_ros.rpc import Connection
from carla_air_ros.tools.probe.airsim_client import IMAGE_CALL, SENSOR_GETTERS
from carla_air_ros.tools.probe.fixture import QUIET_S, Fixture
from carla_air_ros.tools.probe.time_probes import PHYSICS_STEP_S
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, at_most, near, probe

_BATCHES = 40
_TABLE_PORT = 5  # beside the bridge's entries; no Traffic Manager listens on so low a port


@probe(
    "state, pose and sensor getters answer between ticks",
    "The aerial node reads them after each tick, and would time out. Run with synchronous_mode:=false. "
    + REPORT_IT,
    calls_that_waited=near(0),
)
def free_calls(fixture: Fixture) -> Figures:
    air, waited = fixture.air, {}
    per_drone = ("getMultirotorState", "simGetVehiclePose", "simGetGroundTruthKinematics", "getHomeGeoPoint")
    calls: list[tuple] = [
        (name, "") for name in (*per_drone, "simGetGroundTruthEnvironment", "simGetCollisionInfo")
    ]
    calls += [("getSettingsString",), ("simIsPaused",), ("isApiControlEnabled", "")]
    sensors = [sensor for sensor in fixture.drone_spec.sensors if sensor.kind in SENSOR_GETTERS]
    calls += [(SENSOR_GETTERS[sensor.kind], sensor.name, "") for sensor in sensors]
    for call in calls:
        if not air.answers(air.send(*call), fixture.timeout_s / 5):
            waited[f"{call[0]}_waited"] = 1
            fixture.tick()
    return {"calls": len(calls), "calls_that_waited": len(waited), **waited}


@probe(
    "simGetImages, listVehicles and simGetCameraInfo wait for a tick, and one is enough",
    "The drone's images will be late, dropped or stamped with the wrong tick. Attach CARLA's cameras to the "
    f"drone in the rig instead. {REPORT_IT}",
    simGetImages_ticks=near(1),
    listVehicles_ticks=near(1),
    simGetCameraInfo_ticks=near(1),
)
def blocking_calls(fixture: Fixture) -> Figures:
    air, figures = fixture.air, {}
    fixture.images(*IMAGE_CALL[1])  # a camera's first image also switches it on
    for method, *arguments in (IMAGE_CALL, ("listVehicles",), ("simGetCameraInfo", "back_center", "", False)):
        fixture.await_idle()
        call, ticks = air.send(method, *arguments), 0
        while ticks < 4 and not air.answers(call, fixture.timeout_s / 4 if ticks else QUIET_S):
            fixture.tick()
            ticks += 1
        figures[f"{method}_ticks"] = ticks if call.done() else math.inf
    return figures


@probe(
    "AirSim's server has four threads more than it has vehicles, and each waiting call holds one",
    "Images, moves and steps together can then take every thread, and stall the bridge for seconds. Close "
    f"other AirSim clients, whose calls hold threads too. {REPORT_IT}",
    answers_with_one_thread_left=near(1),
)
def server_threads(fixture: Fixture) -> Figures:
    # The calls wait for a tick, which goes to CARLA's server, so even a full server is freed again.
    air, threads = fixture.air, len(fixture.airsim_settings.drones) + SPARE_THREADS
    air.end_moves()
    fixture.tick()
    waiting = [air.send("listVehicles") for _ in range(threads - 1)]
    time.sleep(QUIET_S / 3)  # for each to reach its thread
    answers = air.answers(air.send("ping"), fixture.timeout_s / 5)
    fixture.tick_until(lambda wait_s: all(air.answers(call, wait_s) for call in waiting))
    return {"answers_with_one_thread_left": answers, "waiting_calls": len(waiting)}


@probe(
    "two calls in one write are answered without TCP's delay of 40 ms",
    "Each tick's readings then take that long, which limits the bridge to about 20 ticks a second. Run it "
    f"on the simulator's machine. {REPORT_IT}",
    round_trip_ms=at_most(25),
)
def reply_delay(fixture: Fixture) -> Figures:
    air, spans_s = fixture.air, []
    for _ in range(_BATCHES):
        started = time.monotonic()
        for call in air.send_all([("getMultirotorState", ""), ("simGetVehiclePose", "")]):
            air.wait(call)
        spans_s.append(time.monotonic() - started)
    # The delay would be in nearly every batch, and a busy machine slows only some.
    return {"round_trip_ms": 1000 * np.quantile(spans_s, 0.25)}


@probe(
    "CARLA's table of Traffic Managers keeps the first text for a port, for all clients, without a tick",
    "The bridge cannot tell that another bridge ticks the world. Start only one bridge without "
    f"passive:=true. {REPORT_IT}",
    first_add_accepted=near(1),
    second_add_accepted=near(0),
    text_kept=near(1),
    left_after_removal=near(0),
)
def owner_table(fixture: Fixture) -> Figures:
    def ask(connection: Connection, method: str, argument: object) -> Any:
        return connection.call(method, WANTS_REPLY, argument)[0][1]

    (one, other), text = fixture.carla_connections[:2], "x" * 20_000
    may_pause = not fixture.airsim_settings.step_refusal
    ask(one, "destroy_traffic_manager", _TABLE_PORT)  # a probe that was killed may have left it
    if may_pause:
        fixture.air.call("simPause", True)
    figures = {
        "first_add_accepted": ask(one, "add_traffic_manager_running", [text, _TABLE_PORT]),
        "second_add_accepted": ask(other, "add_traffic_manager_running", ["other", _TABLE_PORT]),
        "text_kept": ask(other, "get_traffic_manager_running", _TABLE_PORT)[0] == text,
    }
    ask(other, "destroy_traffic_manager", _TABLE_PORT)
    figures["left_after_removal"] = len(ask(one, "get_traffic_manager_running", _TABLE_PORT)[0])
    if may_pause:
        fixture.air.call("simPause", False)
        fixture.air.let_run(PHYSICS_STEP_S)
        fixture.tick()
    return figures


PROBES = [free_calls, blocking_calls, server_threads, reply_delay, owner_table]
