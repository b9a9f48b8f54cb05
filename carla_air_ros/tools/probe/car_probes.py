"""A car and its IMUs, on a slow turn to the right of a few metres."""

import math
from typing import Any, NamedTuple

import carla
import numpy as np

from carla_air_ros import frames
from carla_air_ros.tools.probe.fixture import STEP_S, Fixture, in_map, transform, xyz
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, at_least, at_most, near, probe

_TURN_DEG, _MOST_TICKS, _LAST_TICKS = 25.0, 120, 6
_TILTED = {"roll": 35.0, "pitch": 20.0, "yaw": 50.0}


class Moment(NamedTuple):
    """The car's part of a snapshot, and the samples of a level and a tilted IMU."""

    car: Any
    level: Any
    tilted: Any

    @property
    def yaw_deg(self) -> float:
        return self.car.get_transform().rotation.yaw


def _turned_deg(moments: list[Moment]) -> float:
    return math.remainder(moments[-1].yaw_deg - moments[0].yaw_deg, 360)


def _drive(fixture: Fixture) -> list[Moment]:
    car = fixture.car()
    imus = [fixture.sensor("other.imu", transform((0, 0, 1), **turn), car) for turn in ({}, _TILTED)]
    for _ in range(3):  # an accelerometer's first samples are wild
        fixture.tick()
    fixture.engage(car)
    moments: list[Moment] = []
    while len(moments) < 2 * _LAST_TICKS or (
        len(moments) < _MOST_TICKS and abs(_turned_deg(moments)) < _TURN_DEG
    ):
        snapshot = fixture.tick()
        moments.append(Moment(snapshot.find(car.id), *(imu.at(snapshot) for imu in imus)))
        car.apply_control(carla.VehicleControl(throttle=0.45, steer=0.5))
    return moments


def _yaw_rate_deg_s(moments: list[Moment]) -> float:
    """The yaw rate over the last ticks, from the poses alone."""
    return _turned_deg(moments[-_LAST_TICKS - 1 :]) / (_LAST_TICKS * STEP_S) or math.nan


@probe(
    "wheel positions are centimetres in the world: front left, front right, rear left, rear right",
    "vehicle_info will be wrong, and so will the wheelbase that cmd_vel and Ackermann commands steer by. "
    f"Drive with vehicle_control_cmd. {REPORT_IT}",
    wheelbase_m=(2.5, 3.5),
    track_m=(1.2, 2.2),
    centre_from_car_m=at_most(1),
    radius_cm=(20, 60),
)
def wheel_positions(fixture: Fixture) -> Figures:
    car = fixture.car()
    wheels, to_body = car.get_physics_control().wheels, np.array(car.get_transform().get_inverse_matrix())
    in_body = np.array([(*xyz(wheel.position) / 100, 1) for wheel in wheels]) @ to_body[:3].T
    return {
        "wheelbase_m": in_body[0, 0] - in_body[2, 0],
        "track_m": in_body[1, 1] - in_body[0, 1],
        "centre_from_car_m": math.hypot(*in_body.mean(axis=0)),
        "radius_cm": wheels[0].radius,
    }


@probe(
    "positive steer turns right; an actor's velocity is in world axes, and its turn rate in deg/s",
    f"Commands will steer the wrong way, or odometry's twist will be wrong. {REPORT_IT}",
    turned_right_deg=at_least(10),
    moved_right_m=at_least(0.1),
    yaw_rate_of_true=near(1, 0.25),
    velocity_error_m_s=at_most(0.7),
)
def steering(fixture: Fixture) -> Figures:
    moments = fixture.record(_drive)
    start, last = moments[0].car.get_transform(), moments[-_LAST_TICKS:]
    places = [xyz(moment.car.get_transform().location) for moment in moments]
    velocity = (places[-1] - places[-_LAST_TICKS - 1]) / (_LAST_TICKS * STEP_S)
    return {
        "turned_right_deg": _turned_deg(moments),
        "moved_right_m": (places[-1] - places[0]) @ xyz(start.get_right_vector()),
        "yaw_rate_of_true": np.mean([m.car.get_angular_velocity().z for m in last])
        / _yaw_rate_deg_s(moments),
        "velocity_error_m_s": math.dist(velocity, np.mean([xyz(m.car.get_velocity()) for m in last], axis=0)),
    }


