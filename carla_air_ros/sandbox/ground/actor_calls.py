"""CARLA's calls about actors, vehicles and traffic lights. Each method has its call's name."""

import math
from typing import Any

import numpy as np

from ..engine import Engine
from ..options import Refusal
from ..pose import MAX_MAGNITUDE, angles_deg, finite, make_pose
from . import blueprints, cameras, carla_types, ray_sensors, sensor, wide_angle
from .actors import Actor, PhysicsActor, Walker
from .signals import GREEN, RED, YELLOW, TrafficLight
from .vehicle import Vehicle
from .world import Kind

SENSORS: dict[str, type[sensor.Sensor]] = {
    "sensor.camera.rgb": cameras.ColourCamera,
    "sensor.camera.depth": cameras.DepthCamera,
    "sensor.camera.semantic_segmentation": cameras.SemanticCamera,
    "sensor.camera.instance_segmentation": cameras.InstanceCamera,
    "sensor.camera.cosmos_visualization": cameras.CosmosCamera,
    "sensor.camera.normals": cameras.NormalsCamera,
    "sensor.camera.optical_flow": cameras.FlowCamera,
    "sensor.camera.dvs": cameras.EventCamera,
    "sensor.camera.rgb.wide_angle_lens": wide_angle.ColourCamera,
    "sensor.camera.depth.wide_angle_lens": wide_angle.DepthCamera,
    "sensor.camera.normals.wide_angle_lens": wide_angle.NormalsCamera,
    "sensor.camera.instance_segmentation.wide_angle_lens": wide_angle.InstanceCamera,
    "sensor.camera.semantic_segmentation.wide_angle_lens": wide_angle.SemanticCamera,
    "sensor.lidar.ray_cast": ray_sensors.Lidar,
    "sensor.lidar.ray_cast_semantic": ray_sensors.SemanticLidar,
    "sensor.other.radar": ray_sensors.Radar,
    "sensor.other.obstacle": ray_sensors.ObstacleSensor,
    "sensor.other.imu": sensor.Imu,
    "sensor.other.gnss": sensor.Gnss,
    "sensor.other.collision": sensor.CollisionSensor,
}
_RIGID, _SPRING_ARM, _SPRING_ARM_GHOST = 0, 1, 2


def _on_spring_arm(transform: list[Any], attachment: int) -> list[Any]:
    """The pose at which a spring arm rests: the child's rotation counts from the direction to its parent."""
    if attachment not in (_SPRING_ARM, _SPRING_ARM_GHOST):
        raise Refusal(f"the attachment type {attachment} would crash CARLA")
    (x, y, z), angles = finite(transform, 2, 3).tolist()
    pitch, yaw = math.atan2(-z, math.hypot(x, y)), math.atan2(-y, -x) if x or y else 0.0
    end = make_pose((x, y, z + 0.3 * (attachment == _SPRING_ARM)), math.degrees(pitch), math.degrees(yaw))
    return carla_types.transform(end @ make_pose((0, 0, 0), *angles))


