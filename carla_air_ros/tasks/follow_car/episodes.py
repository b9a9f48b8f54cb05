"""The environment's resets and steps, as a ROS client of the bridge."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client.node import stamp_ns
from carla_air_ros.client.sensors import mount
from carla_air_ros.client.simulation import Simulation
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.tasks.follow_car import rules
from carla_air_ros.tasks.follow_car.traffic import Traffic
from carla_air_ros.tasks.pair import Pair
from carla_air_ros.tasks.roads import Roads, pose_of

CLEARANCE_M, COMPANY_M = 9.0, 30.0
SETTLING_S = 2.5  # a teleport leaves the rotors and the flight controller as they were
IMAGE_WAIT_S = 5.0
_SCOPE_STATE, _SAME_M = 2, 0.25

Observation = dict[str, np.ndarray]


class Episodes:
    def __init__(self, simulation: Simulation, setup: rules.Setup) -> None:
        self._simulation = simulation
        pair = self._pair = Pair(simulation, setup.car, setup.drone)
        topic = pair.equipment.require(pair.car_name, "sensor.pseudo.objects", "objects")
        self._others = Traffic(simulation, topic).latest
        self._starts = [pose_of(w) for w in Roads(simulation.graph).waypoints if not w.is_junction]
        self._images = self._mount_camera(*setup.camera) if setup.camera else None
        self._began_ns, self._homes = 0, np.empty((0, 2))

    def _mount_camera(self, width: int, height: int) -> Any:
        """It looks at the car from the viewpoint."""
        pair, name = self._pair, f"follow_{width}x{height}"
        pose = mount(z=-0.2, pitch_down_deg=math.degrees(math.atan2(rules.ABOVE_M, rules.BEHIND_M)))
        size = {"image_size_x": width, "image_size_y": height}
        topic = pair.equipment.require(pair.drone_name, "sensor.camera.rgb", name, pose, fov=90, **size)
        return pair.follow(f"{topic}/image", "sensor_msgs/msg/Image")

    def _observe(self) -> Observation:
        simulation, images = self._simulation, self._images
        observation = rules.observe(self._pair.drone, self._pair.car, self._others())
        if images is not None:
            # CARLA-Air can drop a frame. The one before then stands in for it.
            simulation.graph.spin_until(lambda: stamp_ns(images[0]) >= simulation.now_ns, IMAGE_WAIT_S)
            bgra = np.frombuffer(images[0].data, np.uint8).reshape(images[0].height, images[0].width, 4)
            observation["camera"] = bgra[..., 2::-1].copy()
        return observation

    def _start(self, chance: np.random.Generator) -> Pose:
        """A free place in a lane, near other traffic if there is any."""
        others, lonely = self._others()[:, :2], None
        # The tick after a reset moves them a little, which must not change what a seed picks.
        if others.shape != self._homes.shape or not np.allclose(others, self._homes, rtol=0, atol=_SAME_M):
            self._homes = others
        for index in chance.permutation(len(self._starts)):
            start = self._starts[index]
            nearest_m = np.hypot(*(self._homes - start.position[:2]).T).min(initial=math.inf)
            if CLEARANCE_M < nearest_m < COMPANY_M:
                return start
            lonely = lonely or (start if nearest_m > CLEARANCE_M else None)
        if lonely is None:
            raise ConfigError("the map has no free place in a lane for the car")
        return lonely

    def reset(self, seed: int) -> tuple[Observation, dict[str, Any]]:
        simulation, pair = self._simulation, self._pair
        simulation.pause()
        simulation.request("reset_simulation", (_SCOPE_STATE,))
        pair.step()
        start = self._start(np.random.default_rng(seed))
        pair.step(math.ceil(SETTLING_S / simulation.step_s))
        simulation.request("reset_simulation", (_SCOPE_STATE,))  # the traffic has moved meanwhile
        simulation.place(pair.car_name, frames.compose(start, Pose((0.0, 0.0, 0.01))))
        simulation.place(pair.drone_name, rules.viewpoint(start))
        pair.step()
        pair.set_autopilot(True)
        self._began_ns = simulation.now_ns
        observation = self._observe()
        return observation, rules.judge(observation, has_collided=False)[2]

    def step(self, velocity_in_map: Vector) -> tuple[Observation, float, bool, dict[str, Any]]:
        pair = self._pair
        pair.fly(velocity_in_map, pair.turn_to_car)
        pair.step()
        observation = self._observe()
        return observation, *rules.judge(observation, pair.collision_after(self._began_ns) is not None)
