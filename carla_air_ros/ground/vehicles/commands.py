"""Every way to drive an ego vehicle or a walker. Of pedals and speed commands, the latest wins."""

import functools
import math
from collections.abc import Callable
from typing import Any

import carla

from carla_air_ros import frames
from carla_air_ros.frames import Vector
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.vehicles.ackermann_controller import AckermannController, Target, steering_for_rad
from carla_air_ros.ground.vehicles.controls import control_fields
from carla_air_ros.ground.vehicles.status import VehicleStatus
from carla_air_ros.messages.commands import subscribe_cmd_vel
from carla_air_ros.names import MAP
from carla_air_ros.ros.cdr_reader import plain_decoder
from carla_air_ros.ros.controllers import AUTOPILOT, SILENCE_S, ControllerWatch, converter_between
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import BadInput, vector_of
from carla_air_ros.ros.publisher import latched_qos

_CONTROL, _DRIVE = "carla_msgs/msg/CarlaEgoVehicleControl", "ackermann_msgs/msg/AckermannDrive"
_PEDALS, _MANUAL, _ACKERMANN = "vehicle_control_cmd", "vehicle_control_cmd_manual", "ackermann_cmd"


class VehicleCommands(ActorPlugin):
    """The plugin that subscribes to an ego vehicle's commands, and runs its Ackermann controller."""

    def __init__(
        self, context: GroundContext, entity: Entity, group: EndpointGroup, state: VehicleStatus
    ) -> None:
        self._context, self._entity, self._state = context, entity, state
        self.is_overridden = False
        self.is_commanded = False  # since the last tick
        self._target: Callable[[float], Target] | None = None  # given the wheelbase
        self._expires_at_s = 0.0
        self._controller: AckermannController | None = None
        self._has_driven = False
        self.controls = state.controls
        self._is_autopilot_forbidden = False
        self._group, self._watch = group, ControllerWatch(group, entity.name)
        self._pedals_at_s = -math.inf  # when the last message on `vehicle_control_cmd` came
        self._converter: tuple[int, str] = (-1, "")  # a tick's id, and the node that was found at that tick
        for topic in (_PEDALS, _MANUAL):
            on_control = functools.partial(self._on_control, topic=topic)
            group.subscribe_setpoint(topic, _CONTROL, on_control, decode=plain_decoder(_CONTROL))
        group.subscribe_event(
            "vehicle_control_manual_override", "std_msgs/msg/Bool", self._override, qos=latched_qos(1)
        )
        group.subscribe_event(
            "enable_autopilot", "std_msgs/msg/Bool", lambda on: self._set_autopilot(on.data)
        )
        group.subscribe_setpoint(_ACKERMANN, _DRIVE, self._on_ackermann, decode=plain_decoder(_DRIVE))
        subscribe_cmd_vel(group, context.parameters.enable_stamped_cmd_vel, self._on_twist, self._watch.note)

    def forbid_autopilot(self, is_forbidden: bool) -> None:
        """Keep the autopilot off. It sees no speed of a car without physics, and would hold full throttle."""
        if is_forbidden and self._context.traffic_manager.drives(self._entity.id):
            self._context.ros.log.warn(
                f"{self._entity.name} is fed an external state, so its autopilot is off"
            )
            self._set_autopilot(False)
        if is_forbidden:
            self._end_route()
        self._is_autopilot_forbidden = is_forbidden

    def give_way_to_route(self) -> None:
        if self.is_overridden:
            raise BadInput("vehicle_control_manual_override is on; publish false on that topic")
        if self._is_autopilot_forbidden:
            raise BadInput("a car that is fed an external state cannot follow a route")
        self._stop_tracking()
        self._has_driven = True

    def _end_route(self) -> None:
        self._context.entities.set_route(self._entity, None)

    def _on_control(self, control: Any, topic: str) -> None:
        if topic == _PEDALS:
            self._pedals_at_s = self._context.tick.seconds
        if (topic == _MANUAL) == self.is_overridden:
            self._watch.note(topic)
            self._end_route()
            self._stop_tracking()
            self.is_commanded = self._has_driven = True
            self.controls.apply(carla.VehicleControl(**control_fields(control)))

    def _override(self, message: Any) -> None:
        self.is_overridden = message.data
        if self.is_overridden:
            self._expires_at_s = 0.0
            if self._entity.route:
                self._end_route()
                self.controls.apply(carla.VehicleControl(brake=1.0))

    def _set_autopilot(self, enabled: bool) -> None:
        traffic_manager, entity = self._context.traffic_manager, self._entity
        if enabled and self._is_autopilot_forbidden:
            raise BadInput("the autopilot cannot drive a car that is fed an external state")
        if enabled:
            self._end_route()
            self._stop_tracking()
            self._has_driven = True
            traffic_manager.take(entity.id, is_kept=True)
        elif traffic_manager.drives(entity.id):
            traffic_manager.release(entity.id)
            self.controls.apply(carla.VehicleControl())

    def _is_ackermann_converted(self) -> bool:
        """Whether another node, such as carla_ackermann_control, is turning `ackermann_cmd` into pedals."""
        tick, (looked_at_tick_id, known) = self._context.tick, self._converter
        if tick.seconds - self._pedals_at_s > SILENCE_S:
            return False
        if looked_at_tick_id != tick.id:
            found = converter_between(self._group, _ACKERMANN, _PEDALS)
            if found and found != known:
                self._context.ros.log.info(
                    f"{found} turns {self._entity.name}'s {_ACKERMANN} into {_PEDALS}, so the bridge's own "
                    "Ackermann controller is off while that node sends"
                )
            self._converter = (tick.id, found)
        return bool(self._converter[1])

    def _on_ackermann(self, drive: Any) -> None:
        if self._is_ackermann_converted():
            return
        target = Target(drive.speed, drive.steering_angle, drive.acceleration, drive.steering_angle_velocity)
        self._track(lambda _: target)
        self._watch.note(_ACKERMANN)

    def _on_twist(self, frame: str, linear: Vector, angular: Vector) -> None:
        name = self._entity.name
        if frame in (MAP, f"{name}/odom"):
            linear = frames.unrotate(self._entity.motion(self._context.tick).pose.orientation, linear)
        elif frame not in ("", name):
            raise BadInput(f"the frame '{frame}' is not this car's frame, this car's odom, or map")
        self._track(
            lambda wheelbase_m: Target(linear[0], steering_for_rad(angular[2], linear[0], wheelbase_m))
        )

    def _track(self, target: Callable[[float], Target]) -> None:
        if self.is_overridden:
            raise BadInput("vehicle_control_manual_override is on; publish false on that topic")
        if self._context.traffic_manager.drives(self._entity.id):
            raise BadInput("the autopilot is on; publish false on enable_autopilot")
        self._end_route()
        self._target, self.is_commanded, self._has_driven = target, True, True
        self._expires_at_s = self._context.tick.seconds + self._context.parameters.command_timeout

    def _stop_tracking(self) -> None:
        self._target = self._controller = None

    def before_tick(self, last: Tick) -> None:
        self.is_commanded = False
        if self._context.traffic_manager.drives(self._entity.id):
            self._watch.note(AUTOPILOT)
        self._watch.check(last.seconds)
        if self._target is None:
            return
        if last.seconds > self._expires_at_s - 1e-6:
            self._stop_tracking()
            self.controls.apply(carla.VehicleControl(brake=1.0))
        elif not (chassis := self._state.chassis):
            if self._entity.is_seen:  # a gear shows that it has physics, and may be asked for its chassis
                self.controls.apply(carla.VehicleControl(brake=1.0, manual_gear_shift=True, gear=1))
        else:
            motion = self._entity.motion(last)
            speed_m_s = frames.unrotate(motion.pose.orientation, motion.velocity)[0]
            yaw_rate = frames.unrotate(motion.pose.orientation, motion.angular_velocity)[2]
            self._controller = self._controller or AckermannController(chassis, speed_m_s)
            target = self._target(chassis.wheelbase_m)
            throttle, brake, steer, reverse = self._controller.pedals(
                target, speed_m_s, yaw_rate, last.step_s
            )
            control = carla.VehicleControl(throttle, frames.carla_from_ros_yaw(steer), brake, reverse=reverse)
            self.controls.apply(control)

    def reset(self) -> None:
        self._stop_tracking()
        self._set_autopilot(False)
        self._watch.reset()
        self._pedals_at_s = -math.inf

    def close(self) -> None:
        """Another client's car lives on, and must not keep the bridge's last throttle."""
        self._watch.reset()
        if self._has_driven and self._entity.origin is Origin.FOREIGN:
            self.controls.leave(carla.VehicleControl(brake=1.0))


class WalkerCommands(ActorPlugin):
    """The plugin that subscribes to a walker's `walker_control_cmd`."""

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        self._context, self._entity = context, entity
        group.subscribe_setpoint("walker_control_cmd", "carla_msgs/msg/CarlaWalkerControl", self._walk)

    def _walk(self, command: Any) -> None:
        self._context.entities.set_route(self._entity, None)
        direction = convert.to_vector(vector_of(command.direction))
        self._entity.actor.apply_control(carla.WalkerControl(direction, command.speed, command.jump))

    def reset(self) -> None:
        self._entity.actor.apply_control(carla.WalkerControl())