@probe(
    "CARLA's IMU gives specific force in its own axes, +9.81 up at rest, rates in rad/s, and north along -y",
    f"A car's imu topic will have wrong signs or units. Use its odometry instead. {REPORT_IT}",
    rest_z_m_s2=near(9.81, 0.7),
    force_error_m_s2=at_most(0.7),
    yaw_rate_of_true=near(1, 0.25),
    compass_error_deg=at_most(2),
)
def car_imu(fixture: Fixture) -> Figures:
    moments = fixture.record(_drive)
    places = np.array([xyz(moment.tilted.transform.location) for moment in moments])
    forces = np.diff(places, 2, axis=0) / STEP_S**2 + (0, 0, 9.81)
    errors = [
        np.array(moment.tilted.transform.get_matrix())[:3, :3] @ xyz(moment.tilted.accelerometer) - force
        for moment, force in zip(moments[2:], forces, strict=True)
    ]
    rate_deg_s = np.degrees(np.mean([moment.level.gyroscope.z for moment in moments[-_LAST_TICKS:]]))
    compass_deg = math.degrees(moments[-1].level.compass)
    return {
        "rest_z_m_s2": moments[0].level.accelerometer.z,
        "force_error_m_s2": math.hypot(*np.mean(errors, axis=0)),
        "yaw_rate_of_true": rate_deg_s / _yaw_rate_deg_s(moments),
        "compass_error_deg": abs(math.remainder(compass_deg - 90 - moments[-1].yaw_deg, 360)),
    }


@probe(
    "a tilted gyroscope gets its parent's rate turned by the mount, where it should be turned back",
    f"The bridge undoes this fault, and would now cause it. Mount IMUs without rotation. {REPORT_IT}",
    error_if_turned=at_most(0.15),
)
def tilted_gyroscope(fixture: Fixture) -> Figures:
    mount, sent, true = in_map(transform(**_TILTED)).orientation, [], []
    for moment in fixture.record(_drive)[-_LAST_TICKS:]:
        in_world = frames.ros_from_carla_rate(np.radians(xyz(moment.car.get_angular_velocity())))
        true.append(frames.unrotate(in_map(moment.car.get_transform()).orientation, in_world))
        sent.append(frames.ros_from_carla_rate(xyz(moment.tilted.gyroscope)))
    rate, gyro = np.mean(true, axis=0), np.mean(sent, axis=0)
    size = math.hypot(*rate) or math.nan
    return {
        "error_if_turned": math.dist(gyro, frames.rotate(mount, rate)) / size,
        "error_if_turned_back": math.dist(gyro, frames.unrotate(mount, rate)) / size,
    }


@probe(
    "CARLA's accelerometer has rounding noise, about 0.5 m/s² at a 5 ms step and 150 m from the origin",
    f"The covariance of a car's imu topic will not fit its noise at short steps. {REPORT_IT}",
    noise_m_s2=(0.15, 1.2),
)
def imu_rounding(fixture: Fixture) -> Figures:
    # The car moves at a constant velocity, so all that its IMU feels along x is noise.
    car = fixture.car()
    car.set_simulate_physics(False)
    imu = fixture.sensor("other.imu", transform(), car)
    forces, height_m = [], fixture.above_site(300)[2]
    with fixture.stepping_by(0.005):
        for number in range(30):
            car.set_transform(transform((150 + 0.03717 * number, 0, height_m)))
            forces.append(imu.at(fixture.tick()).accelerometer.x)
    return {"noise_m_s2": math.sqrt(np.mean(np.square(forces[3:])))}


PROBES = [wheel_positions, steering, car_imu, tilted_gyroscope, imu_rounding]
