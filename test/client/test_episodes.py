"""Resets that repeat, held lights and routes, through the client. CARLA's module gives the truth."""

import json
import math

import carla
import numpy as np
import pytest

from carla_air_ros import BridgeError, ConfigError, frames
from carla_air_ros.client import SandboxConfig, connect
from carla_air_ros.frames import Pose
from carla_air_ros.sandbox import Sandbox

SENSORS = [
    {"type": "sensor.other.imu", "id": "imu", "noise_accel_stddev_y": 0.3, "noise_gyro_stddev_z": 0.02},
    {"type": "sensor.other.gnss", "id": "gnss", "noise_alt_stddev": 2.0, "sensor_tick": 0.15},
    {"type": "sensor.other.radar", "id": "radar", "spawn_point": {"x": 2, "z": 1}, "noise_seed": 1},
    # A sweep takes three ticks, so an episode can end in the middle of one.
    {"type": "sensor.lidar.ray_cast", "id": "lidar", "spawn_point": {"z": 2.4}, "noise_seed": 4}
    | {"rotation_frequency": 20 / 3, "points_per_second": 6000, "channels": 4, "noise_stddev": 0.1},
]
CAR = {"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": SENSORS}
RIG = {"objects": [CAR, {"type": "sensor.pseudo.objects", "id": "objects"}]}
FIELD = np.array([500.0, 250.0])  # open ground
GREEN, RED, YELLOW = (
    carla.TrafficLightState.Green,
    carla.TrafficLightState.Red,
    carla.TrafficLightState.Yellow,
)


def bridge_on(sandbox, rig, **parameters):
    address = ("127.0.0.1", sandbox.carla_port, sandbox.airsim_port)
    return connect(SandboxConfig(simulator=address, is_ground_only=True, rig=rig, parameters=parameters))


def world_of(sandbox):
    client = carla.Client("127.0.0.1", sandbox.carla_port, 1)
    client.set_timeout(30.0)
    return client.get_world()


def actors(sim, world, pattern):
    """At the client's last tick."""

    def has_tick():
        return round(world.get_snapshot().timestamp.elapsed_seconds * 1e9) == sim.time_ns

    sim.node.wait(has_tick, "the truth", period_s=0.002)
    return sorted(world.get_actors().filter(pattern), key=lambda actor: actor.id)


@pytest.fixture(scope="module")
def running():
    with Sandbox() as sandbox, bridge_on(sandbox, RIG, traffic_vehicles=6, traffic_walkers=2) as sim:
        sim.hold()
        sim.objects()  # the first read makes a tick
        yield sim, world_of(sandbox)


@pytest.fixture
def sim(running):
    running[0].reset()
    return running[0]


@pytest.fixture
def world(running):
    return running[1]


def track(sim, entity, ticks):
    """Rows of x, y and the speed."""
    rows = []
    for _ in range(ticks):
        sim.step()
        motion = entity.motion
        rows.append((*motion.pose.position[:2], math.hypot(*motion.velocity[:2])))
    return np.array(rows)


def distances_m(positions, points):
    """From a line through the points."""
    line = np.concatenate([np.linspace(a, b, 2000) for a, b in zip(points, points[1:], strict=False)])
    return np.linalg.norm(positions[:, None] - line, axis=-1).min(axis=1)


def test_a_seed_repeats_after_orders_a_lost_car_and_other_weather(sim, world):
    def episode(seed, ticks=80):
        sim.reset(seed)
        sim.step(ticks)
        return sim.objects().positions

    first, weather = episode(5), sim.weather
    sim.set_weather("HardRainSunset")
    sim.set_traffic_lights("red")
    sim.entity("traffic_1").follow_route([FIELD], 9.0)
    sim.entity("traffic_2").set_speed(2.0)
    sim.entity("traffic_3").set_speed(0.0)
    sim.entity("walker_1").follow_route([FIELD], 3.0)
    sim.entity("walker_2").set_speed(0.3)
    sim.step(23)
    assert np.abs(episode(5) - first).max() < 1e-3 and sim.weather == weather
    assert not any(light.is_frozen() for light in actors(sim, world, "traffic.traffic_light"))

    actors(sim, world, "vehicle.*")[4].destroy()  # as the Traffic Manager does with a car that is stuck
    sim.step_until(lambda: len(sim.objects().ids) == len(first) - 1, "the car's loss")
    assert np.abs(episode(5) - first).max() < 1e-3

    apart_m = np.linalg.norm(episode(6, 320) - episode(5, 320), axis=1)  # until cars have taken a turn
    is_walker = sim.objects().is_walker
    assert apart_m[is_walker].max() > 1.0 and apart_m[~is_walker].max() > 1.0


