"""The topics under `carla/scene`, which every rig has. Nothing is computed while nobody subscribes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from rclpy.serialization import serialize_message
from visualization_msgs.msg import Marker, MarkerArray

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import offset_poses
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.occupancy.publisher import OccupancyPublisher
from carla_air_ros.ground.scene.descriptions import RobotDescriptions, paint_of
from carla_air_ros.ground.scene.town_mesh import BOX_LAYERS, TownMesh
from carla_air_ros.ground.sensors.static_markers import level_boxes, parked_boxes
from carla_air_ros.messages import urdf
from carla_air_ros.messages.markers import LabelPublisher, RepeatingPublisher, marker, replacing_rows
from carla_air_ros.names import MAP
from carla_air_ros.rig.name_table import BRIDGE
from carla_air_ros.rig.reserved_names import SCENE_TOPICS
from carla_air_ros.ros.cdr import Element, Rows
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.publisher import latched_qos

_WALKER_RGB, _LABEL_RGB = (0.85, 0.2, 0.75), (0.2, 0.6, 1.0)
_LAMP_RGBS = {"Red": (1.0, 0.0, 0.0), "Yellow": (1.0, 0.8, 0.0), "Green": (0.0, 1.0, 0.1)}
_DARK_LAMP_RGB, _LAMP_M, _LAMP_HEIGHT_M = (0.2, 0.2, 0.2), 1.4, 4.0


class _Town:
    """The publisher of the town's triangles, which are made between the ticks for the first subscriber."""

    def __init__(self, context: GroundContext, group: EndpointGroup) -> None:
        self._context, self._group = context, group
        self._publisher = RepeatingPublisher(group, "town", latched_qos(1))
        self._is_begun, self._message = False, b""

    def update(self) -> None:
        if self._message:
            self._publisher.update("made", lambda: self._message)
        elif not self._is_begun and self._publisher.publisher.has_subscribers:
            self._is_begun = True
            self._context.ros.work_queue.add_long_job(self._make())

    def _make(self) -> Iterator[None]:
        connection, mesh = self._context.connection, TownMesh()
        yield from mesh.add_roads(connection.map)
        boxes = parked_boxes(connection)
        for class_name in BOX_LAYERS:
            yield
            boxes += level_boxes(connection, (class_name,))
        yield from mesh.add_boxes(boxes)
        self._message = mesh.pack(self._group.frame_id(MAP))


class _Actors:
    """The publisher of solid boxes for the vehicles and walkers that have no URDF."""

    def __init__(self, context: GroundContext, group: EndpointGroup, described: RobotDescriptions) -> None:
        self._context, self._group, self._described = context, group, described
        self._publisher = RepeatingPublisher(group, "actors")
        self._parts: dict[Entity, list[tuple[Element, Vector]]] = {}
        self._laid_out: tuple[int, Rows, list[int], np.ndarray] | None = None

    def update(self) -> None:
        laid_out = self._laid_out
        is_empty = laid_out and laid_out[0] == self._context.entities.version and not laid_out[2]
        self._publisher.update("empty" if is_empty else self._context.tick.id, self._pack)

    def _parts_of(self, body: Entity) -> list[tuple[Element, Vector]]:
        """Each of its markers, with the marker's centre in the body."""
        if body.type_id.startswith("walker."):
            ns, visuals = "Walkers", [urdf.Visual(*body.box, _WALKER_RGB)]
        else:
            ns, visuals = "Vehicles", urdf.car_visuals(body.box, paint_of(body))
        parts = []
        for number, (pose, size_m, rgb, _) in enumerate(visuals):
            fields = {"id": (2 * body.id + number) % 2**31, "scale": size_m, "color": (*rgb, 1.0)}
            cube = marker(self._group.frame_id(MAP), ns=ns, type=Marker.CUBE, **fields)
            parts.append((Element(cube, ("pose",)), pose.position))
        return parts

    def _lay_out(self) -> tuple[int, Rows, list[int], np.ndarray]:
        entities = self._context.entities
        bodies = {
            body: index
            for index, body in enumerate(entities.movers)
            if body is not entities.drone and body not in self._described.cars and body.id in entities.by_id
        }
        self._parts = {body: self._parts.get(body) or self._parts_of(body) for body in bodies}
        parts = [(bodies[body], *part) for body, own in self._parts.items() for part in own]
        rows = replacing_rows(self._group.frame_id(MAP), [element for _, element, _ in parts])
        centres = np.array([centre for *_, centre in parts])
        return entities.version, rows, [index for index, *_ in parts], centres

    def _pack(self) -> bytes:
        if self._laid_out is None or self._laid_out[0] != self._context.entities.version:
            self._laid_out = self._lay_out()
        _, rows, mover_indices, centres = self._laid_out
        motions = self._context.tick.motions(self._context.entities.mover_ids)[mover_indices]
        return rows.pack((), (offset_poses(motions, centres),))


