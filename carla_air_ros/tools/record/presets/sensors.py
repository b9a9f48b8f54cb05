"""The sensors of each preset. The drone's cameras are CARLA's, which see the very tick that the car's do."""

import math
from typing import Any, NamedTuple

from carla_air_ros.client import BEHIND_M, Car, Drone, mount
from carla_air_ros.frames import Pose

RIG, AIR_GROUND, CROSS_VIEW, NAVIGATION = "rig", "air-ground", "cross-view", "navigation"
COOPERATIVE = "cooperative"  # it has sensors of its own, in cooperative/agents.py
JUNCTION, ROUTE = SCENARIOS = ("junction", "route")
CAR_CAMERA = mount(x=2.0, z=2.0)
_AIM_AHEAD_DEG = 3.0  # of the car. More, and it leaves the picture when the drone rears to brake.
_CAMERAS = {"rgb": "rgb", "depth": "depth", "semantic": "semantic_segmentation"}
_LIDAR = {"range": 50, "channels": 32, "points_per_second": 320_000, "upper_fov": 2, "lower_fov": -26.8}
_OTHERS: dict[str, tuple[str, Pose, dict[str, Any]]] = {
    "lidar": ("sensor.lidar.ray_cast", mount(z=2.4), _LIDAR),
    "radar_front": ("sensor.other.radar", CAR_CAMERA, {"vertical_fov": 10}),
    "gnss": ("sensor.other.gnss", mount(x=1.0, z=2.0), {}),
    "imu": ("sensor.other.imu", CAR_CAMERA, {}),
    "collision": ("sensor.other.collision", Pose(), {}),
}


class Preset(NamedTuple):
    """The length, the traffic and the sensors of a preset's recording."""

    ticks: int | None  # None is until the route's end
    traffic: tuple[int, int]  # cars and walkers, with --sandbox
    on_car: tuple[str, ...] = ()
    on_drone: tuple[str, ...] = ()
    of_airsim: tuple[str, ...] = ()


PRESETS = {
    RIG: Preset(100, (0, 0)),
    AIR_GROUND: Preset(1000, (30, 10), (*_CAMERAS, *_OTHERS), ("rgb", "depth"), ("imu", "global_gps")),
    CROSS_VIEW: Preset(500, (30, 10), ("rgb", "semantic"), ("rgb", "depth")),
    NAVIGATION: Preset(None, (0, 10), tuple(_CAMERAS), tuple(_CAMERAS)),
    COOPERATIVE: Preset(200, (20, 12)),
}


def equip(
    preset: Preset, car: Car, drone: Drone, size_px: tuple[int, int], height_m: float, step_s: float
) -> str:
    """Spawns what the car and the drone lack, and gives the pattern of the preset's topics."""
    to_car_deg = math.degrees(math.atan2(height_m, BEHIND_M))
    from_air = mount(x=0.4, z=-0.2, pitch_down_deg=round(to_car_deg - _AIM_AHEAD_DEG))
    lens = {"image_size_x": size_px[0], "image_size_y": size_px[1], "fov": 90}
    topics = [f"airsim_node/{drone.name}/{family}" for family in preset.of_airsim]
    for vehicle, names, view in ((car, preset.on_car, CAR_CAMERA), (drone, preset.on_drone, from_air)):
        for name in names:
            type_id, pose, attributes = _OTHERS.get(name) or (f"sensor.camera.{_CAMERAS[name]}", view, lens)
            if name == "lidar":  # a whole sweep at each tick
                attributes = {**attributes, "rotation_frequency": 1 / (step_s or 0.05)}
            topics.append(vehicle.require_sensor(type_id, name, pose, **attributes).prefix)
    return "|".join(topics)
