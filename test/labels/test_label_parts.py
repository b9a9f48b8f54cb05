"""The lidar's labels, the categories and the drones' boxes."""

from dataclasses import replace

import numpy as np
import pytest

from carla_air_ros.frames import Pose
from carla_air_ros.labels.categories import category_named, category_of_actor
from carla_air_ros.labels.drones import drone_objects
from carla_air_ros.labels.geometry import boxes_in, rotation_matrices
from carla_air_ros.labels.lidar import points_in_boxes
from carla_air_ros.labels.schema import Category, drone_id
from support.ray_scene import GROUND, Solid, cast, pose_of, table, turn


def test_matrices_and_corners():
    solid = Solid(1, (5, -7, 2), (4, 2, 1), (20, -35, 110))
    objects = table(solid.row())
    assert rotation_matrices(objects["orientation"])[0] == pytest.approx(turn(20, -35, 110))
    assert boxes_in(objects, Pose()).corners()[0, 0b101] == pytest.approx(
        solid.centre + turn(20, -35, 110) @ (2, -1, 0.5)
    )


def test_points_on_a_box_count_and_the_road_under_it_does_not():
    far = np.array([40_000.0, -25_000, 0])  # where float32 is coarse
    cars = [
        Solid(10 + i, (x, y, 0.75), rpy_deg=(0, 0, 50 * i))
        for i, (x, y) in enumerate([(8, 2), (-6, 5), (8, -4)])
    ]
    bodies = [replace(car, centre=(*car.centre[:2], 0.95), size=(4.4, 1.8, 1.1)) for car in cars]
    drone = Solid(20, (8, 2, 1.6), (0.6, 0.6, 0.2))  # on a car's roof
    origin, matrix = (0.5, -0.3, 2.4), turn(10, 20, 130)
    rays = np.random.default_rng(1).normal(size=(60_000, 3)) * (1, 1, 0.2)
    ranges, hits = cast([*bodies, drone, GROUND], origin, rays)
    cloud, hits = (rays * ranges[:, None])[hits >= 0], hits[hits >= 0]
    objects = table(
        *(solid.row() for solid in (*cars, drone, Solid(30, (0, 0, 50)), Solid(31, (np.nan,) * 3)))
    )
    objects["centre"] += far
    xyz = np.vstack([cloud @ matrix, [(np.nan, 0, 0), (np.inf, 0, 0)]]).astype(np.float32)
    counts, rows = points_in_boxes(objects, pose_of(far + origin, matrix), xyz)

    assert rows[-2:].tolist() == [-1, -1]
    is_under_car = (hits == 4) & (np.linalg.norm((cloud + origin - cars[1].centre)[:, :2], axis=1) < 2)
    assert is_under_car.sum() > 10
    is_at_contact = (hits == 3) & (cloud[:, 2] + origin[2] < 1.57)
    assert np.array_equal(rows[:-2][~is_at_contact], np.where(hits == 4, -1, hits)[~is_at_contact])
    assert counts.tolist() == [(number, (rows == row).sum()) for row, number in enumerate((10, 11, 12, 20))]


@pytest.mark.parametrize(("boxes", "points"), [(0, 5), (1, 0), (1, 5)])
def test_a_cloud_that_meets_no_box(boxes, points):
    objects = table(*[Solid(1, (9, 0, 0)).row()] * boxes)
    counts, rows = points_in_boxes(objects, Pose(), np.zeros((points, 3), np.float32))
    assert (len(counts), rows.tolist()) == (0, [-1] * points)


def test_a_drones_box_turns_with_the_drone():
    pose, box = pose_of((1, 2, 3), turn(0, 0, 90)), (Pose((0.1, 0, -0.05)), (0.6, 0.5, 0.2))
    (row,) = drone_objects(["uav2"], [pose], [(4, 5, 6)], box)
    assert (row["id"], row["category"], row["is_approximate"]) == (drone_id("uav2"), Category.DRONE, True)
    assert [*row["centre"], *row["size"], *row["velocity"]] == pytest.approx(
        [1, 2.1, 2.95, 0.6, 0.5, 0.2, 4, 5, 6]
    )


@pytest.mark.parametrize(
    ("type_id", "base_type", "wheels", "name"),
    [
        ("vehicle.mercedes.sprinter", "van", "4", "van"),
        ("vehicle.mitsubishi.fusorosa", "Bus", "4", "bus"),
        ("vehicle.bh.crossbike", "bycicle", "2", "bicycle"),
        ("vehicle.mini.cooper_s", "", "4", "car"),
        ("vehicle.kawasaki.ninja", "", "2", "motorcycle"),
        ("vehicle.custom.tractor", "tractor", "4", "other_vehicle"),
        ("walker.pedestrian.0001", "", "", "walker"),
        ("airsim.drone", "", "", "drone"),
    ],
)
def test_the_category_of_an_actor(type_id, base_type, wheels, name):
    category = category_of_actor(type_id, {"base_type": base_type, "number_of_wheels": wheels})
    assert (category.name.lower(), category_named(name)) == (name, category)
