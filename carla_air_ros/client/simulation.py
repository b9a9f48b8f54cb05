"""A running simulation, as a client sees it: its vehicles, objects, weather and frames."""

import contextlib
import json
import numbers
from collections.abc import Callable, Iterable
from typing import Any

from carla_air_ros.client.arguments import check_numbers, check_pose
from carla_air_ros.client.control import BridgeControl
from carla_air_ros.client.json_command import send_json
from carla_air_ros.client.lease import Spawned
from carla_air_ros.client.node import AERIAL_NODE, ATTACH_S, DISCOVERY_S, ClientNode, required_type
from carla_air_ros.client.objects import Objects
from carla_air_ros.client.sensor import Sensor, required_sample
from carla_air_ros.client.sensor_owner import SensorOwner, spawn_object, unknown_name
from carla_air_ros.client.traffic_lights import TrafficLight, read_lights, set_lights
from carla_air_ros.client.transforms import TransformListener
from carla_air_ros.client.vehicles import Car, Drone, Entity
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.link.lease import Command
from carla_air_ros.parameters import MAX_SEED
from carla_air_ros.rig import kinds
from carla_air_ros.ros.fields import find_type
from carla_air_ros.ros.frame_lookup import TF_MESSAGE

_NO_WIND = "there is no wind, since the bridge has no aerial node, or that node is not connected to AirSim"


def weather_presets() -> list[str]:
    """The names that `set_weather` takes."""
    import carla  # only here, since nothing else of the client needs the module

    weather = carla.WeatherParameters
    return [name for name in dir(weather) if isinstance(getattr(weather, name), weather)]


