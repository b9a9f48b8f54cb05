"""The accuracy and the speed of the labels, in seeded scenes: `scripts/env python benchmarks/labels.py`.

It calls the sandbox's renderer directly, which can also draw each object alone, with nothing in front of it.
"""

import argparse
import collections
import time

import numpy as np
from scipy.spatial.transform import Rotation

from carla_air_ros import frames
from carla_air_ros.labels.camera import label_image
from carla_air_ros.labels.categories import category_named, category_of_actor
from carla_air_ros.labels.lidar import points_in_boxes
from carla_air_ros.labels.schema import FIRST_PARKED_ID, IGNORED, OBJECT_3D, Category, drone_id
from carla_air_ros.sandbox.air.shape import PARTS
from carla_air_ros.sandbox.ground import blueprints, shapes
from carla_air_ros.sandbox.pose import directions, make_pose
from carla_air_ros.sandbox.scene.camera import View
from carla_air_ros.sandbox.scene.level import Level, MapCatalog
from carla_air_ros.sandbox.scene.mesh import Tag
from carla_air_ros.sandbox.scene.state import Body, SceneState

WIDTH, HEIGHT, FOV_DEG = 640, 480, 90
K = np.array([[WIDTH / 2, 0, WIDTH / 2], [0, WIDTH / 2, HEIGHT / 2], [0, 0, 1]])
VEHICLES, WALKERS, DRONES, LEAST_PX = 70, 27, 3, 100
RAYS = directions(np.radians(np.arange(500) * 0.72)[None], np.radians(np.linspace(5, -30, 32))[:, None])
MIRROR = np.diag([1.0, -1.0, 1.0, 1.0])


def in_map(pose):
    pose = MIRROR @ pose @ MIRROR
    return frames.Pose(tuple(pose[:3, 3]), tuple(Rotation.from_matrix(pose[:3, :3]).as_quat()))


def populate(level, rng):
    """Traffic around a random place: the scene, the rows of its bodies, and that place."""
    lanes = [lane for lane in level.roads.lanes if lane.kind == "driving"]
    places = rng.permutation(np.vstack([np.hstack([lane.centres, lane.outward]) for lane in lanes]))
    bodies, rows, taken = [], [], [places[0, :3]]

    def add(label_id, category, tag, parts, pose):
        low, high = (parts[:, :3] - parts[:, 3:6]).min(axis=0), (parts[:, :3] + parts[:, 3:6]).max(axis=0)
        is_drone = category == Category.DRONE
        bodies.append(Body(0 if is_drone else label_id, str(label_id), tag, parts, pose, pose, np.zeros(3)))
        box = in_map(pose @ make_pose((low + high) / 2))
        rows.append((label_id, category, *box, high - low, frames.ZERO, False, is_drone))

    radii_m, free = [2.0], iter(places)
    # The ids begin where those of the sandbox's actors do, so some equal the numbers of parked cars.
    for number in range(first := len(level.scenery.heads) + 3, first + VEHICLES + WALKERS):
        model = blueprints.VEHICLES[type_id := rng.choice(sorted(blueprints.VEHICLES))]
        radius_m = np.hypot(model.length, model.width) / 2 if number < first + VEHICLES else 0.5
        has_room = (p for p in free if (np.linalg.norm(taken - p[:3], axis=1) - radii_m).min() > radius_m)
        *place, right_x, right_y, _ = next(has_room)
        taken.append(np.array(place))
        radii_m.append(radius_m)
        pose = make_pose(place, yaw=np.degrees(np.arctan2(-right_x, right_y)) + rng.uniform(-5, 5))
        if number < first + VEHICLES:
            category = category_of_actor(type_id, {"base_type": model.base_type})
            add(number, category, model.tag, shapes.vehicle(model, (0, 0, 0)), pose)
        else:
            add(number, Category.WALKER, Tag.PEDESTRIAN, shapes.walker(0), pose @ make_pose((0, 0, 0.93)))
    for number in range(DRONES):
        pose = make_pose(taken[0] + rng.uniform((-9, -9, 1), (9, 9, 6)), *rng.uniform(-20, 20, 3))
        add(drone_id(str(number)), Category.DRONE, Tag.NONE, PARTS, pose)
    for number, piece in enumerate(level.scenery.pieces):
        if Tag.CAR <= piece.tag <= Tag.BICYCLE:
            label_id = FIRST_PARKED_ID + (number << 16) + (int(level.scenery.unreal_ids[number]) & 0xFFFF)
            box = (*in_map(piece.pose), 2 * piece.half)
            rows.append((label_id, category_named(piece.tag.name), *box, frames.ZERO, True, False))
    return SceneState(0, 0.0, 0.05, level, bodies, [], ()), np.array(rows, OBJECT_3D), taken[0]


