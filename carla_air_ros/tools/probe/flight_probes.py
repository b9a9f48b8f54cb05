"""AirSim's state and sensors, against its own ground truth on a short flight."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.aerial.airsim_types import Struct, fix_of, pose_of, quaternion_of, to_struct, vector_of
from carla_air_ros.geo import AirSimGeography
from carla_air_ros.tools.probe.airsim_client import SENSOR_GETTERS
from carla_air_ros.tools.probe.fixture import Fixture, gap, transform
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, Skip, at_least, at_most, near, probe

GRAVITY_NED = (0.0, 0.0, 9.80665)
_VELOCITY_NED, _YAW_RATE_DEG_S, _FLIGHT_S = (4.0, -2.5, -1.0), 60.0, 1.0
_WIND_NED = (12.0, -8.0, 0.0)
_IN_FLIGHT = ("imu", "gps", "magnetometer", "barometer")


def _flight(fixture: Fixture) -> list[Struct]:
    """A climbing turn high above the town. Each row has the truth, its time `s`, and the sensors."""
    air = fixture.air
    rows: list[Struct] = []
    kinds = [kind for kind in _IN_FLIGHT if any(s.kind == kind for s in fixture.drone_spec.sensors)]
    calls = {k: (SENSOR_GETTERS[k], fixture.air_sensor(k).name, "") for k in kinds}
    fixture.hover(80, yaw_deg=60)
    fixture.put_drone(transform(fixture.above_site(80), yaw=60), _VELOCITY_NED, _YAW_RATE_DEG_S)

    def sample() -> bool:
        state, *readings = map(air.wait, air.send_all([("getMultirotorState", ""), *calls.values()]))
        row = {"s": state["timestamp"] / 1e9, **dict(zip(calls, readings, strict=True))}
        row |= {
            key: (quaternion_of if key == "orientation" else vector_of)(value)
            for key, value in state["kinematics_estimated"].items()
        }
        if not rows or row["s"] > rows[-1]["s"]:
            rows.append(row)
        return row["s"] > rows[0]["s"] + _FLIGHT_S

    air.let_run(0.05)
    air.until("the end of a short flight", sample, _FLIGHT_S / fixture.airsim_settings.clock_speed)
    return rows


def _rows(fixture: Fixture, kind: str) -> list[Struct]:
    fixture.air_sensor(kind)
    return fixture.record(_flight)


def _mean(rows: list[Struct], values: Any) -> Any:
    """The mean over time, since a busy machine samples unevenly."""
    values, spans = np.array(values), np.diff([row["s"] for row in rows])
    return np.average((values[1:] + values[:-1]) / 2, axis=0, weights=spans)


def _turn_error_rad_s(rows: list[Struct], body_rates: list[Any]) -> float:
    """How far the mean body rate is from the change of attitude between the rows."""
    turned = np.zeros(3)
    for before, after in zip(rows, rows[1:], strict=False):
        *axis, w = frames.multiply(frames.inverse(before["orientation"]), after["orientation"])
        turned += math.copysign(2, w) * np.array(axis)
    return math.dist(turned / (rows[-1]["s"] - rows[0]["s"]), _mean(rows, body_rates))


@probe(
    "velocities are in NED; a commanded yaw rate is in deg/s, and the state's body rates in rad/s",
    "The drone's twist, or its response to commands, will be wrong. If a key was pressed in the simulator's "
    f"window, its built-in pilot overrides the API: restart it. Else: {REPORT_IT}",
    velocity_error_m_s=at_most(0.3),
    body_rate_error_rad_s=at_most(0.1),
    course_error_deg=at_most(30),
    yaw_rate_of_commanded=(0.3, 1.5),
)
def flight_state(fixture: Fixture) -> Figures:
    rows = fixture.record(_flight)
    span_s = rows[-1]["s"] - rows[0]["s"]
    velocity = np.subtract(rows[-1]["position"], rows[0]["position"]) / span_s
    course_rad = math.atan2(velocity[1], velocity[0]) - math.atan2(_VELOCITY_NED[1], _VELOCITY_NED[0])
    yaws_deg = np.degrees(np.unwrap([frames.yaw_of(row["orientation"]) for row in rows]))
    return {
        "velocity_error_m_s": math.dist(velocity, _mean(rows, [row["linear_velocity"] for row in rows])),
        "body_rate_error_rad_s": _turn_error_rad_s(rows, [row["angular_velocity"] for row in rows]),
        "course_error_deg": abs(math.degrees(math.remainder(course_rad, math.tau))),
        "yaw_rate_of_commanded": (yaws_deg[-1] - yaws_deg[0]) / span_s / _YAW_RATE_DEG_S,
    }


@probe(
    "AirSim's IMU gives specific force and rates in forward-right-down axes, so z is about -9.8",
    f"The drone's imu topic will have wrong signs. Use its odometry instead. {REPORT_IT}",
    force_z_m_s2=near(-9.8, 3),
    force_error_m_s2=at_most(1),
    rate_error_rad_s=at_most(0.1),
)
def air_imu(fixture: Fixture) -> Figures:
    rows = _rows(fixture, "imu")
    forces = [vector_of(row["imu"]["linear_acceleration"]) for row in rows]
    true = [
        frames.unrotate(r["orientation"], frames.subtract(r["linear_acceleration"], GRAVITY_NED))
        for r in rows
    ]
    return {
        "force_z_m_s2": _mean(rows, forces)[2],
        "force_error_m_s2": math.dist(_mean(rows, forces), _mean(rows, true)),
        "rate_error_rad_s": _turn_error_rad_s(rows, [vector_of(r["imu"]["angular_velocity"]) for r in rows]),
    }


@probe(
    "the magnetometer gives gauss in body axes, of a field that points to NED's north",
    f"The magnetometer topic will have the wrong scale or heading. Use the IMU's orientation. {REPORT_IT}",
    strength_gauss=(0.2, 0.7),
    drift_in_turn=at_most(0.15),
    declination_deg=near(0, 45),
)
def magnetometer(fixture: Fixture) -> Figures:
    rows = _rows(fixture, "magnetometer")
    fields = [
        frames.rotate(r["orientation"], vector_of(r["magnetometer"]["magnetic_field_body"])) for r in rows
    ]
    third = max(len(fields) // 3, 1)
    early, late = np.mean(fields[:third], axis=0), np.mean(fields[-third:], axis=0)
    strength = math.hypot(*late)
    return {
        "strength_gauss": strength,
        "drift_in_turn": math.dist(early, late) / (strength or math.nan),
        "declination_deg": math.degrees(math.atan2(late[1], late[0])),
    }


@probe(
    "the barometer gives pascals, metres above sea level, and QNH in hectopascals",
    f"The altimeter topic will be in other units than its message states. {REPORT_IT}",
    pressure_of_standard=near(1, 0.03),
    altitude_error_m=near(0, 100),
    qnh_hpa=(850, 1100),
)
def barometer(fixture: Fixture) -> Figures:
    row = _rows(fixture, "barometer")[-1]
    reading = row["barometer"]
    altitude_m = fixture.air.call("getHomeGeoPoint", "")["altitude"] - row["position"][2]
    pressure_pa = reading["pressure"] - 100 * reading["qnh"] + 101325  # AirSim shifts it by the QNH
    return {
        "pressure_of_standard": pressure_pa / (101325 * (1 - 2.25577e-5 * altitude_m) ** 5.25588),
        "altitude_error_m": reading["altitude"] - altitude_m,
        "qnh_hpa": reading["qnh"],
    }


@probe(
    "a GPS fix comes late, bears the time of its capture, and lies about the home point with north along x",
    f"The drone's gps topic will be misplaced or wrongly stamped. Use a CARLA GNSS on the drone. {REPORT_IT}",
    delay_of_setting_s=near(0, 0.1),
    position_error_m=at_most(0.4),
)
def gps(fixture: Fixture) -> Figures:
    rows = _rows(fixture, "gps")
    geography = AirSimGeography(fix_of(fixture.air.call("getHomeGeoPoint", "")))
    times_s, track = [row["s"] for row in rows], np.array([row["position"] for row in rows])
    delays_s, errors_m = [], []
    for row in rows:
        if row["gps"]["is_valid"] and (captured_s := row["gps"]["time_stamp"] / 1e9) >= times_s[0]:
            true = [np.interp(captured_s, times_s, axis) for axis in track.T]
            errors_m.append(math.dist(geography.position_ned(fix_of(row["gps"]["gnss"]["geo_point"])), true))
            delays_s.append(row["s"] - captured_s)
    if not delays_s:
        return {"valid_fixes": 0}
    return {
        "delay_of_setting_s": min(delays_s) - fixture.air_sensor("gps").section.number("UpdateLatency", 0.2),
        "position_error_m": np.median(errors_m),
        "delay_s": min(delays_s),
    }


@probe(
    "AirSim's lidar gives its pose in NED, and its points in NED or, with SensorLocalFrame, in its own frame",
    f"The drone's cloud will be misplaced. Try the other DataFrame, or a CARLA lidar. {REPORT_IT}",
    share_within_beams=at_least(0.9),
    pose_error_m=at_most(0.5),
    pose_error_deg=at_most(10),
)
def air_lidar(fixture: Fixture) -> Figures:
    air, spec = fixture.air, fixture.air_sensor("lidar")
    fixture.hover(3, yaw_deg=70)
    air.let_run(0.3)
    scan = air.call("getLidarData", spec.name, "")
    numbers, pose_ned = np.array(scan["point_cloud"], float), pose_of(scan["pose"])
    if len(numbers) < 30:
        raise Skip("the lidar sees nothing from 3 m above the road")
    error_m, error_deg = gap(
        pose_ned, frames.compose(pose_of(air.physics()), frames.frd_from_flu_pose(spec.mount))
    )
    x, y, z = numbers.reshape(-1, 3).T
    is_local = spec.section.values.get("DataFrame") == "SensorLocalFrame"
    if not is_local:
        x, y, z = frames.relative(pose_ned, frames.Pose((x, y, z))).position
    elevation_deg = np.degrees(np.arctan2(-z, np.hypot(x, y)))
    beams_deg = spec.section.number("VerticalFOVLower", -45), spec.section.number("VerticalFOVUpper", -15)
    within = (elevation_deg > min(beams_deg) - 3) & (elevation_deg < max(beams_deg) + 3)
    return {
        "share_within_beams": within.mean(),
        "pose_error_m": error_m,
        "pose_error_deg": error_deg,
        "is_local": is_local,
    }


@probe(
    "AirSim's distance sensor gives metres along the x axis of its mount",
    f"The drone's range topic will not fit its TF. {REPORT_IT}",
    error_m=near(0, 0.3),
)
def air_distance(fixture: Fixture) -> Figures:
    air, spec = fixture.air, fixture.air_sensor("distance")
    fixture.hover(3, yaw_deg=70)
    air.let_run(spec.section.number("UpdateLatency") + 0.1)
    errors_m = []
    for _ in range(12):  # its noise is 0.2 m
        air.let_run(0.025)
        reading = air.call("getDistanceSensorData", spec.name, "")
        ray = frames.compose(pose_of(air.physics()), frames.frd_from_flu_pose(spec.mount))
        down, height_m = frames.rotate(ray.orientation, (1, 0, 0))[2], fixture.height_m(ray.position)
        if down < 0.8 or height_m / down > reading["max_distance"]:
            raise Skip("the distance sensor does not see the road from 3 m above it")
        errors_m.append(reading["distance"] - height_m / down)
    return {"error_m": np.mean(errors_m), "noise_m": np.std(errors_m)}


@probe(
    "simSetWind takes the air's velocity in NED, in m/s, and the wind lasts until the next call",
    f"A wind from set_wind will have the wrong direction or strength. {REPORT_IT}",
    north_drift_m_s=(0.45, 1.0),
    east_drift_m_s=(-0.5, -0.2),
    calm_drift_m_s=at_most(0.1),
)
def wind(fixture: Fixture) -> Figures:
    air, settings = fixture.air, fixture.airsim_settings
    if settings.wind_refusal:
        raise Skip(settings.wind_refusal)
    fixture.hover(80)
    fixture.save_backup(wind_ned=settings.wind_ned)  # AirSim cannot report its wind
    drifts = []
    for wind_ned, span_s in ((_WIND_NED, 1.5), (frames.ZERO, 0.6)):
        air.call("simSetWind", to_struct(wind_ned))
        fixture.put_drone(transform(fixture.above_site(80)))
        air.let_run(span_s)
        drifts.append(air.velocity_ned()[:2])
    air.call("simSetWind", to_struct(settings.wind_ned))
    (north, east), calm = drifts
    return {"north_drift_m_s": north, "east_drift_m_s": east, "calm_drift_m_s": math.hypot(*calm)}


PROBES = [flight_state, air_imu, magnetometer, barometer, gps, air_lidar, air_distance, wind]
