"""Dropouts, delays and biases of ground and aerial sensors, with the two nodes in separate processes."""

import json
import math
import re
import warnings

import h5py
import numpy as np
import pytest
from pyproj import Proj

from carla_air_ros import ConfigError
from carla_air_ros.client import connect, mount, sensor
from carla_air_ros.tools.record import aligner
from carla_air_ros.tools.record.streams import discover
from support import verbs
from support.ros import ns, pixels, xyz
from support.system import CAR, DRONE, System

TICK_NS = 50_000_000
# The image is large enough for the path that hands it to rcl.
SENSORS = [
    {"type": "sensor.pseudo.odom", "id": "odometry"},
    {"type": "sensor.pseudo.speedometer", "id": "speedometer"},
    {"type": "sensor.camera.rgb", "id": "rgb", "image_size_x": 160, "image_size_y": 120}
    | {"spawn_point": {"x": 2.5, "z": 1.5}},
    {"type": "sensor.other.gnss", "id": "gnss"},
    {"type": "sensor.other.imu", "id": "imu"},
]
CAMERA = {**dict.fromkeys(("X", "Y", "Z", "Pitch", "Roll", "Yaw"), 0)}
CAMERA["CaptureSettings"] = [{"ImageType": 1, "Width": 16, "Height": 12}]
VEHICLE = {"VehicleType": "SimpleFlight", "Cameras": {"eye": CAMERA}}
VEHICLE["Sensors"] = {"down": {"SensorType": 5, "Enabled": True, "Pitch": -90}}


@pytest.fixture(scope="module")
def system():
    rig = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": SENSORS}]
    settings = {"ClockSpeed": 3, "Vehicles": {"SimpleFlight": VEHICLE}}
    periods = {"update_airsim_img_response_every_n_sec": 0.05}
    with (
        System(rig, settings, apart=True, lockstep=True, **periods) as running,
        connect(domain_id=running.domain_id) as running.sim,
    ):
        running.car, running.drone = running.sim.car(sensors=[]), running.sim.drone(sensors=[])
        running.sim.pause()
        yield running


@pytest.fixture
def sim(system):
    system.sim.reset()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*has no sample")
        yield system.sim
    system.ros.forget()
    for owner in (system.car, system.drone):
        for name in owner.sensor_names():
            owner.sensor(name).disable()


def listen(system, *topics):
    heard = [system.ros.listen(topic) for topic in topics]
    for _ in range(200):
        system.sim.step()
        system.ros.spin_waiting()
        if all(heard):
            return heard
    raise AssertionError(topics)


def send(system, node, **command):
    """Publish a fault as a ROS user does."""
    system.ros.send(f"/{node}/sensor_fault", {"data": json.dumps(command)})
    system.ros.begin("/step_simulation", {"steps": 0})  # it waits for a new publisher's handshake


def ticks_after(start_ns, heard):
    return [round((ns(message) - start_ns) / TICK_NS) for message in heard if ns(message) > start_ns]


def test_a_dropout_from_ros_takes_exactly_its_ticks_from_each_topic_and_none_from_the_truth(system, sim):
    faulty = (f"{CAR}/rgb/image", f"{CAR}/rgb/camera_info", f"{DRONE}/eye/DepthPlanar", f"{DRONE}/gps/gps")
    sound = (f"{CAR}/gnss", f"{CAR}/odometry", f"{DRONE}/odometry", f"{DRONE}/global_gps")
    *heard, imu, tf = listen(system, *faulty, *sound, f"{DRONE}/imu/imu", "/tf")
    start_ns = sim.time_ns
    send(system, "carla", sensor="ego_vehicle/rgb", fault="dropout", start_s=0.1, duration_s=0.25)
    for name in ("SimpleFlight/eye", f"{DRONE}/gps/gps", "SimpleFlight/imu"):
        span = {"start_clock_s": start_ns / 1e9 + 0.1, "duration_s": 0.25}
        send(system, "airsim_node", sensor=name, fault="dropout", **span)
    sim.step(18)
    system.ros.wait(lambda: all(ns(messages[-1]) > start_ns + 9.5 * TICK_NS for messages in (*heard, imu)))
    for topic, messages in zip((*faulty, *sound), heard, strict=True):
        lost = set(range(1, 11)) - set(ticks_after(start_ns, messages))
        wanted = {3, 4, 5, 6, 7} if topic in faulty else set()
        # AirSim's GPS may skip a tick by itself.
        assert lost == wanted or (topic.endswith("gps/gps") and lost > wanted and len(lost) < 8), topic
    times = [(ns(message) - start_ns) / TICK_NS for message in imu]
    assert not [t for t in times if 2.01 < t <= 7] and [t for t in times if 0 < t <= 2]
    for frame in ("ego_vehicle", "SimpleFlight/eye_link"):
        edges = [edge for message in tf for edge in message.transforms if edge.child_frame_id == frame]
        assert {3, 4, 5, 6, 7} <= set(ticks_after(start_ns, edges)), frame


