"""The client, on a bridge with a namespace and renamed frames. CARLA's module gives the truth."""

import math
import warnings

import carla
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from carla_air_ros import BridgeError, ConfigError, frames
from carla_air_ros.client import CarAndDrone, SandboxConfig, Waypoint, connect, mount
from carla_air_ros.frames import Pose
from carla_air_ros.sandbox import Sandbox

SMALL = {"image_size_x": 64, "image_size_y": 48, "spawn_point": {"x": 2, "y": 0.3, "z": 1.5}}
SENSORS = [
    {"type": "sensor.pseudo.odom", "id": "odometry"},
    {"type": "sensor.pseudo.speedometer", "id": "speedometer"},
    {"type": "sensor.camera.rgb", "id": "rgb_front", **SMALL},
    {"type": "sensor.camera.depth", "id": "slow_depth", "sensor_tick": 0.2, **SMALL},
    {"type": "sensor.lidar.ray_cast", "id": "lidar", "spawn_point": {"z": 2.4}, "rotation_frequency": 20}
    | {"points_per_second": 20000, "range": 30},
    {"type": "sensor.other.radar", "id": "radar", "spawn_point": {"x": 2, "z": 1}},
    {"type": "sensor.other.collision", "id": "collision"},
    {"type": "sensor.other.imu", "id": "imu"},
]
RIG = {"objects": [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": SENSORS}]}
SETTINGS = """{"SimMode": "Multirotor", "ClockSpeed": 50, "Vehicles": {"SimpleFlight": {"VehicleType":
"SimpleFlight", "Cameras": {"front": {"X": 0.4, "Y": 0, "Z": 0, "Pitch": 0, "Roll": 0, "Yaw": 0,
"CaptureSettings": [{"ImageType": 0, "Width": 40, "Height": 30}]}}}}}"""
MIRROR = np.diag([1.0, -1.0, 1.0, 1.0])


def as_matrix(pose):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat(pose.orientation).as_matrix(), pose.position
    return matrix


class Truth:
    """The simulator, through CARLA's own module."""

    def __init__(self, sandbox):
        self.client = carla.Client("127.0.0.1", sandbox.carla_port, 1)
        self.client.set_timeout(30.0)
        self.world = self.client.get_world()

    def time_ns(self):
        return round(self.world.get_snapshot().timestamp.elapsed_seconds * 1e9)

    def actors(self, sim):
        """By role, or else by type, at the client's last tick."""
        sim.node.wait(lambda: self.time_ns() == sim.time_ns, "the truth", period_s=0.002)
        return {a.attributes.get("role_name") or a.type_id: a for a in self.world.get_actors()}

    def matrix(self, sim, name):
        actor = next(a for role, a in self.actors(sim).items() if name in (role, a.type_id))
        return MIRROR @ np.array(actor.get_transform().get_matrix()) @ MIRROR


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    (settings := tmp_path_factory.mktemp("client") / "settings.json").write_text(SETTINGS)
    with Sandbox(settings=settings) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def owner(sandbox):
    config = SandboxConfig(
        simulator=("127.0.0.1", sandbox.carla_port, sandbox.airsim_port),
        seed=3,
        parameters={"frame_renames": "map=world,ego_vehicle=base_link"},
    )
    with connect(config, RIG, namespace="fleet/one") as owner:
        yield owner


@pytest.fixture(scope="module")
def truth(sandbox, owner):
    return Truth(sandbox)


@pytest.fixture
def attach(owner):
    owner.reset()
    owner.play()
    return lambda: connect(namespace="/fleet/one", domain_id=owner.domain_id)


@pytest.fixture
def sim(attach):
    with attach() as sim, warnings.catch_warnings():
        warnings.filterwarnings("error", ".*has no sample")
        yield sim


def test_read_gives_the_sample_of_each_step_without_a_further_tick(sim, truth):
    car, drone = sim.car(), sim.drone()
    sim.pause()
    for _ in range(3):
        before_ns = sim.time_ns
        car.set_velocity(3.0, 0.1)
        now_ns = sim.step()
        assert car.read("rgb_front").shape == (48, 64, 4) and drone.read("front").shape == (30, 40, 3)
        assert 1 < np.hypot(car.read("lidar")["x"], car.read("lidar")["y"]).max() < 30.1
        assert "Velocity" in car.read("radar").dtype.names and isinstance(car.read("speedometer"), float)
        sensors = [*map(car.sensor, ("rgb_front", "lidar", "radar")), drone.sensor("front")]
        assert {sensor.stamp_ns for sensor in sensors} == {now_ns}
        assert as_matrix(car.pose) == pytest.approx(truth.matrix(sim, "ego_vehicle"), abs=1e-4)
        assert as_matrix(drone.pose) == pytest.approx(truth.matrix(sim, "airsim.drone"), abs=1e-4)
        assert truth.time_ns() == now_ns == pytest.approx(before_ns + 50e6, abs=100)
    assert car.read("rgb_front/camera_info").width == 64 and sim.time_ns == now_ns


def test_a_slow_sensor_gives_its_newest_sample_and_never_ticks(sim):
    car = sim.car(sensors=["slow_depth"])
    ages = []
    for _ in range(13):
        now_ns = sim.step()
        if (depth_m := car.read("slow_depth")) is not None:
            ages.append(round((now_ns - car.sensor("slow_depth").stamp_ns) / 50e6))
        assert sim.time_ns == now_ns
    assert depth_m.shape == (48, 64) and depth_m.dtype == np.float32
    assert len(ages) >= 9 and all((b - a) % 4 == 1 for a, b in zip(ages, ages[1:], strict=False))
    assert set(ages) == {0, 1, 2, 3}


def test_a_sensor_that_was_off_costs_nothing_and_then_one_tick(sim):
    car = sim.car(sensors=())
    now_ns = sim.step()
    assert not sim.node.node.count_subscribers("/fleet/one/carla/ego_vehicle/rgb_front/image")
    car.read("rgb_front")
    assert car.sensor("rgb_front").stamp_ns == sim.time_ns == pytest.approx(now_ns + 50e6, abs=100)
    sim.reset(keep_spawned=True)
    car.read("rgb_front")  # the sample in hand shows the world before the reset
    assert car.sensor("rgb_front").stamp_ns == pytest.approx(now_ns + 100e6, abs=100)


def test_a_playing_world_gives_new_samples_and_plays_on_afterwards(attach, owner):
    with attach() as sim:
        car = sim.car()
        car.read("rgb_front")
        first_ns = car.sensor("rgb_front").stamp_ns
        sim.run_for(0.5)
        car.read("rgb_front")
        assert car.sensor("rgb_front").stamp_ns > first_ns + 0.2e9 and not sim.is_paused
        sim.step()
        assert owner.is_paused
    assert not owner.is_paused
    with pytest.raises(BridgeError, match="closed"):
        sim.step()


def test_a_step_fails_once_if_another_client_lets_the_world_play(sim, owner):
    sim.step()
    owner.play()
    with pytest.raises(BridgeError, match="pid .* has set the world to play"):
        sim.step()
    told_ns = owner.time_ns
    assert owner.node.spin_until(lambda: owner.time_ns > told_ns + 10**8, 60)
    assert sim.step() and owner.is_paused


def test_the_latest_way_of_driving_wins(sim, truth):
    car = sim.car(sensors=())
    sim.pause()
    car.set_autopilot(True)
    assert car.has_autopilot
    for _ in range(50):
        car.set_pedals(brake=1.0)
        car.set_ackermann(2.5, 0.2)
        sim.step()
    actor = truth.actors(sim)["ego_vehicle"]
    assert actor.get_velocity().length() == pytest.approx(2.5, abs=0.4) and not car.has_autopilot
    assert actor.get_angular_velocity().z < -5  # CARLA's left, in degrees per second
    car.set_velocity(5.0)
    car.set_pedals(brake=0.75, steer=0.25)
    sim.step()
    control = truth.actors(sim)["ego_vehicle"].get_control()
    assert (control.throttle, control.brake, control.steer) == (0, 0.75, 0.25)


def test_flying(sim, truth):
    drone = sim.drone(sensors=())
    sim.pause()

    def position():
        return truth.matrix(sim, "airsim.drone")[:3, 3]

    drone.land()
    ground = position()
    drone.take_off()
    assert position() - ground == pytest.approx((0, 0, 3), abs=0.15)
    goal = Pose(tuple(ground + (2, -1, 4)), frames.quaternion_from_rpy(0, 0, math.pi / 2))
    drone.go_to(goal)
    assert position() == pytest.approx(goal.position, abs=0.21)
    for yaw_rad in (2.4, math.pi / 2):  # on the spot
        drone.go_to(goal._replace(orientation=frames.quaternion_from_rpy(0, 0, yaw_rad)))
        x, y = truth.matrix(sim, "airsim.drone")[:2, 0]
        assert math.atan2(y, x) == pytest.approx(yaw_rad, abs=0.06)
    drone.follow([Waypoint(2.0, goal._replace(position=tuple(ground + (2, -1, 6))))])
    sim.run_for(3.0)
    assert position() - ground == pytest.approx((2, -1, 6), abs=0.4)
    for in_body, wanted in ((False, (2, 0)), (True, (0, 2))):  # it faces north
        for _ in range(8):
            drone.set_velocity(2.0, 0.0, 0.0, in_body=in_body)
            sim.step(8)
        before = position()
        drone.set_velocity(2.0, 0.0, 0.0, in_body=in_body)
        sim.step(4)
        assert (position() - before)[:2] / 0.2 == pytest.approx(wanted, abs=0.4)
    with pytest.raises(BridgeError, match="from its goal after 0.1 s"):
        drone.go_to(Pose((0.0, 0.0, 90.0)), timeout_s=0.1)


def test_a_riding_drone_goes_with_its_car_and_both_are_put_back(attach, owner, truth):
    owner.run_for(0.5)
    owner.pause()
    with attach() as sim:
        pair = CarAndDrone(sim)
        found = pair.car.pose, pair.drone.pose
        pair.place_drone_at_station(12.0)
        pair.drone.ride_on(pair.car)
        for _ in range(5):
            pair.car.set_velocity(4.0)
            sim.step(8)
        seat = np.linalg.inv(truth.matrix(sim, "ego_vehicle")) @ truth.matrix(sim, "airsim.drone")
        assert seat[:3, 3] == pytest.approx((-8, 0, 12), abs=0.5)
        assert math.dist(pair.car_motion.pose.position, found[0].position) > 2
        assert pair.car_motion.velocity == pytest.approx(pair.car.motion.velocity, abs=1e-4)
    assert owner.is_paused
    for entity, pose in zip(("ego_vehicle", "SimpleFlight"), found, strict=True):
        assert owner.entity(entity).pose.position == pytest.approx(pose.position, abs=1e-3)


def test_what_is_spawned_shows_in_objects_and_frames_and_goes_with_the_client(attach, owner, truth):
    with attach() as sim:
        ego = sim.car()
        sim.pause()
        ahead = frames.compose(ego.pose, Pose((9.0, 0.5, 0.3), frames.quaternion_from_rpy(0, 0, 0.4)))
        other = sim.spawn_car("vehicle.audi.tt", "other", ahead)
        walker = sim.spawn("walker.pedestrian.0001", "ann", frames.compose(ahead, Pose((0.0, 5.0, 1.0))))
        camera = other.add_sensor("sensor.camera.rgb", "eye", mount(1, 0.2, 2, 10), image_size_x=32)
        now_ns = sim.step(3)
        assert other.read("eye").shape[1] == 32 and camera.stamp_ns == now_ns
        assert other.require_sensor("sensor.camera.rgb", "eye") is camera
        in_ego = np.linalg.inv(truth.matrix(sim, "ego_vehicle")) @ truth.matrix(sim, "eye")
        assert as_matrix(sim.transform("base_link", "other/eye_link")) == pytest.approx(in_ego, abs=1e-3)
        assert (sim.map_frame, ego.frame, sim.time_ns) == ("world", "base_link", now_ns)

        objects, actors = sim.objects(), truth.actors(sim)
        assert set(objects.ids) == {actors[name].id for name in ("ego_vehicle", "other", "ann")}
        assert objects.ids[objects.is_walker].tolist() == [walker.actor_id] and objects.frame_id == "world"
        row, extent = objects.ids.tolist().index(other.actor_id), actors["other"].bounding_box.extent
        assert objects.positions[row] == pytest.approx(truth.matrix(sim, "other")[:3, 3], abs=1e-4)
        assert objects.sizes[row] == pytest.approx((2 * extent.x, 2 * extent.y, 2 * extent.z))
        yaw_rad = -math.radians(actors["other"].get_transform().rotation.yaw)
        assert math.remainder(objects.yaws_rad[row] - yaw_rad, math.tau) == pytest.approx(0, abs=1e-4)

        assert ego.read("collision") == []
        for _ in range(10):
            ego.set_velocity(6.0)
            sim.step(8)
            if hits := ego.read("collision"):
                break
        assert hits[0].other_actor_id == other.actor_id
        other.remove_sensor("eye")
        walker.destroy()
        sim.step()
        assert not {"eye", "ann"} & set(truth.actors(sim)) and len(sim.objects().ids) == 2
    assert (
        owner.entity_names() == ["SimpleFlight", "ego_vehicle"]
        and "objects" not in owner.world.sensor_names()
    )


def test_nothing_from_before_a_reset_is_given_after_it(sim, truth):
    car = sim.car(sensors=["imu"])
    sim.pause()
    spare = sim.spawn_car("vehicle.audi.tt", "spare", Pose((300.0, 200.0, 0.5)))
    for _ in range(4):
        car.set_velocity(4.0, 0.4)
        sim.step(8)
    driven = sim.transform("world", "base_link")
    assert car.read("imu").angular_velocity.z > 0.1
    sim.reset()
    after = sim.transform("world", "base_link")
    assert as_matrix(after) == pytest.approx(truth.matrix(sim, "ego_vehicle"), abs=1e-4)
    assert math.dist(after.position, driven.position) > 1
    assert car.read("imu") is None
    sim.step(2)
    assert abs(car.read("imu").angular_velocity.z) < 0.01
    with pytest.raises(ConfigError, match="'spare' has been removed"):
        spare.set_velocity(1.0)


def test_weather(sim, truth):
    sim.set_weather("WetSunset", fog_density=12.5)
    sim.set_weather(cloudiness=33)
    sim.flush()
    found = truth.world.get_weather()
    assert (found.fog_density, found.cloudiness, sim.weather["cloudiness"]) == (12.5, 33, 33)
    assert found.wetness == carla.WeatherParameters.WetSunset.wetness
    assert found.sun_altitude_angle == carla.WeatherParameters.WetSunset.sun_altitude_angle
    assert sim.opendrive()[1] == truth.world.get_map().to_opendrive()


def test_mistakes_are_named(sim):
    car, drone = sim.car(sensors=()), sim.drone(sensors=())
    mistakes = {
        "did you mean 'ego_vehicle'": lambda: sim.car("ego_vehicel"),
        "did you mean 'SimpleFlight'": lambda: sim.drone("simpleflight"),
        "did you mean 'rgb_front'": lambda: car.read("rgb_frnt"),
        "did you mean 'front'": lambda: drone.read("fron"),
        "did you mean 'base_link'": lambda: sim.transform("world", "baselink"),
        "did you mean 'WetSunset'": lambda: sim.set_weather("WetSunsett"),
        "did you mean 'cloudiness'": lambda: sim.set_weather(cloudyness=1),
        "did you mean 'vehicle.audi.tt'": lambda: sim.spawn_car("vehicle.audi.t", "x"),
        "did you mean 'sensor.camera.rgb'": lambda: car.add_sensor("sensor.camera.rbg", "x"),
        "publishes nothing": lambda: car.add_sensor("sensor.pseudo.tf", "tf"),
        "finite numbers .* not nan": lambda: car.set_velocity(math.nan),
        "needs a frames.Pose": lambda: drone.go_to((1, 2, 3)),
        "add_sensor needs a frames.Pose": lambda: car.add_sensor("sensor.camera.rgb", "x", (1, 0, 2)),
        "brake from 0 to 1": lambda: car.set_pedals(throttle=50),
        "must increase": lambda: drone.follow([Waypoint(1, Pose()), Waypoint(1, Pose())]),
        "whole number": lambda: sim.step(0.5),
        "seed must be a whole number from 0 to 2147483647, not -4": lambda: sim.reset(seed=-4),
        "AirSim cannot delete": drone.destroy,
    }
    for text, mistake in mistakes.items():
        with pytest.raises(ConfigError, match=text):
            mistake()
    sim.reset(seed=3)
