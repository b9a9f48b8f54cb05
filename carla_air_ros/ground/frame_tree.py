"""The ground side's frames."""

import math

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.link.protocol import FleetInfo
from carla_air_ros.messages.tf import TfBroadcaster, Transform, body_transforms
from carla_air_ros.messages.urdf import Mount
from carla_air_ros.names import MAP
from carla_air_ros.rig import kinds

# A body that is this far from where its velocity would have taken it was teleported.
JUMP_M = 1.0
MOUNT_TOLERANCE_M, MOUNT_TOLERANCE_RAD = 0.002, 0.001


def _has_frame(entity: Entity) -> bool:
    return entity.actor is not None and bool(
        entity.plugins or entity.origin in (Origin.RIG, Origin.SERVICE) or _has_framed_child(entity)
    )


def _has_framed_child(entity: Entity) -> bool:
    return any(child.actor is None or _has_frame(child) for child in entity.children.values())


def _can_move(sensor: Entity) -> bool:
    is_loose = sensor.is_moved_by_bridge or (sensor.parent is None and sensor.origin is Origin.FOREIGN)
    return is_loose or any(child.type_id == kinds.CONTROL for child in sensor.children.values())


def _mount(entity: Entity, pose: Pose) -> Transform:
    return Transform(entity.parent.link_frame if entity.parent else MAP, entity.link_frame, pose)


class FrameTree:
    """The publisher of the ground node's TF frames: the bodies in `map`, and the sensors on them."""

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        self._tf = TfBroadcaster(context.ros.group())
        self._laid_out_for: tuple[int, FleetInfo] | None = None
        self._bodies: list[Entity] = []
        self._movable: list[Entity] = []
        self._foreign_mounts: list[Entity] = []
        self.poses: dict[str, Pose] = {}  # of the bodies, in `map`
        self.mounts: list[Mount] = []  # replaced whenever the tree is laid out

    def _lay_out(self, fleet: FleetInfo) -> None:
        framed = list(filter(_has_frame, self._context.entities))
        for entity in framed:
            _refuse_clash(entity, fleet, self._context.parameters.objects_definition_file)
        # The aerial node publishes its own drones.
        self._bodies = [e for e in framed if e.is_body and not e.parent and e.name not in fleet.drones]
        mounted = [e for e in framed if e.parent or not e.is_body]
        moved = list(filter(_can_move, mounted))
        fixed = [entity for entity in mounted if entity not in moved]
        # Only the aerial node knows where such a sensor's drone was, so it publishes the mount.
        self._movable = [entity for entity in moved if not entity.is_moved_by_bridge]
        self._foreign_mounts = [entity for entity in fixed if entity.origin is Origin.FOREIGN]
        optical = [
            Transform(e.link_frame, e.path, frames.OPTICAL_IN_LINK) for e in mounted if e.link_frame != e.path
        ]
        static = [*(_mount(entity, entity.pose) for entity in fixed), *optical]
        movable = [_mount(entity, entity.pose) for entity in moved]
        self._tf.set_static(static)
        self.mounts = [*(Mount(*t) for t in static), *(Mount(*t, is_fixed=False) for t in movable)]
        # The moving frames exist whether or not anyone reads `tf`.
        moving = [t for body in self._bodies for t in body_transforms(body.name, Pose())]
        for transform in [*moving, *movable]:
            for frame in (transform.parent, transform.child):
                self._context.ros.frame_names.public(frame)

    def publish(self, tick: Tick, last: Tick) -> None:
        for entity in self._foreign_mounts:
            if (pose := entity.measured_pose(tick)) and not _is_same(pose, entity.pose):
                entity.pose, self._laid_out_for = pose, None
        fleet = self._context.link.fleet_info
        if self._laid_out_for != (self._context.entities.version, fleet):
            self._laid_out_for = (self._context.entities.version, fleet)
            self._lay_out(fleet)
        self.poses = {}
        for body in self._bodies:
            if motion := tick.motion(body.id):
                self.poses[body.name] = motion.pose
                _watch(body, motion, last, tick.seconds - last.seconds)
        if self._tf.moving.has_subscribers:
            transforms = [
                transform for name, pose in self.poses.items() for transform in body_transforms(name, pose)
            ]
            transforms += [_mount(e, pose) for e in self._movable if (pose := e.measured_pose(tick))]
            self._tf.publish(tick.stamp, transforms)


def _is_same(a: Pose, b: Pose) -> bool:
    is_near = math.dist(a.position, b.position) < MOUNT_TOLERANCE_M
    return is_near and frames.angle_between(a.orientation, b.orientation) < MOUNT_TOLERANCE_RAD


def _watch(body: Entity, now: Motion, last: Tick, elapsed_s: float) -> None:
    """Notice a teleport by anyone, and where a body comes to rest from its spawn point above the road."""
    if (before := last.motion(body.id)) is None or body.type_id == kinds.DRONE:
        return
    reach_m = max(math.hypot(*now.velocity), math.hypot(*before.velocity)) * elapsed_s
    if math.dist(now.pose.position, before.pose.position) > reach_m + JUMP_M:
        body.note_teleport(last)
    elif reach_m < 1e-3 and math.dist(now.pose.position[:2], body.pose.position[:2]) < 0.01:
        body.note_resting_height(now.pose.position[2])


def _refuse_clash(entity: Entity, fleet: FleetInfo, file: str) -> None:
    if entity.root.type_id != kinds.DRONE:
        if entity.origin is Origin.RIG and (head := entity.path.partition("/")[0]) in fleet.drones:
            raise ConfigError(
                f"{file}, object '{entity.path}': '{head}' is also the name of one of AirSim's drones. "
                "Choose another id"
            )
    elif entity.origin is Origin.RIG and entity.path in fleet.frames:
        raise ConfigError(
            f"{file}: '{entity.path}' has the name of a sensor in AirSim's settings. Choose another id"
        )