class _Calls:
    """The base of a group of RPC calls."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def _find(self, actor_id: int, kind: type[Kind]) -> Kind:
        return self._engine.world.find(actor_id, kind)


class ActorCalls(_Calls):
    """The calls that spawn, destroy, find and move actors."""

    def _describe(self, actor: Actor) -> list[Any]:
        return carla_types.actor(actor, self._engine.streams.port)

    def get_actor_definitions(self) -> list[Any]:
        return carla_types.definitions(self._engine.dialect.missing_blueprints)

    def get_spectator(self) -> list[Any]:
        return self._describe(self._engine.world.spectator)

    def get_actors_by_id(self, ids: list[int]) -> list[Any]:
        actors = self._engine.world.actors
        return [self._describe(actors[actor_id]) for actor_id in ids if actor_id in actors]

    def get_actor_bounding_box(self, actor_id: int) -> list[Any]:
        """An unknown actor gets an empty box. An error would abort a Traffic Manager that lags a tick."""
        actor = self._engine.world.actors.get(actor_id)
        return carla_types.box(actor) if actor else [[0.0] * 3, [0.0] * 3, [0.0] * 3, 0]

    def is_actor_enabled_for_ros(self, actor_id: int) -> bool:
        self._find(actor_id, Actor)
        return False

    def spawn_actor(self, description: list[Any], transform: list[Any]) -> list[Any]:
        return self._spawn(description, transform, None)

    def spawn_actor_with_parent(
        self, description: list[Any], transform: list[Any], parent: int, attachment: int = _RIGID, *_: Any
    ) -> list[Any]:
        if attachment != _RIGID:
            transform = _on_spring_arm(transform, attachment)
        return self._spawn(description, transform, self._find(parent, Actor))

    def _spawn(self, sent: list[Any], transform: list[Any], parent: Actor | None) -> list[Any]:
        engine, description, pose = (
            self._engine,
            carla_types.read_description(sent),
            carla_types.read_transform(transform),
        )
        if description.type_id in engine.dialect.missing_blueprints:
            raise Refusal(f"only the dialect carla-air has the blueprint '{description.type_id}'")
        given = {name: text for name, _, text in description.attributes}
        values = blueprints.read_attributes(description.type_id, given)
        if description.type_id not in SENSORS:
            return self._describe(engine.world.spawn(description, values, pose, parent))
        new = SENSORS[description.type_id](description, values, pose, engine.options.seed)
        new.parent, new.stream_id = parent, engine.streams.open()
        return self._describe(engine.world.add(new))

    def destroy_actor(self, actor_id: int) -> bool:
        actor = self._find(actor_id, Actor)
        if actor.description.type_id not in blueprints.LIBRARY:
            raise Refusal(f"{actor.description.type_id} belongs to the level and cannot be destroyed")
        self._engine.world.destroy(actor)
        self._engine.streams.close(actor.stream_id)
        return True

    def set_actor_transform(self, actor_id: int, transform: list[Any]) -> None:
        actor = self._find(actor_id, Actor)
        actor.mount = carla_types.read_transform(transform)
        if isinstance(actor, PhysicsActor):
            actor.grounded = True  # as a new one: whether it was in the air elsewhere does not matter here

    def set_actor_location(self, actor_id: int, location: list[float]) -> None:
        actor = self._find(actor_id, Actor)
        actor.mount = make_pose(finite(location, 3), *angles_deg(actor.mount))

    def set_actor_target_velocity(self, actor_id: int, velocity: list[float]) -> None:
        mover = self._find(actor_id, PhysicsActor)
        if mover.simulated:
            mover.set_velocity(finite(velocity, 3))

    def set_actor_target_angular_velocity(self, actor_id: int, spin_deg_s: list[float]) -> None:
        mover = self._find(actor_id, PhysicsActor)
        if mover.simulated:
            mover.extra_yaw_rate = math.radians(finite(spin_deg_s, 3)[2])

    def enable_actor_constant_velocity(self, actor_id: int, velocity: list[float]) -> None:
        self._find(actor_id, PhysicsActor).constant_velocity = finite(velocity, 3)

    def disable_actor_constant_velocity(self, actor_id: int) -> None:
        self._find(actor_id, PhysicsActor).constant_velocity = None

    def add_actor_impulse(self, actor_id: int, impulse: list[float]) -> None:
        mover = self._find(actor_id, PhysicsActor)
        if mover.simulated:
            mover.velocity = mover.velocity + finite(impulse, 3) / mover.mass

    def add_actor_force(self, actor_id: int, force: list[float]) -> None:
        mover = self._find(actor_id, PhysicsActor)
        mover.force = mover.force + finite(force, 3)

    def set_actor_simulate_physics(self, actor_id: int, enabled: bool) -> None:
        actor = self._find(actor_id, Actor)
        if isinstance(actor, PhysicsActor) and actor.simulated != enabled:
            actor.simulated, actor.spin_deg_s = enabled, np.zeros(3)
            actor.set_velocity(np.zeros(3))
            if isinstance(actor, Vehicle):
                actor.rebuild()
                if enabled:
                    actor.fit_stock_wheels()

    def set_actor_collisions(self, actor_id: int, enabled: bool) -> None:
        actor = self._find(actor_id, Actor)
        actor.collides = enabled and actor.parts is not None

    def set_actor_enable_gravity(self, actor_id: int, enabled: bool) -> None:
        self._find(actor_id, PhysicsActor).has_gravity = bool(enabled)

    def apply_control_to_walker(self, actor_id: int, control: list[Any]) -> None:
        walker = self._find(actor_id, Walker)
        walker.direction, walker.speed, walker.jump, walker.control_timestamp = (
            carla_types.read_walker_control(control)
        )

    def set_walker_state(self, actor_id: int, transform: list[Any], speed: float) -> None:
        """From the client's walker AI, which moves the walker itself, and says where its feet are."""
        walker = self._find(actor_id, Walker)
        walker.mount = carla_types.read_transform(transform) @ make_pose((0, 0, walker.box_half[2]))
        walker.direction, walker.speed = walker.mount[:3, 0].tolist(), float(finite(speed))


