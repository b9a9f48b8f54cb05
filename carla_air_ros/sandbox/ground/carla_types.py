"""The layouts of CARLA's wire protocol that both dialects share."""

import struct
from typing import Any

import msgpack
import numpy as np

from ..options import Refusal
from ..pose import Array, angles_deg, finite, make_pose
from ..scene.mesh import Tag
from .actors import Actor, Description
from .blueprints import LIBRARY
from .gearbox import Pedals
from .vehicle import Ackermann, Physics, Vehicle

SNAPSHOT = 17
# Each sensor's place in CARLA's SensorRegistry, which tells the client how to decode its data.
SENSOR_TYPES = {
    "sensor.other.collision": 0,
    "sensor.camera.depth": 1,
    "sensor.camera.normals": 2,
    "sensor.camera.dvs": 3,
    "sensor.other.gnss": 4,
    "sensor.other.imu": 5,
    "sensor.other.obstacle": 7,
    "sensor.camera.optical_flow": 8,
    "sensor.other.radar": 9,
    "sensor.lidar.ray_cast_semantic": 10,
    "sensor.lidar.ray_cast": 11,
    "sensor.camera.rgb": 13,
    "sensor.camera.semantic_segmentation": 14,
    "sensor.camera.instance_segmentation": 15,
    "sensor.camera.cosmos_visualization": 16,
    "sensor.camera.rgb.wide_angle_lens": 18,
    "sensor.camera.depth.wide_angle_lens": 19,
    "sensor.camera.normals.wide_angle_lens": 20,
    "sensor.camera.instance_segmentation.wide_angle_lens": 21,
    "sensor.camera.semantic_segmentation.wide_angle_lens": 22,
}
# The call that each batch command stands for. Number 0, a spawn, is apart.
BATCH_CALLS = dict(
    enumerate(
        (
            "destroy_actor", "apply_control_to_vehicle", "apply_ackermann_control_to_vehicle",
            "apply_control_to_walker", "apply_physics_control", "set_actor_transform", "set_walker_state",
            "set_actor_target_velocity", "set_actor_target_angular_velocity", "add_actor_impulse",
            "add_actor_force", "add_actor_angular_impulse", "add_actor_torque", "set_actor_simulate_physics",
            "set_actor_enable_gravity", "set_actor_autopilot", "show_vehicle_debug_telemetry",
            "set_vehicle_light_state", "set_actor_location", "console_command", "set_traffic_light_state",
        ),
        start=1,
    )
)  # fmt: skip
DEFAULT_SETTINGS = [False, False, [False], True, 0.01, 10, 0.0, True, 3000.0, 2000.0, True]
# An offset from the centre of the car's mesh. Each real car has its own in an asset, so this value is ours.
_CENTRE_OF_MASS_M = [0.0, 0.0, -0.3]
DVS_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("t", "<i8"), ("polarity", "?")])
SEMANTIC_POINT = np.dtype([("xyz", "<f4", 3), ("cosine", "<f4"), ("actor_id", "<u4"), ("tag", "<u4")])


# Replies


def value(result: Any) -> list[Any]:
    return [[False]] if result is None else [[1, result]]


def failure(message: str, void: bool) -> list[Any]:
    return [[True, [message]]] if void else [[0, [message]]]


# Structures


def read_timing(settings: list[Any]) -> tuple[bool, float | None]:
    """Synchronous mode, and the fixed step if there is one."""
    finite([*settings[:2], *settings[3:]], len(DEFAULT_SETTINGS) - 1)
    delta_s = float(finite(settings[2][1])) if settings[2][0] else 0.0
    if delta_s and not 1e-6 <= delta_s <= 10:
        raise Refusal(f"fixed_delta_seconds must be between 0.000001 and 10, not {delta_s}")
    return bool(settings[0]), delta_s or None


def read_transform(transform: list[Any]) -> Array:
    location, rotation = finite(transform, 2, 3)
    return make_pose(location, *rotation)


def transform(pose: Array) -> list[Any]:
    return [pose[:3, 3].tolist(), angles_deg(pose)]


def world_box(pose: Array, half: Array, owner_id: int = 0) -> list[Any]:
    return [pose[:3, 3].tolist(), half.tolist(), angles_deg(pose), owner_id]


def box(of: Actor) -> list[Any]:
    centre, half = of.stated_box()
    return [centre.tolist(), half.tolist(), list(of.box_angles_deg), of.id]


def token(stream_id: int, port: int) -> bytes:
    return struct.pack("<IHBB16x", stream_id, port, 1, 0)


