"""The environment's resets and steps, as a ROS client of the bridge."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import CarAndDrone, Sensor, Simulation, mount, required_sample
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.tasks.follow_car import rules
from carla_air_ros.tools.lanes.network import LaneNetwork

CLEARANCE_M, NEAR_TRAFFIC_M = 9.0, 30.0
SETTLING_S = 2.5  # a teleport leaves the rotors and the flight controller as they were
_SAME_M = 0.25

Observation = dict[str, np.ndarray]


class Episodes:
    """Resets and steps the world for the environment. It holds the world."""

    def __init__(self, simulation: Simulation, setup: rules.Setup) -> None:
        self._simulation = simulation
        simulation.hold()
        vehicles = self._vehicles = CarAndDrone(simulation, setup.car, setup.drone)
        vehicles.car.set_autopilot(False)
        self._objects = vehicles.car.require_sensor("sensor.pseudo.objects", "objects")
        self._objects.enable()
        self._camera = self._mount_camera(*setup.camera) if setup.camera else None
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

    def _observe(self) -> Observation:
        observation = rules.observe(self._vehicles.drone_motion, self._vehicles.car_motion, self._others())
        if self._camera is not None:  # if CARLA-Air drops an image, `read` gives the one before
            observation["camera"] = required_sample(self._camera)[..., 2::-1].copy()
        return observation

    def _start(self, rng: np.random.Generator) -> Pose:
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

    def reset(self, seed: int) -> tuple[Observation, dict[str, Any]]:
        simulation, car, drone = self._simulation, self._vehicles.car, self._vehicles.drone
        simulation.hold()
        simulation.reset(keep_spawned=True)
        simulation.step()
        start = self._start(np.random.default_rng(seed))
        simulation.step(math.ceil(SETTLING_S / simulation.step_s))
        simulation.reset(keep_spawned=True)  # the traffic has moved meanwhile
        car.teleport(frames.compose(start, Pose((0.0, 0.0, 0.01))))
        drone.teleport(rules.viewpoint(start))
        self._began_ns = simulation.step()
        if self._camera is not None and self._camera.read() is None:  # CARLA-Air drops an image now and then
            self._began_ns = simulation.step()
        car.set_autopilot(True)
        observation = self._observe()
        return observation, rules.evaluate(observation, has_collided=False)[2]

    def step(self, velocity_in_map: Vector) -> tuple[Observation, float, bool, dict[str, Any]]:
        vehicles = self._vehicles
        vehicles.drone.set_velocity(*velocity_in_map, vehicles.turn_to_car)
        self._simulation.step()
        observation = self._observe()
        return observation, *rules.evaluate(observation, vehicles.collision_after(self._began_ns) is not None)
