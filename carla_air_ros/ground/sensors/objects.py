"""The pseudo sensors that show all vehicles and walkers: `objects` and `markers`."""

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import ActorPlugin, Entity
from carla_air_ros.ground.sensors.static_markers import parked_markers, scenery_markers
from carla_air_ros.messages.motion import header
from carla_air_ros.names import MAP
from carla_air_ros.rig import kinds
from carla_air_ros.ros.cdr import Element, Rows
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import build
from carla_air_ros.ros.publisher import LazyPublisher, latched_qos

_BOX = _CUBE = _TRACKED = 1
_PEDESTRIAN, _CAR = 4, 6
_CLASS_OF_BASE_TYPE = {"bicycle": 5, "truck": 7, "motorcycle": 8, "bus": 9}
# A marker of an actor that has gone fades by itself.
_MARKER_LIFETIME = (0, 500_000_000)


class ObjectArraySensor(ActorPlugin):
    """A message with an element for each body. Its layout is kept until a body comes or goes."""

    publisher: LazyPublisher
    slots: tuple[str, ...] = ()

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        self.context, self.entity, self.group = context, entity, group
        self._version = -1
        self._elements: dict[Entity, Element] = {}
        self._shown: list[int] = []
        self._rows: Rows | None = None

    def shows(self, body: Entity) -> bool:
        raise NotImplementedError

    def element(self, body: Entity) -> Element:
        raise NotImplementedError

    def lay_out(self, bodies: list[Entity]) -> None:
        """Keep what the columns need of the bodies."""

    def columns(self, tick: Tick, motion: np.ndarray) -> tuple:
        """`motion` has a row for each body: position, orientation, both velocities, acceleration."""
        raise NotImplementedError

    def on_tick(self, tick: Tick) -> None:
        if not self.publisher.has_subscribers:
            return
        entities = self.context.entities
        if self._rows is None or self._version != entities.version:
            self._version = entities.version
            self._shown = [index for index, body in enumerate(entities.movers) if self.shows(body)]
            bodies = [entities.movers[index] for index in self._shown]
            self._elements = {body: self._elements.get(body) or self.element(body) for body in bodies}
            container = self.publisher.type()
            if self.slots:
                container.header.frame_id = self.group.frame_id(MAP)
            self._rows = Rows(container, self.slots, list(self._elements.values()))
            self.lay_out(bodies)
        motion = tick.motions(entities.mover_ids)[self._shown]
        self.publisher.publish_message(self._rows.pack(tick.stamp, self.columns(tick, motion)))


class Objects(ObjectArraySensor):
    slots = ("header.stamp",)

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        super().__init__(context, entity, group)
        self.publisher = group.create_publisher("", "derived_object_msgs/msg/ObjectArray")

    def shows(self, body: Entity) -> bool:
        return body is not self.entity.parent and body.type_id != kinds.DRONE

    def element(self, body: Entity) -> Element:
        vehicle_class = _CLASS_OF_BASE_TYPE.get(body.attributes.get("base_type", "").lower(), _CAR)
        fields = {
            **header(self.group, MAP),
            "id": body.id,
            "detection_level": _TRACKED,
            "object_classified": True,
            "shape": {"type": _BOX, "dimensions": body.box[1]},
            "classification": _PEDESTRIAN if body.type_id.startswith("walker.") else vehicle_class,
            "classification_certainty": 255,
        }
        slots = ("header.stamp", "pose", "twist", "accel.linear", "classification_age")
        return Element(build("derived_object_msgs/Object", fields), slots)

    def lay_out(self, bodies: list[Entity]) -> None:
        self._first_tick_ids = np.array([body.first_tick_id for body in bodies]).reshape(-1, 1)

    def columns(self, tick: Tick, motion: np.ndarray) -> tuple:
        ages = np.maximum(tick.id - self._first_tick_ids, 0)
        return (tick.stamp, motion[:, :7], motion[:, 7:13], motion[:, 13:], ages)


class Markers(ObjectArraySensor):
    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        super().__init__(context, entity, group)
        self.publisher = group.create_publisher("", "visualization_msgs/msg/MarkerArray")
        self._fixed = [
            (group.create_publisher(name, "visualization_msgs/msg/MarkerArray", latched_qos(1)), pack)
            for name, pack in (("static", scenery_markers), ("parked", parked_markers))
        ]

    def poll(self) -> None:
        for publisher, pack in self._fixed:
            if not publisher.sent and publisher.has_subscribers:
                publisher.publish_message(pack(self.context.connection, self.group.frame_id(MAP)))

    def shows(self, body: Entity) -> bool:
        return True

    def element(self, body: Entity) -> Element:
        rgb = (0, 1, 0) if body.is_ego else (0, 0, 1) if body.type_id.startswith("walker.") else (1, 0, 0)
        fields = {
            **header(self.group, MAP),
            "id": body.id,
            "type": _CUBE,
            "scale": body.box[1],
            "color": (1, 0.6, 0, 0.9) if body.type_id == kinds.DRONE else (*rgb, 0.3),
            "lifetime": _MARKER_LIFETIME,
        }
        return Element(build("visualization_msgs/Marker", fields), ("header.stamp", "pose"))

    def lay_out(self, bodies: list[Entity]) -> None:
        x, y, z = np.array([body.box[0].position for body in bodies]).reshape(-1, 3).T
        self._centres = (x, y, z)

    def columns(self, tick: Tick, motion: np.ndarray) -> tuple:
        body = Pose(tuple(motion.T[:3]), tuple(motion.T[3:7]))
        centre = frames.add(body.position, frames.rotate(body.orientation, self._centres))
        return (tick.stamp, np.array((*centre, *body.orientation)).T)
