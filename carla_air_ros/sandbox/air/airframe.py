"""AirSim's default quadrotor as a rigid body: four rotors, drag, and the response to a collision."""

import math
from collections import deque
from typing import NamedTuple

from . import earth

Triple = tuple[float, float, float]
Axes = tuple[Triple, Triple, Triple]  # the body's forward, right and down, in NED

ZERO: Triple = (0.0, 0.0, 0.0)
STEP_NS = 3_000_000
STEP_S = STEP_NS * 1e-9
# For each rotor, the signs of its effect on roll, pitch and yaw.
ROTOR_SIGNS = ((-1, 1, 1), (1, -1, 1), (1, 1, -1), (-1, -1, -1))
# The body weighs 1 kg, so a force is an acceleration.
_THRUST_N, _TORQUE_NM, _ARM_M = 4.1794, 0.055562, 0.2275 / math.sqrt(2)
_INERTIA_KG_M2 = (0.006721, 0.008041, 0.014279)
_DRAG_M2 = (0.005383, 0.005838, 0.10993)
_ROTOR_SHARE = 1 - math.exp(-STEP_S / 0.005)
_SEA_LEVEL_KG_M3 = 1.225
_RESTITUTION, _FRICTION = 0.55, 0.5
_LIGHT_M_S = 299_792_458.0


class State(NamedTuple):
    """A drone's state after one physics step, in its NED frame. Angles are roll, pitch and yaw in rad."""

    stamp_ns: int
    position: Triple
    angles: Triple
    velocity: Triple = ZERO
    acceleration: Triple = ZERO
    body_rates: Triple = ZERO
    body_acceleration: Triple = ZERO  # angular


class Contact(NamedTuple):
    """A collision of a drone's pawn, in the drone's NED frame. `position` is that of the pawn."""

    stamp_ns: int
    name: str
    actor_id: int
    normal: Triple
    depth_m: float
    position: Triple
    point: Triple


def dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def plus(a: Triple, b: Triple, times: float = 1.0) -> Triple:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


def axes_of(angles: Triple) -> Axes:
    cr, cp, cy = map(math.cos, angles)
    sr, sp, sy = map(math.sin, angles)
    return (
        (cp * cy, cp * sy, -sp),
        (sr * sp * cy - cr * sy, sr * sp * sy + cr * cy, sr * cp),
        (cr * sp * cy + sr * sy, cr * sp * sy - sr * cy, cr * cp),
    )


def _turned(axes: Axes, body_rates: Triple) -> Triple:
    """The angles after one step at these rates. Turning the axes, not the angles, lets a drone loop."""
    rate = math.hypot(*body_rates)
    x, y, z = plus(ZERO, body_rates, 1 / max(rate, 1e-12))
    sine, cosine = math.sin(rate * STEP_S), math.cos(rate * STEP_S)
    rest = 1 - cosine
    forward = (cosine + x * x * rest, x * y * rest + z * sine, x * z * rest - y * sine)
    right = (x * y * rest - z * sine, cosine + y * y * rest, y * z * rest + x * sine)
    below = (x * z * rest + y * sine, y * z * rest - x * sine, cosine + z * z * rest)
    north, east, down = zip(*axes, strict=True)  # in the old body's axes
    ahead_north, ahead_east = dot(north, forward), dot(east, forward)
    return (
        math.atan2(dot(down, right), dot(down, below)),
        math.atan2(-dot(down, forward), math.hypot(ahead_north, ahead_east)),
        math.atan2(ahead_east, ahead_north),
    )


def _limited(velocity: Triple, acceleration: Triple) -> tuple[Triple, Triple]:
    """AirSim holds both the speed and the turn rate to the speed of light, which keeps a runaway finite."""
    size = math.hypot(*velocity)
    return (plus(ZERO, velocity, _LIGHT_M_S / size), ZERO) if size > _LIGHT_M_S else (velocity, acceleration)


class Airframe:
    """The rigid-body physics of one drone. All that it knows of the world is the contacts that it is given.

    After a landing the body is locked in place until its rotors can lift it, even if the ground moves away.
    """

    def __init__(self, origin_altitude_m: float, wind_ned: Triple) -> None:
        self._origin_altitude_m, self._wind_ned = origin_altitude_m, wind_ned
        # The filtered rotor commands, the newest last. AirSim turns one into a force two steps later.
        self._rotors = deque([[0.0] * 4] * 3, maxlen=3)
        self.is_locked = False

    def step(self, old: State, axes: Axes, stamp_ns: int, controls: list[float]) -> State:
        density = earth.air_at(self._origin_altitude_m - old.position[2])[2]
        density_ratio = density / _SEA_LEVEL_KG_M3
        self._rotors.append(
            [
                now + (wanted - now) * _ROTOR_SHARE
                for now, wanted in zip(self._rotors[-1], controls, strict=True)
            ]
        )
        a, b, c, d = self._rotors[0]
        thrust = (a + b + c + d) * _THRUST_N * density_ratio
        if self.is_locked and thrust < earth.GRAVITY:
            return State(stamp_ns, old.position, old.angles)
        self.is_locked = False
        acceleration, through_air = (0.0, 0.0, earth.GRAVITY), plus(old.velocity, self._wind_ned, -1.0)
        for axis, area_m2, push in zip(axes, _DRAG_M2, (0.0, 0.0, -thrust), strict=True):
            speed = dot(through_air, axis)
            acceleration = plus(acceleration, axis, push - area_m2 * density * speed * abs(speed))
        (ix, iy, iz), (p, q, r), lever = _INERTIA_KG_M2, old.body_rates, _THRUST_N * _ARM_M * density_ratio
        turning = (
            ((b + c - a - d) * lever + (iy - iz) * q * r) / ix,
            ((a + c - b - d) * lever + (iz - ix) * r * p) / iy,
            ((a + b - c - d) * _TORQUE_NM * density_ratio + (ix - iy) * p * q) / iz,
        )
        half_s = STEP_S / 2
        velocity = plus(old.velocity, old.acceleration, half_s)
        rates = plus(old.body_rates, old.body_acceleration, half_s)
        return State(
            stamp_ns, plus(old.position, velocity, STEP_S), _turned(axes, rates),
            *_limited(plus(velocity, acceleration, half_s), acceleration),
            *_limited(plus(rates, turning, half_s), turning),
        )  # fmt: skip

    def collide(self, state: State, axes: Axes, contact: Contact) -> State:
        """Respond to a contact, from where the pawn stopped. AirSim treats every obstacle as at rest."""
        normal, velocity = contact.normal, state.velocity
        closing = -dot(normal, velocity)
        if closing <= 0:
            return state
        if abs(dot(normal, axes[2])) > 0.75 and velocity[2] > max(abs(velocity[0]), abs(velocity[1])):
            self.is_locked = True
            return State(state.stamp_ns, contact.position, (0.0, 0.0, state.angles[2]))
        sliding = plus(velocity, normal, closing)
        grip = _FRICTION / (1 + math.dist(contact.point, contact.position) ** 2 / _INERTIA_KG_M2[1])
        velocity = plus(plus(sliding, sliding, -grip), normal, _RESTITUTION * closing)
        position = plus(plus(contact.position, normal, contact.depth_m), velocity, STEP_S)
        return State(
            state.stamp_ns, position, state.angles, velocity, ZERO, plus(ZERO, state.body_rates, 0.9)
        )
