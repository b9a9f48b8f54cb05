"""The unmodified `carla` client drives cars and walkers, and manages the world."""

import json
import math

import carla
import numpy as np
import pytest
from sandbox.clients import FIELD, STEP_S, Rpc, at, bgra, load_map, moved, run_script, xyz

from carla_air_ros.sandbox import Sandbox


def test_pedals_drive_steer_right_brake_and_reverse(sim):
    car = sim.car(yaw=30)
    car.apply_control(carla.VehicleControl(throttle=0.6))
    sim.tick(36)
    assert (car.get_control().gear, car.get_velocity().length()) == (0, 0)  # a new car is in neutral for 2 s
    sim.tick(42)
    x, y, _ = xyz(car.get_location()) - FIELD
    assert x > 3 and math.degrees(math.atan2(y, x)) == pytest.approx(30, abs=0.1)
    assert car.get_control().throttle == pytest.approx(0.6)
    car.apply_control(carla.VehicleControl(throttle=0.2, steer=0.2))
    sim.tick(20)
    assert car.get_transform().rotation.yaw > 40 and car.get_angular_velocity().z > 10
    car.apply_control(carla.VehicleControl(brake=1.0))
    sim.tick(30)
    assert car.get_velocity().length() < 1e-3
    car.apply_control(carla.VehicleControl(throttle=0.5, reverse=True))
    sim.tick(20)
    assert car.get_velocity().dot(car.get_transform().get_forward_vector()) < -1


@pytest.mark.parametrize("speed", [2.0, 5.0, -3.0])
def test_an_ackermann_command_sets_the_inner_wheel(sim, speed):
    car = sim.car()
    physics = car.get_physics_control()
    physics.steering_curve = [carla.Vector2D(0, 1), carla.Vector2D(100, 1)]
    car.apply_physics_control(physics)
    wheelbase_m = physics.wheels[0].position.distance(physics.wheels[2].position) / 100
    track_m = physics.wheels[0].position.distance(physics.wheels[1].position) / 100
    car.apply_ackermann_control(carla.VehicleAckermannControl(steer=-0.2, speed=speed))
    sim.tick(100)
    assert car.get_velocity().dot(car.get_transform().get_forward_vector()) == pytest.approx(speed, abs=0.05)
    yaw_rate = math.radians(car.get_angular_velocity().z)
    assert yaw_rate == pytest.approx(-speed / (wheelbase_m / math.tan(0.2) + track_m / 2), rel=0.02)


def test_target_velocities_act(sim):
    car = sim.car(yaw=90)
    car.set_target_velocity(carla.Vector3D(0, 8, 0))
    car.set_target_angular_velocity(carla.Vector3D(0, 0, -50))
    sim.tick()
    assert xyz(car.get_velocity()) == pytest.approx([0, 7.8, 0], abs=0.1)  # its wheels were still
    assert car.get_transform().rotation.yaw == pytest.approx(90 - 50 * STEP_S, abs=0.1)


def test_a_walker_follows_its_control(sim):
    walker = sim.spawn("walker.pedestrian.0001", at(FIELD + (0, 0, 1)))
    walker.apply_control(carla.WalkerControl(carla.Vector3D(0.6, -0.8, 0), 1.5))
    sim.tick(40)
    height = walker.bounding_box.extent.z
    assert xyz(walker.get_location()) - FIELD == pytest.approx([1.8, -2.4, height], abs=0.03)


def test_an_occupied_spawn_point_is_refused(sim):
    sim.car()
    with pytest.raises(RuntimeError, match="collision at spawn position"):
        sim.car((1, 0.5, 0))


def test_a_crash_is_foreseen_reported_and_shoves_the_other_car(sim):
    car, parked = sim.car(), sim.car((12, 0, 0), name="vehicle.audi.a2")
    collision = sim.sensor("other.collision", at((0, 0, 0)), car)
    warning = sim.first(sim.sensor("other.obstacle", at((0, 0, 0.7)), car, distance=20, hit_radius=0.2))
    assert warning.other_actor.id == parked.id
    assert warning.distance == pytest.approx(12 - parked.bounding_box.extent.x - 0.2, abs=0.05)
    car.apply_control(carla.VehicleControl(throttle=1.0))
    crash = sim.first(collision)
    assert crash.other_actor.id == parked.id and crash.normal_impulse.x < -1000
    assert parked.get_velocity().x > 1


def test_leaving_the_lane_is_an_invasion(sim):
    car = sim.spawn("vehicle.audi.tt", sim.world.get_map().get_spawn_points()[0])
    sim.tick()
    sensor = sim.sensor("other.lane_invasion", at((0, 0, 0)), car)
    car.apply_control(carla.VehicleControl(throttle=0.4, steer=-0.15))
    (mark,) = sim.first(sensor).crossed_lane_markings
    assert (mark.type, mark.color) == (carla.LaneMarkingType.Broken, carla.LaneMarkingColor.Yellow)


def test_lights_take_turns_and_tell_the_car_in_their_trigger_volume(sim):
    light = sim.world.get_actors().filter("traffic.traffic_light")[0]
    group, seen = light.get_group_traffic_lights(), set()
    for member in group:
        member.set_green_time(0.2)
        member.set_yellow_time(0.1)
        member.set_red_time(0.1)
    stop = light.get_affected_lane_waypoints()[0].previous(3.0)[0].transform
    car = sim.spawn("vehicle.audi.tt", stop)
    for _ in range(12 * len(group)):
        sim.tick()
        assert sum(member.state != carla.TrafficLightState.Red for member in group) <= 1
        assert car.get_traffic_light().id == light.id and car.get_traffic_light_state() == light.state
        seen.add(str(light.state))
    assert seen == {"Red", "Yellow", "Green"}
    volume = light.trigger_volume
    assert light.get_transform().transform(volume.location).distance(stop.location) < 0.01
    assert (*xyz(volume.extent), volume.rotation.yaw) == pytest.approx((1.5, 3.5 / 4, 1, -90), abs=1e-3)


