"""The labels of an image, against a ray caster of the tests' own, with a tilted camera and turned boxes."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from carla_air_ros.labels.camera import label_image
from carla_air_ros.labels.schema import IGNORED, Category
from support import ray_scene as scene
from support.ray_scene import GROUND, HEIGHT, SCENERY, WIDTH, K, Shot, Solid, table

NEAR = Solid(0x0312, (9, 1.5, 0.75), rpy_deg=(0, 0, 35))
FAR = Solid(0x1_1203, (15, -1, 0.75), rpy_deg=(2, -3, -70))


def labelled(shot, *rows, own_id=0):
    return label_image(table(*rows), shot.pose, K, shot.bgra, shot.depth, own_id)


def assert_masks(shot, mask, *groups, ignored=()):
    expected = np.zeros_like(mask)
    for value, group in [*enumerate(groups, 1), *([(IGNORED, ignored)] if ignored else [])]:
        expected[shot.pixels_of(*group)] = value
    assert mask.dtype == np.uint16
    assert np.array_equal(mask, expected)


def test_only_what_is_visible_has_a_label_with_a_tight_box():
    walker = Solid(77, (7, -2, 0.9), (0.4, 0.5, 1.8), (0, 0, 20), scene.PEDESTRIAN)
    wall, hidden = Solid(5, (20, 8, 3), (0.3, 9, 6), tag=scene.WALL), Solid(8, (25, 10, 0.75))
    behind = Solid(9, (-12, 0, 0.75))
    shot = Shot([GROUND, NEAR, FAR, walker, wall, hidden, behind])
    labels, mask = labelled(
        shot, hidden.row(), FAR.row(), behind.row(), walker.row(Category.WALKER), NEAR.row()
    )
    assert labels["id"].tolist() == [FAR.number, 77, NEAR.number]
    assert labels["category"].tolist() == [Category.CAR, Category.WALKER, Category.CAR]
    assert not labels["is_approximate"].any()
    assert_masks(shot, mask, [FAR], [walker], [NEAR])
    for label, solid in zip(labels, (FAR, walker, NEAR), strict=True):
        rows, columns = np.nonzero(shot.pixels_of(solid))
        assert label["visible_box_px"].tolist() == [min(columns), min(rows), max(columns) + 1, max(rows) + 1]
        assert label["visible_px"] == len(rows)
        assert label["depth_m"] == pytest.approx(
            np.subtract(solid.centre, shot.pose.position) @ shot.matrix[:, 2]
        )


def test_the_projected_box_reaches_out_of_the_image():
    car = Solid(3, (8, -5, 0.75), rpy_deg=(0, 0, 50))
    shot = Shot([GROUND, car, NEAR])
    (cut, whole), _ = labelled(shot, car.row(), NEAR.row())
    arms = np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * car.size @ scene.turn(*car.rpy_deg).T
    u, v, z = K @ ((arms + car.centre - shot.pose.position) @ shot.matrix).T
    left, top, right, bottom = min(u / z), min(v / z), max(u / z), max(v / z)
    assert right > WIDTH + 10 and bottom < HEIGHT
    assert cut["projected_box_px"] == pytest.approx([left, top, right, bottom], abs=1e-3)
    assert cut["truncation"] == pytest.approx((right - WIDTH) / (right - left), abs=1e-5)
    assert (whole["truncation"], whole["visible_share"], cut["visible_share"]) == (0, 1, 1)


def test_a_bus_that_reaches_behind_the_camera():
    bus = Solid(3, (1, 3, 1.6), (14, 2.5, 3.2), (0, 0, -3))
    shot = Shot([GROUND, bus])
    (label,), mask = labelled(shot, bus.row(Category.BUS))
    assert_masks(shot, mask, [bus])
    assert label["projected_box_px"][2] == pytest.approx(label["visible_box_px"][2], abs=1)
    assert label["projected_box_px"][0] < 0 and 0.9 < label["truncation"] < 1
    assert label["visible_share"] == 1


@pytest.mark.parametrize(("wall_y", "wall_top"), [(-1.0, 5), (-0.3, 5), (0.2, 5), (1, 2.1), (1, 2.3)])
def test_the_visible_share_is_near_that_of_a_picture_without_the_wall(wall_y, wall_top):
    wall = Solid(5, (5, wall_y, wall_top / 2), (0.2, 2.5, wall_top), tag=scene.WALL)
    shot = Shot([GROUND, NEAR, wall])
    true_share = shot.pixels_of(NEAR).sum() / Shot([GROUND, NEAR]).pixels_of(NEAR).sum()
    (label,), _ = labelled(shot, NEAR.row())
    assert 0.01 < true_share < 0.9
    assert label["visible_share"] == pytest.approx(true_share, abs=0.07)


def test_a_rider_an_open_door_and_a_part_of_another_class_belong_to_their_vehicle():
    bike = Solid(40, (7, -2, 0.5), (1.7, 0.2, 1.0), (0, 0, 60), scene.BICYCLE)
    rider = replace(bike, centre=(7, -2, 1.3), size=(0.4, 0.5, 0.6), tag=scene.RIDER)
    door = replace(NEAR, centre=(9.8, 0.3, 0.8), size=(0.1, 1.2, 1.0))
    sign = replace(NEAR, centre=(9, 1.5, 1.55), size=(0.8, 0.8, 0.1), tag=scene.OTHER)
    shot = Shot([GROUND, bike, rider, NEAR, door, sign])
    box = replace(bike, centre=(7, -2, 0.8), size=(1.7, 0.6, 1.6))
    labels, mask = labelled(shot, box.row(Category.BICYCLE), NEAR.row())
    assert all(shot.pixels_of(part).sum() > 5 for part in (rider, door, sign))
    assert_masks(shot, mask, [bike, rider], [NEAR, door, sign])
    assert not labels["is_approximate"].any()


def test_a_cars_own_open_door_hides_nothing_of_it():
    door = replace(NEAR, centre=(7.4, -0.5, 1.1), size=(0.1, 1.2, 1.0))
    shot = Shot([GROUND, NEAR, door])
    assert (shot.pixels_of(door) & Shot([GROUND, NEAR]).pixels_of(NEAR)).sum() > 50
    (label,), _ = labelled(shot, NEAR.row())
    assert label["visible_share"] == 1


def test_scenery_with_the_number_of_an_actor_is_not_taken_for_it():
    wall = Solid(NEAR.number, (20, 3, 3), (0.3, 12, 6), tag=scene.WALL)
    prop = Solid(NEAR.number, (5, 1.5, 0.8), (0.4, 0.4, 1.6), tag=scene.OTHER)
    statue = Solid(NEAR.number, (6, 0, 0.9), (0.4, 0.4, 1.8), tag=scene.PEDESTRIAN)
    unknown_car = Solid(NEAR.number + 0x10000, (14, -8, 0.75))
    shot = Shot([GROUND, NEAR, wall, prop, statue, unknown_car])
    _, mask = labelled(shot, NEAR.row())
    assert_masks(shot, mask, [NEAR], ignored=[statue, unknown_car])


@pytest.mark.parametrize("numbers", [(NEAR.number, NEAR.number), (0, 0), (11, 12)])
def test_vehicles_that_share_or_lack_an_id_are_told_apart_by_depth(numbers):
    twin, third = replace(FAR, number=NEAR.number), Solid(99, (9, -4, 0.75))
    shot = Shot([GROUND, NEAR, twin, third])
    ids = [SCENERY + (place << 16) + number for place, number in enumerate(numbers)]
    wheel = replace(NEAR, size=(2, 1.8, 1.5)).row(label_id=ids[0] + (9 << 16))
    labels, mask = labelled(shot, wheel, NEAR.row(label_id=ids[0]), twin.row(label_id=ids[1]), third.row())
    assert_masks(shot, mask, [NEAR], [twin], [third])
    assert labels[["id", "is_approximate"]].tolist() == [(ids[0], True), (ids[1], True), (99, False)]


def test_vehicles_that_share_an_id_but_are_far_apart_in_the_image_have_exact_labels():
    twin = Solid(NEAR.number, (14, -8, 0.75))
    shot = Shot([GROUND, NEAR, twin])
    labels, mask = labelled(shot, NEAR.row(), twin.row(label_id=SCENERY + NEAR.number))
    assert_masks(shot, mask, [NEAR], [twin])
    assert not labels["is_approximate"].any()


def test_bicycles_in_a_rack_keep_their_own_pixels():
    bikes = [
        Solid(7, (5, 0.35 * n, 0.5), (1.6 - 0.01 * n, 0.2, 1), (0, 0, 25), scene.BICYCLE) for n in range(4)
    ]
    shot = Shot([GROUND, *bikes])
    rows = [bike.row(Category.BICYCLE, SCENERY + (n << 16) + 7) for n, bike in enumerate(bikes)]
    _, mask = labelled(shot, *rows)
    for value, bike in enumerate(bikes, 1):
        assert (mask[shot.pixels_of(bike)] == value).mean() > 0.95


def test_a_mesh_without_a_class_that_the_town_lists_as_a_car_gets_no_label():
    shed = replace(NEAR, tag=scene.NONE)
    labels, mask = labelled(Shot([GROUND, shed]), shed.row(label_id=SCENERY + shed.number))
    assert len(labels) == 0
    assert not mask.any()


def test_glass_that_the_depth_image_looks_through_stays_in_the_mask():
    shot = Shot([GROUND, NEAR])
    shot.depth = Shot([GROUND]).depth
    (label,), mask = labelled(shot, NEAR.row())
    assert_masks(shot, mask, [NEAR])
    assert label["visible_share"] == 1


@pytest.mark.parametrize("ground", [GROUND, replace(GROUND, number=700, tag=scene.NONE)])
def test_drones_are_found_by_depth_without_the_ground_under_them(ground):
    landed = Solid(0x7001, (3, 0.2, 0.06), (0.5, 0.4, 0.12), (0, 0, 25), scene.NONE)
    flying = Solid(0x7002, (3, -0.5, 0.3), (0.5, 0.4, 0.1), (10, -15, 70), scene.NONE)
    hidden, wall = replace(flying, centre=(5, 1, 0.3)), Solid(5, (4.6, 1, 1), (0.1, 2, 2), tag=scene.WALL)
    shot = Shot([ground, landed, flying, hidden, wall], (0, 0, 1.5), (5, 25, 0))
    rows = [
        replace(drone, size=(0.6, 0.6, 0.2)).row(Category.DRONE, 2**28 + 5 + place)
        for place, drone in enumerate((hidden, landed, flying))
    ]
    labels, mask = labelled(shot, *rows)
    assert_masks(shot, mask, [landed], [flying])
    assert labels["is_approximate"].all()
    assert labels["visible_share"].tolist() == [1, 1]


@pytest.mark.parametrize(("category", "tag"), [(Category.CAR, scene.CAR), (Category.DRONE, scene.NONE)])
def test_the_vehicle_that_carries_the_camera_is_ignored(category, tag):
    own = Solid(21, (0.4, -0.2, 2.6), (1.4, 0.6, 0.2), tag=tag)
    shot = Shot([GROUND, own, FAR])
    labels, mask = labelled(shot, own.row(category), FAR.row(), own_id=21)
    assert labels["id"].tolist() == [FAR.number]
    assert_masks(shot, mask, [FAR], ignored=[own])


def test_without_boxes_every_vehicle_is_ignored():
    shot = Shot([GROUND, NEAR])
    labels, mask = labelled(shot)
    assert len(labels) == 0
    assert_masks(shot, mask, ignored=[NEAR])


def test_boxes_without_any_pixel_give_an_empty_mask():
    labels, mask = labelled(Shot([GROUND]), NEAR.row(), FAR.row(Category.DRONE))
    assert len(labels) == 0
    assert not mask.any()


def test_images_of_two_sizes_are_refused():
    shot = Shot([GROUND])
    with pytest.raises(ValueError, match=r"\(150, 200, 4\)"):
        label_image(table(), shot.pose, K, shot.bgra, shot.depth[::2])