class Simulation(BridgeControl):
    """A connection to a running bridge, as `connect` gives it."""

    def __init__(self, node: ClientNode, exit_stack: contextlib.ExitStack, is_own: bool) -> None:
        super().__init__(node, exit_stack, is_own)
        self.world = SensorOwner(self)
        self._entities: dict[str, Entity] = {}
        self._transforms: TransformListener | None = None
        self._objects: Sensor | None = None

    def _enable_sensors(self) -> bool:
        if self.world._keeps_all_on and self._transforms is None and find_type(TF_MESSAGE) is not None:
            self._transforms = TransformListener(self)
        return sum(owner._enable_sensors() for owner in (self.world, *self._entities.values())) > 0

    def _keep_on(self, vehicle: Entity, sensors: Iterable[str] | None) -> None:
        vehicle._keep_on(sensors)
        if sensors is None:
            self.world._keep_on(None)

    def reset(self, seed: int | None = None, *, keep_spawned: bool = False) -> None:
        """Start an episode: put vehicles, walkers, lights and weather back, and remove what was spawned.

        No tick is made. `seed` picks the traffic's choices and the noise. None is the bridge's parameter.
        """
        is_whole = isinstance(seed, numbers.Integral) and not isinstance(seed, bool)
        if seed is not None and not (is_whole and 0 <= seed <= MAX_SEED):
            raise ConfigError(f"the seed must be a whole number from 0 to {MAX_SEED}, not {seed!r}")
        scopes = required_type("simulation_interfaces/srv/ResetSimulation").Request
        scope = scopes.SCOPE_STATE if keep_spawned else scopes.SCOPE_ALL
        self._command(Command.RESET, scope, seed=None if seed is None else int(seed))
        if not keep_spawned:
            self._objects, left = None, self.entity_names()
            for name in self._entities.keys() - left:
                self._entities.pop(name)._on_removed()
        for owner in (self.world, *self._entities.values()):
            owner._on_reset(keep_spawned)
        if not keep_spawned:
            self._lease.spawned.clear()
        if self._transforms is not None:
            self._transforms.on_reset()

    def entity_names(self, pattern: str = "") -> list[str]:
        """The names of the vehicles, walkers, props and drones that a regular expression finds."""
        return list(self.request("get_entities", {"filters": {"filter": pattern}}).entities)

    def car_names(self) -> list[str]:
        """The names of the cars that take commands."""
        described = self.describe()["objects"]
        return sorted(name for name, item in described.items() if item["type"].startswith("vehicle."))

    def drone_names(self) -> list[str]:
        """The names of the drones, the default drone's first."""
        described = self.describe()["objects"]
        if self.has_simulation_interfaces:
            robot = required_type("simulation_interfaces/msg/EntityCategory").CATEGORY_ROBOT
            robots = self.request("get_entities", {"filters": {"categories": [{"category": robot}]}}).entities
            names = [n for n in robots if not described.get(n, {}).get("type", "").startswith("vehicle.")]
        else:
            names = [topic.split("/")[1] for topic in self.node.topics(f"{AERIAL_NODE}/[^/]+/odometry")]
        return sorted(names, key=lambda name: name not in described)

    def _one_of(self, find: Callable[[], list[str]], kind: str, name: str | None) -> str:
        if not (names := self.node.spin_until(find, DISCOVERY_S if self.is_own else ATTACH_S)):
            raise ConfigError(f"the bridge has no {kind}{'' if name is None else f' {name!r}'}")
        if name is not None and not self.node.spin_until(lambda: name in find(), DISCOVERY_S):
            raise unknown_name("the bridge", kind, name, names)
        return name or names[0]

    def car(self, name: str | None = None, *, sensors: Iterable[str] | None = None) -> Car:
        """The car of this name, or the first one.

        `sensors` are the ones to switch on. By default all of the car's sensors, and the world's, run during
        every step.
        """
        name = self._one_of(self.car_names, "car", name)
        if not isinstance(car := self._entities.get(name), Car):
            car = self._entities[name] = Car(self, name)
        elif sensors is None:
            return car
        self._keep_on(car, sensors)
        return car

    def drone(self, name: str | None = None, *, sensors: Iterable[str] | None = None) -> Drone:
        """The drone of this name, or the default drone. `sensors` is as for `car`."""
        name = self._one_of(self.drone_names, "drone", name)
        if not isinstance(drone := self._entities.get(name), Drone):
            drone = self._entities[name] = Drone(self, name, is_default=name == self.drone_names()[0])
        elif sensors is None:
            return drone
        self._keep_on(drone, sensors)
        return drone

    def entity(self, name: str) -> Entity:
        """Any body by its name, to read its pose, teleport it or destroy it."""
        name = self._one_of(self.entity_names, "entity", name)
        return self._entities.setdefault(name, Entity(self, name))

    def spawn(self, blueprint: str, name: str, pose: Pose | None = None, **attributes: object) -> Entity:
        """Spawn a vehicle, walker or prop at a pose in `map`, or at a free spawn point.

        It is destroyed when the connection ends.
        """
        if pose is not None:
            check_pose("spawn", pose)
        if blueprint.startswith(("sensor.", "actor.")):
            raise ConfigError(f"'{blueprint}' is not a body; use add_sensor")
        actor_id = spawn_object(self, blueprint, Spawned(name, None), pose, 0, attributes)
        if name in self._entities:  # of an earlier body
            self._entities[name]._forget()
        entity = self._entities[name] = Entity(self, name, actor_id)
        return entity

    def spawn_car(self, blueprint: str, name: str, pose: Pose | None = None, **attributes: object) -> Car:
        """As `spawn`, for a car that takes commands. Sensors that are added to it run during every step."""
        entity = self.spawn(blueprint, name, pose, **attributes)
        if name not in self.car_names():
            entity.destroy()
            raise ConfigError(
                f"'{blueprint}' with these attributes is not a car that takes commands; use spawn"
            )
        car = self.car(name, sensors=())
        car._keep_on(None)
        return car

    def spawn_drone(self, name: str, pose: Pose, *, sensors: Iterable[str] | None = None) -> Drone:
        """Add a drone at a pose in `map`. This takes two ticks. AirSim cannot remove the drone again."""
        check_pose("spawn_drone", pose)
        resource: dict[str, Any] = {"uri": kinds.DRONE}
        if hasattr(required_type("simulation_interfaces/srv/SpawnEntity").Request, "entity_resource"):
            resource = {"entity_resource": resource}  # from version 2 on
        self.request("spawn_entity", {"name": name, **resource, "initial_pose": {"pose": pose}})
        return self.drone(name, sensors=sensors)

    def objects(self) -> Objects:
        """All vehicles and walkers at the last tick. The sensor for this is spawned if the rig lacks it."""
        self._objects = self._objects or self.world.require_sensor("sensor.pseudo.objects", "objects")
        return required_sample(self._objects)

    @property
    def weather(self) -> dict[str, float]:
        """The fields of CARLA's `WeatherParameters`, as the server reports them."""
        return self.describe()["weather"]

    def set_weather(self, preset: str | None = None, **fields: float) -> None:
        """Set one of CARLA's presets, such as `WetSunset`, and then change the given fields."""
        if preset is not None and preset not in (presets := weather_presets()):
            raise unknown_name("CARLA", "weather preset", preset, presets)
        for name, value in fields.items():
            if name not in (known := self.weather):
                raise unknown_name("CARLA's weather", "field", name, list(known))
            check_numbers("set_weather", value)
        send = self.command_publisher("carla/set_weather", "std_msgs/msg/String")
        if preset is not None:
            send({"data": preset})
        if fields:
            send({"data": json.dumps(self.weather | {name: float(value) for name, value in fields.items()})})

    @property
    def wind(self) -> Vector:
        """The air's velocity in `map` during the coming step."""
        x, y, z = send_json(self.node, f"{AERIAL_NODE}/_get_wind", {}, _NO_WIND)
        return x, y, z

    def set_wind(
        self,
        x_m_s: float,
        y_m_s: float,
        z_m_s: float = 0.0,
        *,
        start_s: float = 0.0,
        duration_s: float | None = None,
    ) -> None:
        """Let the air move with this velocity in `map`, from `start_s` after the last tick.

        With `duration_s` it is a gust, after which the earlier wind blows again. Only drones feel wind.
        """
        command = {"velocity_m_s": (x_m_s, y_m_s, z_m_s), "start_s": start_s, "duration_s": duration_s}
        send_json(self.node, f"{AERIAL_NODE}/_set_wind", command, _NO_WIND)

    def traffic_lights(self) -> list[TrafficLight]:
        """All traffic lights, with their states at the last tick."""
        return read_lights(self.node)

    def set_traffic_lights(
        self, state: str, lights: Iterable[TrafficLight | int] | int | None = None
    ) -> None:
        """Hold one, several or all lights at red, yellow, green or off. The state `cycle` releases them."""
        set_lights(self.node, state, lights)

    def transform(self, target_frame: str, source_frame: str) -> Pose:
        """The pose of `source_frame` in `target_frame` at the last tick, as tf2's `lookup_transform`."""
        self._transforms = self._transforms or TransformListener(self)
        return self._transforms.lookup(target_frame, source_frame)

    def opendrive(self) -> tuple[str, str]:
        """The map's name, and its OpenDRIVE text."""
        info: Any = self.world.sensor("world_info").read()
        return info.map_name, info.opendrive
