"""Gears, steering, boxes and weather, against the simulator's own client and its pictures."""

import itertools

import carla
import numpy as np
import pytest
from diagnostic_msgs.msg import KeyValue

from support.ros import ns, pixels, xyz
from support.system import CAR, System, matrix, moved, true_matrix, yaw

FIELD = np.array([300.0, -200.0, 0.0])  # open, level ground
PEDALS = f"{CAR}/vehicle_control_cmd"
LENS = {"image_size_x": 96, "image_size_y": 72}
RIG = [
    {"type": "sensor.pseudo.objects", "id": "objects"},
    {"type": "sensor.pseudo.markers", "id": "markers"},
    {
        "type": "vehicle.tesla.model3",
        "id": "ego_vehicle",
        "spawn_point": dict(zip("xyz", FIELD.tolist(), strict=True)),
        "sensors": [{"type": "sensor.camera.rgb", "id": "rgb", "spawn_point": {"x": 3, "z": 2}, **LENS}],
    },
]


@pytest.fixture(scope="module")
def running():
    with System(RIG, {"ClockSpeed": 50}, real_time_factor=0.0, command_timeout=100.0) as system:
        system.pause()
        system.ego = system.actor()
        yield system


@pytest.fixture
def system(running):
    running.ros.do("/reset_simulation")
    running.step(2)
    yield running
    running.ros.forget()


def speed_m_s(car):
    return car.get_velocity().dot(car.get_transform().get_forward_vector())


def spawn(system, type_id, name, position, **attributes):
    request = {"type": type_id, "id": name, "transform.position": tuple(position)}
    request["attributes"] = [KeyValue(key=key, value=value) for key, value in attributes.items()]
    return system.world.get_actor(system.ros.call("/carla/spawn_object", request).id)


def test_new_cars_pull_away_at_once_and_stay_automatic(system):
    own = spawn(system, "vehicle.audi.tt", "own", FIELD + (0, 10, 0))
    extra = spawn(system, "vehicle.audi.tt", "extra", FIELD + (0, 20, 0), role_name="background")
    foreign = system.spawn("vehicle.audi.tt", FIELD + (0, 30, 0), role_name="hero")
    system.step(2)
    for name in ("own", "hero"):
        system.ros.send(f"/carla/{name}/vehicle_control_cmd", {"throttle": 0.6})
    system.ros.send("/carla/background_control", {"data": '{"extra": [0.6, 0, 0]}'})
    system.step(10)
    for car in (own, extra, foreign):
        control = car.get_control()
        assert speed_m_s(car) > 1.0 and (control.gear, control.manual_gear_shift) == (1, False)
    foreign.destroy()


@pytest.mark.parametrize("reverse", [False, True])
def test_a_teleport_leaves_no_spin_in_the_wheels_and_the_car_in_gear(system, reverse):
    system.ros.send(PEDALS, {"throttle": 1.0, "reverse": reverse})
    system.step(50)
    assert abs(speed_m_s(system.ego)) > 9
    system.ros.send(PEDALS, {"reverse": reverse})
    system.step()
    system.place("ego_vehicle", FIELD + (0, 7, 0))
    system.step(5)
    assert true_matrix(system.ego)[:2, 3] == pytest.approx(FIELD[:2] + (0, 7), abs=1e-3)
    system.ros.send(PEDALS, {"throttle": 0.5, "reverse": reverse})
    system.step(10)
    assert speed_m_s(system.ego) * (-1 if reverse else 1) > 1.0


def test_a_manual_gear_holds_whatever_came_before(system):
    for gear in (-1, 3, 0, -1, 1):
        system.ros.send(PEDALS, {"manual_gear_shift": True, "gear": gear})
        system.step(2)
        assert system.ego.get_control().gear == gear
        for brake in (0.1, 0.2, 0.3):
            system.ros.send(PEDALS, {"manual_gear_shift": True, "gear": gear, "brake": brake})
            system.step()
            assert system.ego.get_control().gear == gear


def test_an_external_model_keeps_its_reverse_gear_and_the_physics_gets_it_back(system):
    ros = system.ros
    status = ros.listen(f"{CAR}/vehicle_status")
    assert ros.call(f"{CAR}/external_lockstep", {"data": True}).success
    asked = ros.listen(f"{CAR}/external_control")
    ros.send(PEDALS, {"throttle": 0.5, "manual_gear_shift": True, "gear": -1, "reverse": True})
    for tick in range(1, 5):
        step = ros.begin("/step_simulation", {"steps": 1})
        ros.wait(lambda tick=tick: len(asked) == tick)
        ros.send(f"{CAR}/external_state", {"pose.pose.position": tuple(FIELD)})
        ros.wait(step.done)
    shown = ros.wait(lambda: next((s.control for s in status if abs(ns(s) - ns(asked[-1])) < 100), None))
    ros.call(f"{CAR}/external_lockstep", {"data": False})
    assert not system.ego.get_control().reverse
    assert [(control.reverse, control.gear) for control in (*asked, shown)] == [(True, -1)] * 5
    system.step(10)
    assert speed_m_s(system.ego) < -1.0


