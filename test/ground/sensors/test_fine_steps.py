"""The sensors of a lidar-inertial rig at 200 ticks a second, 150 m from the origin of a UTM map."""

import random
from pathlib import Path

import carla
import numpy as np
import pytest

from carla_air_ros.errors import ConfigError
from carla_air_ros.ground.client.blueprints import blueprint_for
from carla_air_ros.rig.objects import ObjectSpec
from support.ros import coordinates, ns, points
from support.system import CAR, System, true_matrix

STEP_S = 0.005
HOME = (150.0, -1.75, 0.0)
ROOF, DOWNWARDS = {"z": 2.4}, {"x": 3.0, "z": 2.0, "pitch": 30}
# 400 columns a sweep. The drop-off is CARLA's own, so a slice's first ray is often missing.
LIDAR = {"channels": 4, "upper_fov": -20, "lower_fov": -35, "points_per_second": 16_000, "range": 30}
RADAR = {"horizontal_fov": 20, "vertical_fov": 10, "points_per_second": 4000}


def sensor(kind, name, place, **attributes):
    return {"type": f"sensor.{kind}", "id": name, "spawn_point": place, **attributes}


SENSORS = [
    sensor("lidar.ray_cast", "lidar", ROOF, **LIDAR),
    sensor("lidar.ray_cast", "slow_lidar", ROOF, **LIDAR, sensor_tick=0.2),
    sensor("other.imu", "imu", ROOF),
    sensor("other.imu", "slow_imu", ROOF, sensor_tick=0.02),
    sensor("other.radar", "radar", DOWNWARDS, **RADAR),
    sensor("other.radar", "slow_radar", DOWNWARDS, **RADAR, sensor_tick=0.05),
    sensor("other.gnss", "gnss", {"z": 1.0}, noise_alt_bias=0.25),
    sensor("camera.rgb", "wide", ROOF, lens_circle_multiplier=3.0, lens_k=-3.0, lens_kcube=2.0),
    sensor("camera.rgb", "plain", ROOF, lens_k=-1.0, lens_flare_intensity=0.3),
    sensor("camera.dvs", "dvs", DOWNWARDS, image_size_x=48, image_size_y=32, positive_threshold=0.05),
    {"type": "sensor.pseudo.odom", "id": "odometry"},
]
START = dict(zip("xyz", HOME, strict=True))
RIG = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "spawn_point": START, "sensors": SENSORS}]


@pytest.fixture(scope="module")
def running():
    sandbox = {"map": Path(__file__).parents[2] / "data/utm_offset.xodr", "ned_origin": (120, -30, 0.3)}
    with System(rig=RIG, sandbox=sandbox, fixed_delta_seconds=STEP_S) as system:
        system.pause()
        yield system


@pytest.fixture
def system(running):
    running.ros.do("/reset_simulation")
    running.step(3)
    yield running
    running.ros.forget()


def listen(system, *names):
    """From the first message of each on."""
    heard = [system.ros.listen(f"{CAR}/{name}") for name in names]
    for _ in range(40):
        if all(heard):
            break
        system.step(10)
    assert all(heard)
    return heard


def foreign(system, kind, name, pitch=0.0, **attributes):
    """Another client's sensor on our car."""
    blueprint = system.world.get_blueprint_library().find(f"sensor.{kind}")
    for key, value in {"role_name": name, **attributes}.items():
        blueprint.set_attribute(key, str(value))
    mount = carla.Transform(carla.Location(x=3.0, z=2.2), carla.Rotation(pitch=pitch))
    actor = system.world.spawn_actor(blueprint, mount, system.actor())
    system.step(2)
    return actor


def test_each_tick_is_one_frame(system):
    frame, start_ns = system.world.get_snapshot().frame, system.now_ns()
    assert system.step(20) - start_ns == pytest.approx(20 * STEP_S * 1e9, abs=5)
    assert system.world.get_snapshot().frame == frame + 20


