"""AirSim's default quadrotor as a rigid body: four rotors, drag, and the response to a collision."""

import math
from typing import NamedTuple

from . import earth

Triple = tuple[float, float, float]
Axes = tuple[Triple, Triple, Triple]  # the body's forward, right and down, in NED

ZERO: Triple = (0.0, 0.0, 0.0)
STEP_NS = 3_000_000
STEP_S = STEP_NS * 1e-9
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
    roll, pitch, yaw = angles
    cr, cp, cy = math.cos(roll), math.cos(pitch), math.cos(yaw)
    sr, sp, sy = math.sin(roll), math.sin(pitch), math.sin(yaw)
    return (
        (cp * cy, cp * sy, -sp),
        (sr * sp * cy - cr * sy, sr * sp * sy + cr * cy, sr * cp),
        (cr * sp * cy + sr * sy, cr * sp * sy - sr * cy, cr * cp),
    )


def _turned(axes: Axes, p: float, q: float, r: float) -> Triple:
    """The angles after one step at these body rates. Turning the axes, not the angles, lets a drone loop."""
    rate = math.hypot(p, q, r)
    per_rate = 1 / rate if rate > 1e-12 else 1e12
    x, y, z = per_rate * p, per_rate * q, per_rate * r
    sine, cosine = math.sin(rate * STEP_S), math.cos(rate * STEP_S)
    rest = 1 - cosine
    xy, xz, yz, xs, ys, zs = x * y * rest, x * z * rest, y * z * rest, x * sine, y * sine, z * sine
    (fn, fe, fd), (rn, re, rd), (dn, de, dd) = axes
    a, b, c = cosine + x * x * rest, xy + zs, xz - ys  # the new forward, in the old body's axes
    ahead_north, ahead_east = fn * a + rn * b + dn * c, fe * a + re * b + de * c
    right_down = fd * (xy - zs) + rd * (cosine + y * y * rest) + dd * (yz + xs)
    below_down = fd * (xz + ys) + rd * (yz - xs) + dd * (cosine + z * z * rest)
    return (
        math.atan2(right_down, below_down),
        math.atan2(-(fd * a + rd * b + dd * c), math.hypot(ahead_north, ahead_east)),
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
        self._origin_altitude_m, self.wind_ned = origin_altitude_m, wind_ned
        # The last two filtered rotor commands. AirSim turns one into a force two steps later.
        self._older_rotors = self._rotors = (0.0, 0.0, 0.0, 0.0)
        self.is_locked = False

    def step(self, old: State, axes: Axes, stamp_ns: int, controls: list[float]) -> State:
        """This runs 333 times per second for each drone, so the vectors are written out."""
        _, position, angles, (vn, ve, vd), old_acceleration, (p, q, r), old_turning = old
        density = earth.air_at(self._origin_altitude_m - position[2])[2]
        density_ratio = density / _SEA_LEVEL_KG_M3
        (a, b, c, d), now = self._older_rotors, self._rotors
        self._older_rotors = now
        self._rotors = (
            now[0] + (controls[0] - now[0]) * _ROTOR_SHARE,
            now[1] + (controls[1] - now[1]) * _ROTOR_SHARE,
            now[2] + (controls[2] - now[2]) * _ROTOR_SHARE,
            now[3] + (controls[3] - now[3]) * _ROTOR_SHARE,
        )
        thrust = (a + b + c + d) * _THRUST_N * density_ratio
        if self.is_locked and thrust < earth.GRAVITY:
            return State(stamp_ns, position, angles)
        self.is_locked = False

        (fn, fe, fd), (rn, re, rd), (dn, de, dd) = axes
        wind = self.wind_ned
        n, e, down = vn - wind[0], ve - wind[1], vd - wind[2]  # through the air
        u, v, w = n * fn + e * fe + down * fd, n * rn + e * re + down * rd, n * dn + e * de + down * dd
        ahead, right = -_DRAG_M2[0] * density * u * abs(u), -_DRAG_M2[1] * density * v * abs(v)
        below = -thrust - _DRAG_M2[2] * density * w * abs(w)
        acceleration = (
            ahead * fn + right * rn + below * dn,
            ahead * fe + right * re + below * de,
            earth.GRAVITY + ahead * fd + right * rd + below * dd,
        )
        (ix, iy, iz), lever = _INERTIA_KG_M2, _THRUST_N * _ARM_M * density_ratio
        turning = (
            ((b + c - a - d) * lever + (iy - iz) * q * r) / ix,
            ((a + c - b - d) * lever + (iz - ix) * r * p) / iy,
            ((a + b - c - d) * _TORQUE_NM * density_ratio + (ix - iy) * p * q) / iz,
        )

        half_s = STEP_S / 2
        halfway = plus((vn, ve, vd), old_acceleration, half_s)
        p, q, r = halfway_rates = plus((p, q, r), old_turning, half_s)
        velocity, acceleration = _limited(plus(halfway, acceleration, half_s), acceleration)
        rates, turning = _limited(plus(halfway_rates, turning, half_s), turning)
        position = plus(position, halfway, STEP_S)
        return State(stamp_ns, position, _turned(axes, p, q, r), velocity, acceleration, rates, turning)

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