def owners_of(scene, objects):
    """The row of the object that each face belongs to, or -1."""
    row_of_piece = np.full(len(scene.level.scenery.pieces) + 1, -1)
    parked = np.flatnonzero(objects["is_scenery"])
    row_of_piece[(objects["id"][parked] - FIRST_PARKED_ID) >> 16] = parked
    return np.concatenate([row_of_piece[scene.level.mesh.owners], scene.moving.owners, [-1]])


def timed(times_ms, function, *arguments):
    start = time.thread_time()
    result = function(*arguments)
    times_ms.append(1e3 * (time.thread_time() - start))
    return result


def score_image(scene, objects, pose, figures):
    view, ids = View(scene, pose, WIDTH, HEIGHT, FOV_DEG), scene.instances
    bgra = view.paint(np.stack([scene.tags, ids & 255, ids >> 8], axis=1), 4)
    optical = frames.compose(in_map(pose), frames.OPTICAL_IN_LINK)
    labels, mask = timed(figures["image"], label_image, objects, optical, K, bgra, view.depth(1001.0))
    figures["labels"].append(len(labels))
    owners = owners_of(scene, objects)
    colours = np.outer(owners + 1, (1, 1, 1))
    shown = np.append(0, objects["id"])[view.paint(colours, 3)[..., 0]]
    found = np.append(0, labels["id"])[np.where(mask == IGNORED, 0, mask)]
    figures["pixels"].append(((shown != found).sum(), (shown > 0).sum()))
    for label in labels:
        is_own = owners == np.flatnonzero(objects["id"] == label["id"])[0]
        alone_px = view.showing(is_own).paint(colours, 3)[..., 0].astype(bool).sum()
        if alone_px >= LEAST_PX:
            true_share = (shown == label["id"]).sum() / alone_px
            group = "partly hidden" if true_share < 1 else "not hidden"
            figures[group].append(abs(label["visible_share"] - true_share))


def score_sweep(scene, objects, pose, figures):
    ranges, faces = scene.cast(pose[:3, 3], RAYS @ pose[:3, :3].T, 1e3)
    xyz = (RAYS * np.minimum(ranges, 1e3)[:, None] * (1, -1, 1)).astype(np.float32)
    _, rows = timed(figures["sweep"], points_in_boxes, objects, in_map(pose), xyz)
    truth = owners_of(scene, objects)[faces]
    figures["points"].append(
        [((rows != truth) & (side >= 0)).sum() for side in (rows, truth)] + [(truth >= 0).sum()]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=30)
    maps, rng, figures = MapCatalog(None), np.random.default_rng(1), collections.defaultdict(list)
    scenes, level = parser.parse_args().scenes, Level(maps.first, *maps.read(maps.first), [], 0)
    for _ in range(scenes):
        scene, objects, place = populate(level, rng)
        for height_m, pitch_deg in ((2, -5), (2, 5), (12, -30), (25, -60)):
            pose = make_pose(place + (0, 0, height_m), pitch_deg, rng.uniform(0, 360), rng.uniform(-10, 10))
            score_image(scene, objects, pose, figures)
            score_sweep(scene, objects, pose, figures)
    print(f"{len(figures['labels'])} images with {np.mean(figures['labels']):.1f} labels on average")
    print("wrong pixels: {:,} of {:,}".format(*np.sum(figures["pixels"], axis=0)))
    for group in ("not hidden", "partly hidden"):
        errors = figures[group]
        print(
            f"error of the visible share, {len(errors)} objects {group}: mean {np.mean(errors):.3f}, "
            f"95th percentile {np.percentile(errors, 95):.3f}, largest {max(errors):.3f}"
        )
    print(
        "lidar points: {:,} wrongly in a box, {:,} missed, of {:,}".format(*np.sum(figures["points"], axis=0))
    )
    for name in ("image", "sweep"):
        print(f"processor time for one {name}: median {np.median(figures[name]):.2f} ms")


if __name__ == "__main__":
    main()
