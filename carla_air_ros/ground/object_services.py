"""Upstream's services: `spawn_object`, `destroy_object` and `get_blueprints`."""

import fnmatch
from typing import Any

from carla_air_ros.ground.entities import Origin
from carla_air_ros.ground.population import Population
from carla_air_ros.ground.stage import Stage
from carla_air_ros.messages.fields import BadInput, pose_of
from carla_air_ros.rig import kinds, objects
from carla_air_ros.rig.objects import ObjectSpec


class ObjectServices:
    def __init__(self, stage: Stage, population: Population) -> None:
        self._stage, self._population = stage, population
        serve = stage.hub.group("carla").serve
        serve("spawn_object", "carla_msgs/srv/SpawnObject", self._spawn, lambda error: (-1, str(error)))
        serve("destroy_object", "carla_msgs/srv/DestroyObject", self._destroy, lambda _: (False,))
        serve("get_blueprints", "carla_msgs/srv/GetBlueprints", self._blueprints, lambda _: ([],))

    def _spawn(self, request: Any) -> tuple:
        entities = self._stage.entities
        self._population.name_drone()  # a paused world makes no tick that would
        parent = entities.by_id.get(request.attach_to)
        if request.attach_to and parent is None:
            raise BadInput(f"there is no actor {request.attach_to} to attach to")
        if request.type == kinds.DRONE:
            raise BadInput("a drone is added by the service spawn_entity")
        if parent is None and request.id in self._stage.reserved_names():
            raise BadInput(f"'{request.id}' is the name of a drone, or of a renamed frame")
        pose = None if request.random_pose else pose_of(request.transform)
        attributes = {pair.key: pair.value for pair in request.attributes}
        spec = ObjectSpec(request.type, request.id, f"object '{request.id}'", pose, attributes)
        rides = parent is not None and parent.root.type_id == kinds.DRONE
        objects.check(spec, parent.type_id if parent else None, entities.taken_names(parent), rides)
        self._population.vet(spec)
        return (self._population.spawn(spec, parent, Origin.SERVICE).id,)

    def _destroy(self, request: Any) -> tuple:
        entity = self._stage.entities.by_id.get(request.id)
        if entity is None or entity.origin is Origin.FOREIGN:
            raise BadInput(f"the bridge has not spawned an object {request.id}")
        self._population.remove(entity)
        return (True,)

    def _blueprints(self, request: Any) -> tuple:
        pattern = request.filter or "*"
        library = self._stage.simulator.blueprints
        matches = {blueprint.id for blueprint in library.filter(pattern)}
        matches.update(fnmatch.filter((blueprint.id for blueprint in library), pattern))
        return (sorted({*matches, *kinds.PSEUDO}),)