@pytest.mark.parametrize(("owner", "name"), [("car", "rgb"), ("drone", "eye/DepthPlanar")])
def test_read_gives_the_newest_sample_that_has_passed_and_does_not_wait(
    system, sim, owner, name, monkeypatch
):
    monkeypatch.setattr(sensor, "LONG_WAIT_S", 600.0)
    camera = getattr(system, owner).sensor(name)
    assert camera.read() is not None
    start_ns, seen = sim.time_ns, []
    camera.add_dropout(start_s=0.05, duration_s=0.1)
    camera.add_delay(0.15, start_s=0.2, duration_s=0.2)
    for _ in range(12):
        sim.step()
        assert camera.read() is not None
        seen.append(round((camera.stamp_ns - start_ns) / TICK_NS))
    assert seen == [1, 1, 1, 4, 4, 4, 4, 5, 6, 7, 11, 12]


def test_a_delayed_image_is_the_one_that_was_captured_and_the_order_stays(system, sim):
    size = {"image_size_x": 160, "image_size_y": 120}
    twin = system.car.add_sensor("sensor.camera.rgb", "twin", mount(2.5, 0.0, 1.5), **size)
    late, prompt = listen(system, f"{CAR}/rgb/image", f"/{twin.topic}")
    system.car.teleport(system.car.pose, (6.0, 2.0, 0.0))
    system.car.sensor("rgb").add_delay(0.2, duration_s=0.3)
    start_ns = sim.time_ns
    end_ns = sim.step(11)
    system.ros.wait(lambda: late.at(end_ns) and prompt.at(end_ns))
    assert ticks_after(start_ns, late) == list(range(1, 12))
    for image in late[-11:]:
        assert np.array_equal(pixels(image), pixels(prompt.at(ns(image))))
    assert not np.array_equal(pixels(late[-11]), pixels(late[-7]))


def east_north_up_m(fix, origin):
    plane = Proj(proj="tmerc", lat_0=origin.latitude, lon_0=origin.longitude, ellps="WGS84")
    return [*plane(fix.longitude, fix.latitude), fix.altitude - origin.altitude]


def test_a_bias_shifts_each_kind_of_sensor_for_its_span_and_biases_add_up(system, sim):
    car, drone = system.car, system.drone

    def measure():
        for _ in range(8):
            sim.step()
        imu, air = car.read("imu"), drone.read("altimeter")
        return {
            "gnss": east_north_up_m(car.read("gnss"), origin),
            "gps": east_north_up_m(drone.read("gps"), origin),
            "gyro": xyz(imu.angular_velocity),
            "force": xyz(imu.linear_acceleration),
            "air_gyro": xyz(drone.read("imu").angular_velocity),
            "field": xyz(drone.read("magnetometer").magnetic_field) * 1e4,
            "air": [air.altitude / 100, air.pressure / 1000],
            "range": [drone.read("distance").range / 10],
            "speed": [car.read("speedometer")],
            "truth": xyz(drone.read("odometry").pose.pose.position),
        }

    origin = car.read("gnss")
    sim.run_for(1.5)  # the drone settles
    measure()
    before, span = measure(), {"duration_s": 0.4}
    car.sensor("gnss").add_bias(position_m=(3, -7, 1.5), **span)
    car.sensor("gnss").add_bias(position_m=np.array([1, 1, 1]), **span)
    car.sensor("imu").add_bias(angular_velocity_rad_s=(1, 2, 3), linear_acceleration_m_s2=(-4, 5, 6), **span)
    car.sensor("speedometer").add_bias(speed_m_s=-2.5, **span)
    drone.sensor("gps").add_bias(position_m=(-20, 12, 5), **span)
    drone.sensor("imu").add_bias(angular_velocity_rad_s=(0.5, -1, 2), **span)
    drone.sensor("magnetometer").add_bias(magnetic_field_tesla=(1e-4, 2e-4, -3e-4), **span)
    drone.sensor("altimeter").add_bias(altitude_m=200, pressure_pa=-3000, **span)
    drone.sensor("distance").add_bias(range_m=15, **span)
    during, after = measure(), measure()
    shifts = {"gnss": (4, -6, 2.5), "gps": (-20, 12, 5), "gyro": (1, 2, 3), "force": (-4, 5, 6)}
    shifts |= {"air_gyro": (0.5, -1, 2), "field": (1, 2, -3), "air": (2, -3), "range": [1.5], "speed": [-2.5]}
    for name, values in before.items():
        assert np.subtract(during[name], values) == pytest.approx(shifts.get(name, (0, 0, 0)), abs=0.2), name
        assert after[name] == pytest.approx(values, abs=0.2), name


def test_clearing_sends_the_delayed_samples_and_a_reset_discards_them(system, sim):
    fixes, fields = listen(system, f"{CAR}/gnss", f"{DRONE}/magnetometer/magnetometer")
    sensors = system.car.sensor("gnss"), system.drone.sensor("magnetometer")
    start_ns = sim.time_ns
    for end in (lambda: [each.clear_faults() for each in sensors], sim.reset):
        for each in sensors:
            each.add_delay(30.0)
            each.add_dropout(start_s=0.2)
        sim.step(3)
        end()
        sim.step(4)
    system.ros.wait(lambda: ns(fixes[-1]) == ns(fields[-1]) == sim.time_ns)
    assert ticks_after(start_ns, fixes) == [*range(1, 8), *range(11, 15)]
    assert set(ticks_after(start_ns, fields)) - {11} == {*range(1, 8), *range(12, 15)}


