"""How the drone follows commands, and what happens when it meets the ground."""

import math
from typing import NamedTuple

import numpy as np

from carla_air_ros.aerial.airsim_types import Struct, vector_of
from carla_air_ros.frames import Vector
from carla_air_ros.tools.probe.fixture import STEP_S, Fixture, transform
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, at_least, at_most, near, probe

_HIGH_M, _STEP_M_S, _STEP_DEG_S, _SINK_M_S = 60.0, 3.0, 30.0, 0.6
_BUILT_IN_PILOT = (
    "If a key was pressed in the simulator's window, its built-in pilot overrides the API: restart it."
)


@probe(
    "a new move ends the running one and is obeyed, and cancelLastTask ends a move",
    f"The drone will follow old commands, and waiting moves will take AirSim's threads. {REPORT_IT}",
    first_move_ended=near(1),
    climb_m_s=at_least(0.5),
)
def move_replacement(fixture: Fixture) -> Figures:
    air = fixture.air
    fixture.hover(_HIGH_M)
    first = air.fly((0.0, 0.0, 1.0))
    air.let_run(0.1)
    air.send_move((0.0, 0.0, -2.0))
    has_ended = air.answers(first, fixture.timeout_s / 5)
    air.let_run(0.5)
    climb_m_s = -air.velocity_ned()[2]
    air.end_moves()
    return {"first_move_ended": has_ended, "climb_m_s": climb_m_s}


@probe(
    "once its last move has ended, the drone holds its place",
    f"The drone will fall or drift when commands stop, or when the bridge exits. {REPORT_IT}",
    drift_m=at_most(0.5),
)
def position_hold(fixture: Fixture) -> Figures:
    air = fixture.air
    fixture.hover(_HIGH_M)
    air.end_moves()
    start = vector_of(air.physics()["position"])
    air.let_run(0.7)
    return {"drift_m": math.dist(start, vector_of(air.physics()["position"]))}


def _step(fixture: Fixture, span_s: float, velocity_ned: Vector, yaw_rate_deg_s: float = 0.0) -> list[Struct]:
    """The states after a command, each with its time `s` since then."""
    air, rows = fixture.air, []
    air.fly(velocity_ned, yaw_rate_deg_s)
    start_s = air.now_s()

    def sample() -> bool:
        state = air.call("getMultirotorState", "")
        rows.append({"s": state["timestamp"] / 1e9 - start_s, **state["kinematics_estimated"]})
        return rows[-1]["s"] > span_s

    air.until("the end of a step response", sample, span_s / fixture.airsim_settings.clock_speed)
    return rows


def _at(rows: list[Struct], time_s: float, vector: str, axis: int) -> float:
    return np.interp(time_s, [row["s"] for row in rows], [vector_of(row[vector])[axis] for row in rows])


@probe(
    "SimpleFlight makes 63% of a step in horizontal velocity in 0.9 s, and 70% of one in yaw rate in 0.3 s",
    "The bridge's guidance is tuned to this, so the drone will overshoot its goals or be slow. Another "
    f"client may have changed the controller's gains. {_BUILT_IN_PILOT} Else: {REPORT_IT}",
    share_of_velocity=near(0.63, 0.1),
    share_of_yaw_rate=near(0.68, 0.2),
)
def step_response(fixture: Fixture) -> Figures:
    fixture.hover(_HIGH_M)
    turn = _step(fixture, 0.3, (0.0, 0.0, 0.0), _STEP_DEG_S)
    fixture.hover(_HIGH_M)
    dash = _step(fixture, 0.9, (_STEP_M_S, 0.0, 0.0))
    return {
        "share_of_velocity": _at(dash, 0.9, "linear_velocity", 0) / _STEP_M_S,
        "share_of_yaw_rate": math.degrees(_at(turn, 0.3, "angular_velocity", 2)) / _STEP_DEG_S,
        "climbed_m": _at(dash, 0.0, "position", 2) - _at(dash, 0.9, "position", 2),
    }


class Touchdown(NamedTuple):
    """A descent on to the road and a climb from it. Heights are those of the physics."""

    start_ns: int
    state: Struct
    reports: tuple[Struct, Struct]
    landed_m: float
    lifted_m: float
    rest: tuple[Struct, Struct]  # the kinematics before and after a move without API control


