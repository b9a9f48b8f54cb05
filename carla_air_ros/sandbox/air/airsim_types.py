"""AirSim's RPC structures. AirSim's axes are CARLA's with z pointing down; its Euler angles are CARLA's."""

import math
import struct
from collections.abc import Iterable
from typing import Any

import msgpack
import numpy as np

from ..options import Refusal
from ..pose import Array, angles_deg, finite, make_pose

FLIP_Z = np.array([1.0, 1.0, -1.0])
Struct = dict[str, Any]


def vector(values: Iterable[float]) -> Struct:
    x, y, z = values
    return {"x_val": float(x), "y_val": float(y), "z_val": float(z)}


def read_vector(fields: Struct) -> Array:
    return finite([fields["x_val"], fields["y_val"], fields["z_val"]], 3)


def quaternion(roll: float, pitch: float, yaw: float) -> Struct:
    """AirSim's quaternion for Euler angles in radians."""
    cr, cp, cy = math.cos(roll / 2), math.cos(pitch / 2), math.cos(yaw / 2)
    sr, sp, sy = math.sin(roll / 2), math.sin(pitch / 2), math.sin(yaw / 2)
    axis = (sr * cp * cy - cr * sp * sy, cr * sp * cy + sr * cp * sy, cr * cp * sy - sr * sp * cy)
    return {"w_val": cr * cp * cy + sr * sp * sy, **vector(axis)}


def pose(matrix: Array, origin: Array | float = 0.0) -> Struct:
    """Convert a pose in CARLA's axes to AirSim's structure, in NED relative to `origin`."""
    pitch, yaw, roll = map(math.radians, angles_deg(matrix))
    return {
        "position": vector(((matrix[:3, 3] - origin) * FLIP_Z).tolist()),
        "orientation": quaternion(roll, pitch, yaw),
    }


def read_pose(fields: Struct) -> Array:
    parts = np.array([*read_vector(fields["orientation"]), finite(fields["orientation"]["w_val"])])
    if not parts.any():
        raise Refusal("an orientation of all zeros is no rotation")
    x, y, z, w = parts / np.linalg.norm(parts)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = make_pose(read_vector(fields["position"]) * FLIP_Z)
    matrix[:3, :3] = (np.eye(3) + 2 * w * cross + 2 * cross @ cross) * np.outer(FLIP_Z, FLIP_Z)
    return matrix


def geo_point(fix: tuple[float, float, float]) -> Struct:
    return {"latitude": float(fix[0]), "longitude": float(fix[1]), "altitude": float(fix[2])}


class Packed(list[Any]):
    """A list of buffers that are already msgpack. It lets large values be sent without a loop or a copy."""


def floats(values: Array) -> Packed:
    records = np.empty(values.size, [("marker", "u1"), ("value", ">f4")])
    records["marker"], records["value"] = 0xCA, values.reshape(-1)
    return Packed([struct.pack(">BI", 0xDD, values.size), records.view(np.uint8)])


def binary(data: Array) -> Packed:
    return Packed([struct.pack(">BI", 0xC6, data.size), data.reshape(-1)])


def struct_with(fields: Struct, **large: Packed) -> Packed:
    packer = msgpack.Packer()
    head = packer.pack_map_header(len(fields) + len(large))
    parts = Packed([head + b"".join(packer.pack(key) + packer.pack(value) for key, value in fields.items())])
    for key, (prefix, data) in large.items():
        parts += [packer.pack(key) + prefix, data]
    return parts


def array_of(items: list[Packed]) -> Packed:
    return Packed(
        [msgpack.Packer().pack_array_header(len(items)), *(part for item in items for part in item)]
    )


def reply(request_id: int, error: str | None, result: Any) -> list[Any]:
    if isinstance(result, Packed):
        return [msgpack.packb([1, request_id, None, None])[:-1], *result]
    return [msgpack.packb([1, request_id, error, result])]
