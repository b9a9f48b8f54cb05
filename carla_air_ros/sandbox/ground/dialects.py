"""The layouts in which CARLA-Air's wire protocol differs from that of CARLA 0.9.16."""

import math
import struct
import time
from typing import Any

import carla
import numpy as np

from ..pose import Array, angles_deg
from .actors import Actor, Walker
from .blueprints import LIBRARY
from .signals import GREEN, RED, YELLOW, TrafficLight
from .sync_clients import SeparateSyncClients, SharedSyncClients
from .vehicle import Ackermann, Vehicle
from .world import World

_STATE_BYTES = 54


def _transform(pose: Array) -> bytes:
    return struct.pack("<6f", *pose[:3, 3].tolist(), *angles_deg(pose))


def _quaternion(pose: Array) -> bytes:
    """In Unreal's axes, where pitch and roll turn against y and x."""
    pitch, yaw, roll = (math.radians(angle) / 2 for angle in angles_deg(pose))
    cr, cp, cy = math.cos(roll), math.cos(pitch), math.cos(yaw)
    sr, sp, sy = -math.sin(roll), -math.sin(pitch), math.sin(yaw)
    axis = (sr * cp * cy - cr * sp * sy, cr * sp * cy + sr * cp * sy, cr * cp * sy - sr * sp * cy)
    return struct.pack("<4f", *axis, cr * cp * cy + sr * sp * sy)


class Dialect:
    """The wire protocol of CARLA 0.9.16, and of the `carla` module on PyPI."""

    version = "0.9.16"
    missing_calls: tuple[str, ...] = ("is_actor_enabled_for_ros", "get_traffic_sign_trigger_volume")
    missing_blueprints = tuple(name for name in LIBRARY if name.endswith(".wide_angle_lens"))
    sync_clients: type[SharedSyncClients | SeparateSyncClients] = SharedSyncClients

    def message(
        self, sensor_type: int, tick_id: int, seconds: float, pose: Array, mount: Array, payload: list[Any]
    ) -> list[Any]:
        """Buffers to send in a row. Only the last of the payload may be large."""
        *small, last = payload
        last = last.reshape(-1).view(np.uint8) if isinstance(last, np.ndarray) else last
        head = b"".join(
            [struct.pack("<QQd", sensor_type, tick_id, seconds), self._place(pose, mount), *small]
        )
        head = struct.pack("<I", len(head) + len(last)) + head
        return [head + bytes(last)] if len(last) < 1 << 16 else [head, last]

    def snapshot(self, world: World, delta_s: float, map_changed: bool) -> list[Any]:
        parts = [struct.pack("<Qdf3iI", world.episode_id, time.monotonic(), delta_s, 0, 0, 0, map_changed)]
        for of in world.actors.values():
            motion = of.velocity.tolist() + of.spin_deg_s.tolist() + of.acceleration.tolist()
            parts += [struct.pack("<IB", of.id, 1), self._pose(of.pose), struct.pack("<9f", *motion)]
            parts.append(self._state(of).ljust(_STATE_BYTES, b"\0"))
        return [b"".join(parts)]

    def _state(self, of: Actor) -> bytes:
        if isinstance(of, Vehicle):
            light = (of.light_state, of.light_id != 0, of.light_id)
            return self._vehicle_control(of) + struct.pack("<fB?IB", of.speed_limit_kmh, *light, 0)
        if isinstance(of, Walker):
            return self._walker_control(of)
        if isinstance(of, TrafficLight):
            times = (of.seconds[GREEN], of.seconds[YELLOW], of.seconds[RED], of.group.elapsed_s)
            return struct.pack(
                "<32s4fI?B", of.opendrive_id.encode(), *times, of.pole_index, of.group.frozen, of.state
            )
        return b""

    def _place(self, pose: Array, mount: Array) -> bytes:
        return _transform(pose)

    def _pose(self, pose: Array) -> bytes:
        return _transform(pose)

    def _vehicle_control(self, of: Vehicle) -> bytes:
        return struct.pack("<3f3?i", *of.pedals[:-1])

    def _walker_control(self, of: Walker) -> bytes:
        return struct.pack("<4f?", *of.direction, of.speed, of.jump)


class AirDialect(Dialect):
    """The wire protocol of CARLA-Air 0.1.7."""

    version = "0000000-sandbox"  # its builds report a git hash, which differs from its module's
    missing_calls = ("is_sensor_enabled_for_ros",)
    missing_blueprints = ()
    sync_clients = SeparateSyncClients

    def _place(self, pose: Array, mount: Array) -> bytes:
        return _transform(pose) + self._pose(mount)

    def _pose(self, pose: Array) -> bytes:
        return _transform(pose) + _quaternion(pose)

    def _vehicle_control(self, of: Vehicle) -> bytes:
        if isinstance(of.command, Ackermann):
            return struct.pack("<B6f", 1, *of.command)
        return struct.pack("<B3f3?ifx", 0, *of.pedals)

    def _walker_control(self, of: Walker) -> bytes:
        return super()._walker_control(of) + struct.pack("<f", of.control_timestamp)


def choose(name: str | None) -> Dialect:
    """Without a name, the dialect of the installed module."""
    is_air = name == "carla-air" if name else hasattr(carla.VehicleControl, "timestamp")
    return AirDialect() if is_air else Dialect()
