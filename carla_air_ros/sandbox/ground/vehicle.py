"""Cars as kinematic bicycles. The origin is on the ground, midway between the axles."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..pose import Array, clamp
from . import shapes
from .actors import Description, PhysicsActor
from .blueprints import Model
from .gearbox import Gearbox, Pedals

_ENGINE_M_S2, _BRAKE_M_S2, _HAND_BRAKE_M_S2, _ROLLING_M_S2, _SIDE_GRIP_M_S2 = 5.0, 8.0, 6.0, 0.15, 9.0
_PEAK_TORQUE, _BRAKE_TORQUE = 743.0, 1500.0
_LOCK_DEG = 70.0
_STEER_RATE = 5.0  # full locks a second
_WHEEL_INSET_M = 0.12
_WHEELS_SHARE = 0.02  # of the momentum, which is in their spin


class Ackermann(NamedTuple):
    """The fields of CARLA's `VehicleAckermannControl`."""

    steer: float  # radians, to the right
    steer_speed: float
    speed: float
    acceleration: float
    jerk: float
    timestamp: float = 0.0


@dataclass
class Physics:
    """The part of a `VehiclePhysicsControl` that the model uses. The rest is kept only to be read back."""

    mass: float
    drag: float
    torque_curve: list[list[float]]
    steering_curve: list[list[float]]  # km/h, and the share of the full lock that is left
    max_steer_deg: float
    brake_torque: float
    as_sent: list[Any] | None = None
    wheels_as_sent: list[Any] | None = None


