"""The classes and ids of bikes, scenery and drones, as CARLA's tagger gives them."""

import carla
import numpy as np
import pytest
from sandbox.clients import FIELD, at, bgra, moved, xyz
from sandbox.test_sandbox_sensors import SEMANTIC_POINT, SMALL, WHOLE_SWEEP, depth_m, in_world, unproject

LABEL = carla.CityObjectLabel


def tags_and_ids(image):
    pixels = bgra(image).astype(int)
    return pixels[..., 2], 256 * pixels[..., 0] + pixels[..., 1]


def test_a_rider_has_a_class_of_its_own_and_the_id_of_its_bike(sim):
    bike, place = sim.car(yaw=70, name="vehicle.yamaha.yzf"), at(FIELD + (-4, 0, 1))
    image, cloud = sim.read(
        sim.sensor("camera.instance_segmentation", place, **SMALL),
        sim.sensor("lidar.ray_cast_semantic", place, **WHOLE_SWEEP),
    )
    tags, ids = tags_and_ids(image)
    points = np.frombuffer(cloud.raw_data, SEMANTIC_POINT)
    assert set(tags[ids == bike.id]) == set(points["tag"][points["actor"] == bike.id]) == {13, 18}
    assert set(bike.semantic_tags) == {13, 18}


def test_base_types_are_spelt_as_in_carla_and_do_not_tell_the_class(sim):
    names = ("mini.cooper_s", "mercedes.sprinter", "volkswagen.t2_2021", "mitsubishi.fusorosa")
    cars = [sim.car((0, 6 * n, 0), name=f"vehicle.{name}") for n, name in enumerate(names)]
    found = [(car.attributes["base_type"], *car.semantic_tags) for car in cars]
    assert found == [("", 14), ("van", 15), ("van", 14), ("Bus", 16)]


def test_scenery_shows_the_id_of_its_box_which_others_may_have_too(fresh):
    sim = fresh()
    parked, motorcycles = sim.world.get_level_bbs(LABEL.Car)[0], sim.world.get_level_bbs(LABEL.Motorcycle)
    assert len(motorcycles) > len({box.actor_id for box in motorcycles}) == 1
    car = sim.car()
    assert parked.actor_id != car.id == parked.actor_id & 0xFFFF
    camera = sim.sensor("camera.instance_segmentation", at(FIELD), **SMALL)
    lidar = sim.sensor("lidar.ray_cast_semantic", at((0, 0, 0), pitch=90), camera, lower_fov=-90)
    for place, tag, shown_id, lidar_id in (
        (FIELD, 14, car.id, car.id),
        (xyz(parked.location), 14, car.id, 0),
        (xyz(motorcycles[-1].location), 18, motorcycles[0].actor_id & 0xFFFF, 0),
    ):
        camera.set_transform(at(place + (0, 0, 2), pitch=-90))
        image, cloud = sim.read(camera, lidar)
        assert [channel[60, 80] for channel in tags_and_ids(image)] == [tag, shown_id]
        points = np.frombuffer(cloud.raw_data, SEMANTIC_POINT)
        assert set(points["actor"][points["tag"] == tag]) == {lidar_id}


def test_the_drone_fills_the_box_of_airsims_quadrotor_and_has_no_class(sim):
    sim.hover_at(FIELD + (0, 0, 8), yaw=25)
    drone, place = sim.drone_actor(), at(FIELD + (-1.2, 0.1, 8.25), pitch=-12)
    box, lens = drone.bounding_box, {"image_size_x": 400, "image_size_y": 300, "fov": 80}
    assert [*2 * xyz(box.extent), box.location.z] == pytest.approx([0.98, 0.98, 0.293, -0.033], abs=0.002)
    depth, instance, cloud = sim.read(
        *(sim.sensor(f"camera.{kind}", place, **lens) for kind in ("depth", "instance_segmentation")),
        sim.sensor("lidar.ray_cast_semantic", place, **WHOLE_SWEEP),
    )
    is_drone = depth_m(depth) < 3
    seen = in_world(unproject(depth_m(depth), 80)[is_drone], depth)
    in_box = moved(seen, drone.get_transform().get_inverse_matrix()) - xyz(box.location)
    assert np.abs(in_box).max(axis=0) == pytest.approx(xyz(box.extent), abs=0.01)
    ((tag,), (shown_id,)) = (set(channel[is_drone]) for channel in tags_and_ids(instance))
    assert tag == 0 and shown_id not in (0, drone.id)
    points = np.frombuffer(cloud.raw_data, SEMANTIC_POINT)
    near = points[np.linalg.norm(points["xyz"], axis=1) < 3]
    assert set(near[["actor", "tag"]].tolist()) == {(drone.id, 0)}


def test_sensor_tick_counts_from_the_spawn(sim):
    sensors = []
    for _ in range(2):
        sensors.append(sim.sensor("camera.depth", at(FIELD), sensor_tick=0.15, **SMALL))
        sim.tick()
    first, second = (sim.first(sensor).frame for sensor in sensors)
    assert (second - first) % 3 == 1
