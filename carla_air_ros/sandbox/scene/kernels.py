"""The inner loops, compiled. They run without the GIL, so that both servers answer meanwhile."""

import math

import numpy as np
from numba import float32, njit, uint8, uint64

from ..pose import Array

NEAR_M = 0.1
_BAND_ROWS = 16  # this many rows of depth and colour stay in the cache


@njit(cache=True, nogil=True, error_model="numpy")
def project(
    corners: Array, normals: Array, pose: Array, width: int, height: int, focal: float
) -> tuple[Array, Array, Array]:
    """Cull, clip and project quads. For each that is left: its index, outline in pixels, and depth plane.

    An outline has five points, the last ones repeated. A plane is (a, b, c, first row, end row), where
    1 / depth = a u + b v + c.
    """
    faces = np.empty(len(corners), np.int64)
    outlines = np.empty((len(corners), 5, 2))
    planes = np.empty((len(corners), 5))
    local, normal = np.empty((4, 3)), np.empty(3)
    count = 0
    for face in range(len(corners)):
        offset = 0.0
        for k in range(3):
            offset += normals[face, k] * (corners[face, 0, k] - pose[k, 3])
        if offset > -1e-9:
            continue
        for i in range(4):
            x, y = corners[face, i, 0] - pose[0, 3], corners[face, i, 1] - pose[1, 3]
            z = corners[face, i, 2] - pose[2, 3]
            for k in range(3):
                local[i, k] = pose[0, k] * x + pose[1, k] * y + pose[2, k] * z
        points = 0
        left, right, top, bottom = np.inf, -np.inf, np.inf, -np.inf
        for i in range(4):
            j = (i + 1) % 4
            for crossing in range(2):
                if crossing == 0 and local[i, 0] >= NEAR_M:
                    share = 0.0
                elif crossing == 1 and (local[i, 0] >= NEAR_M) != (local[j, 0] >= NEAR_M):
                    share = (NEAR_M - local[i, 0]) / (local[j, 0] - local[i, 0])
                else:
                    continue
                scale = focal / (local[i, 0] + share * (local[j, 0] - local[i, 0]))
                u = width / 2 + scale * (local[i, 1] + share * (local[j, 1] - local[i, 1]))
                v = height / 2 - scale * (local[i, 2] + share * (local[j, 2] - local[i, 2]))
                for slot in range(points, 5):
                    outlines[count, slot, 0], outlines[count, slot, 1] = u, v
                points += 1
                left, right, top, bottom = min(left, u), max(right, u), min(top, v), max(bottom, v)
        if points < 3 or right < 0 or left > width or bottom < 0 or top > height:
            continue
        first, end = math.ceil(max(top, 0.0) - 0.5), math.ceil(min(bottom, height) - 0.5)
        if first >= end:
            continue
        for k in range(3):
            normal[k] = pose[0, k] * normals[face, 0] + pose[1, k] * normals[face, 1]
            normal[k] = (normal[k] + pose[2, k] * normals[face, 2]) / offset
        a, b = normal[1] / focal, -normal[2] / focal
        planes[count, 0], planes[count, 1] = a, b
        planes[count, 2] = normal[0] - a * width / 2 - b * height / 2
        planes[count, 3], planes[count, 4] = first, end
        faces[count] = face
        count += 1
    return faces[:count], outlines[:count], planes[:count]


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def fill(
    outlines: Array, planes: Array, values: Array, sky: Array, width: int, out: Array, near: Array
) -> None:
    """Give each pixel the 32-bit value of the nearest polygon at its centre, or else its row's `sky`.

    `out` is bytes, three or four for each pixel. `near` gets 1 / depth, unless it is empty.
    Indices are unsigned because only then do the loops vectorise.
    """
    height = len(sky)
    band_near = np.empty(_BAND_ROWS * width, np.float32)
    band = np.empty(_BAND_ROWS * width, np.uint32)
    lefts, rights = np.empty(_BAND_ROWS), np.empty(_BAND_ROWS)
    for top in range(0, height, _BAND_ROWS):
        rows = min(_BAND_ROWS, height - top)
        band_near[:] = 0
        for row in range(rows):
            band[row * width : (row + 1) * width] = sky[top + row]
        for polygon in range(len(planes)):
            first, end = max(int(planes[polygon, 3]), top), min(int(planes[polygon, 4]), top + rows)
            if first >= end:
                continue
            for row in range(_BAND_ROWS):
                lefts[row], rights[row] = width, 0.0
            for i in range(5):
                u0, v0 = outlines[polygon, i, 0], outlines[polygon, i, 1]
                u1, v1 = outlines[polygon, (i + 1) % 5, 0], outlines[polygon, (i + 1) % 5, 1]
                if v0 > v1:
                    u0, v0, u1, v1 = u1, v1, u0, v0
                if v0 == v1:
                    continue
                slope = (u1 - u0) / (v1 - v0)
                for row in range(max(first, math.ceil(v0 - 0.5)), min(end, math.ceil(v1 - 0.5))):
                    u = u0 + (row + 0.5 - v0) * slope
                    lefts[row - top], rights[row - top] = min(lefts[row - top], u), max(rights[row - top], u)
            value, step = values[polygon], float32(planes[polygon, 0])
            for row in range(first, end):
                left = math.ceil(max(lefts[row - top], 0.0) - 0.5)
                right = math.ceil(min(rights[row - top], width) - 0.5)
                start = float32(
                    planes[polygon, 0] * (left + 0.5) + planes[polygon, 1] * (row + 0.5) + planes[polygon, 2]
                )
                base = uint64((row - top) * width + left)
                for i in range(right - left):
                    at, nearness = base + uint64(i), start + step * float32(np.int32(i))
                    if nearness > band_near[at]:
                        band_near[at], band[at] = nearness, value
        pixels, base = uint64(rows * width), uint64(top * width)
        if len(out) == 4 * width * height:
            words = out.view(np.uint32)
            for at in range(pixels):
                words[base + at] = band[at]
        else:
            for at in range(pixels):
                byte = uint64(3) * (base + at)
                out[byte] = uint8(band[at])
                out[byte + uint64(1)] = uint8(band[at] >> 8)
                out[byte + uint64(2)] = uint8(band[at] >> 16)
        if len(near):
            for at in range(pixels):
                near[base + at] = band_near[at]


