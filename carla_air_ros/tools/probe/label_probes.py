"""What the labels of images and clouds rest on: the classes and ids of vehicles, scenery and drones."""

import collections
import math
from typing import Any

import carla
import numpy as np

from carla_air_ros.tools.probe.fixture import STEP_S, Fixture, transform, xyz
from carla_air_ros.tools.probe.sensor_probes import LENS, bgra, depth_points
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, Skip, at_least, probe

_INSTANCES = "camera.instance_segmentation"
_RIDER, _CAR, _BICYCLE = 13, 14, 19
_MOST_PARKED = 6
_SLACK_M = 0.05


def _tags_and_ids(image: Any) -> tuple[Any, Any]:
    blue, green, red, _ = bgra(image).T
    return red, 256 * blue + green


def _share(is_so: Any) -> float:
    return float(np.mean(is_so)) if len(is_so) else math.nan


@probe(
    "an instance image has the class in red, and a vehicle's actor id in green (low byte) and blue; a rider "
    "has the id of the bike",
    f"Spawned vehicles will lack their 2D boxes and masks, or riders will be left out. {REPORT_IT}",
    car_pixels_with_its_id=at_least(0.9),
    rider_pixels_with_bikes_id=at_least(0.9),
)
def instance_ids(fixture: Fixture) -> Figures:
    car = fixture.car()
    yaw_deg = fixture.site.rotation.yaw
    ahead = xyz(fixture.site.get_forward_vector()) * (car.bounding_box.extent.x + 2)
    bike = fixture.spawn("vehicle.yamaha.yzf", transform(fixture.above_site(0.3) + ahead, yaw=yaw_deg))
    camera = fixture.sensor(_INSTANCES, transform(fixture.above_site(2.7), 0, -90, yaw_deg + 90), **LENS)
    tags, ids = _tags_and_ids(camera.at(fixture.tick()))
    figures = {"car_pixels_with_its_id": _share(ids[tags == _CAR] == car.id & 0xFFFF)}
    camera.actor.set_transform(transform(fixture.above_site(3) + ahead, 0, -90, yaw_deg + 90))
    tags, ids = _tags_and_ids(camera.at(fixture.tick()))
    return figures | {"rider_pixels_with_bikes_id": _share(ids[tags == _RIDER] == bike.id & 0xFFFF)}


@probe(
    "an instance image shows a parked car with the low 16 bits of the actor_id that get_level_bbs gives it",
    "Parked vehicles will be labelled by their depth alone, which is slower, or be marked as ignored. "
    f"{REPORT_IT}",
    share_with_id_of_box=at_least(0.8),
)
def scenery_ids(fixture: Fixture) -> Figures:
    spawned = {actor.id for actor in fixture.world.get_actors().filter("vehicle.*")}
    boxes = [
        box for box in fixture.world.get_level_bbs(carla.CityObjectLabel.Car) if box.actor_id not in spawned
    ]
    if not boxes:
        raise Skip("the town has no parked cars")
    camera = fixture.sensor(_INSTANCES, transform(), image_size_x=16, image_size_y=16, fov=40)
    matches = []
    for box in boxes[:: math.ceil(len(boxes) / _MOST_PARKED)]:
        camera.actor.set_transform(transform(xyz(box.location) + (0, 0, abs(box.extent.z) + 0.5), pitch=-90))
        tags, ids = _tags_and_ids(camera.at(fixture.tick()))
        if (is_vehicle := (tags >= _CAR) & (tags <= _BICYCLE)).any():  # or a roof hides it
            matches.append(box.actor_id & 0xFFFF in ids[is_vehicle])
    return {
        "share_with_id_of_box": _share(matches),
        "most_boxes_of_one_id": max(collections.Counter(box.actor_id for box in boxes).values()),
    }


@probe(
    "depth images and lidars show the drone within its bounding box, and instance images give it no class",
    f"Drones will have no labels, or wrong ones. {REPORT_IT}",
    depth_pixels=at_least(50),
    depth_share_in_box=at_least(0.95),
    width_of_box=(0.7, 1.1),
    share_without_class=at_least(0.9),
    share_with_one_id=at_least(0.9),
    lidar_points=at_least(1),
    lidar_share_in_box=at_least(0.9),
)
def drone_pixels(fixture: Fixture) -> Figures:
    fixture.hover(6)
    # From below, with only the sky behind. The sensors ride along, so that the drone may drift.
    mount, box, drone = transform((0.1, -0.05, -1.4), pitch=90), fixture.drone.bounding_box, fixture.drone
    depth, instance = (fixture.sensor(kind, mount, drone, **LENS) for kind in ("camera.depth", _INSTANCES))
    beams = {
        "upper_fov": 25,
        "lower_fov": -25,
        "points_per_second": 200_000,
        "rotation_frequency": 1 / STEP_S,
    }
    lidar = fixture.sensor("lidar.ray_cast", mount, drone, range=2.5, **beams)
    snapshot, matrix = fixture.tick(), np.array(mount.get_matrix())
    points = depth_points(depth.at(snapshot))
    is_drone = points[:, 0] < 2.5
    seen, hit = (
        in_sensor @ matrix[:3, :3].T + matrix[:3, 3] - xyz(box.location)
        for in_sensor in (
            points[is_drone],
            np.frombuffer(lidar.at(snapshot).raw_data, "<f4").reshape(-1, 4)[:, :3],
        )
    )
    tags, ids = (channel[is_drone] for channel in _tags_and_ids(instance.at(snapshot)))
    its_id = np.bincount(ids.astype(int), minlength=1).argmax()
    half_m = xyz(box.extent)
    return {
        "depth_pixels": len(seen),
        "depth_share_in_box": _share((np.abs(seen) < half_m + _SLACK_M).all(axis=1)),
        "width_of_box": np.abs(seen[:, 1]).max(initial=0) / max(half_m[1], 1e-3),
        "share_without_class": _share(tags == 0),
        "share_with_one_id": _share(ids == its_id),
        "has_actor_id": float(its_id == drone.id & 0xFFFF),
        "lidar_points": len(hit),
        "lidar_share_in_box": _share((np.abs(hit) < half_m + _SLACK_M).all(axis=1)),
    }


PROBES = [instance_ids, scenery_ids, drone_pixels]
