"""The command and status topics of cars and walkers."""

from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.vehicles import walker_ai
from carla_air_ros.ground.vehicles.commands import VehicleCommands, WalkerCommands
from carla_air_ros.ground.vehicles.controls import Controls
from carla_air_ros.ground.vehicles.external_state import ExternalState
from carla_air_ros.ground.vehicles.status import VehicleStatus
from carla_air_ros.ros.endpoints import EndpointGroup


def plugins_for(context: GroundContext, entity: Entity, group: EndpointGroup) -> list[ActorPlugin]:
    """The plugins of a car, a walker or a walker's AI controller. Any other entity has none here."""
    is_vehicle, is_foreign = entity.type_id.startswith("vehicle."), entity.origin is Origin.FOREIGN
    if is_vehicle and entity.is_ego:
        status = VehicleStatus(entity, group, Controls(context, entity))
        commands = VehicleCommands(context, entity, group, status)
        return [status, commands, ExternalState(context, entity, group, commands), status.controls]
    if is_vehicle and not is_foreign:
        return [Controls(context, entity)]
    if entity.is_ego and entity.type_id.startswith("walker."):
        return [WalkerCommands(context, entity, group)]
    if entity.type_id == walker_ai.CONTROLLER and is_foreign and entity.parent:
        return [walker_ai.WalkerAi(context, entity.parent)]
    return []