def _tick_through(fixture: Fixture, air_s: float) -> None:
    """Tick while the physics runs for a while, since Unreal finds a collision only at a tick."""
    end_s = fixture.air.now_s() + air_s

    def tick() -> bool:
        fixture.air.let_run(STEP_S / 2)
        fixture.tick()
        return fixture.air.now_s() >= end_s

    fixture.air.until("the end of a short flight", tick, air_s / fixture.airsim_settings.clock_speed)


def _touch_down(fixture: Fixture) -> Touchdown:
    air = fixture.air
    fixture.hover(3)
    start_ns = round(air.now_s() * 1e9)
    fixture.put_drone(transform(fixture.above_site(0.7)), (0.0, 0.0, _SINK_M_S))
    _tick_through(fixture, 2.2)
    state = air.call("getMultirotorState", "")
    reports = air.call("simGetCollisionInfo", ""), air.call("simGetCollisionInfo", "")
    landed_m = fixture.height_m(vector_of(air.physics()["position"]))
    air.take_control(False)
    before = air.physics()
    air.fly((0.0, 0.0, -1.5))
    _tick_through(fixture, 0.3)
    rest = before, air.physics()
    air.take_control()
    air.fly((0.0, 0.0, -1.5))
    _tick_through(fixture, 1.5)
    lifted_m = fixture.height_m(vector_of(air.physics()["position"]))
    return Touchdown(start_ns, state, reports, landed_m, lifted_m, rest)


@probe(
    "simGetCollisionInfo reports a contact in NED, and a reading clears its flag but not its time stamp",
    f"The drone's collision topic will be silent or wrong, and landings will not end. {REPORT_IT}",
    has_new_stamp=near(1),
    stamp_change_ms=near(0),
    flag_after_reading=near(0),
    normal_down=near(-1, 0.1),
    impact_above_road_m=near(0, 0.3),
)
def collision_report(fixture: Fixture) -> Figures:
    flight = fixture.record(_touch_down)
    first, second = flight.reports
    return {
        "has_new_stamp": first["time_stamp"] > flight.start_ns,
        "stamp_change_ms": (second["time_stamp"] - first["time_stamp"]) / 1e6,
        "flag_after_reading": second["has_collided"],
        "normal_down": vector_of(first["normal"])[2],
        "impact_above_road_m": fixture.height_m(vector_of(first["impact_point"])),
        "flag_in_state": flight.state["collision"]["has_collided"],
    }


@probe(
    "the road stops a descent, and a velocity command alone lifts the drone off again",
    "The bridge takes off and lands by velocity commands, so both will fail. Switch collisions on in the "
    f"simulator's window and in settings.json. {_BUILT_IN_PILOT} Else: {REPORT_IT}",
    landed_above_road_m=(-0.3, 0.6),
    climbed_m=at_least(0.5),
)
def landing_and_lift_off(fixture: Fixture) -> Figures:
    flight = fixture.record(_touch_down)
    return {"landed_above_road_m": flight.landed_m, "climbed_m": flight.lifted_m - flight.landed_m}


@probe(
    "a landed drone is exactly at rest, and a move without API control does not change that",
    "If the drone has moved by a little, steps will wait for a parked drone: leave EnableGroundLock on in "
    f"settings.json. If it has climbed, steps will notice another client's move late. {REPORT_IT}",
    speed_m_s=near(0),
    moved_m=near(0),
)
def ground_lock(fixture: Fixture) -> Figures:
    before, after = fixture.record(_touch_down).rest
    return {
        "speed_m_s": math.hypot(*vector_of(after["linear_velocity"])),
        "moved_m": math.dist(vector_of(before["position"]), vector_of(after["position"])),
    }


@probe(
    "a tick lifts the visible drone on to whatever is above it",
    "The bridge's warnings about a lifted drone will be wrong, and the tasks avoid bridges and trees "
    f"without need. {REPORT_IT}",
    pawn_above_road_m=(-0.2, 0.4),
)
def ground_clamp(fixture: Fixture) -> Figures:
    # The road is the one roof that every town has.
    fixture.hover(3)
    fixture.put_drone(transform(fixture.above_site(-4)))
    fixture.tick()
    return {"pawn_above_road_m": fixture.height_m(fixture.air.pawn_ned().position)}


PROBES = [
    move_replacement,
    position_hold,
    step_response,
    collision_report,
    landing_and_lift_off,
    ground_lock,
    ground_clamp,
]
