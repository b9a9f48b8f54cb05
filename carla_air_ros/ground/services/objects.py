"""Upstream's services: `spawn_object`, `destroy_object` and `get_blueprints`."""

import fnmatch
from typing import Any

from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.actor_tracker import ActorTracker
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Origin
from carla_air_ros.names import joined
from carla_air_ros.rig import kinds, objects
from carla_air_ros.rig.objects import ObjectSpec
from carla_air_ros.ros.fields import BadInput, Fields, pose_of


class ObjectServices:
    """The server of ros-bridge's services for spawning and destroying objects."""

    def __init__(self, context: GroundContext, actor_factory: ActorFactory, tracker: ActorTracker) -> None:
        self._context, self._actor_factory, self._tracker = context, actor_factory, tracker
        serve = context.ros.group("carla").create_service
        serve(
            "spawn_object",
            "carla_msgs/srv/SpawnObject",
            self._spawn,
            lambda error: {"id": -1, "error_string": str(error)},
        )
        serve("destroy_object", "carla_msgs/srv/DestroyObject", self._destroy, lambda _: {"success": False})
        serve(
            "get_blueprints", "carla_msgs/srv/GetBlueprints", self._blueprints, lambda _: {"blueprints": []}
        )

    def _spawn(self, request: Any) -> Fields:
        entities = self._context.entities
        self._tracker.update_drones()  # a paused world makes no tick that would
        parent = entities.by_id.get(request.attach_to)
        if request.attach_to and parent is None:
            raise BadInput(f"there is no actor {request.attach_to} to attach to")
        if request.type == kinds.DRONE:
            raise BadInput("a drone is added by the service spawn_entity")
        pose = None if request.random_pose else pose_of(request.transform)
        attributes = {pair.key: pair.value for pair in request.attributes}
        spec = ObjectSpec(request.type, request.id, f"object '{request.id}'", pose, attributes)
        rides = parent is not None and parent.root.type_id == kinds.DRONE
        objects.check(spec, parent.type_id if parent else None, rides)
        path = joined(parent.path if parent else "", spec.name)
        if cause := objects.length_error(path) or self._actor_factory.name_clash(spec.type_id, path, rides):
            raise BadInput(f"{spec.place}: {cause}")
        self._actor_factory.validate(spec)
        return {"id": self._actor_factory.spawn(spec, parent, Origin.SERVICE).id}

    def _destroy(self, request: Any) -> Fields:
        entity = self._context.entities.by_id.get(request.id)
        if entity is None:
            raise BadInput(f"there is no object {request.id}")
        if entity.origin is Origin.FOREIGN:
            raise BadInput(f"the bridge has not spawned the object {request.id}, '{entity.path}'")
        self._actor_factory.remove(entity)
        return {"success": True}

    def _blueprints(self, request: Any) -> Fields:
        pattern = request.filter or "*"
        library = self._context.connection.blueprints
        matches = {blueprint.id for blueprint in library.filter(pattern)}
        matches.update(fnmatch.filter((blueprint.id for blueprint in library), pattern))
        return {"blueprints": sorted({*matches, *kinds.PSEUDO})}
