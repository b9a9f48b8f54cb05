"""CARLA's sensors, against the geometry that the client itself reports."""

import math

import carla
import numpy as np
import pytest
from sandbox.clients import FIELD, ORIGIN, STEP_S, at, bgra, image_request, moved, rotation, xyz

CAR = int(carla.CityObjectLabel.Car)
SMALL = {"image_size_x": 160, "image_size_y": 120, "fov": 80}
WHOLE_SWEEP = {"rotation_frequency": 1 / STEP_S, "range": 60, "points_per_second": 640000}
SEMANTIC_POINT = np.dtype([("xyz", "f4", 3), ("cosine", "f4"), ("actor", "u4"), ("tag", "u4")])


def depth_m(image):
    return bgra(image)[..., :3] @ np.array([65536, 256, 1]) * 1000 / (2**24 - 1)


def unproject(depth, fov_deg):
    """Points in the camera's frame: forward, right, up."""
    height, width = depth.shape
    focal = width / 2 / math.tan(math.radians(fov_deg / 2))
    rows, columns = np.indices(depth.shape) + 0.5
    return np.stack([depth, depth * (columns - width / 2) / focal, depth * (height / 2 - rows) / focal], -1)


def fours(measurement):
    return np.frombuffer(measurement.raw_data, "f4").reshape(-1, 4).astype(float)


def in_world(points, measurement):
    return moved(points, measurement.transform.get_matrix())


def test_one_car_is_at_one_place_for_every_sensor_on_the_ground_and_in_the_air(sim):
    ego, target = sim.car(yaw=20), sim.car((9, 6, 0), yaw=115, name="vehicle.audi.a2")
    mount, lens = at((2.6, 0.3, 1.9), pitch=-8, yaw=6, roll=4), {"image_size_x": 400, "image_size_y": 300}
    sensors = [
        *(sim.sensor(f"camera.{kind}", mount, ego, **lens) for kind in ("depth", "semantic_segmentation")),
        sim.sensor("camera.instance_segmentation", mount, ego, **lens),
        *(
            sim.sensor(f"lidar.{kind}", mount, ego, **WHOLE_SWEEP)
            for kind in ("ray_cast", "ray_cast_semantic")
        ),
        sim.sensor("other.radar", mount, ego, horizontal_fov=80, points_per_second=200000),
    ]
    sim.hover_at(FIELD + (3, 3.5, 3), yaw=25)
    depth, semantic, instance, lidar, labelled, radar = sim.read(*sensors)

    (aerial,) = sim.over_a_tick("simGetImages", [image_request(1, as_float=True)], "", False)

    on_car = bgra(semantic)[..., 2] == CAR
    assert np.array_equal(on_car, bgra(instance)[..., :2] @ np.array([256, 1]) == target.id)
    points = np.frombuffer(labelled.raw_data, SEMANTIC_POINT)
    _, azimuth, altitude, reach = fours(radar).T
    level = reach * np.cos(altitude)
    echoes = np.stack([level * np.cos(azimuth), level * np.sin(azimuth), reach * np.sin(altitude)], -1)
    frd = unproject(np.reshape(aerial["image_data_float"], (aerial["height"], -1)), 90) * (1, 1, -1)
    ned = rotation(aerial["camera_orientation"]).apply(frd.reshape(-1, 3)) + xyz(aerial["camera_position"])
    clouds = {
        "depth and segmentation": in_world(unproject(depth_m(depth), 90)[on_car], depth),
        "semantic lidar": in_world(points["xyz"][points["actor"] == target.id], labelled),
        "lidar": in_world(fours(lidar)[:, :3], lidar),
        "radar": in_world(echoes, radar),
        "the drone's camera": ned * (1, 1, -1) + ORIGIN,
    }
    half = xyz(target.bounding_box.extent)
    for name, cloud in clouds.items():
        local = moved(cloud, target.get_transform().get_inverse_matrix())
        local = local[(local[:, 2] > 0.1) & (np.linalg.norm(local, axis=1) < 4)]
        assert len(local) > 100, name
        assert [local[:, 0].min(), local[:, 0].max()] == pytest.approx([-half[0], half[0]], abs=0.08), name
        assert local[:, 1].max() == pytest.approx(half[1], abs=0.02), name
        assert local[:, 2].max() < 2 * half[2] + 0.02, name


def test_a_lidar_casts_only_this_ticks_part_of_a_turn(sim):
    lidar = sim.sensor("lidar.ray_cast_semantic", at(FIELD + (0, 0, 2)), upper_fov=-15, rotation_frequency=5)
    quarters = set()
    for _ in range(4):
        scan = sim.read(lidar)
        x, y, z = np.frombuffer(scan.raw_data, SEMANTIC_POINT)["xyz"].T
        assert scan.get_point_count(0) == round(56000 * STEP_S / 32) and z == pytest.approx(-2.01, abs=0.01)
        (quarter,) = set(np.floor((np.degrees(np.arctan2(y, x)) + 0.01) / 90) % 4)
        quarters.add(quarter)
    assert len(quarters) == 4


def test_radar_velocity_is_negative_when_closing(sim):
    car = sim.car((25, 0, 0), yaw=180)
    radar = sim.sensor("other.radar", at(FIELD + (0, 0, 0.6)), horizontal_fov=1, vertical_fov=0.5)
    sim.first(radar)
    car.enable_constant_velocity(carla.Vector3D(0.7, 0, 0))
    velocities = fours(sim.read(radar))[:, 0]
    assert len(velocities) > 50 and velocities == pytest.approx(-0.7, abs=0.01)


