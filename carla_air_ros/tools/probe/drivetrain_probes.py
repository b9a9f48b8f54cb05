"""A car's gearbox and steering, and its physics switched off."""

import math

import carla

from carla_air_ros.tools.probe.fixture import STEP_S, Fixture, gap, in_map, transform, xyz
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, at_least, at_most, near, probe


@probe(
    "after one tick of manual first gear, a new car moves at once under its automatic gearbox",
    f"A car will stand for about 2 s after its first command. {REPORT_IT}",
    speed_after_1_s_m_s=at_least(0.5),
    gear=at_least(1),
)
def first_gear(fixture: Fixture) -> Figures:
    car = fixture.car()
    fixture.engage(car)
    car.apply_control(carla.VehicleControl(throttle=0.7))
    for _ in range(round(1 / STEP_S)):
        snapshot = fixture.tick()
    speed_m_s = math.hypot(*xyz(snapshot.find(car.id).get_velocity()))
    return {"speed_after_1_s_m_s": speed_m_s, "gear": car.get_control().gear}


@probe(
    "a car without physics stays where set_transform puts it, whatever its throttle",
    f"A car that an external model moves will drift or fall between its states. {REPORT_IT}",
    position_error_m=at_most(0.01),
    attitude_error_deg=at_most(0.2),
)
def physics_off(fixture: Fixture) -> Figures:
    car, pose = fixture.car(), transform(fixture.above_site(1.5), 4, -7, 65)
    car.set_simulate_physics(False)
    car.set_transform(pose)
    car.apply_control(carla.VehicleControl(throttle=0.8, reverse=True))
    for _ in range(5):
        snapshot = fixture.tick()
    error_m, error_deg = gap(in_map(snapshot.find(car.id).get_transform()), in_map(pose))
    return {
        "position_error_m": error_m,
        "attitude_error_deg": error_deg,
        "keeps_reverse": car.get_control().reverse,
    }


@probe(
    "steer sets the inner front wheel, as a share of its lock, and the outer one follows Ackermann's rule",
    f"cmd_vel and Ackermann commands will turn a car on the wrong radius at first. {REPORT_IT}",
    inner_error_deg=near(0, 1.5),
    outer_error_deg=near(0, 1.5),
)
def wheel_angles(fixture: Fixture) -> Figures:
    car = fixture.car()
    car.apply_control(carla.VehicleControl(steer=0.5, brake=1.0))
    for _ in range(round(0.6 / STEP_S)):  # the wheels turn at a limited rate
        fixture.tick()
    physics, where = car.get_physics_control(), carla.VehicleWheelLocation
    left, right, rear, _ = (xyz(wheel.position) for wheel in physics.wheels)
    inner_deg = 0.5 * physics.wheels[1].max_steer_angle * physics.steering_curve[0].y
    cotangent = 1 / math.tan(math.radians(inner_deg)) + math.dist(left, right) / math.dist(left, rear)
    return {
        "inner_error_deg": car.get_wheel_steer_angle(where.FR_Wheel) - inner_deg,
        "outer_error_deg": car.get_wheel_steer_angle(where.FL_Wheel) - math.degrees(math.atan(1 / cotangent)),
    }


@probe(
    "switching its physics off and on stops a moving car's wheels and engine",
    f"A car will roll on after a reset or set_entity_state. {REPORT_IT}",
    speed_before_m_s=at_least(1),
    speed_after_m_s=at_most(0.3),
)
def physics_renewal(fixture: Fixture) -> Figures:
    car, command = fixture.car(), carla.command
    fixture.engage(car)
    car.apply_control(carla.VehicleControl(throttle=0.8))
    for _ in range(round(1 / STEP_S)):
        before = fixture.tick().find(car.id).get_velocity()
    fixture.client.apply_batch_sync(
        [
            command.ApplyVehicleControl(car.id, carla.VehicleControl()),
            *(command.SetSimulatePhysics(car.id, is_on) for is_on in (False, True)),
            command.ApplyTargetVelocity(car.id, carla.Vector3D()),
        ]
    )
    for _ in range(6):
        after = fixture.tick().find(car.id).get_velocity()
    return {
        "speed_before_m_s": math.hypot(before.x, before.y),
        "speed_after_m_s": math.hypot(after.x, after.y),
    }


PROBES = [first_gear, physics_off, wheel_angles, physics_renewal]