@pytest.mark.parametrize("is_invincible", [True, False])
def test_only_a_mortal_walkers_hit_is_reported_and_it_goes_10_s_later(sim, is_invincible):
    car, place = sim.car(), at(FIELD + (3.5, 0.3, 1))
    hits = sim.inbox(sim.sensor("other.collision", at((0, 0, 0)), car))
    walker = sim.spawn("walker.pedestrian.0001", place, is_invincible=is_invincible)
    sim.read(sim.sensor("other.gnss", at((0, 0, 0)), car))  # by then the earlier stream stands
    car.set_target_velocity(carla.Vector3D(3, 0, 0))
    sim.tick(20)
    car.apply_control(carla.VehicleControl(brake=1.0))
    walker.apply_control(carla.WalkerControl(carla.Vector3D(0, 1, 0), 1.5))
    sim.tick(180)
    assert walker.get_location().x > place.location.x + 0.5
    assert (walker.get_location().y > place.location.y + 5) == hits.empty() == is_invincible
    sim.tick(20)
    assert sim.world.get_snapshot().has_actor(walker.id) == is_invincible


def test_environment_objects_stand_where_rays_find_them(sim):
    buildings = sim.world.get_environment_objects(carla.CityObjectLabel.Buildings)
    assert len({round(building.bounding_box.extent.x, 1) for building in buildings}) > 10
    box = buildings[3].bounding_box
    roof = sim.world.ground_projection(box.location + carla.Location(z=50), 100)
    assert roof.label == carla.CityObjectLabel.Buildings
    assert roof.location.z == pytest.approx(box.location.z + box.extent.z, abs=1e-3)


def test_debug_shapes_can_be_read_back(sim):
    sim.world.debug.draw_string(carla.Location(1, 2, 3), "a waypoint")
    sim.tick()
    rpc = Rpc(sim.sandbox.carla_port)
    with rpc.socket:
        assert "[[1.0, 2.0, 3.0], 'a waypoint'" in str(rpc("sandbox_debug_shapes", [False]))


@pytest.mark.parametrize("town", [None, pytest.param("maps/Town10HD_Opt.xodr", marks=pytest.mark.long)])
def test_the_real_traffic_manager_and_walker_ai_move_traffic(shared_file, town):
    with Sandbox(map=town and shared_file(town)) as sandbox:
        report = json.loads(run_script("traffic.py", sandbox.carla_port))
    assert np.median(report["driven_m"]) > 50 and min(report["driven_m"]) > 5
    assert report["off_lane_m"] < 1.5 and report["waits_at_red"] > 0 and report["crashes"] == 0
    assert report["walked_m"] and min(report["walked_m"]) > 20 and report["off_pavement_m"] < 0.3


def test_a_traffic_manager_in_another_process_drives_our_car(fresh):
    sim = fresh()
    start = sim.world.get_map().get_spawn_points()[0]
    car = sim.spawn("vehicle.audi.tt", start)
    sim.world.apply_settings(carla.WorldSettings(synchronous_mode=False, fixed_delta_seconds=STEP_S))
    run_script("traffic.py", sim.sandbox.carla_port, car.id)
    assert car.get_location().distance(start.location) > 3


@pytest.mark.long
def test_loading_a_map_starts_an_episode_and_takes_airsim_down(fresh, shared_file):
    sim = fresh(map=shared_file("maps/Town02.xodr"))
    assert "not found" in load_map(sim.sandbox, "Atlantis")
    episode = sim.world.id
    load_map(sim.sandbox, "Town01")
    client = carla.Client("127.0.0.1", sim.sandbox.carla_port, 2)
    client.set_timeout(60)
    world = client.get_world()
    assert world.id != episode and world.get_map().name == "Carla/Maps/Town01"
    assert len(world.get_actors().filter("airsim.drone")) == 1
    with pytest.raises(ConnectionError):
        sim.air("ping")
    anew = Rpc(sim.sandbox.airsim_port)
    with anew.socket:
        assert anew("listVehicles") == ["SimpleFlight"]


@pytest.mark.long
def test_no_scenery_stands_in_a_lane(fresh, shared_file):
    world = fresh(map=shared_file("maps/Town10HD_Opt.xodr")).world
    centres = np.array([xyz(point.transform.location) for point in world.get_map().generate_waypoints(0.5)])
    for thing in world.get_environment_objects():
        local = moved(centres + (0, 0, 1), thing.transform.get_inverse_matrix())
        assert (np.abs(local) > xyz(thing.bounding_box.extent) + (0.9, 0.9, 0.5)).any(axis=1).all(), (
            thing.name
        )


def test_a_drone_has_no_class_and_no_actors_id_in_pictures(sim):
    sim.hover_at(FIELD + (0, 0, 3))
    view, lens = at(FIELD + (0, 0, 5), pitch=-90), {"image_size_x": 64, "image_size_y": 64}
    cameras = [sim.sensor(f"camera.{kind}_segmentation", view, **lens) for kind in ("semantic", "instance")]
    classes, instances = (bgra(image) for image in sim.read(*cameras))
    assert (classes[..., 2] == int(carla.CityObjectLabel.Terrain)).all()
    (shown,) = set((instances[instances[..., 2] == 0][:, :2] @ np.array([256, 1])).tolist())
    assert shown != sim.drone_actor().id