@pytest.mark.parametrize("how", ["teleport", "external state"])
def test_wheels_that_another_client_has_tuned_outlast_new_physics(system, how):
    car = system.spawn("vehicle.audi.tt", FIELD + (0, 30, 0), role_name="hero")
    physics = car.get_physics_control()
    wheels = physics.wheels
    wheels[0].max_steer_angle, wheels[3].radius = 41, 29
    physics.wheels = wheels
    car.apply_physics_control(physics)
    system.step(2)
    system.ros.send("/carla/hero/vehicle_control_cmd", {"throttle": 0.5})
    system.step(3)
    if how == "teleport":
        system.place("hero", FIELD + (0, 40, 0), velocity=(6, 0, 0))
    else:
        state = {"pose.pose.position": tuple(FIELD + (0, 40, 0)), "twist.twist.linear.x": 6}
        system.ros.send("/carla/hero/external_state", state)
        system.step_until(lambda: car.get_control().gear == 0)
        system.ros.call("/carla/hero/external_lockstep", {"data": False})
    system.step(3)
    wheels, gear, speed = car.get_physics_control().wheels, car.get_control().gear, speed_m_s(car)
    car.destroy()
    assert (wheels[0].max_steer_angle, wheels[3].radius, gear) == (41, 29, 1) and 5.5 < speed < 6.5


def without_physics(system, type_id):
    """Another client's ego, which has been moved and turned since its spawn."""
    car = system.spawn(type_id, FIELD + (0, 30, 0), 20, role_name="hero")
    car.set_simulate_physics(False)
    car.set_transform(carla.Transform(carla.Location(340, 150, 0), carla.Rotation(yaw=55)))
    system.step(2)
    return car


def test_a_car_without_physics_is_described_with_its_wheels_under_it(system):
    car = without_physics(system, "vehicle.audi.tt")
    wheels = system.ros.one("/carla/hero/vehicle_info").wheels
    car.destroy()
    expected = [(x, y, 0.35) for x in (1.32, -1.32) for y in (0.875, -0.875)]
    assert np.array([xyz(wheel.position) for wheel in wheels]) == pytest.approx(np.array(expected), abs=1e-3)


def test_a_lorry_is_not_asked_for_its_wheels_until_it_has_physics(system):
    lorry = without_physics(system, "vehicle.carlamotors.european_hgv")
    system.place("hero", FIELD + (0, 40, 0), velocity=(6, 0, 0))
    system.step(5)
    lorry.set_simulate_physics(True)
    system.step(2)
    system.ros.send("/carla/hero/cmd_vel", {"linear.x": 2})
    system.step_until(lambda: speed_m_s(lorry) > 0.5, 30)
    assert len(system.ros.one("/carla/hero/vehicle_info").wheels) == 6
    lorry.destroy()


@pytest.fixture
def led_walker(system):
    """As CARLA's walker AI leaves it on starting."""
    walker = system.spawn("walker.pedestrian.0001", FIELD + (9, 4, 0.93))
    controller = system.spawn("controller.ai.walker", (0, 0, 0), parent=walker)
    walker.set_simulate_physics(False)
    walker.set_collisions(False)
    system.step(2)
    yield walker
    controller.destroy()
    walker.destroy()


def test_walkers_that_rays_miss_are_reported_with_the_remedy(system, led_walker):
    hit = system.world.ground_projection(led_walker.get_location() + carla.Location(z=3), 10)
    assert hit.label == carla.CityObjectLabel.Terrain
    assert system.log.count("lidar and radar miss") == 1 and "traffic_walkers" in system.log


def test_a_walker_that_carlas_ai_moves_has_the_rates_of_its_path(system, led_walker):
    heard = system.ros.listen("/carla/objects")
    system.capture(heard)

    def put(x, y, yaw_deg):
        feet = carla.Transform(carla.Location(x, -y, 0), carla.Rotation(yaw=-yaw_deg))
        system.client.apply_batch_sync([carla.command.ApplyWalkerState(led_walker.id, feet, 1.0)])
        stamp_ns = system.step()
        found = next(o for o in system.ros.wait(lambda: heard.at(stamp_ns)).objects if o.id == led_walker.id)
        return (*xyz(found.twist.linear)[:2], found.twist.angular.z, found.accel.linear.x)

    assert put(330, -190, 0) == (0, 0, 0, 0)  # a jump
    put(330.03, -190.06, 1)
    assert put(330.07, -190.12, 3) == pytest.approx((0.8, -1.2, np.radians(40), 4), rel=0.01)
    assert led_walker.get_velocity().length() == 0
    assert put(330.07, -190.12, 3)[:3] == (0, 0, 0)


