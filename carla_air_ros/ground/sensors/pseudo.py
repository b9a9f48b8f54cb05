"""The small pseudo sensors, and the pseudo actor that moves its parent."""

from typing import Any

from rclpy.serialization import serialize_message

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.trigger_volume import trigger_volume
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.messages.motion import OdometryPublisher
from carla_air_ros.names import MAP
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import fill, pose_of, vector_of
from carla_air_ros.ros.publisher import latched_qos


class Odometry(ActorPlugin):
    """Publishes the ground-truth odometry of its parent."""

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        self._body = entity.parent or entity
        self._odometry = OdometryPublisher(group, "", MAP, self._body.link_frame)

    def publish_first(self, tick: Tick) -> None:
        if self._odometry.publisher.has_subscribers and (motion := self._body.carried_motion(tick)):
            self._odometry.publish(tick.stamp, motion)


class Speedometer(ActorPlugin):
    """Publishes the forward speed of its parent."""

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        self._body = entity.parent or entity
        self._publisher = group.create_publisher("", "std_msgs/msg/Float32").with_template({}, ("data",))

    def on_tick(self, tick: Tick) -> None:
        if self._publisher.has_subscribers and (motion := self._body.carried_motion(tick)):
            forward_m_s, _, _ = frames.unrotate(motion.pose.orientation, motion.velocity)
            self._publisher.publish_values(forward_m_s)


class OpenDriveMap(ActorPlugin):
    """Publishes the town's OpenDRIVE text once, latched."""

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        publisher = group.create_publisher("", "std_msgs/msg/String", latched_qos())
        publisher.publish({"data": context.connection.map.to_opendrive()})


class ActorList(ActorPlugin):
    """Publishes the list of all actors at every tick."""

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        self._entities = context.entities
        self._publisher = group.create_publisher("", "carla_msgs/msg/CarlaActorList")
        self._version, self._message = -1, b""

    def on_tick(self, tick: Tick) -> None:
        if not self._publisher.has_subscribers:
            return
        if self._version != self._entities.version:
            actors = [
                {
                    "id": entity.id,
                    "parent_id": entity.parent.id if entity.parent else 0,
                    "type": entity.type_id,
                    "rolename": entity.attributes.get("role_name", "None"),
                }
                for entity in self._entities
                if entity.is_seen
            ]
            self._message = serialize_message(fill(self._publisher.type(), {"actors": actors}))
            self._version = self._entities.version
        self._publisher.publish_message(self._message)


class TrafficLights(ActorPlugin):
    """Publishes the poses and the states of the traffic lights whenever they change."""

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        self._entities = context.entities
        self._info = group.create_publisher("info", "carla_msgs/msg/CarlaTrafficLightInfoList", latched_qos())
        self._status = group.create_publisher(
            "status", "carla_msgs/msg/CarlaTrafficLightStatusList", latched_qos()
        )
        self._lights: list[Entity] = []
        self._states: list[Any] = []

    def on_tick(self, tick: Tick) -> None:
        lights, states = self._entities.traffic_lights, self._entities.light_states(tick)
        if are_new := lights != self._lights:
            self._info.publish({"traffic_lights": [self._describe(light) for light in lights]})
        if are_new or states != self._states:
            self._lights, self._states = lights, states
            pairs = zip(lights, states, strict=True)
            self._status.publish(
                {"traffic_lights": [{"id": e.id, "state": int(state)} for e, state in pairs]}
            )

    @staticmethod
    def _describe(light: Entity) -> dict[str, Any]:
        centre, size = trigger_volume(light.actor, light.pose)
        return {"id": light.id, "transform": light.pose, "trigger_volume": {"center": centre, "size": size}}


class Control(ActorPlugin):
    """Moves its parent on command: a body in `map`, or a sensor relative to that sensor's parent."""

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        self._context, self._target = context, entity.parent or entity
        self._twist: tuple[Vector, Vector] | None = None
        group.subscribe_setpoint(
            "set_transform", "geometry_msgs/msg/Pose", lambda pose: self._move(pose_of(pose))
        )
        group.subscribe_setpoint("set_target_velocity", "geometry_msgs/msg/Twist", self._set_velocity)

    def _move(self, pose: Pose) -> None:
        self._target.move(self._context.tick, pose)

    def _set_velocity(self, twist: Any) -> None:
        target, linear, angular = self._target, vector_of(twist.linear), vector_of(twist.angular)
        if not target.is_body:  # a sensor has no physics, so the bridge moves it at each tick
            self._twist = (linear, angular) if any((*linear, *angular)) else None
        elif not any(plugin.is_overridden for plugin in target.plugins):
            heading = target.motion(self._context.tick).pose.orientation
            target.actor.set_target_velocity(convert.to_vector(frames.rotate(heading, linear)))
            target.actor.set_target_angular_velocity(convert.to_rate_deg_s(frames.rotate(heading, angular)))

    def before_tick(self, last: Tick) -> None:
        if self._twist is not None:
            shift, turn_rad = (frames.scale(rate, last.step_s) for rate in self._twist)
            step = Pose(shift, frames.quaternion_from_rotation_vector(turn_rad))
            self._target.set_mount(frames.compose(self._target.mount, step))

    def reset(self) -> None:
        self._twist = None
        if not self._target.is_body:
            self._move(self._target.pose)