def definitions(left_out: tuple[str, ...]) -> list[Any]:
    return [
        [
            uid,
            name,
            name.replace(".", ","),
            [[key, *attribute] for key, attribute in attributes.items()],
        ]
        for uid, (name, attributes) in enumerate(LIBRARY.items(), 1)
        if name not in left_out
    ]


def read_description(description: list[Any]) -> Description:
    uid, type_id, attributes = description
    return Description(
        type_id,
        [(str(name), int(finite(kind)), str(text)) for name, kind, text in attributes],
        int(finite(uid)),
    )


def actor(of: Actor, stream_port: int = 0) -> list[Any]:
    description = [of.description.uid, of.description.type_id, of.description.attributes]
    stream = token(of.stream_id, stream_port) if of.stream_id and stream_port else b""
    return [
        of.id,
        of.parent.id if of.parent else 0,
        description,
        box(of),
        bytes(tag for tag in (Tag.RIDER if of.rider_parts else Tag.NONE, of.tag) if tag),
        stream,
    ]


def read_pedals(control: list[Any]) -> Pedals:
    """Controls end in a timestamp in CARLA-Air. Either real server takes them with or without."""
    throttle, steer, brake, hand_brake, reverse, manual, gear, *timestamp = finite(control, -1).tolist()
    if abs(gear) > 127:
        raise Refusal(f"there is no gear {gear:g}")
    return Pedals(
        throttle, steer, brake, bool(hand_brake), bool(reverse), bool(manual), int(gear), *timestamp
    )


def read_ackermann(control: list[Any]) -> Ackermann:
    return Ackermann(*finite(control, -1).tolist())


def read_walker_control(control: list[Any]) -> tuple[list[float], float, bool, float]:
    speed, jump, timestamp = finite([*control, 0.0][1:4], 3).tolist()
    return finite(control[0], 3).tolist(), speed, bool(jump), timestamp


def physics(vehicle: Vehicle) -> list[Any]:
    own = vehicle.physics
    positions = vehicle.wheel_positions() if vehicle.simulated else vehicle.kept_wheel_positions
    wheels = own.wheels_as_sent or [
        [3.5, 0.25, lock, 35.0, own.brake_torque, 0.0 if lock else 3000.0, 3.0, 20.0, 3000.0]
        for lock in [own.max_steer_deg] * 2 + [0.0] * (len(positions) - 2)
    ]
    fields = list(
        own.as_sent
        or [
            own.torque_curve, 15000.0, 1.0, 0.15, 2.0, 0.35, True, 0.5, 10.0, 9.0, [[1.0, 0.5, 0.65]],
            own.mass, own.drag, _CENTRE_OF_MASS_M, own.steering_curve, wheels, False,
        ]
    )  # fmt: skip
    fields[15] = [[*wheel[:9], at] for wheel, at in zip(wheels, (100 * positions).tolist(), strict=True)]
    return fields


def read_physics(fields: list[Any], wheel_count: int) -> Physics:
    torque, mass, drag, steering, wheels = fields[0], fields[11], fields[12], fields[14], fields[15]
    if len(wheels) != wheel_count:
        raise Refusal(f"the physics control has {len(wheels)} wheels, but the vehicle has {wheel_count}")
    if not (torque and steering):
        raise Refusal(f"the physics control's {'steering' if torque else 'torque'}_curve is empty")
    if not mass >= 0.001:
        raise Refusal(f"the physics control's mass must be at least 0.001 kg, not {mass}")
    if drag < 0:
        raise Refusal(f"the physics control's drag_coefficient is negative: {drag}")
    lock_deg, brake_torque = finite([wheel[:9] for wheel in wheels], wheel_count, 9)[0, [2, 4]].tolist()
    curves = finite(torque, -1, 2).tolist(), finite(steering, -1, 2).tolist()
    return Physics(float(finite(mass)), float(finite(drag)), *curves, lock_deg, brake_torque, fields, wheels)


def telemetry(vehicle: Vehicle) -> list[Any]:
    """The model has no engine speed and no tyres."""
    pedals = vehicle.pedals
    return [vehicle.forward_speed, pedals.steer, pedals.throttle, pedals.brake, 0.0, pedals.gear, 0.0, []]


# Streams


def image(width: int, height: int, fov_deg: float, data: Array) -> list[Any]:
    return [struct.pack("<IIf", width, height, fov_deg), data]


def cloud(angle_rad: float, counts: Array, points: Array) -> list[Any]:
    return [struct.pack("<fI", angle_rad, len(counts)), counts.astype("<u4").tobytes(), points]


def packed(*items: Any) -> list[Any]:
    return [msgpack.packb(items)]
