"""Every layout of CARLA's wire protocol, in the dialect of the 0.9.16 client on PyPI.

Another dialect is another module with these names.
"""

import struct
import time
from typing import Any

import msgpack
import numpy as np

from ..options import Refusal
from ..pose import Array, angles_deg, finite, make_pose
from .actors import Actor, Description, Walker
from .blueprints import LIBRARY
from .signals import GREEN, RED, YELLOW, TrafficLight
from .vehicle import Ackermann, Pedals, Physics, Vehicle
from .world import World

VERSION = "0.9.16"
SNAPSHOT = 17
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
DVS_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("t", "<i8"), ("polarity", "?")])
SEMANTIC_POINT = np.dtype([("xyz", "<f4", 3), ("cosine", "<f4"), ("actor_id", "<u4"), ("tag", "<u4")])

_RECORD = struct.Struct("<IB15f54s")


# Replies


def value(result: Any) -> list[Any]:
    return [[False]] if result is None else [[1, result]]


def failure(message: str, void: bool) -> list[Any]:
    return [[True, [message]]] if void else [[0, [message]]]


# Structures


def read_timing(settings: list[Any]) -> tuple[bool, float | None]:
    """Synchronous mode, and the fixed step if there is one."""
    delta_s = float(finite(settings[2][1])) if settings[2][0] else 0.0
    if not 0 <= delta_s <= 10:
        raise Refusal(f"fixed_delta_seconds must be between 0 and 10, not {delta_s}")
    return bool(settings[0]), delta_s or None


def read_transform(transform: list[Any]) -> Array:
    location, rotation = finite(transform)
    return make_pose(location, *rotation)


def transform(pose: Array) -> list[Any]:
    return [pose[:3, 3].tolist(), angles_deg(pose)]


def world_box(pose: Array, half: Array) -> list[Any]:
    return [pose[:3, 3].tolist(), half.tolist(), angles_deg(pose), 0]


def box(of: Actor) -> list[Any]:
    return [of.box_centre.tolist(), of.box_half.tolist(), [0.0, 0.0, 0.0], of.id]


def token(stream_id: int, port: int) -> bytes:
    return struct.pack("<IHBB16x", stream_id, port, 1, 0)


def definitions() -> list[Any]:
    return [
        [
            uid,
            name,
            name.replace(".", ","),
            [[key, *attribute, False] for key, attribute in attributes.items()],
        ]
        for uid, (name, attributes) in enumerate(LIBRARY.items(), 1)
    ]


def read_description(description: list[Any]) -> Description:
    uid, type_id, attributes = description
    return Description(type_id, [(name, kind, text) for name, kind, text in attributes], uid)


def actor(of: Actor, stream_port: int = 0) -> list[Any]:
    description = [of.description.uid, of.description.type_id, of.description.attributes]
    stream = token(of.stream_id, stream_port) if of.stream_id and stream_port else b""
    return [
        of.id,
        of.parent.id if of.parent else 0,
        description,
        box(of),
        bytes([of.tag] if of.tag else []),
        stream,
    ]


def read_pedals(control: list[Any]) -> Pedals:
    finite(control)
    return Pedals(*control)


def read_ackermann(control: list[Any]) -> Ackermann:
    return Ackermann(*finite(control).tolist())


def read_walker_control(control: list[Any]) -> tuple[list[float], float, bool]:
    direction, speed, jump = control
    return finite(direction).tolist(), float(finite(speed)), jump


def physics(vehicle: Vehicle) -> list[Any]:
    own = vehicle.physics
    fields = list(
        own.as_sent
        or [
            own.torque_curve, 15000.0, 1.0, 0.15, 2.0, 0.35, True, 0.0, 10.0, 9.0, [[1.0, 0.5, 0.65]],
            own.mass, own.drag, [0.0, 0.0, 0.0], own.steering_curve,
            [
                [3.5, 0.25, lock, 35.0, own.brake_torque, 0.0 if lock else 3000.0, 3.0, 20.0, 3000.0]
                for lock in (own.max_steer_deg, own.max_steer_deg, 0.0, 0.0)
            ],
            False,
        ]
    )  # fmt: skip
    centimetres = (100 * vehicle.wheel_positions()).tolist()
    fields[15] = [[*wheel[:9], at] for wheel, at in zip(fields[15], centimetres, strict=True)]
    return fields


def read_physics(fields: list[Any]) -> Physics:
    torque, mass, drag, steering, wheels = fields[0], fields[11], fields[12], fields[14], fields[15]
    if len(wheels) != 4 or not torque or not steering or not mass > 0:
        raise Refusal("a physics control needs four wheels, both curves and a mass")
    finite([*torque, *steering, (mass, drag), (wheels[0][2], wheels[0][4])])
    return Physics(mass, drag, torque, steering, wheels[0][2], wheels[0][4], fields)


def telemetry(vehicle: Vehicle) -> list[Any]:
    """The model has no engine speed and no tyres."""
    pedals = vehicle.pedals
    return [vehicle.forward_speed, pedals.steer, pedals.throttle, pedals.brake, 0.0, pedals.gear, 0.0, []]


# Streams


def message(sensor_type: int, frame: int, seconds: float, pose: Array, payload: list[Any]) -> list[Any]:
    """Buffers to send in a row. Only the last of the payload may be large."""
    *small, last = payload
    last = last.reshape(-1).view(np.uint8) if isinstance(last, np.ndarray) else last
    head = struct.pack("<QQd6f", sensor_type, frame, seconds, *pose[:3, 3], *angles_deg(pose)) + b"".join(
        small
    )
    head = struct.pack("<I", len(head) + len(last)) + head
    return [head + bytes(last)] if len(last) < 1 << 16 else [head, last]


def image(width: int, height: int, fov_deg: float, data: Array) -> list[Any]:
    return [struct.pack("<IIf", width, height, fov_deg), data]


def cloud(angle_rad: float, counts: Array, points: Array) -> list[Any]:
    return [struct.pack("<fI", angle_rad, len(counts)), counts.astype("<u4").tobytes(), points]


def packed(*items: Any) -> list[Any]:
    return [msgpack.packb(items)]


def _state(of: Actor) -> bytes:
    if isinstance(of, Vehicle):
        light = (of.light_state, of.light_id != 0, of.light_id)
        return struct.pack("<3f3?ifB?IB", *of.pedals, of.speed_limit_kmh, *light, 0)
    if isinstance(of, Walker):
        return struct.pack("<4f?", *of.direction, of.speed, of.jump)
    if isinstance(of, TrafficLight):
        times = (of.seconds[GREEN], of.seconds[YELLOW], of.seconds[RED], of.group.elapsed_s)
        return struct.pack(
            "<32s4fI?B", of.opendrive_id.encode(), *times, of.pole_index, of.group.frozen, of.state
        )
    return b""


def snapshot(world: World, delta_s: float, map_changed: bool) -> list[Any]:
    records = [struct.pack("<Qdf3iI", world.episode_id, time.monotonic(), delta_s, 0, 0, 0, map_changed)]
    for of in world.actors.values():
        pose = of.pose
        motion = of.velocity.tolist() + of.spin_deg_s.tolist() + of.acceleration.tolist()
        records.append(_RECORD.pack(of.id, 1, *pose[:3, 3].tolist(), *angles_deg(pose), *motion, _state(of)))
    return [b"".join(records)]
