"""Draws the topics under `carla/scene`: the town, the traffic lights, and the actors that have no URDF."""

import itertools
from typing import Any

import numpy as np
from visualization_msgs.msg import Marker

from carla_air_ros.client.node import LATCHED
from carla_air_ros.frames import ZERO, Vector
from carla_air_ros.ros.fields import quaternion_of, vector_of
from carla_air_ros.tools.view.context import ViewContext
from carla_air_ros.tools.view.readers import (
    ACTORS,
    MARKER_ARRAY,
    TOWN,
    TRAFFIC_LIGHTS,
    extent_of_town,
    read_markers,
)
from carla_air_ros.tools.view.stage import node_name, rgb_bytes, wxyz

_CUBE_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_CUBE_SIDES = ((0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3))
_CUBE_FACES = np.array([face for a, b, c, d in _CUBE_SIDES for face in ((a, b, c), (a, c, d))])


def _rgb(marker: Any) -> tuple[float, float, float]:
    return (marker.color.r, marker.color.g, marker.color.b)


class Town:
    """The display of the town's triangles."""

    def __init__(self, context: ViewContext) -> None:
        self._context, self._drawn = context, b""
        self._meshes: list[Any] = []
        self.triangles_in_map = np.zeros((0, 3, 3))
        self.centre_in_map: Vector = ZERO
        self.radius_m = 100.0

    def update(self) -> None:
        data = self._context.subscriptions.newest(TOWN, MARKER_ARRAY, LATCHED)
        if data is not None and data != self._drawn:  # the bridge repeats the message, for rviz2
            with self._context.status.reading(TOWN):
                self._draw([m for m in read_markers(data, Marker.TRIANGLE_LIST) if len(m.points) >= 3])
                self._drawn = data

    def _draw(self, markers: list[Any]) -> None:
        while self._meshes:
            self._meshes.pop().remove()
        parts = [marker.points[: len(marker.points) // 3 * 3] for marker in markers]
        for number, (marker, points) in enumerate(zip(markers, parts, strict=True)):
            faces, colour = np.arange(len(points)).reshape(-1, 3), rgb_bytes(_rgb(marker))
            opacity = marker.color.a if marker.color.a < 1 else None
            self._meshes.append(
                self._context.server.scene.add_mesh_simple(
                    node_name("town", number),
                    points,
                    faces,
                    color=colour,
                    opacity=opacity,
                    flat_shading=True,
                    side="double",
                )
            )
        self.triangles_in_map = np.concatenate([np.zeros((0, 3)), *parts]).reshape(-1, 3, 3)
        if markers:
            self._context.tree.fixed_frame = markers[0].header.frame_id
            least, most = extent_of_town(markers)
            self.centre_in_map = tuple(((least + most) / 2).tolist())
            self.radius_m = max(float((most - least).max()) * 0.6, 20.0)


class Traffic:
    """The display of the traffic lights, and of the boxes of other vehicles and walkers."""

    def __init__(self, context: ViewContext) -> None:
        self._context = context
        self._boxes: Any = None

    def update(self) -> None:
        for topic, kind, draw in (
            (ACTORS, Marker.CUBE, self._draw_actors),
            (TRAFFIC_LIGHTS, Marker.SPHERE_LIST, self._draw_lights),
        ):
            if (data := self._context.subscriptions.newest(topic, MARKER_ARRAY)) is not None:
                with self._context.status.reading(topic):
                    draw(read_markers(data, kind))

    def _draw_actors(self, cubes: list[Any]) -> None:
        if self._boxes is not None and len(self._boxes.batched_positions) != len(cubes):
            self._boxes.remove()
            self._boxes = None
        if not cubes:
            return
        values: dict[str, Any] = {
            "batched_wxyzs": np.array([wxyz(quaternion_of(cube.pose.orientation)) for cube in cubes]),
            "batched_positions": np.array([vector_of(cube.pose.position) for cube in cubes]),
            "batched_scales": np.array([vector_of(cube.scale) for cube in cubes]),
            "batched_colors": rgb_bytes([_rgb(cube) for cube in cubes]),
        }
        if self._boxes is None:
            self._boxes = self._context.server.scene.add_batched_meshes_simple(
                node_name("actors"), _CUBE_CORNERS, _CUBE_FACES, lod="off", flat_shading=True, **values
            )
        for name, value in values.items():
            setattr(self._boxes, name, value)

    def _draw_lights(self, lists: list[Any]) -> None:
        lists = [marker for marker in lists if len(marker.points) == len(marker.colors) > 0]
        points = np.concatenate([np.zeros((0, 3)), *(marker.points for marker in lists)])
        colours = rgb_bytes(np.concatenate([np.zeros((0, 4)), *(marker.colors for marker in lists)]))
        self._context.server.scene.add_point_cloud(
            node_name("traffic_lights"),
            points,
            colours,
            point_size=lists[0].scale.x / 2 if lists else 1.0,  # viser draws about twice this size
            point_shape="circle",
            precision="float32",
        )
