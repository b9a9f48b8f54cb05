"""What the benchmarks put on the bridge."""

import json
from dataclasses import dataclass, field, replace

from carla_air_ros.resources import config_file

EVERYTHING = r"/(clock|tf|(carla|airsim_node)/(?!_).*(?<!/compressed))"
CLOCK_AND_TF = "/(clock|tf)"
START = {"x": -20, "y": -6.75, "z": 0.0}


@dataclass(frozen=True)
class Load:
    """One run's rig, simulator and readers."""

    objects: list
    topics: str = EVERYTHING  # what the reader reads
    verb: str = "carla_node"
    cars: int = 0  # that another client drives
    settings: dict = field(default_factory=dict)
    sandbox_options: tuple = ("--repeat-frames",)
    commander: str = ""
    stalled_topics: str = ""  # what a second, suspended reader has subscribed to
    parameters: dict = field(default_factory=dict)
    other_bridge: str = ""  # a program that runs in place of this bridge
    bare_client: str = "sensors.py"  # in floors/


def default_rig(**changes):
    objects = json.loads(config_file("default.rig.json").read_text())["objects"]
    objects[-1]["spawn_point"] = START
    return replace(Load(objects), **changes)


def car_with(sensors, **changes):
    car = {"type": "vehicle.tesla.model3", "id": "ego_vehicle", "spawn_point": START, "sensors": sensors}
    return replace(Load([car]), **changes)


def cameras(rgb, *others, **changes):
    lens = {"spawn_point": {"x": 2, "z": 2}, "image_size_x": 1280, "image_size_y": 720}
    kinds = ["rgb"] * rgb + list(others)
    return car_with(
        [{"type": f"sensor.camera.{k}", "id": f"camera{n}", **lens} for n, k in enumerate(kinds)], **changes
    )


def eight_cameras(**changes):
    return cameras(6, "depth", "semantic_segmentation", **changes)


def lidar(times):
    (sensor,) = (sensor for sensor in default_rig().objects[-1]["sensors"] if sensor["id"] == "lidar")
    return car_with([{**sensor, "points_per_second": times * sensor["points_per_second"]}])


def drones(count, image_type=None, **changes):
    captures = [{"ImageType": image_type, "Width": 1280, "Height": 720, "FOV_Degrees": 90}]
    camera = (
        {}
        if image_type is None
        else {"front_center": {"X": 0.2, "Y": 0, "Z": 0, "CaptureSettings": captures}}
    )
    names = ["SimpleFlight", *(f"drone{number}" for number in range(1, count))]
    vehicles = {
        name: {"VehicleType": "SimpleFlight", "X": 2 * n, "Y": 0, "Z": 0, "Cameras": camera}
        for n, name in enumerate(names)
    }
    return replace(
        Load([], verb="bridge", settings={"SimMode": "Multirotor", "Vehicles": vehicles}), **changes
    )


def parked_car(name, number):
    place = {"x": 300 + 8 * (number % 25), "y": 300 + 5 * (number // 25), "z": 0.2}
    return {"type": "vehicle.audi.tt", "id": name, "spawn_point": place}


def ego_vehicles(count):
    """Cars with all their command topics, and an odometry."""
    sensors = [{"type": "sensor.pseudo.odom", "id": "odometry"}]
    return Load([{**parked_car(f"car{n}", n), "sensors": sensors} for n in range(count)], verb="bridge")
