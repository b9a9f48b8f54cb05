"""`carla/debug_marker`: draws a MarkerArray in the simulator's window."""

from collections.abc import Callable, Iterator
from typing import Any

import carla
from visualization_msgs.msg import Marker

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.ground.client import convert
from carla_air_ros.ros.cdr_reader import CdrReader
from carla_air_ros.ros.fields import BadInput, pose_of, seconds_of, vector_of

MAX_SHAPES = 10_000
MAX_BYTES = 16 * 1024 * 1024  # a marker without texts and points has about 260
MAX_WAITING_BYTES = 512 * 1024  # about 22,000 points. A step waits until all markers are drawn.
_TYPES = (Marker.ARROW, Marker.CUBE, Marker.LINE_STRIP, Marker.LINE_LIST, Marker.POINTS)


def draw_markers(debug: Any, require_map: Callable[[Any], None], data: bytes) -> Iterator[None]:
    """Draw all markers of a serialized MarkerArray, or none if one is invalid. This is a long job."""
    starts, shapes = [], 0
    with CdrReader(data, "MarkerArray") as reader:
        for _ in range(reader.count()):
            start, marker = reader.position, reader.message(Marker, "markers.")
            if marker.action == Marker.ADD:
                if (shapes := shapes + (len(marker.points) or 1)) > MAX_SHAPES:
                    raise BadInput(f"it has more than {MAX_SHAPES} shapes")
                require_map(marker.header)
                if marker.type not in _TYPES:
                    raise BadInput(
                        f"type {marker.type} is none of arrow, cube, line strip, line list and points"
                    )
                starts.append(start)
            yield
    # Each marker is read again, since keeping them all would cause long pauses of the garbage collector.
    for reader.position in starts:
        yield from _draw(debug, reader.message(Marker))


def _draw(debug: Any, marker: Any) -> Iterator[None]:
    """Draw one shape at each step."""
    pose, scale, points = pose_of(marker.pose), marker.scale, marker.points
    rgba = (marker.color.r, marker.color.g, marker.color.b, marker.color.a)
    style = {
        "color": carla.Color(*(round(255 * min(max(share, 0), 1)) for share in rgba)),
        "life_time": seconds_of(marker.lifetime) or -1.0,
    }

    def location(point: Any) -> Any:
        x, y, z = map(float, point)
        return convert.to_location(frames.compose(pose, Pose((x, y, z))).position)

    if marker.type == Marker.ARROW:
        is_plain = len(points) < 2
        ends = [frames.ZERO, (scale.x, 0.0, 0.0)] if is_plain else points[:2]
        thickness, head = (scale.y, scale.z) if is_plain else (scale.x, scale.y)
        yield debug.draw_arrow(*map(location, ends), thickness=thickness, arrow_size=head, **style)
    elif marker.type == Marker.CUBE:
        transform, half = convert.to_transform(pose), carla.Vector3D(*vector_of(scale)) / 2
        yield debug.draw_box(carla.BoundingBox(transform.location, half), transform.rotation, **style)
    elif marker.type == Marker.POINTS:
        for point in points:
            yield debug.draw_point(location(point), size=scale.x, **style)
    else:
        stride = 2 if marker.type == Marker.LINE_LIST else 1
        for start, end in zip(points[::stride], points[1::stride], strict=False):
            yield debug.draw_line(location(start), location(end), thickness=scale.x, **style)
