"""Which topics each kind of entity gets."""

from collections.abc import Callable

from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import ActorPlugin, Entity, Origin
from carla_air_ros.ground.sensors import camera, events, inertial, lidar, objects, pseudo, radar
from carla_air_ros.ground.vehicles import walker_ai
from carla_air_ros.ground.vehicles.commands import VehicleCommands, WalkerCommands
from carla_air_ros.ground.vehicles.controls import Controls
from carla_air_ros.ground.vehicles.external_state import ExternalState
from carla_air_ros.ground.vehicles.status import VehicleStatus
from carla_air_ros.ros.endpoints import EndpointGroup

# `sensor.pseudo.tf` needs no part: whatever has topics also has its frames.
_PLUGINS: dict[str, Callable[[GroundContext, Entity, EndpointGroup], ActorPlugin]] = {
    "sensor.camera.rgb": camera.Camera,
    "sensor.camera.depth": camera.DepthCamera,
    "sensor.camera.semantic_segmentation": camera.SemanticCamera,
    "sensor.camera.instance_segmentation": camera.LosslessCamera,
    "sensor.camera.normals": camera.LosslessCamera,
    "sensor.camera.optical_flow": camera.FlowCamera,
    "sensor.camera.dvs": camera.EventCamera,
    "sensor.lidar.ray_cast": lidar.Lidar,
    "sensor.lidar.ray_cast_semantic": lidar.SemanticLidar,
    "sensor.other.radar": radar.Radar,
    "sensor.other.imu": inertial.Imu,
    "sensor.other.gnss": inertial.Gnss,
    "sensor.other.collision": events.Collision,
    "sensor.other.lane_invasion": events.LaneInvasion,
    "sensor.other.obstacle": events.Obstacle,
    "actor.pseudo.control": pseudo.Control,
    "sensor.pseudo.odom": pseudo.Odometry,
    "sensor.pseudo.speedometer": pseudo.Speedometer,
    "sensor.pseudo.actor_list": pseudo.ActorList,
    "sensor.pseudo.traffic_lights": pseudo.TrafficLights,
    "sensor.pseudo.opendrive_map": pseudo.OpenDriveMap,
    "sensor.pseudo.objects": objects.Objects,
    "sensor.pseudo.markers": objects.Markers,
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
    elif is_published and entity.type_id in _PLUGINS:
        entity.plugins = [_PLUGINS[entity.type_id](context, entity, group)]
    elif is_published and entity.actor and entity.type_id.startswith("sensor."):
        context.ros.warn(f"{entity.path} gets no topic: the bridge does not know the type {entity.type_id}")