def test_a_ros_client_chooses_the_seed_by_the_parameter(sim):
    def set_seed(seed):
        change = {"name": "seed", "value": {"type": 2, "integer_value": seed}}
        service = "carla_ros_bridge/set_parameters", "rcl_interfaces/srv/SetParameters"
        return sim.node.call(*service, {"parameters": [change]}).results[0].successful

    def walkers():
        sim.step(15)
        return (objects := sim.objects()).positions[objects.is_walker]

    by_default = walkers()
    sim.reset(31)
    by_argument = walkers()
    assert set_seed(31) and not set_seed(-1)
    sim.node.call("reset_simulation", "simulation_interfaces/srv/ResetSimulation")
    with pytest.raises(BridgeError, match="another ROS client has reset the world"):
        sim.step()
    assert np.array_equal(walkers(), by_argument) and not np.allclose(by_default, by_argument, atol=0.02)
    assert set_seed(0)


def test_the_noise_of_a_seed_repeats(sim, world):
    car = sim.car(sensors=[sensor["id"] for sensor in SENSORS])

    def samples(seed, ticks_after):
        sim.reset(seed, keep_spawned=True)
        sim.step(7)
        imu = car.read("imu")
        numbers = imu.linear_acceleration.y, imu.angular_velocity.z, car.read("gnss").altitude
        clouds = car.read("lidar")["x"].tolist(), car.read("radar")["Range"].tolist()
        assert all(clouds)
        sim.step(ticks_after)
        return [*numbers, *clouds]

    first, other, again = samples(2**31 - 1, 1), samples(0, 3), samples(2**31 - 1, 1)
    for a, b, c in zip(first, other, again, strict=True):
        assert a == pytest.approx(c, abs=1e-5) and a != pytest.approx(b, abs=1e-5)
    assert len(actors(sim, world, "sensor.lidar.*")) == 2  # its own actor, and one twin
    sim.car(sensors=())


def test_a_held_light_stops_only_its_junction_until_it_is_released(sim, world):
    sim.step()
    lights = actors(sim, world, "traffic.traffic_light")
    first, second, *others = lights[0].get_group_traffic_lights()
    elsewhere = next(a for a in lights if a.state == GREEN and a.id != first.id)
    (listed,) = (light for light in sim.traffic_lights() if light.id == second.id)
    stop = second.get_stop_waypoints()[0].transform.location
    assert (first.state, listed.state, listed.is_held) == (GREEN, "red", False)
    assert math.dist(listed.stop_position[:2], (stop.x, -stop.y)) < 4

    sim.set_traffic_lights("yellow", listed)
    for _ in range(8):  # the Traffic Manager's seed restarts all lights meanwhile
        sim.step()
        actors(sim, world, "none")
        assert [light.state for light in (second, first, *others)] == [YELLOW] + [RED] * (1 + len(others))
    sim.step(215)
    actors(sim, world, "none")
    assert (second.state, first.state, elsewhere.state) == (YELLOW, RED, YELLOW)
    assert [(light.id, light.state) for light in sim.traffic_lights() if light.is_held] == [
        (second.id, "yellow")
    ]

    send = sim.command_publisher("carla/set_traffic_lights", "std_msgs/msg/String")
    send({"data": json.dumps({"state": "cycle", "ids": [second.id]})})
    sim.step()
    actors(sim, world, "none")
    assert (first.state, second.state, first.is_frozen()) == (GREEN, RED, False)


def test_a_spawned_car_keeps_to_its_route_and_speed_and_stops_at_the_end(sim):
    heading = frames.quaternion_from_rpy(0.0, 0.0, math.atan2(3, 4))
    car = sim.spawn_car("vehicle.audi.tt", "cutter", Pose((*FIELD, 0.1), heading))
    along, left = np.array([0.8, 0.6]), np.array([-0.6, 0.8])
    points = FIELD + np.array([(0, 0), (20, 0), (35, 3.5), (55, 3.5)]) @ (along, left)
    car.follow_route(points[1:], 9.0)
    rows = track(sim, car, 200)
    assert distances_m(rows[:, :2], points).max() < 0.5
    assert rows[70:90, 2] == pytest.approx(9.0, abs=0.4)
    assert math.dist(rows[-1, :2], points[-1]) < 0.5 and rows[-1, 2] < 0.01

    car.follow_route([points[-1] + 80 * along], 6.0)
    car.set_speed(3.0)
    assert track(sim, car, 40)[-1, 2] == pytest.approx(3.0, abs=0.3)
    car.set_pedals(brake=1.0)  # any other command ends the route
    assert track(sim, car, 15)[-1, 2] < 0.01


