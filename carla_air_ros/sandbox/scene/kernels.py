"""The inner loops, compiled. They run without the GIL, so that both servers answer meanwhile."""

import math

import numpy as np
from numba import njit
from numpy import float32, uint8, uint32, uint64

from ..pose import Array

NEAR_M = 0.1
_BAND_ROWS = 16  # this many rows of depth and colour stay in the cache
_TILE_PX = 16


@njit(cache=True, nogil=True, error_model="numpy")
def project(
    corners: Array, normals: Array, pose: Array, width: int, height: int, focal: float
) -> tuple[Array, Array, Array]:
    """Cull, clip and project quads. For each that is left: its index, outline in pixels, and depth plane.

    An outline has five points, the last ones repeated. A plane is a, b and c of 1 / depth = a u + b v + c,
    then the first and end row, the first and end column, and the greatest and least 1 / depth.
    """
    faces = np.empty(len(corners), np.int64)
    outlines = np.empty((len(corners), 5, 2))
    planes = np.empty((len(corners), 9))
    local, normal = np.empty((4, 3)), np.empty(3)
    count, half_width, half_height = 0, width / 2 / focal, height / 2 / focal
    for face in range(len(corners)):
        offset = 0.0
        for k in range(3):
            offset += normals[face, k] * (corners[face, 0, k] - pose[k, 3])
        if offset > -1e-9:
            continue
        outside = 15  # the sides of the view that every corner so far lies beyond
        for i in range(4):
            x, y = corners[face, i, 0] - pose[0, 3], corners[face, i, 1] - pose[1, 3]
            z = corners[face, i, 2] - pose[2, 3]
            for k in range(3):
                local[i, k] = pose[0, k] * x + pose[1, k] * y + pose[2, k] * z
            across, up = local[i, 0] * half_width, local[i, 0] * half_height
            outside &= (
                (local[i, 1] > across)
                | (local[i, 1] < -across) << 1
                | (local[i, 2] > up) << 2
                | (local[i, 2] < -up) << 3
            )
        if outside:
            continue
        points = 0
        left, right, top, bottom = np.inf, -np.inf, np.inf, -np.inf
        largest, smallest = 0.0, np.inf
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
                largest, smallest = max(largest, scale), min(smallest, scale)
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
        planes[count, 5], planes[count, 6] = max(left, 0.0), min(right, width)
        planes[count, 7], planes[count, 8] = largest / focal, smallest / focal
        faces[count] = face
        count += 1
    return faces[:count], outlines[:count], planes[:count]


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def fill(
    outlines: Array, planes: Array, values: Array, sky: Array, width: int, out: Array, near: Array
) -> None:
    """Give each pixel the 32-bit value of the nearest polygon at its centre, or else its row's `sky`.

    `out` is bytes, three or four for each pixel. `near` gets 1 / depth, unless it is empty.
    Polygons may come in any order, but those that come after what hides them are skipped.
    Indices are unsigned because only then do the loops vectorise.
    """
    height = len(sky)
    band_near = np.empty(_BAND_ROWS * width, np.float32)
    band = np.empty(_BAND_ROWS * width, np.uint32)
    lefts, rights = np.empty(_BAND_ROWS), np.empty(_BAND_ROWS)
    cover = np.empty(
        width // _TILE_PX + 1
    )  # for each tile of the band, a 1 / depth that all its pixels reach
    for top in range(0, height, _BAND_ROWS):
        rows = min(_BAND_ROWS, height - top)
        band_near[:], cover[:] = 0, 0
        for row in range(rows):
            band[row * width : (row + 1) * width] = sky[top + row]
        for polygon in range(len(planes)):
            first, end = max(int(planes[polygon, 3]), top), min(int(planes[polygon, 4]), top + rows)
            if first >= end:
                continue
            a, b, c = planes[polygon, 0], planes[polygon, 1], planes[polygon, 2]
            per_tile, nearest = a * _TILE_PX, planes[polygon, 7]
            peak = c + max(b * first, b * end) + max(per_tile, 0.0)  # of the plane, in tile 0
            low, high = int(planes[polygon, 5]) // _TILE_PX, int(planes[polygon, 6]) // _TILE_PX
            while low <= high and min(peak + per_tile * low, nearest) < cover[low]:
                low += 1
            while low <= high and min(peak + per_tile * high, nearest) < cover[high]:
                high -= 1
            if low > high:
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
            value, step = values[polygon], float32(a)
            start_px, end_px = low * _TILE_PX, min((high + 1) * _TILE_PX, width)
            inner_left, inner_right = 0, width if end - first == rows else 0
            for row in range(first, end):
                left = math.ceil(max(lefts[row - top], start_px) - 0.5)
                right = math.ceil(min(rights[row - top], end_px) - 0.5)
                inner_left, inner_right = max(inner_left, left), min(inner_right, right)
                start = float32(a * (left + 0.5) + b * (row + 0.5) + c)
                base = uint64((row - top) * width + left)
                for i in range(right - left):
                    at, nearness = base + uint64(i), start + step * float32(np.int32(i))
                    # Any plainer choice is compiled to a masked store, which is slow on AMD.
                    wins = nearness > band_near[at]
                    band[at] = band[at] & (value if wins else uint32(0xFFFFFFFF)) | (
                        value if wins else uint32(0)
                    )
                    band_near[at] = max(nearness, band_near[at])
            trough = c + min(b * first, b * end) + min(per_tile, 0.0)
            for tile in range((inner_left + _TILE_PX - 1) // _TILE_PX, inner_right // _TILE_PX):
                cover[tile] = max(cover[tile], trough + per_tile * tile)
        pixels, base = uint64(rows * width), uint64(top * width)
        if len(out) == 4 * width * height:
            words = out.view(np.uint32)
            for n in range(pixels):
                words[base + uint64(n)] = band[n]
        else:
            for n in range(pixels):
                byte = uint64(3) * (base + uint64(n))
                out[byte] = uint8(band[n])
                out[byte + uint64(1)] = uint8(band[n] >> 8)
                out[byte + uint64(2)] = uint8(band[n] >> 16)
        if len(near):
            for n in range(pixels):
                near[base + uint64(n)] = band_near[n]


@njit(inline="always")
def _entry(bounds: Array, box: int, x: float, y: float, z: float) -> tuple[float, float, int]:
    """Where a ray from the origin enters and leaves a box, and by which face. x, y, z are 1 / direction."""
    fx, fy, fz = int(x < 0), int(y < 0), int(z < 0)
    tx, ty, tz = bounds[box, 0, fx] * x, bounds[box, 1, fy] * y, bounds[box, 2, fz] * z
    leave = min(bounds[box, 0, 1 - fx] * x, bounds[box, 1, 1 - fy] * y, bounds[box, 2, 1 - fz] * z)
    enter = max(tx, ty, tz)
    return enter, leave, fx if enter == tx else 2 + fy if enter == ty else 4 + fz


@njit(cache=True, nogil=True, error_model="numpy")
def cast_at_body(
    origin: Array, rays: Array, pose: Array, parts: Array, first_face: int, ranges: Array, faces: Array
) -> None:
    """Shorten `ranges` where a ray enters one of a body's boxes, and note the face."""
    hull = len(parts)
    bounds = np.empty((hull + 1, 3, 2))  # in the body's axes, about the rays' origin; last the box around all
    radius = x = y = z = 0.0
    for k in range(3):
        start = 0.0
        for i in range(3):
            start += pose[i, k] * (origin[i] - pose[i, 3])
        low, high = np.inf, -np.inf
        for box in range(hull):
            bounds[box, k, 0] = parts[box, k] - parts[box, 3 + k] - start
            bounds[box, k, 1] = parts[box, k] + parts[box, 3 + k] - start
            low, high = min(low, bounds[box, k, 0]), max(high, bounds[box, k, 1])
        bounds[hull, k, 0], bounds[hull, k, 1] = low, high
        middle, radius = (low + high) / 2, math.hypot(radius, (high - low) / 2)
        x, y, z = x + pose[0, k] * middle, y + pose[1, k] * middle, z + pose[2, k] * middle
    tangent = x * x + y * y + z * z - radius * radius
    least = math.sqrt(tangent) if tangent > 0 else -np.inf
    for ray in range(len(rays)):
        rx, ry, rz = rays[ray, 0], rays[ray, 1], rays[ray, 2]
        if rx * x + ry * y + rz * z < least:
            continue  # it misses the sphere around the body
        per_x = 1 / (pose[0, 0] * rx + pose[1, 0] * ry + pose[2, 0] * rz)
        per_y = 1 / (pose[0, 1] * rx + pose[1, 1] * ry + pose[2, 1] * rz)
        per_z = 1 / (pose[0, 2] * rx + pose[1, 2] * ry + pose[2, 2] * rz)
        enter, leave, _ = _entry(bounds, hull, per_x, per_y, per_z)
        if enter > leave or leave < 0:
            continue
        for box in range(hull):
            enter, leave, face = _entry(bounds, box, per_x, per_y, per_z)
            if 0 < enter < min(leave, ranges[ray]):
                ranges[ray], faces[ray] = enter, first_face + 6 * box + face


@njit(cache=True)
def overlaps(solid: Array, others: Array) -> list[tuple[int, float, float, float, float]]:
    """The upright boxes that one cuts into: index, shortest way out (unit xyz), and how far that is.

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
