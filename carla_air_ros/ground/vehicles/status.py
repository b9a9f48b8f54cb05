"""An ego vehicle's `vehicle_status` and `vehicle_info`."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.vehicles.ackermann_controller import Chassis
from carla_air_ros.ground.vehicles.controls import CONTROL_FIELDS, Controls, control_fields
from carla_air_ros.messages.motion import header
from carla_air_ros.messages.urdf import Wheel
from carla_air_ros.names import MAP
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.publisher import latched_qos

_PHYSICS_FIELDS = (
    *("max_rpm", "moi", "damping_rate_full_throttle", "damping_rate_zero_throttle_clutch_engaged"),
    *("damping_rate_zero_throttle_clutch_disengaged", "use_gear_autobox", "gear_switch_time"),
    *("clutch_strength", "mass", "drag_coefficient"),
)
_WHEEL_FIELDS = ("tire_friction", "damping_rate", "max_brake_torque", "max_handbrake_torque")
_BOX_MARGIN_M = 0.5


def _wheels_in_body(wheels: list[Any], body: Pose, box: tuple[Pose, Vector]) -> list[Vector]:
    """The wheels' positions in the body, in metres.

    CARLA gives them in the world, in centimetres. Without physics they stay where the car was spawned.
    """
    in_map = np.array([convert.vector_of(wheel.position) for wheel in wheels]) / 100

    def seen_from(pose: Pose) -> np.ndarray:
        return np.array([frames.relative(pose, Pose(tuple(point))).position for point in in_map])

    (centre, _), size = box
    points = seen_from(body)
    if len(wheels) >= 4 and (np.abs(points - centre) > np.divide(size, 2) + _BOX_MARGIN_M).any():
        x, y, _ = in_map[:2].mean(axis=0) - in_map[-2:].mean(axis=0)  # the front axle comes first
        points = seen_from(Pose(orientation=frames.quaternion_from_rpy(0.0, 0.0, math.atan2(y, x))))
        points += (*centre[:2], wheels[0].radius / 100) - (points.min(axis=0) + points.max(axis=0)) / 2
    return [tuple(point) for point in points.tolist()]


def chassis_of(physics: Any, car: Entity, pose: Pose) -> Chassis:
    """The steering geometry in a physics control that was read with the car at this pose."""
    positions = _wheels_in_body(physics.wheels, pose, car.box)
    ahead_m, left_m = [x for x, _, _ in positions], [y for _, y, _ in positions]
    curve = [(point.x, point.y) for point in physics.steering_curve] or [(0.0, 1.0)]
    return Chassis(
        wheelbase_m=max(ahead_m, default=0.0) - min(ahead_m, default=0.0),
        track_m=max(left_m, default=0.0) - min(left_m, default=0.0),
        lock_rad=max((math.radians(wheel.max_steer_angle) for wheel in physics.wheels), default=0.0),
        steering_curve=([x for x, _ in curve], [y for _, y in curve]),
    )


class VehicleStatus(ActorPlugin):
    """The plugin that publishes an ego vehicle's status and description.

    `chassis` and `wheels` are known from the first tick at which it is safe to ask CARLA for them.
    """

    def __init__(self, entity: Entity, group: EndpointGroup, controls: Controls) -> None:
        self._entity = entity
        self.controls = controls
        self.chassis: Chassis | None = None
        self.wheels: list[Wheel] = []
        self._info = group.create_publisher(
            "vehicle_info", "carla_msgs/msg/CarlaEgoVehicleInfo", latched_qos()
        )
        self._status = group.create_publisher("vehicle_status", "carla_msgs/msg/CarlaEgoVehicleStatus")
        state = ("velocity", "acceleration.linear", "orientation")
        control = (f"control.{name}" for name in ("header.stamp", *CONTROL_FIELDS))
        self._status.with_template(header(group, MAP), ("header.stamp", *state, *control))

    def on_tick(self, tick: Tick) -> None:
        if (motion := tick.motion(self._entity.id)) is None:
            return
        if self.chassis is None and (physics := self.controls.read_physics()) is not None:
            self._describe(physics, motion.pose)
        if self._status.has_subscribers:
            speed_m_s, control = math.hypot(*motion.velocity), control_fields(self.controls.applied)
            state = (speed_m_s, *motion.acceleration, *motion.pose.orientation)
            self._status.publish_values(*tick.stamp, *state, *tick.stamp, *control.values())

    def _describe(self, physics: Any, pose: Pose) -> None:
        entity = self._entity
        positions = _wheels_in_body(physics.wheels, pose, entity.box)
        wheels = [
            {
                **{field: getattr(wheel, field) for field in _WHEEL_FIELDS},
                "max_steer_angle": math.radians(wheel.max_steer_angle),
                "radius": wheel.radius / 100,
                "position": position,
            }
            for wheel, position in zip(physics.wheels, positions, strict=True)
        ]
        self.wheels = [Wheel(wheel["position"], wheel["radius"]) for wheel in wheels]
        self.chassis = chassis_of(physics, entity, pose)
        self._info.publish(
            {
                "id": entity.id,
                "type": entity.type_id,
                "rolename": entity.attributes.get("role_name", ""),
                "wheels": wheels,
                "center_of_mass": convert.vector_of(physics.center_of_mass),
                **{field: getattr(physics, field) for field in _PHYSICS_FIELDS},
            }
        )