def test_a_walker_follows_a_route_from_the_topic(sim):
    walker = sim.spawn("walker.pedestrian.0001", "crosser", Pose((*FIELD, 1.0)), role_name="background")
    points = FIELD + [(0, 0), (1, -3), (4, -2)]
    order = {"name": "crosser", "points": points[1:].tolist(), "speed_m_s": 2.2}
    sim.command_publisher("carla/set_route", "std_msgs/msg/String")({"data": json.dumps(order)})
    rows = track(sim, walker, 65)
    assert distances_m(rows[:, :2], points).max() < 0.2 and rows[:50, 2] == pytest.approx(2.2, abs=0.01)
    assert math.dist(rows[-1, :2], points[-1]) < 0.03 and rows[-1, 2] == 0


def test_the_traffic_takes_a_speed_and_goes_on_by_itself_after_its_orders(sim):
    car, walker = sim.entity("traffic_2"), sim.entity("walker_1")

    def speeds_m_s(ticks):
        sim.step(ticks)
        return [math.hypot(*each.motion.velocity[:2]) for each in (car, walker)]

    sim.set_traffic_lights("green")
    car.set_speed(3.0)
    walker.set_speed(2.5)
    assert speeds_m_s(60) == pytest.approx([3.0, 2.5], abs=0.5)
    car.set_speed(0.0)
    walker.follow_route([walker.pose.position], 1.0)
    assert speeds_m_s(15) == [0.0, 0.0]
    car.end_route()
    walker.end_route()
    car_m_s, walker_m_s = speeds_m_s(50)
    assert car_m_s > 4.5 and 0.99 < walker_m_s < 1.61


def test_mistakes_name_their_cause_and_change_nothing(sim):
    car, box = sim.entity("traffic_1"), sim.spawn("static.prop.box01", "box", Pose((*FIELD, 0.0)))
    light = sim.traffic_lights()[0]
    mistakes = {
        "whole number from 0 to 2147483647, not 2147483648": lambda: sim.reset(2**31),
        "whole number .* not 1.5": lambda: sim.reset(1.5),
        "'blue' is none of red, yellow, green, off, cycle": lambda: sim.set_traffic_lights("blue"),
        "no traffic light has the id 99999": lambda: sim.set_traffic_lights("red", [light, 99999]),
        "list of 1 to 2000 points": lambda: car.follow_route([], 3.0),
        "point 1 must be x and y": lambda: car.follow_route((10.0, 2.0), 3.0),
        "point 2 must be x and y|NaN": lambda: car.follow_route([(1, 2), (math.nan, 0)], 3.0),
        "'speed_m_s' is -1, but it must be from 0 to 70": lambda: car.set_speed(-1),
        "'speed_m_s' is 11, but it must be from 0 to 10": lambda: sim.entity("walker_1").set_speed(11),
        "'box' is no car or walker": lambda: box.follow_route([(1, 2)], 1.0),
        "'ego_vehicle' has no route": lambda: sim.entity("ego_vehicle").set_speed(2.0),
    }
    for text, mistake in mistakes.items():
        with pytest.raises(ConfigError, match=text):
            mistake()
    assert not any(light.is_held for light in sim.traffic_lights())
    car.follow_route(np.random.default_rng(0).uniform(-999, 999, (2000, 3)), 0.0)


def test_a_reset_forgets_speed_limit_signs_and_the_exit_releases_the_lights(tmp_path):
    lanes = (
        '<center><lane id="0"/></center><right><lane id="-1" type="driving"><width a="3.5"/></lane></right>'
    )
    valid = '<validity fromLane="-1" toLane="-1"/>'
    signs = [f'id="{s}" s="{s}" type="274" value="60"' for s in range(10, 200, 10)]
    signals = "".join(
        f'<signal {signal} t="-5" orientation="+">{valid}</signal>'
        for signal in (*signs, 'id="1" s="195" type="1000001"')
    )
    (path := tmp_path / "signs.xodr").write_text(
        '<OpenDRIVE><header/><road id="1" length="200" junction="-1"><planView>'
        '<geometry s="0" x="0" y="0" hdg="0" length="200"><line/></geometry></planView>'
        f'<lanes><laneSection s="0">{lanes}</laneSection></lanes>'
        f"<signals>{signals}</signals></road></OpenDRIVE>"
    )
    with Sandbox(map=path) as sandbox:
        world = world_of(sandbox)
        with bridge_on(sandbox, "empty", traffic_vehicles=1) as sim:
            sim.step(30)
            (car,) = actors(sim, world, "vehicle.*")
            assert car.get_speed_limit() == 60
            sim.reset()
            sim.set_traffic_lights("off")
            sim.step()
            (new_car,) = actors(sim, world, "vehicle.*")
            assert new_car.id != car.id and new_car.attributes == car.attributes
            (light,) = actors(sim, world, "traffic.traffic_light")
            assert light.is_frozen() and light.state == carla.TrafficLightState.Off
        world.wait_for_tick()
        world.wait_for_tick()
        assert not light.is_frozen() and light.state != carla.TrafficLightState.Off