def test_a_tight_turn_at_a_crawl_has_the_radius_of_a_bicycle(system):
    system.ros.send(f"{CAR}/ackermann_cmd", {"speed": 0.8, "steering_angle": 0.6})
    system.step(30)
    before = true_matrix(system.ego)
    system.step(20)
    rear_axles = [moved(pose, np.array([-1.5, 0, 0])) for pose in (before, true_matrix(system.ego))]
    turn_rad = yaw(true_matrix(system.ego)) - yaw(before)
    radius_m = np.linalg.norm(rear_axles[1] - rear_axles[0]) / (2 * np.sin(turn_rad / 2))
    assert radius_m == pytest.approx(3.0 / np.tan(0.6), rel=0.02)


def test_a_walkers_box_does_not_depend_on_its_heading_and_a_bicycles_has_a_length(system):
    walkers = [system.spawn("walker.pedestrian.0001", FIELD + (9, k, 1), 20 * k + 5) for k in (0, 2, 4)]
    bicycle = system.spawn("vehicle.diamondback.century", FIELD + (9, -5, 0), 30)
    heard = system.ros.listen("/carla/markers")
    system.step_until(lambda: heard and bicycle.id in {marker.id for marker in heard[-1].markers})
    cubes = {marker.id: marker for marker in heard[-1].markers}
    assert len({round(walker.bounding_box.extent.x, 2) for walker in walkers}) > 1
    assert len({tuple(xyz(cubes[walker.id].scale).round(3)) for walker in walkers}) == 1
    assert bicycle.bounding_box.extent.x == 0
    for body, labels in ((walkers[1], {"Pedestrians"}), (bicycle, {"Bicycle", "Rider"})):
        cube, points = cubes[body.id], []
        for x, y in itertools.product(np.linspace(-1, 1, 21), np.linspace(-0.4, 0.4, 9)):
            east, north, _ = moved(true_matrix(body), np.array([x, y, 0]))
            hit = system.world.ground_projection(carla.Location(east, -north, 5), 10)
            points += [(east, north, hit.location.z)] * (str(hit.label) in labels)
        reach = np.abs(moved(np.linalg.inv(matrix(cube.pose)), np.array(points))).max(axis=0)
        assert (reach < xyz(cube.scale) / 2 + 0.02).all() and (reach > xyz(cube.scale) / 2 - 0.22).all()
    for actor in (*walkers, bicycle):
        actor.destroy()


@pytest.mark.parametrize("soiling", ["HardRainNoon", "DustStorm"])
def test_a_dry_weather_leaves_nothing_on_the_lens(system, soiling):
    heard, pictures = system.ros.listen(f"{CAR}/rgb/image"), []
    for name in ("ClearNoon", soiling, "ClearNoon"):
        system.ros.send("/carla/set_weather", {"data": name})
        pictures.append(pixels(*system.capture(heard)))
    assert np.array_equal(pictures[0], pictures[2]) and not np.array_equal(pictures[0], pictures[1])
    assert system.world.get_weather() == carla.WeatherParameters.ClearNoon


def test_parked_vehicles_have_boxes_and_are_off_the_lanes(system):
    markers = system.ros.one("/carla/markers/parked").markers
    assert len({marker.id for marker in markers}) == len(markers) > 8
    assert {marker.ns for marker in markers} == {"Car", "Truck", "Motorcycle"}
    carla_map = system.world.get_map()
    for marker in markers:
        x, y, z = xyz(marker.pose.position)
        roof = system.world.ground_projection(carla.Location(x, -y, z + marker.scale.z / 2 + 0.01), 1)
        assert str(roof.label) == marker.ns
        assert 4 < carla_map.get_waypoint(roof.location).transform.location.distance(roof.location) < 10


@pytest.mark.long
def test_the_traffic_manager_does_not_destroy_an_ego_vehicle_in_a_jam(system):
    lanes = system.world.get_map().generate_waypoints(5)
    start = next(w for w in lanes if not any(o.is_junction for d in range(1, 45, 4) for o in w.next(d)))
    here, ahead = (point.transform for point in (start, start.next(8)[0]))
    block = system.spawn("vehicle.audi.tt", (ahead.location.x, -ahead.location.y, 0.1), -ahead.rotation.yaw)
    system.place("ego_vehicle", (here.location.x, -here.location.y, 0.1), -here.rotation.yaw)
    system.ros.send(f"{CAR}/enable_autopilot", {"data": True})
    system.step(2100)
    assert system.world.get_snapshot().has_actor(system.ego.id)
    assert system.ego.get_location().distance(here.location) < 4
    block.destroy()
    system.step(60)
    assert system.ego.get_location().distance(here.location) > 5
