"""The pseudo sensors that show all vehicles and walkers: `objects` and `markers`."""

import numpy as np
from visualization_msgs.msg import Marker

from carla_air_ros.ground.client.snapshot import Tick, offset_poses
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.sensors.static_markers import parked_markers, scenery_markers
from carla_air_ros.labels.categories import category_of_actor
from carla_air_ros.messages.motion import header
from carla_air_ros.names import MAP
from carla_air_ros.rig import kinds
from carla_air_ros.ros.cdr import Element, Rows
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import build, find_type
from carla_air_ros.ros.publisher import LazyPublisher, latched_qos

_CLASS_OF_BASE_TYPE = {
    "bicycle": "CLASSIFICATION_BIKE",
    "truck": "CLASSIFICATION_TRUCK",
    "motorcycle": "CLASSIFICATION_MOTORCYCLE",
    "bus": "CLASSIFICATION_OTHER_VEHICLE",
}
# A marker of an actor that has gone fades by itself.
_MARKER_LIFETIME = {"nanosec": 500_000_000}


class _BodyArraySensor(ActorPlugin):
    """A pseudo sensor whose message has one element per body.

    The packed layout of the message is reused until a body appears or disappears.
    """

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

    def on_bodies_changed(self, bodies: list[Entity]) -> None:
        """Store what `columns` needs to know about the bodies."""

    def columns(self, tick: Tick, motion: np.ndarray) -> tuple:
        """The values of the elements' changing fields, one array per field.

        `motion` has one row per body: position, orientation, linear and angular velocity, acceleration.
        """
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
            self.on_bodies_changed(bodies)
        columns = self.columns(tick, tick.motions(entities.mover_ids)[self._shown]) if self._shown else ()
        stamp = tick.stamp if self.slots else ()  # a `MarkerArray` has no header
        self.publisher.publish_message(self._rows.pack(stamp, columns))


class Objects(_BodyArraySensor):
    """Publishes all vehicles and walkers except its parent as an `ObjectArray`."""

    slots = ("header.stamp",)

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        super().__init__(context, entity, group)
        self.publisher = group.create_publisher("", "derived_object_msgs/msg/ObjectArray")

    def shows(self, body: Entity) -> bool:
        return body is not self.entity.parent and body.type_id != kinds.DRONE

    def element(self, body: Entity) -> Element:
        message = find_type("derived_object_msgs/Object")
        class_name = _CLASS_OF_BASE_TYPE.get(
            body.attributes.get("base_type", "").lower(), "CLASSIFICATION_CAR"
        )
        if body.type_id.startswith("walker."):
            class_name = "CLASSIFICATION_PEDESTRIAN"
        fields = {
            **header(self.group, MAP),
            "id": body.id,
            "detection_level": message.OBJECT_TRACKED,
            "object_classified": True,
            "shape": {"type": find_type("shape_msgs/SolidPrimitive").BOX, "dimensions": body.box[1]},
            "classification": getattr(message, class_name),
            "classification_certainty": 255,
        }
        slots = ("header.stamp", "pose", "twist", "accel.linear", "classification_age")
        return Element(build("derived_object_msgs/Object", fields), slots)

    def on_bodies_changed(self, bodies: list[Entity]) -> None:
        self._first_tick_ids = np.array([body.first_tick_id for body in bodies]).reshape(-1, 1)

    def columns(self, tick: Tick, motion: np.ndarray) -> tuple:
        ages = np.maximum(tick.id - self._first_tick_ids, 0)
        return (tick.stamp, motion[:, :7], motion[:, 7:13], motion[:, 13:], ages)


class Markers(_BodyArraySensor):
    """Publishes a box marker for each body, and the town's own markers on request."""

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        super().__init__(context, entity, group)
        self.publisher = group.create_publisher("", "visualization_msgs/msg/MarkerArray")
        self._latched = [
            (group.create_publisher(name, "visualization_msgs/msg/MarkerArray", latched_qos(1)), pack)
            for name, pack in (("static", scenery_markers), ("parked", parked_markers))
        ]

    def poll(self) -> None:
        for publisher, pack in self._latched:
            if not publisher.sent and publisher.has_subscribers:
                publisher.publish_message(pack(self.context.connection, self.group.frame_id(MAP)))

    def shows(self, body: Entity) -> bool:
        return True

    def element(self, body: Entity) -> Element:
        rgb = (0, 1, 0) if body.is_ego else (0, 0, 1) if body.type_id.startswith("walker.") else (1, 0, 0)
        fields = {
            **header(self.group, MAP),
            "id": body.id,
            "type": Marker.CUBE,
            "scale": body.box[1],
            "color": (1, 0.6, 0, 0.9) if body.type_id == kinds.DRONE else (*rgb, 0.3),
            "lifetime": _MARKER_LIFETIME,
            "text": category_of_actor(body.type_id, body.attributes).name.lower(),
        }
        return Element(build("visualization_msgs/Marker", fields), ("header.stamp", "pose"))

    def on_bodies_changed(self, bodies: list[Entity]) -> None:
        self._centres = np.array([body.box[0].position for body in bodies])

    def columns(self, tick: Tick, motion: np.ndarray) -> tuple:
        return (tick.stamp, offset_poses(motion, self._centres))