def test_the_imu_has_carlas_signs_and_faults(sim):
    car = sim.car(yaw=40)
    imu, rolled = (sim.sensor("other.imu", at((0, 0, 1), roll=roll), car) for roll in (0, 90))
    sim.first(imu)
    sim.tick(3)
    rest, _ = sim.read(imu, rolled)
    assert xyz(rest.accelerometer) == pytest.approx([0, 0, 9.81], abs=0.01)
    assert math.degrees(rest.compass) == pytest.approx(130, abs=0.01)  # north is -y
    car.set_location(carla.Location(*FIELD + (5, 0, 0)))
    assert sim.read(imu).accelerometer.length() > 1000  # a teleport is differentiated
    car.apply_ackermann_control(carla.VehicleAckermannControl(steer=0.3, speed=4))
    sim.tick(80)
    turning, tilted = sim.read(imu, rolled)
    rate = math.radians(car.get_angular_velocity().z)
    assert rate > 0.3 and xyz(turning.gyroscope) == pytest.approx([0, 0, rate], abs=1e-3)
    assert turning.accelerometer.y == pytest.approx(4 * rate, rel=0.03)
    # With its right side down, up is the sensor's -y. The gyroscope says +y.
    assert tilted.accelerometer.y == pytest.approx(-9.81, abs=0.01)
    assert tilted.gyroscope.y == pytest.approx(rate, abs=1e-3)


def test_noise_and_sensor_tick_are_obeyed(sim):
    gnss = sim.sensor("other.gnss", at((0, 0, 7)), noise_alt_stddev=0.5, noise_alt_bias=3, sensor_tick=0.15)
    sim.first(gnss)
    sim.tick(600)
    fixes = [sim.inbox(gnss).get(timeout=30) for _ in range(200)]
    assert set(np.diff([fix.frame for fix in fixes])) == {3}
    altitudes = [fix.altitude for fix in fixes]
    assert (np.mean(altitudes), np.std(altitudes)) == pytest.approx((10, 0.5), abs=0.1)


def test_sensors_ride_on_walkers_sensors_and_the_drone_and_move_on_their_mounts(sim):
    sim.hover_at(FIELD + (5, -9, 12), yaw=-70)
    walker = sim.spawn("walker.pedestrian.0003", at(FIELD + (0, 0, 1), yaw=35))
    for parent in (walker, sim.sensor("other.gnss", at((1, 2, 3), yaw=10), walker), sim.drone_actor()):
        camera = sim.sensor("camera.depth", at((0, 0, 0)), parent, **SMALL)
        camera.set_transform(at((0.7, -0.4, 0.3), pitch=-90))
        sim.tick(5)
        image = sim.read(camera)
        expected = xyz(parent.get_transform().transform(carla.Location(0.7, -0.4, 0.3)))
        assert xyz(image.transform.location) == pytest.approx(expected, abs=1e-3)
        assert depth_m(image)[60, 80] == pytest.approx(expected[2], abs=0.02)


def test_normals_flow_and_events_follow_the_scene(sim):
    car = sim.car()
    down = at((4, 0, 5), pitch=-90)
    normals, flow = (sim.sensor(f"camera.{kind}", down, car, **SMALL) for kind in ("normals", "optical_flow"))
    events = sim.sensor("camera.dvs", at(FIELD + (0, -8, 1), yaw=90), **SMALL)
    facing, still = sim.read(normals, flow)
    assert bgra(facing)[10, 80, :3] == pytest.approx([0, 128, 128], abs=1)
    assert np.abs(np.frombuffer(still.raw_data, "f4")).max() < 1e-5 and sim.inbox(events).empty()
    car.enable_constant_velocity(carla.Vector3D(2, 0, 0))
    field = np.frombuffer(sim.read(flow).raw_data, "f4").reshape(120, 160, 2)
    pixels = 2 * STEP_S / 5.01 * 80 / math.tan(math.radians(40))
    assert field[10, 80] == pytest.approx([0, -pixels / 60], abs=1e-4)
    burst = sim.first(events)
    times_s = np.array(burst.to_array_t()) * 1e-9
    assert burst.timestamp - STEP_S - 1e-6 <= times_s.min() <= times_s.max() <= burst.timestamp + 1e-6
    assert min(burst.to_array_y()) > 50 and max(burst.to_array_y()) < 80  # the rows that the car fills


def test_weather_changes_the_picture(sim):
    camera, brightness = sim.sensor("camera.rgb", at(FIELD + (0, 0, 2)), **SMALL), []
    for weather in (carla.WeatherParameters.ClearNight, carla.WeatherParameters.ClearNoon):
        sim.world.set_weather(weather)
        brightness.append(bgra(sim.read(camera))[..., :3].mean())
        assert sim.world.get_weather() == weather
    assert brightness[1] > 2 * brightness[0]


def test_fog_hides_what_is_far_wet_ground_is_darker_and_rain_moves(sim):
    camera = sim.sensor("camera.rgb", at(FIELD + (0, 0, 2)), **SMALL)

    def picture(**weather):
        sim.world.set_weather(carla.WeatherParameters(sun_altitude_angle=45, **weather))
        return bgra(sim.read(camera))[..., :3].astype(float)

    clear, foggy, wet = picture(), picture(fog_density=60), picture(precipitation_deposits=90)
    far, near = (np.abs(foggy - clear)[row].mean() for row in (len(clear) // 2 + 3, -1))
    assert far > 3 * near > 0
    assert wet[-1].mean() < 0.9 * clear[-1].mean() and (wet[0] <= clear[0]).all()
    assert (picture() == clear).all()
    assert (picture(precipitation=80) != picture(precipitation=80)).any(axis=2).mean() > 0.01
    sim.world.set_weather(carla.WeatherParameters.ClearNoon)