class VehicleCalls(_Calls):
    """The calls that control vehicles and read their physics."""

    def apply_control_to_vehicle(self, actor_id: int, control: list[Any]) -> None:
        self._find(actor_id, Vehicle).command = carla_types.read_pedals(control)

    def apply_ackermann_control_to_vehicle(self, actor_id: int, control: list[Any]) -> None:
        self._find(actor_id, Vehicle).command = carla_types.read_ackermann(control)

    def get_ackermann_controller_settings(self, actor_id: int) -> list[float]:
        return self._find(actor_id, Vehicle).ackermann_gains

    def apply_ackermann_controller_settings(self, actor_id: int, gains: list[float]) -> None:
        self._find(actor_id, Vehicle).ackermann_gains = finite(gains, 6).tolist()

    def set_actor_autopilot(self, actor_id: int, enabled: bool) -> None:
        self._find(actor_id, Vehicle)  # the Traffic Manager, in the client, does the driving

    def open_vehicle_door(self, actor_id: int, door: int) -> None:
        self._find(actor_id, Vehicle)  # as in CARLA, nothing happens to a model without `has_dynamic_doors`

    def close_vehicle_door(self, actor_id: int, door: int) -> None:
        self._find(actor_id, Vehicle)

    def show_vehicle_debug_telemetry(self, actor_id: int, enabled: bool) -> None:
        self._find(actor_id, Vehicle)  # CARLA shows it only in the server's window

    def get_physics_control(self, actor_id: int) -> list[Any]:
        vehicle = self._find(actor_id, Vehicle)
        if vehicle.model.wheels > 4 and not vehicle.simulated:
            raise Refusal("this would crash CARLA: a vehicle with over four wheels has none without physics")
        return carla_types.physics(vehicle)

    def apply_physics_control(self, actor_id: int, control: list[Any]) -> None:
        vehicle = self._find(actor_id, Vehicle)
        vehicle.physics = carla_types.read_physics(control, len(vehicle.kept_wheel_positions))
        vehicle.kept_wheel_positions = np.array([finite(wheel[9], 3) for wheel in control[15]]) / 100
        vehicle.mass = vehicle.physics.mass
        vehicle.rebuild()

    def get_telemetry_data(self, actor_id: int) -> list[Any]:
        return carla_types.telemetry(self._find(actor_id, Vehicle))

    def get_wheel_steer_angle(self, actor_id: int, wheel: int) -> float:
        return math.degrees(self._find(actor_id, Vehicle).front_angles_rad[wheel]) if wheel in (0, 1) else 0.0

    def set_vehicle_light_state(self, actor_id: int, lamps: list[int] | int) -> None:
        self._find(actor_id, Vehicle).lamps = int(finite(lamps).item())

    def get_vehicle_light_state(self, actor_id: int) -> list[int]:
        return [self._find(actor_id, Vehicle).lamps]

    def get_vehicle_light_states(self) -> list[Any]:
        return [[vehicle.id, vehicle.lamps] for vehicle in self._engine.world.all(Vehicle)]


class LightCalls(_Calls):
    """The calls about traffic lights."""

    def set_traffic_light_state(self, actor_id: int, state: int) -> None:
        if state not in range(5):  # CARLA also has "off" and "unknown"
            raise Refusal(f"{state} is no state of a traffic light")
        self._find(actor_id, TrafficLight).state = int(state)

    def set_traffic_light_green_time(self, actor_id: int, seconds: float) -> None:
        self._find(actor_id, TrafficLight).seconds[GREEN] = float(finite(min(seconds, MAX_MAGNITUDE)))

    def set_traffic_light_yellow_time(self, actor_id: int, seconds: float) -> None:
        self._find(actor_id, TrafficLight).seconds[YELLOW] = float(finite(min(seconds, MAX_MAGNITUDE)))

    def set_traffic_light_red_time(self, actor_id: int, seconds: float) -> None:
        self._find(actor_id, TrafficLight).seconds[RED] = float(finite(min(seconds, MAX_MAGNITUDE)))

    def freeze_traffic_light(self, actor_id: int, frozen: bool) -> None:
        """Freezes one junction. The `carla` module never calls this: its `freeze` freezes all lights."""
        self._find(actor_id, TrafficLight).group.frozen = bool(frozen)

    def freeze_all_traffic_lights(self, frozen: bool) -> None:
        for group in self._engine.world.signals.groups.values():
            group.frozen = frozen

    def reset_traffic_light_group(self, actor_id: int) -> None:
        self._find(actor_id, TrafficLight).group.reset()

    def reset_all_traffic_lights(self) -> None:
        for group in self._engine.world.signals.groups.values():
            group.reset()

    def get_group_traffic_lights(self, actor_id: int) -> list[int]:
        return [light.id for light in self._find(actor_id, TrafficLight).group.lights]

    def get_traffic_sign_trigger_volume(self, actor_id: int) -> list[Any]:
        """Anything else gets an empty box, and no error."""
        actor = self._engine.world.actors.get(actor_id)
        if isinstance(actor, TrafficLight):
            return carla_types.box(actor)
        return [[0.0] * 3, [0.0] * 3, [0.0] * 3, actor.id if actor else 0]

    def get_light_boxes(self, actor_id: int) -> list[Any]:
        head = self._find(actor_id, TrafficLight).head
        return [carla_types.world_box(head.pose, head.half)]
