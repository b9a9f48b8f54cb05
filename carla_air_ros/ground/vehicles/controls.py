"""The one way by which pedals reach a car. It also keeps the car in gear."""

import math
from typing import Any

import carla

from carla_air_ros import frames
from carla_air_ros.frames import Motion
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.plugin import ActorPlugin

CONTROL_FIELDS = ("throttle", "steer", "brake", "hand_brake", "reverse", "gear", "manual_gear_shift")
_PEDALS = CONTROL_FIELDS[:4]
_WHEEL_TUNING = (
    *("radius", "max_steer_angle", "damping_rate", "max_brake_torque", "max_handbrake_torque"),
    *("lat_stiff_max_load", "lat_stiff_value", "long_stiff_value"),
)
_CRAWL_M_S = 0.5
_SHIFT_TICKS = 3  # a command can miss the ticks that are under way


def control_fields(control: Any) -> dict[str, Any]:
    """The fields that `carla.VehicleControl` and `CarlaEgoVehicleControl` share, from either."""
    return {name: getattr(control, name) for name in CONTROL_FIELDS}


def gear_for(physics: Any, speed_m_s: float) -> int:
    """The lowest gear that the automatic would keep at this speed. A lower one would brake the car."""
    wheel_rpm = 60 * speed_m_s / (math.tau * max(wheel.radius for wheel in physics.wheels) / 100)
    for number, gear in enumerate(physics.forward_gears, 1):
        if wheel_rpm * physics.final_ratio * gear.ratio <= gear.up_ratio * physics.max_rpm:
            return number
    return max(len(physics.forward_gears), 1)


def _tuning(physics: Any) -> list[float]:
    return [getattr(wheel, name) for wheel in physics.wheels for name in _WHEEL_TUNING]


def _changed(control: Any, **changes: Any) -> Any:
    return carla.VehicleControl(**{**control_fields(control), **changes})