class _TrafficLights:
    """The publisher of a sphere in the light's colour at each head of each traffic light."""

    def __init__(self, context: GroundContext, group: EndpointGroup) -> None:
        self._context, self._group = context, group
        self._publisher = RepeatingPublisher(group, "traffic_lights")
        self._lights: list[Entity] = []
        self._heads: list[list[Vector]] = []  # of the first lights

    def update(self) -> None:
        if not self._publisher.publisher.has_subscribers:
            return
        entities = self._context.entities
        if self._lights != entities.traffic_lights:
            self._lights, self._heads = entities.traffic_lights, []
        if len(self._heads) < len(self._lights):  # one at a time, since each takes a call to the server
            light = self._lights[len(self._heads)]
            boxes = [] if light.actor.is_dormant else light.actor.get_light_boxes()
            above_foot = frames.add(light.pose.position, (0.0, 0.0, _LAMP_HEIGHT_M))
            self._heads.append([convert.vector_of(box.location) for box in boxes] or [above_foot])
        states = tuple(entities.light_states(self._context.tick)[: len(self._heads)])
        self._publisher.update(states, lambda: self._pack(states))

    def _pack(self, states: tuple[Any, ...]) -> bytes:
        lamps = [
            (head, _LAMP_RGBS.get(str(state), _DARK_LAMP_RGB))
            for heads, state in zip(self._heads, states, strict=True)
            for head in heads
        ]
        fields: dict[str, Any] = {
            "points": [head for head, _ in lamps],
            "colors": [(*rgb, 1.0) for _, rgb in lamps],
            "color": (1, 1, 1, 1),
            "scale": (_LAMP_M,) * 3,
        }
        spheres = marker(self._group.frame_id(MAP), ns="TrafficLights", type=Marker.SPHERE_LIST, **fields)
        return serialize_message(MarkerArray(markers=[spheres] if lamps else []))


class ScenePublisher:
    """The publisher of all topics under `carla/scene` and `carla/occupancy`.

    Make it after the rig's objects, which go first.
    """

    def __init__(self, context: GroundContext, described: RobotDescriptions) -> None:
        self._context, self._described = context, described
        self._parts: list[OccupancyPublisher | _Town | _Actors | _TrafficLights] = [
            OccupancyPublisher(context)
        ]
        self._labels: LabelPublisher | None = None
        if not all(context.entities.names.claim_topic(topic, BRIDGE) for topic in SCENE_TOPICS):
            context.ros.log.warn(
                "the topics under carla/scene are left out, because an object of the rig has one of their "
                "names. To see the town in rviz2, give that object another id"
            )
            return
        group = context.ros.group("carla/scene")
        self._parts += [
            _Town(context, group),
            _Actors(context, group, described),
            _TrafficLights(context, group),
        ]
        self._labels = LabelPublisher(group, "labels", _LABEL_RGB)

    def update(self) -> None:
        """Call this after each tick, and often while no ticks are made."""
        for part in self._parts:
            part.update()
        if self._labels:
            self._labels.update(self._context.tick.id, self._car_poses)

    def _car_poses(self) -> dict[str, Pose]:
        tick = self._context.tick
        return {car.path: motion.pose for car in self._described.cars if (motion := tick.motion(car.id))}
