"""The one way by which pedals reach a car. It also keeps the car in gear."""

import math
from typing import Any

import carla

from carla_air_ros import frames
from carla_air_ros.frames import Motion
from carla_air_ros.ground import convert
from carla_air_ros.ground.entities import Entity, Origin, Part
from carla_air_ros.ground.stage import Stage
from carla_air_ros.ground.tick import Tick

CONTROL_FIELDS = ("throttle", "steer", "brake", "hand_brake", "reverse", "gear", "manual_gear_shift")
_PEDALS = CONTROL_FIELDS[:4]
_CRAWL_M_S = 0.5
_SHIFT_TICKS = 3  # a command can miss the ticks that are under way


def gear_for(physics: Any, speed_m_s: float) -> int:
    """The lowest that the automatic would not leave at once. A lower one would brake the car."""
    wheel_rpm = 60 * speed_m_s / (math.tau * max(wheel.radius for wheel in physics.wheels) / 100)
    for number, gear in enumerate(physics.forward_gears, 1):
        if wheel_rpm * physics.final_ratio * gear.ratio <= gear.up_ratio * physics.max_rpm:
            return number
    return max(len(physics.forward_gears), 1)


def _changed(control: Any, **changes: Any) -> Any:
    return carla.VehicleControl(**{**{name: getattr(control, name) for name in CONTROL_FIELDS}, **changes})


class Controls(Part):
    """Sends a car its pedals. A new gearbox stays in neutral for 2 s, so one tick puts a gear in by hand."""

    def __init__(self, stage: Stage, entity: Entity) -> None:
        self._stage, self._entity = stage, entity
        self.has_physics = True
        self._command = carla.VehicleControl()
        self._is_fresh = False  # sent since the last tick
        self._gear = 0  # that is being put in by hand
        self._shifts_until_frame = -1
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
        speed_m_s = math.hypot(*self._entity.motion(self._stage.tick).velocity)
        return self._entity.actor.get_control().gear == 0 and speed_m_s < _CRAWL_M_S

    def _engage(self, gear: int, *before: Any) -> None:
        self._gear = gear if self.has_physics else 0
        self._shifts_until_frame = self._stage.simulator.world.get_snapshot().frame + _SHIFT_TICKS
        self._send(*before)

    def _send(self, *before: Any) -> None:
        """Not by `apply_control`, which sends nothing that equals its own last control."""
        control, self._is_fresh = self._command, True
        if self._gear and not control.manual_gear_shift:
            control = _changed(control, manual_gear_shift=True, gear=-1 if control.reverse else self._gear)
        pedals = carla.command.ApplyVehicleControl(self._entity.id, control)
        self._stage.simulator.client.apply_batch([*before, pedals])

    def on_tick(self, tick: Tick) -> None:
        self._is_fresh = False
        if self._gear and self._entity.is_seen:
            stated, command = self._entity.actor.get_control(), self._command
            # On the way out of reverse, the server takes first gear in place of the one that is asked for.
            if stated.manual_gear_shift and not (command.manual_gear_shift and command.gear == stated.gear):
                self._gear = 0
                self._send()
            elif tick.frame >= self._shifts_until_frame:
                self._gear = 0

    def on_teleport(self, motion: Motion) -> None:
        """Wheels and engine would keep their spin, and push the car. Only new physics stops them."""
        entity, command = self._entity, carla.command
        if not (self.has_physics and entity.is_seen):
            return
        self._stage.autopilot.wait()  # or its pedals would replace ours
        self._command, self._is_gear_known = self.current, True
        renewal = []
        # Else it is new, or another client has switched its physics off.
        if entity.actor.get_control().gear or entity.actor.get_velocity().length() > 0:
            renewal = [
                *(command.SetSimulatePhysics(entity.id, is_on) for is_on in (False, True)),
                command.ApplyTargetVelocity(entity.id, convert.to_vector(motion.velocity)),
                command.ApplyTargetAngularVelocity(entity.id, convert.to_rate_deg_s(motion.angular_velocity)),
            ]
        speed_m_s = frames.unrotate(motion.pose.orientation, motion.velocity)[0]
        gear = gear_for(entity.actor.get_physics_control(), speed_m_s) if speed_m_s > _CRAWL_M_S else 1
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