class Controls(ActorPlugin):
    """The plugin that sends a car its pedals and keeps it in gear.

    A new gearbox stays in neutral for 2 s, so the plugin selects a gear by hand for one tick.
    """

    def __init__(self, context: GroundContext, entity: Entity) -> None:
        self._context, self._entity = context, entity
        self.has_physics = True
        self._physics: Any = None  # the physics control that was read last
        self._command = carla.VehicleControl()
        self._is_fresh = False  # sent since the last tick
        self._gear = 0  # that is being put in by hand
        self._shifts_until_tick_id = -1
        self._is_gear_known = entity.origin is not Origin.FOREIGN
        if self._is_gear_known:
            self._engage(1)

    @property
    def current(self) -> Any:
        """The pedals for the coming tick. Another client's are known only from the tick after."""
        if self._is_fresh or not self._entity.is_seen:
            return self._command
        return self._with_own_gear(self._entity.actor.get_control())

    @property
    def applied(self) -> Any:
        """The pedals of the last tick."""
        stated = self._entity.actor.get_control()
        return stated if self.has_physics else self._with_own_gear(stated)

    @property
    def _shows_physics(self) -> bool:
        """Whether the car is seen to have physics. If not, it is new, in neutral, or without physics."""
        actor = self._entity.actor
        return bool(actor.get_control().gear) or actor.get_velocity().length() > 0

    def _ask_physics(self) -> Any:
        """The car's physics control, or None if another client has just destroyed the car."""
        try:
            return self._entity.actor.get_physics_control()
        except RuntimeError as error:
            if "found" not in str(error):
                raise
            return None

    def read_physics(self) -> Any:
        """The car's physics control if it is safe to ask, else the one read last, or None.

        Asking about a vehicle with more than four wheels and no physics crashes CARLA.
        """
        entity = self._entity
        is_own = entity.origin is not Origin.FOREIGN
        if entity.number("number_of_wheels") <= 4 or (self.has_physics and (is_own or self._shows_physics)):
            self._physics = self._ask_physics()
        return self._physics

    def _retuning(self) -> list[Any]:
        """New physics has stock wheels. A control does not read back whole, so stock cars get none."""
        before = self._physics
        if before is None or (now := self._ask_physics()) is None or _tuning(before) == _tuning(now):
            return []
        return [carla.command.ApplyVehiclePhysicsControl(self._entity.id, before)]

    def switch_physics(self, is_on: bool) -> None:
        connection = self._context.connection
        if not is_on:
            self.read_physics()
        connection.world_changes.switch_physics(connection.client, self._entity.id, is_on)
        self.has_physics = is_on
        if is_on and (retuning := self._retuning()):
            connection.client.apply_batch_sync(retuning)

    def _with_own_gear(self, stated: Any) -> Any:
        """The server overwrites `gear` and `reverse` from the gearbox, and without physics there is none."""
        is_own = all(getattr(stated, name) == getattr(self._command, name) for name in _PEDALS)
        return self._command if is_own else stated

    def apply(self, control: Any) -> None:
        if control.manual_gear_shift:  # where the two disagree, the server changes gear at every command
            control.reverse = control.gear < 0
        self._command, was_known, self._is_gear_known = control, self._is_gear_known, True
        if control.manual_gear_shift or (not was_known and self._idles()):
            self._engage(1)
        else:
            self._send()

    def _idles(self) -> bool:
        """At speed, neutral is only the automatic on its way between two gears."""
        speed_m_s = math.hypot(*self._entity.motion(self._context.tick).velocity)
        return self._entity.actor.get_control().gear == 0 and speed_m_s < _CRAWL_M_S

    def _engage(self, gear: int, *before: Any) -> None:
        self._gear = gear if self.has_physics else 0
        self._shifts_until_tick_id = self._context.connection.world.get_snapshot().frame + _SHIFT_TICKS
        self._send(*before)

    def _send(self, *before: Any) -> None:
        """Send the pedals in a batch. `apply_control` sends nothing that equals its own last control."""
        control, self._is_fresh = self._command, True
        if self._gear and not control.manual_gear_shift:
            control = _changed(control, manual_gear_shift=True, gear=-1 if control.reverse else self._gear)
        pedals = carla.command.ApplyVehicleControl(self._entity.id, control)
        self._context.connection.client.apply_batch([*before, pedals])

    def on_tick(self, tick: Tick) -> None:
        self._is_fresh = False
        if self._gear and self._entity.is_seen:
            stated, command = self._entity.actor.get_control(), self._command
            # On the way out of reverse, the server takes first gear in place of the one that is asked for.
            if stated.manual_gear_shift and not (command.manual_gear_shift and command.gear == stated.gear):
                self._gear = 0
                self._send()
            elif tick.id >= self._shifts_until_tick_id:
                self._gear = 0

    def on_teleport(self, motion: Motion) -> None:
        """Wheels and engine would keep their spin, and push the car. Only new physics stops them."""
        entity, command = self._entity, carla.command
        if not (self.has_physics and entity.is_seen):
            return
        self._context.traffic_manager.wait()  # or its pedals would replace ours
        self._command, self._is_gear_known = self.current, True
        physics, renewal = self.read_physics(), []
        if self._shows_physics:
            off_and_on = [command.SetSimulatePhysics(entity.id, is_on) for is_on in (False, True)]
            self._context.connection.client.apply_batch_sync(off_and_on)
            renewal = [
                *self._retuning(),
                command.ApplyTargetVelocity(entity.id, convert.to_vector(motion.velocity)),
                command.ApplyTargetAngularVelocity(entity.id, convert.to_rate_deg_s(motion.angular_velocity)),
            ]
        speed_m_s = frames.unrotate(motion.pose.orientation, motion.velocity)[0]
        gear = gear_for(physics, speed_m_s) if physics is not None and speed_m_s > _CRAWL_M_S else 1
        self._engage(gear, *renewal)

    def leave(self, control: Any) -> None:
        """The last pedals. No tick follows at which to give a manual gear back."""
        self._command, self._gear = control, 0
        self._send()

    def close(self) -> None:
        if self._gear and self._entity.origin is Origin.FOREIGN:
            self.leave(self._command)

    def reset(self) -> None:
        self.apply(carla.VehicleControl())
