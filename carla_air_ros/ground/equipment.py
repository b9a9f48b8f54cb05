"""Which topics each kind of entity gets."""

from collections.abc import Callable

from carla_air_ros.ground import pseudo, scene, walker_ai
from carla_air_ros.ground.controls import Controls
from carla_air_ros.ground.entities import Entity, Origin, Part
from carla_air_ros.ground.external import ExternalState
from carla_air_ros.ground.sensors import camera, events, inertial, lidar, radar
from carla_air_ros.ground.stage import Stage
from carla_air_ros.ground.vehicle_commands import VehicleCommands, WalkerCommands
from carla_air_ros.ground.vehicle_state import VehicleState
from carla_air_ros.messages.hub import Group

# `sensor.pseudo.tf` needs no part: whatever has topics also has its frames.
_PARTS: dict[str, Callable[[Stage, Entity, Group], Part]] = {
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
    "sensor.pseudo.objects": scene.Objects,
    "sensor.pseudo.markers": scene.Markers,
}


def equip(stage: Stage, entity: Entity) -> None:
    group = entity.group = stage.hub.group(f"carla/{entity.path}")
    is_published = entity.origin is not Origin.FOREIGN or stage.parameters.register_all_sensors
    if entity.is_ego and entity.type_id.startswith("vehicle."):
        state = VehicleState(entity, group, Controls(stage, entity))
        commands = VehicleCommands(stage, entity, group, state)
        entity.parts = [state, commands, ExternalState(stage, entity, group, commands), state.controls]
    elif entity.origin is not Origin.FOREIGN and entity.type_id.startswith("vehicle."):
        entity.parts = [Controls(stage, entity)]
    elif entity.is_ego and entity.type_id.startswith("walker."):
        entity.parts = [WalkerCommands(entity, group)]
    elif entity.type_id == walker_ai.CONTROLLER and entity.origin is Origin.FOREIGN and entity.parent:
        entity.parts = [walker_ai.WalkerAi(stage, entity.parent)]
    elif is_published and entity.type_id in _PARTS:
        entity.parts = [_PARTS[entity.type_id](stage, entity, group)]
    elif is_published and entity.actor and entity.type_id.startswith("sensor."):
        stage.hub.warn(f"{entity.path} gets no topic: the bridge does not know the type {entity.type_id}")
