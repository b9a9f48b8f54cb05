"""The cars and drones that carry the sensors: their names, their spawning, and their sensors."""

import argparse
import functools
import itertools
import math
from typing import Any

from carla_air_ros import frames
from carla_air_ros.client import Car, Drone, Entity, Simulation, mount
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.tools.sandbox_setup import QUICK_SETTINGS

CAR_MODEL = "vehicle.lincoln.mkz_2020"
TILT_DEG, FOV_DEG, LIDAR_CHANNELS = 50.0, 100, 64
SIDES_DEG = {"front": 0, "left": 90, "back": 180, "right": -90}
_CAR_LIDAR = {"upper_fov": 2, "lower_fov": -25, "range": 100}
# It looks where the front camera does. Half of a tilted lidar's full turn would go into the sky.
_DRONE_LIDAR = {"upper_fov": 35, "lower_fov": -35, "horizontal_fov": 120}
_LEAST_RANGE_M, _RANGE_PER_HEIGHT = 100, 4
_PARKING_M = 3.0


def _filled_up(found: list[str], count: int, stem: str, taken: list[str]) -> list[str]:
    new = (name for number in itertools.count(2) if (name := f"{stem}_{number}") not in taken)
    return [*found, *itertools.islice(new, count)][:count]


def sandbox_settings(drones: int) -> dict[str, Any]:
    """AirSim's settings with all drones in them. AirSim has a thread for each, but none for an added one."""
    vehicles = {
        name: {"VehicleType": "SimpleFlight", "X": 0, "Y": _PARKING_M * number, "Z": 0}
        for number, name in enumerate(_filled_up(["SimpleFlight"], max(drones, 1), "drone", []))
    }
    return {**QUICK_SETTINGS, "Vehicles": vehicles}


def _put_back_car(car: Car, pose: Pose, had_autopilot: bool) -> None:
    car.set_velocity(0.0)
    car.teleport(pose)
    car.set_autopilot(had_autopilot)


class Agents:
    """The first cars and drones of the world, and new ones where it has too few.

    When the connection ends, the new cars are destroyed, and all others are put back where they were.
    """

    def __init__(self, simulation: Simulation, cars: int, drones: int) -> None:
        """Only choose the names, and change nothing yet."""
        self._simulation, self._taken = simulation, simulation.entity_names()
        self._found_drones = found = simulation.drone_names()
        if drones and not found:
            raise ConfigError("the bridge has no drone, and cannot add the first; add --drones 0")
        self.car_names = _filled_up(simulation.car_names(), cars, "car", self._taken)
        names = _filled_up([*found[:1], *sorted(found[1:])], drones, "drone", self._taken)
        self.drone_names = [*names[:1], *sorted(names[1:])]  # the same order when the new ones exist
        self.cars: list[Car] = []
        self.drones: list[Drone] = []

    @property
    def new_drones(self) -> list[str]:
        return [name for name in self.drone_names if name not in self._found_drones]

    @property
    def bystanders(self) -> list[str]:
        """The bodies that were in the world before, and that no episode moves."""
        drones = self.drone_names or self._found_drones  # a drone is only in the way of other drones
        return [name for name in self._taken if name not in (*self.car_names, *drones)]

    def _parking_place(self) -> Pose:
        """A place beside the default drone, and neither over nor under any drone."""
        simulation = self._simulation
        places = [simulation.drone(name, sensors=()).pose.position for name in simulation.drone_names()]
        row = (frames.add(places[0], (0.0, _PARKING_M * n, 0.0)) for n in itertools.count(1))
        return Pose(next(at for at in row if all(math.dist(at[:2], p[:2]) > _PARKING_M / 2 for p in places)))

    def gather(self) -> None:
        simulation = self._simulation
        for name in self.new_drones:
            simulation.spawn_drone(name, self._parking_place(), sensors=())
        for name in self.drone_names:
            self.drones.append(drone := simulation.drone(name, sensors=()))
            simulation.on_exit(functools.partial(drone.teleport, drone.pose))
        for name in self.car_names:
            if name not in self._taken:
                simulation.spawn(CAR_MODEL, name)
            self.cars.append(car := simulation.car(name, sensors=()))
            if name in self._taken:
                simulation.on_exit(functools.partial(_put_back_car, car, car.pose, car.has_autopilot))

    def equip(self, options: argparse.Namespace) -> str:
        """Spawn the sensors that the agents lack, and give the pattern of their topics."""
        width_px, height_px = options.image_size
        lens = {"image_size_x": width_px, "image_size_y": height_px, "fov": FOV_DEG}
        # A whole sweep at each tick, so that all of its points are of one instant and one pose.
        turns_hz = 1 / self._simulation.step_s
        rays = {"rotation_frequency": turns_hz, "points_per_second": round(options.lidar_points * turns_hz)}
        from_air = {**_DRONE_LIDAR, "range": max(_LEAST_RANGE_M, _RANGE_PER_HEIGHT * options.drone_height)}
        agents: list[Entity] = [*self.cars, *self.drones]
        topics = []
        for agent in agents:
            is_car = isinstance(agent, Car)
            sensors: list[tuple[str, str, Pose, dict[str, Any]]] = []
            for side, yaw_deg in list(SIDES_DEG.items())[: options.cameras]:
                reach_m = 1.0 if yaw_deg % 180 else 2.0
                ahead = mount(x=reach_m, z=2.0) if is_car else mount(x=0.4, z=-0.2, pitch_down_deg=TILT_DEG)
                turn = Pose(orientation=frames.quaternion_from_rpy(0.0, 0.0, math.radians(yaw_deg)))
                sensors.append(("camera.rgb", f"camera_{side}", frames.compose(turn, ahead), lens))
                if options.depth:
                    sensors.append(("camera.depth", f"depth_{side}", frames.compose(turn, ahead), lens))
            pose = mount(z=2.4) if is_car else mount(x=0.3, z=-0.3, pitch_down_deg=TILT_DEG)
            lidar = {"channels": LIDAR_CHANNELS, **rays, **(_CAR_LIDAR if is_car else from_air)}
            sensors.append(("lidar.ray_cast", "lidar_top", pose, {**lidar, "dropoff_general_rate": 0.0}))
            if options.semantic_lidar:
                sensors.append(("lidar.ray_cast_semantic", "semantic_lidar_top", pose, lidar))
            for kind, name, pose, attributes in sensors:
                topics.append(agent.require_sensor(f"sensor.{kind}", name, pose, **attributes).prefix)
        return "|".join(topics)
