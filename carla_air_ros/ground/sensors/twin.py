"""Sensors that sit at another sensor, and that belong to its plugin. They get no entity."""

import random
from typing import Any

import carla

from carla_air_ros.errors import ConfigError
from carla_air_ros.ground.client import world_changes
from carla_air_ros.ground.client.blueprints import blueprint_for
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.rig.objects import ObjectSpec


def spawn_twin(context: GroundContext, sensor: Entity, spec: ObjectSpec) -> Any:
    connection = context.connection
    blueprint, _ = blueprint_for(spec, connection.blueprints, random.Random(0))
    try:
        actor = connection.world_changes.spawn(blueprint, carla.Transform(), sensor.actor)
    except RuntimeError as error:
        if "time-out" in str(error):
            raise
        raise ConfigError(f"{spec.place}: its {spec.type_id} could not be spawned: {error}") from None
    context.entities.hidden_ids.add(actor.id)
    return actor


def destroy_twin(context: GroundContext, actor: Any) -> None:
    world_changes.destroy(context.connection.client, [actor.id])
    context.connection.world_changes.forget([actor.id])