@njit(cache=True, nogil=True, error_model="numpy")
def cast_at_boxes(
    origin: Array, rays: Array, rotation: Array, centres: Array, halves: Array, first_face: int, ranges: Array,
    faces: Array,
) -> None:  # fmt: skip
    """Shorten `ranges` where a ray enters one of a body's boxes, and note the face."""
    starts = np.zeros((len(centres), 3))
    radius = 0.0
    for box in range(len(centres)):
        apart = size = 0.0
        for k in range(3):
            apart += (centres[box, k] - centres[0, k]) ** 2
            size += halves[box, k] ** 2
            for i in range(3):
                starts[box, k] += rotation[i, k] * (origin[i] - centres[box, i])
        radius = max(radius, math.sqrt(apart) + math.sqrt(size))
    x, y, z = centres[0, 0] - origin[0], centres[0, 1] - origin[1], centres[0, 2] - origin[2]
    tangent = x * x + y * y + z * z - radius * radius
    least = math.sqrt(tangent) if tangent > 0 else -np.inf
    for ray in range(len(rays)):
        if rays[ray, 0] * x + rays[ray, 1] * y + rays[ray, 2] * z < least:
            continue  # it misses the sphere around the body
        for box in range(len(centres)):
            enter, leave, face = 0.0, ranges[ray], -1
            for k in (2, 1, 0):
                along = rotation[0, k] * rays[ray, 0] + rotation[1, k] * rays[ray, 1]
                along += rotation[2, k] * rays[ray, 2]
                half, per_metre = math.copysign(halves[box, k], along), 1 / along
                if (-half - starts[box, k]) * per_metre > enter:
                    enter, face = (-half - starts[box, k]) * per_metre, 2 * k + (along < 0)
                leave = min(leave, (half - starts[box, k]) * per_metre)
                if enter >= leave:
                    break
            if face >= 0 and enter < leave:
                ranges[ray], faces[ray] = enter, first_face + 6 * box + face


@njit(cache=True)
def overlaps(solid: Array, others: Array) -> list[tuple[int, float, float, float, float]]:
    """Which upright boxes does one cut into? For each: its index, the shortest way out (unit xyz), and how far.

    A solid is its centre xyz, half sizes xyz, and yaw in radians.
    """
    found = []
    for index in range(len(others)):
        other = others[index]
        x, y, z = solid[0] - other[0], solid[1] - other[1], solid[2] - other[2]
        reach = solid[3] + solid[4] + other[3] + other[4]
        depth = solid[5] + other[5] - abs(z)
        if depth <= 0 or x * x + y * y > reach * reach:
            continue
        way = (0.0, 0.0, math.copysign(1.0, z))
        for angle in (solid[6], solid[6] + math.pi / 2, other[6], other[6] + math.pi / 2):
            apart = x * math.cos(angle) + y * math.sin(angle)
            cut = solid[3] * abs(math.cos(angle - solid[6])) + solid[4] * abs(math.sin(angle - solid[6]))
            cut += other[3] * abs(math.cos(angle - other[6])) + other[4] * abs(math.sin(angle - other[6]))
            if cut - abs(apart) < depth:
                sign = math.copysign(1.0, apart)
                depth, way = cut - abs(apart), (sign * math.cos(angle), sign * math.sin(angle), 0.0)
        if depth > 0:
            found.append((index, way[0], way[1], way[2], depth))
    return found