def test_a_first_read_in_a_dropout_gives_none_in_a_paused_and_in_a_playing_world(system, sim):
    sensors = system.car.sensor("gnss"), system.drone.sensor("gps"), system.car.sensor("speedometer")
    sim.step(6)  # the GPS is 0.2 s late
    for each in sensors:
        each.add_dropout()
    start_ns = sim.step(6)
    assert [each.read() for each in sensors[::2]] == [None] * 2
    assert sim.time_ns - start_ns == pytest.approx(2 * TICK_NS, abs=10)
    sim.play()
    try:
        assert [each.read() for each in sensors] == [None] * 3
    finally:
        sim.pause()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda car, _: car.sensor("rgb").add_bias(range_m=1), "rgb/image (Image) cannot have a bias"),
        (lambda car, _: car.sensor("gnss").add_bias(range_m=1), "takes position_m, but it has range_m"),
        (lambda car, _: car.sensor("gnss").add_bias(), "but it has nothing"),
        (lambda car, _: car.sensor("gnss").add_bias(position_m=(1, 2)), "a list of three numbers"),
        (
            lambda car, _: car.sensor("gnss").add_bias(position_m=(1, 2, math.nan)),
            "NaN, which is not a number",
        ),
        (lambda car, _: car.sensor("odometry").add_dropout(), "'ego_vehicle/odometry' is ground truth"),
        (lambda _, drone: drone.sensor("global_gps").add_dropout(), "SimpleFlight/gps/gps"),
        (lambda _, drone: drone.sensor("environment").add_delay(1), "is ground truth"),
        (
            lambda _, drone: drone.sensor("gps").add_delay(61),
            "'delay_s' is 61, but it must be from 0.001 to 60",
        ),
        (lambda _, drone: drone.sensor("gps").add_dropout(start_s=-1), "'start_s' is -1"),
        (lambda _, drone: drone.sensor("gps").add_dropout(duration_s=0), "'duration_s' is 0"),
        (lambda _, drone: drone.sensor("gps").add_dropout(duration_s=object), "takes numbers"),
    ],
)
def test_the_client_raises_the_cause_of_a_refusal(system, call, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)):
        call(system.car, system.drone)


def test_the_log_names_the_cause_of_a_dropped_message(system):
    send(system, "carla", sensor="ego_vehicle/gnns", fault="dropout")
    system.ros.send("/airsim_node/sensor_fault", {"data": '{"fault": "dropout", "duration\\ud800": 1}'})
    causes = ("did you mean 'ego_vehicle/gnss'?", "did you mean 'duration_s'?")
    system.ros.wait(lambda: all(cause in system.log for cause in causes))


def test_the_recorders_aligner_waits_for_no_faulty_sensor(system, sim, monkeypatch):
    monkeypatch.setattr(aligner, "SAMPLE_WAIT_S", 600.0)
    sim.world.require_sensor("sensor.pseudo.markers", "markers")
    rows = aligner.Aligner(sim.node, discover(sim, ".*/(gnss|eye)"), is_waited_for=True)
    try:
        while rows.silent_topics(1.0):
            sim.step()
            rows.next_row(1.0, is_recorded=False)
        system.car.sensor("gnss").add_delay(0.1, start_s=0.05, duration_s=0.2)
        system.drone.sensor("eye/DepthPlanar").add_dropout(start_s=0.1, duration_s=0.15)
        while rows.is_behind:
            rows.next_row(1.0, is_recorded=False)
        made = [sim.step() and rows.next_row(30.0, is_recorded=True) for _ in range(9)]
    finally:
        rows.close()
    first = made[0].tick_id
    fixes = [s.tick_id - first for row in made for s in row.samples if s.stream.topic.endswith("gnss")]
    gaps = {
        (g.first_frame - first, g.last_frame - first) for row in made for g in row.gaps if "eye" in g.stream
    }
    assert (fixes, gaps) == (list(range(9)), {(2, 4)})


def test_record_writes_gaps_and_late_samples(system, sim, tmp_path):
    for step in range(30):  # the recorder needs some ticks to start
        system.car.sensor("gnss").add_dropout(start_s=step + 0.5, duration_s=0.25)
    system.car.sensor("rgb").add_delay(0.3)
    system.drone.sensor("imu").add_delay(2.5)
    sim.release()
    output = verbs.finished(system, "record", "--ticks", 60, "--output", tmp_path / "run.h5")
    print(output)
    with h5py.File(tmp_path / "run.h5") as file:
        sensors = file["sensors/ego_vehicle"]
        assert (len(sensors["gnss/frame"]), len(sensors["rgb/frame"])) == (45, 60)
    assert "15 of sensors/ego_vehicle/gnss" in output