class Vehicle(PhysicsActor):
    """A vehicle that moves as a kinematic bicycle."""

    def __init__(self, description: Description, pose: Array, model: Model, values: dict[str, Any]) -> None:
        super().__init__(description, pose, model.mass)
        half = (model.length / 2, model.width / 2, model.height / 2)
        self.set_shape(model.tag, shapes.vehicle(model, values["color"]), half, half[2])
        self.rider_parts = shapes.RIDER_PARTS * (model.wheels == 2)
        self.model, self.sticky = model, values["sticky_control"]
        torque = [[0.0, _PEAK_TORQUE], [15000.0, _PEAK_TORQUE]]
        steering = [[0.0, 1.0], [20.0, 0.9], [60.0, 0.8], [120.0, 0.7]]
        self.physics = Physics(model.mass, 0.3, torque, steering, _LOCK_DEG, _BRAKE_TORQUE)
        self.command: Pedals | Ackermann = Pedals()
        self.pedals = Pedals()  # as applied in the last step
        self.ackermann_gains = [0.15, 0.0, 0.25, 0.01, 0.0, 0.01]
        self.front_angles_rad = (0.0, 0.0)  # left and right
        self.lamps = 0
        self.speed_limit_kmh = 30.0
        self.light_id, self.light_state = 0, 2
        self._steer = self._slip = 0.0
        self.kept_wheel_positions = self.wheel_positions()  # what is reported while there is no physics
        self.rebuild()

    def rebuild(self) -> None:
        """The server makes gearbox and wheels anew with the physics. A teleport leaves them as they are."""
        self._gearbox, self._wheels_m_s = Gearbox(), 0.0

    def fit_stock_wheels(self) -> None:
        """Physics that is switched on again has the model's wheels, whatever a physics control had set."""
        physics = self.physics
        physics.max_steer_deg, physics.brake_torque, physics.wheels_as_sent = _LOCK_DEG, _BRAKE_TORQUE, None

    def _take(self, pedals: Pedals, gear: int) -> None:
        """The server writes the gear that it has back into the pedals that it keeps."""
        self.pedals = pedals._replace(gear=gear, reverse=gear < 0)
        if not self.sticky:
            self.command = Pedals()
        elif isinstance(self.command, Pedals):
            self.command = self.pedals

    @property
    def forward_speed(self) -> float:
        return float(self.velocity @ self.mount[:3, 0])

    def stated_box(self) -> tuple[Array, Array]:
        """In adding a rider, the server lets the box collapse onto its rear left edge."""
        if self.model.wheels != 2:
            return super().stated_box()
        return self.box_centre - self.box_half * (1, 1, 0), self.box_half * (0, 0, 1)

    def _turn_wheels(self, inner_rad: float) -> float:
        """PhysX turns the inner wheel as asked, and the outer one less. Gives the path's curvature."""
        wheelbase_m, track_m = self.model.wheelbase, self.model.width - 2 * _WHEEL_INSET_M
        inner = math.tan(inner_rad) / wheelbase_m
        outer_rad = math.atan(wheelbase_m * inner / (1 + abs(inner) * track_m))
        self.front_angles_rad = (outer_rad, inner_rad) if inner_rad > 0 else (inner_rad, outer_rad)
        return inner / (1 + abs(inner) * track_m / 2)

    def wheel_positions(self) -> Array:
        """World metres: left and right of each axle, from the front."""
        x, y = self.model.wheelbase / 2, self.model.width / 2 - _WHEEL_INSET_M
        axles = (x, 1.2 - x, -x) if self.model.wheels == 6 else (x, -x)
        return (np.array([(axle, side, 0.35, 1) for axle in axles for side in (-y, y)]) @ self.pose.T)[:, :3]

    def _track(self, target: Ackermann, speed: float, dt: float, engine: float, drag: float) -> Pedals:
        """Pedals for an Ackermann target. As in CARLA, the steering curve still narrows the angle."""
        lock = math.radians(self.physics.max_steer_deg) or math.inf
        steer = clamp(target.steer / lock, -1, 1)
        if target.steer_speed:
            most = abs(target.steer_speed) * dt / lock
            steer = clamp(steer, self._steer - most, self._steer + most)
        reverse = speed < -0.1 or (speed <= 0.1 and target.speed < 0)
        wanted = (target.speed - speed) / max(0.3, dt) * (-1 if reverse else 1)
        wanted = clamp(wanted, -abs(target.acceleration or 8.0), abs(target.acceleration or 3.0)) + drag
        if target.speed == 0 and abs(speed) < 0.1:
            return Pedals(0.0, steer, 1.0)
        throttle, brake = clamp(wanted / (engine or math.inf), 0, 1), clamp(-wanted / _BRAKE_M_S2, 0, 1)
        return Pedals(throttle, steer, brake, False, reverse)

    def drive(self, dt: float, yaw_rad: float) -> tuple[float, float, float]:
        vx, vy, _ = self.velocity.tolist()
        physics, lightness = self.physics, self.model.mass / self.physics.mass
        speed = vx * math.cos(yaw_rad) + vy * math.sin(yaw_rad)
        sideways = vy * math.cos(yaw_rad) - vx * math.sin(yaw_rad)
        engine = _ENGINE_M_S2 * lightness * max(y for _, y in physics.torque_curve) / _PEAK_TORQUE
        drag = _ROLLING_M_S2 + 0.08 * abs(speed) + physics.drag * 0.005 * speed * speed

        pedals = self.command
        if isinstance(pedals, Ackermann):
            pedals = self._track(pedals, speed, dt, engine, drag)
        self._gearbox.shift(pedals, self.pedals.reverse, dt)
        self._take(pedals, gear := self._gearbox.gear)
        self._steer += clamp(clamp(pedals.steer, -1, 1) - self._steer, -_STEER_RATE * dt, _STEER_RATE * dt)
        speeds_kmh, shares = zip(*physics.steering_curve, strict=True)
        share = float(np.interp(abs(speed) * 3.6, speeds_kmh, shares))
        curvature = self._turn_wheels(
            math.radians(clamp(self._steer * share * physics.max_steer_deg, -85, 85))
        )
        if not self.grounded:
            return vx, vy, yaw_rad

        speed += _WHEELS_SHARE * (self._wheels_m_s - speed)
        speed += clamp(pedals.throttle, 0, 1) * engine * dt * clamp(gear, -1, 1)
        drag += clamp(pedals.brake, 0, 1) * _BRAKE_M_S2 * lightness * physics.brake_torque / _BRAKE_TORQUE
        drag += pedals.hand_brake * _HAND_BRAKE_M_S2
        speed -= clamp(speed, -drag * dt, drag * dt)
        self._wheels_m_s = speed
        yaw_rate = speed * curvature
        most = 1.5 * _SIDE_GRIP_M_S2 / max(abs(speed), 0.1)  # beyond their grip the front wheels plough
        yaw_rate = clamp(yaw_rate, -most, most)
        skid = sideways - self._slip  # what a crash or a target velocity has added
        skid -= clamp(skid, -_SIDE_GRIP_M_S2 * dt, _SIDE_GRIP_M_S2 * dt)
        self._slip = yaw_rate * self.model.wheelbase / 2  # the rear axle moves straight ahead
        sideways, yaw = self._slip + skid, yaw_rad + yaw_rate * dt
        return (
            speed * math.cos(yaw) - sideways * math.sin(yaw),
            speed * math.sin(yaw) + sideways * math.cos(yaw),
            yaw,
        )

    def echo_pedals(self) -> None:
        """A tick without physics: the pedals are still reported, but there is no gearbox."""
        if isinstance(self.command, Pedals):
            self._take(self.command, 0)

    def set_velocity(self, velocity: Array) -> None:
        self.velocity, self._slip = velocity, 0.0
