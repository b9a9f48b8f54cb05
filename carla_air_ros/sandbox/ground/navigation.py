"""The pavements as a Detour navigation mesh, which the client's walker AI downloads and plans on."""

import struct
import zlib
from functools import lru_cache

import numpy as np

from ..pose import Array
from ..scene.level import Level

_MAX_QUADS = 16000  # a tile numbers its vertices in 16 bits
_WELD_M = 0.1
_WALKABLE, _PAVEMENT = 2, 1
_TWO_TRIANGLES = bytes([0, 1, 2, 0b000101, 0, 2, 3, 0b010100])  # with their outer edges marked


def _polygons(strips: list[Array]) -> tuple[Array, list[list[int]]]:
    """Vertices, and clockwise quads that share them wherever one strip continues another."""
    vertices = np.empty((0, 3))
    quads: list[list[int]] = []
    for strip in strips:
        if len(quads) + len(strip) > _MAX_QUADS:
            break
        numbers = len(vertices) + np.arange(2 * len(strip)).reshape(-1, 2)
        vertices = np.vstack([vertices, strip.reshape(-1, 3)])
        for end in ((0, 0), (0, 1), (-1, 0), (-1, 1)):
            numbers[end] = np.argmax(np.abs(vertices - strip[end]).max(axis=1) < _WELD_M)
        for quad in np.hstack([numbers[:-1], numbers[1:, ::-1]]).tolist():
            (ax, ay, _), (bx, by, _) = vertices[quad[2:]] - vertices[quad[:2]]
            if len(set(quad)) == 4:
                quads.append(quad if ax * by - ay * bx < 0 else quad[::-1])
    return vertices, quads


def _tile(vertices: Array, quads: list[list[int]]) -> bytes:
    count = len(quads)
    edges = [list(zip(quad, quad[1:] + quad[:1], strict=True)) for quad in quads]
    owners = {edge: number for number, own in enumerate(edges, 1) for edge in own}
    counts = (count, len(vertices), 4 * count, count, 0, 2 * count, 0, 0, count)
    bounds = (*vertices.min(axis=0), *vertices.max(axis=0))
    parts = [struct.pack("<4s14i10f", b"VAND", 7, 0, 0, 0, 0, *counts, 1.8, 0.3, 0.3, *bounds, 1.0)]
    parts.append(vertices.astype("<f4").tobytes())
    for quad, own in zip(quads, edges, strict=True):
        neighbours = [owners.get((b, a), 0) for a, b in own]
        parts.append(struct.pack("<I4H4x4H4xHBB", 0, *quad, *neighbours, _WALKABLE, 4, _PAVEMENT))
    parts.append(bytes(12 * 4 * count))  # room for the links, which Detour fills in
    parts += [struct.pack("<IIBBxx", 0, 2 * number, 0, 2) for number in range(count)]
    return b"".join(parts) + _TWO_TRIANGLES * count


@lru_cache(maxsize=1)
def files(level: Level) -> dict[str, bytes]:
    """The mesh by its name, if there are pavements. Clients cache by name for good, so it has a checksum."""
    vertices, quads = _polygons(level.roads.pavements)
    if not quads:
        return {}
    vertices = vertices[:, [0, 2, 1]]  # Detour's y is up
    tile, slots = _tile(vertices, quads), 1 << len(quads).bit_length()
    side = float(np.ptp(vertices, axis=0).max()) + 1
    head = struct.pack("<4s2i5f2i", b"TESM", 1, 1, *vertices.min(axis=0), side, side, 1, slots)
    data = head + struct.pack("<Ii", slots, len(tile)) + tile
    return {f"Sandbox/Nav/{zlib.crc32(data):08x}.bin": data}
