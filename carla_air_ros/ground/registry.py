"""Gives each entity the plugins that publish and subscribe to its topics."""

import importlib
from collections.abc import Callable

from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import ActorPlugin, Entity, Origin
from carla_air_ros.ground.vehicles import walker_ai
from carla_air_ros.ground.vehicles.commands import VehicleCommands, WalkerCommands
from carla_air_ros.ground.vehicles.controls import Controls
from carla_air_ros.ground.vehicles.external_state import ExternalState
from carla_air_ros.ground.vehicles.status import VehicleStatus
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
    is_published = entity.origin is not Origin.FOREIGN or context.parameters.register_all_sensors
    if entity.is_ego and entity.type_id.startswith("vehicle."):
        state = VehicleStatus(entity, group, Controls(context, entity))
        commands = VehicleCommands(context, entity, group, state)
        entity.plugins = [state, commands, ExternalState(context, entity, group, commands), state.controls]
    elif entity.origin is not Origin.FOREIGN and entity.type_id.startswith("vehicle."):
        entity.plugins = [Controls(context, entity)]
    elif entity.is_ego and entity.type_id.startswith("walker."):
        entity.plugins = [WalkerCommands(entity, group)]
    elif entity.type_id == walker_ai.CONTROLLER and entity.origin is Origin.FOREIGN and entity.parent:
        entity.plugins = [walker_ai.WalkerAi(context, entity.parent)]
    elif is_published and entity.type_id in _SENSOR_PLUGINS:
        entity.plugins = [_SENSOR_PLUGINS[entity.type_id](context, entity, group)]
    elif is_published and entity.actor and entity.type_id.startswith("sensor."):
        context.ros.warn(f"{entity.path} gets no topic: the bridge does not know the type {entity.type_id}")
