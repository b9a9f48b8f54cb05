"""What the CARLA paper's learned drivers see, and how their actions become pedals. No ROS."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from carla_air_ros.tasks.driving.pipeline import VehicleControl
from carla_air_ros.tools.lanes.route import Command

if TYPE_CHECKING:
    from carla_air_ros.client import Car, Sensor

COMMANDS = tuple(Command)  # in the order of a one-hot code, and of a network's branches
SPEED_LIMIT_M_S = 30 / 3.6
CAMERA_AHEAD_M, CAMERA_FOV_DEG = 2.4, 100
# The greatest magnitude of each measurement of `Drive-v0`, in m/s, m and N s.
LIMITS = {"speed": 100.0, "distance": 1e4, "damage": 1e7}


class Camera(NamedTuple):
    """A driver's camera. It has the lens, the height and the tilt of the paper's, at the car's nose."""

    name: str
    width_px: int
    height_px: int

    def mount_on(self, car: "Car") -> "Sensor":
        from carla_air_ros.client import mount

        lens = {"image_size_x": self.width_px, "image_size_y": self.height_px, "fov": CAMERA_FOV_DEG}
        return car.require_sensor(
            "sensor.camera.rgb", self.name, mount(CAMERA_AHEAD_M, 0.0, 1.4, 15.0), **lens
        )


IMITATION_CAMERA = Camera("imitation_camera", 200, 88)
REINFORCEMENT_CAMERA = Camera("reinforcement_camera", 84, 84)


def one_hot(command: Command) -> np.ndarray:
    return np.array([command is each for each in COMMANDS], np.float32)


def reinforcement_observation(
    older: np.ndarray,
    newer: np.ndarray,
    speed_m_s: float,
    distance_m: float,
    damage_n_s: float,
    command: Command,
) -> dict[str, np.ndarray]:
    """The observation of `Drive-v0`, from two RGB images and the measurements."""
    measured = zip(LIMITS.items(), (speed_m_s, distance_m, damage_n_s), strict=True)
    return {
        "frames": np.concatenate([older, newer], axis=2),
        **{key: np.array([min(max(value, -most), most)], np.float32) for (key, most), value in measured},
        "command": one_hot(command),
    }


def control_of(steer: float, push: float, speed_m_s: float) -> VehicleControl:
    """The pedals for an action. `push` is the throttle, up to the speed limit, or minus the brake."""
    steer, push = (min(max(float(value), -1.0), 1.0) for value in (steer, push))
    return VehicleControl(max(push, 0.0) * (speed_m_s < SPEED_LIMIT_M_S), steer, max(-push, 0.0))
