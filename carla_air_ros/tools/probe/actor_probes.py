"""The boxes that objects, markers and recorded labels are made from."""

import carla
import numpy as np

from carla_air_ros.tools.probe.bench import Bench, transform, xyz
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, Skip, at_least, near, probe

_MOST_PARKED = 12


@probe(
    "a walker's box gives its height at any heading; its other sides have the world's axes",
    f"Walkers' boxes in objects and recordings will have the wrong height. {REPORT_IT}",
    height_change_m=near(0, 0.1),
    height_m=(1.0, 2.2),
)
def walker_box(bench: Bench) -> Figures:
    boxes = []
    for aside_m, yaw_deg in ((-1.0, 0.0), (1.0, 45.0)):
        walker = bench.spawn(
            "walker.pedestrian.0001", transform(bench.above_site(1.2) + (aside_m, 0, 0), yaw=yaw_deg)
        )
        boxes.append(walker.bounding_box.extent)
    bench.tick()  # the client cannot destroy an actor that was in no snapshot
    change = 2 * (xyz(boxes[1]) - xyz(boxes[0]))
    return {"height_m": 2 * boxes[0].z, "height_change_m": change[2], "x_change_m": change[0]}


@probe(
    "get_level_bbs gives the parked cars as boxes in the world, and a spawned car's box has its actor's id",
    f"Recordings will have boxes where no car stands, or cars without boxes. {REPORT_IT}",
    boxes_of_spawned_car=at_least(1),
    share_with_a_car=at_least(0.5),
    length_m=near(4.5, 2),
)
def parked_cars(bench: Bench) -> Figures:
    car = bench.car()
    every = bench.world.get_level_bbs(carla.CityObjectLabel.Car)
    actor_ids = {actor.id for actor in bench.world.get_actors().filter("vehicle.*")}
    boxes = [box for box in every if box.actor_id not in actor_ids][:_MOST_PARKED]
    if not boxes:
        raise Skip("the town has no parked cars")
    down, labels = carla.Vector3D(0, 0, -1), []
    for box in boxes:
        above = transform(xyz(box.location) + (0, 0, box.extent.z + 0.2)).location
        hit = bench.world.project_point(above, down, 2 * box.extent.z)
        labels.append(hit is not None and hit.label == carla.CityObjectLabel.Car)
    return {
        "boxes_of_spawned_car": sum(box.actor_id == car.id for box in every),
        "share_with_a_car": np.mean(labels),
        "length_m": np.median([2 * max(box.extent.x, box.extent.y) for box in boxes]),
    }


PROBES = [walker_box, parked_cars]