def test_a_plain_lidar_gives_whole_sweeps_at_its_period_and_after_a_break(system):
    for _ in range(2):
        heard = listen(system, "lidar", "slow_lidar")
        system.step(87)  # the break then begins in mid-sweep
        for clouds, period_s in zip(heard, (0.1, 0.2), strict=True):
            assert ns(clouds[2]) - ns(clouds[0]) == pytest.approx(2e9 * period_s, abs=100)
            for cloud in clouds:
                x, y, _ = coordinates(cloud).T
                turned_deg = (180.01 - np.degrees(np.arctan2(y, x))) % 360
                assert points(cloud)["time"] == pytest.approx(turned_deg // 18 * STEP_S, abs=2e-6)
                assert np.histogram(turned_deg, 20, (0, 360))[0].min() > 15
        system.ros.forget()
        system.ros.wait(lambda: not system.ros.node.count_subscribers(f"{CAR}/lidar"))
        system.step(7)


def test_accelerometers_add_up_to_the_speed_and_state_their_rounding(system):
    theirs = foreign(system, "other.imu", "their_imu", sensor_tick=0.015)
    system.place("ego_vehicle", HOME, velocity=(6, 0, 0))
    system.step(15)
    odometry, *heard = listen(system, "odometry", "imu", "slow_imu", "their_imu")
    system.ros.send(f"{CAR}/ackermann_cmd", {"speed": 15, "acceleration": 2})
    system.step(130)
    system.ros.wait(lambda: odometry.at(system.now_ns()) and heard[0].at(system.now_ns()))
    speeds = {ns(message): message.twist.twist.linear.x for message in odometry}
    for samples, period_s in zip(heard, (STEP_S, 0.02, 0.015), strict=True):
        samples = [sample for sample in samples if ns(sample) > system.now_ns() - 0.5e9]
        assert np.diff([ns(sample) for sample in samples]) == pytest.approx(period_s * 1e9, abs=5)
        true_m_s2 = (speeds[ns(samples[-1])] - speeds[ns(samples[0])]) / (period_s * (len(samples) - 1))
        forward = np.array([sample.linear_acceleration.x for sample in samples])
        stated = np.sqrt(samples[-1].linear_acceleration_covariance[0])
        assert abs(true_m_s2) > 0.5 and forward.mean() == pytest.approx(true_m_s2, abs=0.25)
        if period_s == STEP_S:
            assert stated > 0.3 and np.diff(forward).std() / np.sqrt(10 / 3) == pytest.approx(stated, rel=0.5)
    theirs.destroy()


def test_every_radar_sample_has_the_cars_own_speed(system):
    theirs = foreign(system, "other.radar", "their_radar", -30, **RADAR, sensor_tick=0.015)
    system.place("ego_vehicle", HOME, velocity=(5, 0, 0))
    system.ros.send(f"{CAR}/cmd_vel", {"linear.x": 5})
    (odometry,) = listen(system, "odometry")
    heard = listen(system, "radar", "slow_radar", "their_radar")
    system.place("ego_vehicle", (60, -1.75, 0), velocity=(5, 0, 0))
    system.ros.send(f"{CAR}/cmd_vel", {"linear.x": 5})
    system.step(30)
    assert ns(heard[1][2]) - ns(heard[1][1]) == pytest.approx(0.05e9, abs=5)
    for clouds, name in zip(heard, ("radar", "slow_radar", "their_radar"), strict=True):
        axes = true_matrix(system.actor(name))[:3, :3]
        for cloud in clouds:
            table = points(cloud)
            ahead = (coordinates(cloud) @ axes.T)[:, 0] / table["Range"]
            speed_m_s = system.ros.wait(lambda cloud=cloud: odometry.at(ns(cloud))).twist.twist.linear.x
            assert len(table) > 10 and table["Velocity"] == pytest.approx(-speed_m_s * ahead, abs=0.1), name
        assert speed_m_s > 3
    theirs.destroy()


def test_events_are_of_their_own_tick_after_a_break(system):
    for yaw_deg in (0, 140):
        system.place("ego_vehicle", HOME, yaw_deg, velocity=(9, 3, 0))
        system.step(5)
        (clouds,) = listen(system, "dvs/events")
        for cloud in clouds:
            assert points(cloud)["t"].min() > ns(cloud) - 1.01e9 * STEP_S
        system.ros.forget()
        system.ros.wait(lambda: not system.ros.node.count_subscribers(f"{CAR}/dvs/events"))
        system.step(10)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [("camera.dvs", "negative_threshold", "0"), ("other.radar", "horizontal_fov", "200")],
)
def test_attributes_that_the_server_cannot_bear_are_refused(running, kind, key, value):
    spec = ObjectSpec(f"sensor.{kind}", "bad", "the rig", None, {key: value})
    with pytest.raises(ConfigError, match=f"'{key}' cannot be '{value}'"):
        blueprint_for(spec, running.world.get_blueprint_library(), random.Random(0))


def test_fixes_follow_the_maps_utm_reference(system):
    (fixes,) = listen(system, "gnss")
    fix = fixes[-1]
    assert (fix.latitude, fix.longitude) == pytest.approx((50.517776, 6.180803), abs=3e-6)
    assert fix.altitude == pytest.approx(1.25, abs=0.05)


def test_a_bent_lens_is_named(system):
    (line,) = (line for line in system.log.splitlines() if "camera_info" in line)
    assert "ego_vehicle/wide" in line and "lens_circle_multiplier, lens_k, lens_kcube" in line
