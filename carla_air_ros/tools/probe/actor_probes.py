"""What objects, markers and recorded labels are made from: boxes, and the ways of walkers."""

from typing import Any

import carla
import numpy as np

from carla_air_ros.tools.probe.fixture import STEP_S, Fixture, transform, xyz
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, Skip, at_least, at_most, near, probe

_MOST_PARKED = 12
_WALK_M_S, _HIT_M_S = 1.4, 3.0


@probe(
    "a walker's box gives its height at any heading; its other sides have the world's axes",
    f"Walkers' boxes in objects and recordings will have the wrong height. {REPORT_IT}",
    height_change_m=near(0, 0.1),
    height_m=(1.0, 2.2),
)
def walker_box(fixture: Fixture) -> Figures:
    boxes = []
    for aside_m, yaw_deg in ((-1.0, 0.0), (1.0, 45.0)):
        walker = fixture.spawn(
            "walker.pedestrian.0001", transform(fixture.above_site(1.2) + (aside_m, 0, 0), yaw=yaw_deg)
        )
        boxes.append(walker.bounding_box.extent)
    fixture.tick()  # the client cannot destroy an actor that was in no snapshot
    change = 2 * (xyz(boxes[1]) - xyz(boxes[0]))
    return {"height_m": 2 * boxes[0].z, "height_change_m": change[2], "x_change_m": change[0]}


@probe(
    "a walker has the speed asked of it, and a car that hits it reaches its box; as the walker AI leaves it, "
    "it has no lidar points and no velocity",
    f"Walkers' speeds or points, or the benchmark's collision_pedestrian, will be wrong. {REPORT_IT}",
    speed_of_commanded=near(1, 0.15),
    gap_at_hit_m=at_most(0.28),
    lidar_points=at_least(1),
    points_under_ai=near(0),
    speed_under_ai_m_s=at_most(0.01),
)
def walker_ways(fixture: Fixture) -> Figures:
    # The AI itself can abort the client, so this makes the calls that it would.
    car = fixture.car()
    hits: list[Any] = []
    pose, body = car.get_transform(), car.bounding_box

    def beside_car(x_m: float, y_m: float, z_m: float) -> Any:
        return transform(xyz(pose.transform(carla.Location(x_m, y_m, z_m))))

    crossing, led = (
        fixture.spawn("walker.pedestrian.0001", beside_car(x_m, y_m, 1.1))
        for x_m, y_m in ((body.extent.x + 1, -1.0), (-body.extent.x - 2, 0.0))
    )
    fixture.spawn("sensor.other.collision", transform(), car).listen(hits.append)
    rays = {"channels": 16, "upper_fov": 0, "points_per_second": 120_000, "rotation_frequency": 1 / STEP_S}
    lidar = fixture.sensor("lidar.ray_cast_semantic", beside_car(-body.extent.x, 0, 1.9), **rays)

    def points() -> int:
        return sum(point.object_idx == led.id for point in lidar.at(fixture.tick()))

    crossing.apply_control(carla.WalkerControl(pose.get_right_vector(), _WALK_M_S))
    for _ in range(15):
        fixture.tick()
    figures = {"speed_of_commanded": crossing.get_velocity().length() / _WALK_M_S, "lidar_points": points()}
    crossing.apply_control(carla.WalkerControl())
    led.set_simulate_physics(False)
    led.set_collisions(False)
    for y_m in (0.05, 0.1):
        state = carla.command.ApplyWalkerState(led.id, beside_car(-body.extent.x - 2, y_m, 0), 1.0)
        fixture.client.apply_batch_sync([state])
        figures |= {"points_under_ai": points(), "speed_under_ai_m_s": led.get_velocity().length()}
    car.apply_control(carla.VehicleControl())
    gaps_m = []
    for _ in range(12):
        car.set_target_velocity(pose.get_forward_vector() * _HIT_M_S)
        fixture.tick()
        offset = np.array(car.get_transform().get_inverse_matrix()) @ (*xyz(crossing.get_location()), 1)
        gaps_m.append(np.hypot(*np.maximum(np.abs(offset[:2]) - xyz(body.extent)[:2], 0)))
    return figures | {"gap_at_hit_m": min(gaps_m), "events_of_invincible": len(hits)}


@probe(
    "get_level_bbs gives the parked cars as boxes in the world, and a spawned car's box has its actor's id",
    f"Recordings will have boxes where no car stands, or cars without boxes. {REPORT_IT}",
    boxes_of_spawned_car=at_least(1),
    share_with_a_car=at_least(0.5),
    length_m=near(4.5, 2),
)
def parked_cars(fixture: Fixture) -> Figures:
    car = fixture.car()
    every = fixture.world.get_level_bbs(carla.CityObjectLabel.Car)
    actor_ids = {actor.id for actor in fixture.world.get_actors().filter("vehicle.*")}
    boxes = [box for box in every if box.actor_id not in actor_ids][:_MOST_PARKED]
    if not boxes:
        raise Skip("the town has no parked cars")
    down, labels = carla.Vector3D(0, 0, -1), []
    for box in boxes:
        above = transform(xyz(box.location) + (0, 0, box.extent.z + 0.2)).location
        hit = fixture.world.project_point(above, down, 2 * box.extent.z)
        labels.append(hit is not None and hit.label == carla.CityObjectLabel.Car)
    return {
        "boxes_of_spawned_car": sum(box.actor_id == car.id for box in every),
        "share_with_a_car": np.mean(labels),
        "length_m": np.median([2 * max(box.extent.x, box.extent.y) for box in boxes]),
    }


PROBES = [walker_box, walker_ways, parked_cars]
