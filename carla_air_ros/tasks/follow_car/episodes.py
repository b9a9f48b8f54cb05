"""The environment's car, drone and traffic, as a ROS client of the bridge."""

import math

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import CarAndDrone, Sensor, Simulation, mount, required_rgb, required_sample
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.tasks.follow_car import rules
from carla_air_ros.tools.lanes.network import LaneNetwork

CLEARANCE_M, NEAR_TRAFFIC_M = 9.0, 30.0
SETTLING_S = 2.5  # a teleport leaves the rotors as they were
_SAME_M = 0.25

Observation = dict[str, np.ndarray]


class Episodes:
    """The vehicles and sensors of the episodes: their starts, their commands and what they see."""

    def __init__(
        self, simulation: Simulation, car: str | None, drone: str | None, camera: tuple[int, int] | None
    ) -> None:
        self._simulation = simulation
        vehicles = self._vehicles = CarAndDrone(simulation, car, drone)
        vehicles.car.set_autopilot(False)
        self._objects = vehicles.car.require_sensor("sensor.pseudo.objects", "objects")
        self._objects.enable()
        self._camera = self._mount_camera(*camera) if camera else None
        network = LaneNetwork(*simulation.opendrive())
        self._starts = [point.pose for point in network.start_points if not point.is_in_junction]
        self._began_ns, self._homes = 0, np.empty((0, 2))

    def _mount_camera(self, width: int, height: int) -> Sensor:
        """A camera on the drone that looks at the car from the viewpoint."""
        pose = mount(z=-0.2, pitch_down_deg=math.degrees(math.atan2(rules.ABOVE_M, rules.BEHIND_M)))
        camera = self._vehicles.drone.require_sensor(
            "sensor.camera.rgb",
            f"follow_{width}x{height}",
            pose,
            fov=90,
            image_size_x=width,
            image_size_y=height,
        )
        camera.enable()
        return camera

    def _others(self) -> np.ndarray:
        """A row for each other vehicle and walker: x and y in `map`, and the velocity along both."""
        objects = required_sample(self._objects)
        return np.hstack([objects.positions[:, :2], objects.velocities[:, :2]])

    def state(self) -> Observation:
        """The observation without its image."""
        return rules.observe(self._vehicles.drone_motion, self._vehicles.car_motion, self._others())

    def images(self) -> Observation:
        """If CARLA-Air drops an image, this gives the one before."""
        return {} if self._camera is None else {"camera": required_rgb(self._camera)}

    def _free_place(self, rng: np.random.Generator) -> Pose:
        """A free place in a lane, near other traffic if there is any."""
        others, fallback = self._others()[:, :2], None
        # The tick after a reset moves them a little, which must not change what a seed picks.
        if others.shape != self._homes.shape or not np.allclose(others, self._homes, rtol=0, atol=_SAME_M):
            self._homes = others
        for index in rng.permutation(len(self._starts)):
            start = self._starts[index]
            nearest_m = np.hypot(*(self._homes - start.position[:2]).T).min(initial=math.inf)
            if CLEARANCE_M < nearest_m < NEAR_TRAFFIC_M:
                return start
            fallback = fallback or (start if nearest_m > CLEARANCE_M else None)
        if fallback is None:
            raise ConfigError("the map has no free place in a lane for the car")
        return fallback

    def place_vehicles(self, rng: np.random.Generator, world_seed: int) -> None:
        simulation, car, drone = self._simulation, self._vehicles.car, self._vehicles.drone
        simulation.step()
        start = self._free_place(rng)
        simulation.step(math.ceil(SETTLING_S / simulation.step_s))
        simulation.reset(world_seed, keep_spawned=True)  # the traffic has moved meanwhile
        car.teleport(frames.compose(start, Pose((0.0, 0.0, 0.01))))
        drone.teleport(rules.viewpoint(start))

    def begin(self) -> None:
        """Let the car go, at the first tick after `place_vehicles`."""
        if self._camera is not None and self._camera.read() is None:  # CARLA-Air drops an image now and then
            self._simulation.step()
        self._began_ns = self._simulation.time_ns
        self._vehicles.car.set_autopilot(True)

    def fly(self, velocity_in_map: Vector) -> None:
        self._vehicles.drone.set_velocity(*velocity_in_map, self._vehicles.turn_to_car)

    @property
    def has_collided(self) -> bool:
        return self._vehicles.collision_after(self._began_ns) is not None
