"""Gives each entity the plugins that publish and subscribe to its topics."""

import importlib
from collections.abc import Callable

from carla_air_ros.ground import vehicles
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.rig import kinds
from carla_air_ros.ros.endpoints import EndpointGroup


def _plugin_class(name: str) -> Callable[[GroundContext, Entity, EndpointGroup], ActorPlugin]:
    module, _, class_name = name.rpartition(".")
    return getattr(importlib.import_module(f"carla_air_ros.ground.sensors.{module}"), class_name)


_SENSOR_PLUGINS = {
    kind.type_id: _plugin_class(kind.plugin) for kind in kinds.CARLA_KINDS.values() if kind.plugin
}


def add_plugins(context: GroundContext, entity: Entity) -> None:
    group = entity.group = context.ros.group(f"carla/{entity.path}")
    entity.plugins = vehicles.plugins_for(context, entity, group)
    if entity.origin is Origin.FOREIGN and not context.parameters.register_all_sensors:
        return
    if entity.type_id in _SENSOR_PLUGINS:
        entity.plugins = [_SENSOR_PLUGINS[entity.type_id](context, entity, group)]
    elif entity.actor and entity.type_id.startswith("sensor."):
        context.ros.log.warn(
            f"{entity.path} gets no topic: the bridge does not know the type {entity.type_id}. "
            "docs/add-a-sensor.md shows how to add a type"
        )
