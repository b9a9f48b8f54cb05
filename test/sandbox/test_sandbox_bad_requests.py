"""All three of the sandbox's ports outlive what a broken client sends."""

import contextlib
import math
import os
import random
import signal
import socket

import msgpack
import pytest
from sandbox.clients import FREE_YAW, PATIENCE_S, Rpc, image_request, ned_pose, until
from sandbox.raw_carla import RawClient

from carla_air_ros.sandbox import Sandbox

LIMIT_BYTES = 64 << 20
CALL = b"\x94\x00\x07\xa4ping"  # all of a request but its arguments
NOT_REQUESTS = {
    "http": b"GET / HTTP/1.1\r\n\r\n",
    "a byte that msgpack never uses": b"\xc1",
    "three items": msgpack.packb([0, 1, "ping"]),
    "a reply": msgpack.packb([1, 1, None, []]),
    "a list for an id": msgpack.packb([0, [1], "ping", []]),
    "a number for the arguments": CALL + b"\x05",
    "a list for a key": CALL + b"\x91\x81\x90\x01",
    "33 levels": CALL + b"\x91" * 32 + b"\x90",
    "5000 levels": CALL + b"\x91" * 5000 + b"\x90",
    "four billion items announced": CALL + b"\xdd\xff\xff\xff\xff",
    "a million items in small lists": CALL + msgpack.packb([[0] * 1000] * 1001),
}
WRONG_VALUES = (None, "x", -1, 0.5, 2**40, 1e300, float("nan"), [], [[1.0, 2.0]], {"a": 1})


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(options=["--dialect", "carla-air"]) as sandbox:
        yield sandbox


@pytest.fixture
def clients(sandbox):
    """One for each simulator. They connect before the harm, and must work after it."""
    ground, air = RawClient(sandbox.carla_port), Rpc(sandbox.airsim_port)
    with contextlib.closing(ground), air.socket:
        ground.take_over()
        yield ground, air
        assert ground("get_spectator")[0] in ground.tick()
        assert air("ping") is True


def reply_to(port, data):
    """The first bytes of it, or none if the server hangs up."""
    with socket.create_connection(("127.0.0.1", port), PATIENCE_S) as peer:
        try:
            peer.sendall(data)
            return peer.recv(64)
        except ConnectionError:
            return b""


@pytest.mark.parametrize("port", ["carla_port", "airsim_port"])
def test_what_is_no_request_costs_only_its_connection(sandbox, clients, port):
    assert reply_to(getattr(sandbox, port), CALL + b"\x91" * 31 + b"\x90")
    for name, data in NOT_REQUESTS.items():
        assert not reply_to(getattr(sandbox, port), data), name


@pytest.mark.parametrize("port", ["carla_port", "airsim_port"])
def test_a_request_may_have_64_mib_and_no_more(sandbox, clients, port):
    def request(size):
        return CALL + msgpack.packb([bytes(size - len(CALL) - 6)])

    assert len(request(LIMIT_BYTES)) == LIMIT_BYTES
    assert reply_to(getattr(sandbox, port), request(LIMIT_BYTES))
    assert not reply_to(getattr(sandbox, port), request(LIMIT_BYTES + 1))


def test_noise_and_cut_off_requests_harm_no_port(sandbox, clients):
    noise = random.Random(5).randbytes
    for port in (sandbox.carla_port, sandbox.carla_port + 1, sandbox.airsim_port):
        for data in (b"", b"\x01", CALL, b"\x01\0\0\0" + noise(1 << 22), *map(noise, range(2, 40))):
            peer = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
            with peer, contextlib.suppress(ConnectionError):
                peer.sendall(data)
    assert clients[0].tick()


def spoilt(value):
    """Every copy of a value in which one part is wrong."""
    yield from WRONG_VALUES
    if isinstance(value, dict):
        yield from ({**value, key: part} for key in value for part in spoilt(value[key]))
    elif isinstance(value, list | tuple):
        yield from (
            [*value[:i], part, *value[i + 1 :]] for i in range(len(value)) for part in spoilt(value[i])
        )


def each_spoilt(calls):
    for method, *arguments in calls:
        for variant in list(spoilt(arguments))[len(WRONG_VALUES) :]:
            yield method, variant


def test_wrong_arguments_do_not_stop_carlas_world(clients):
    ground, _ = clients
    car, _ = ground.spawn("vehicle.tesla.model3", (300, 200, 0))
    walker, _ = ground.spawn("walker.pedestrian.0001", (300, 220, 1))
    light = next(a[0] for a in ground("get_actors_by_id", list(ground.tick())) if "traffic_light" in a[2][1])
    place, vector = [[300.0, 240.0, 1.0], [0.0, 10.0, 0.0]], [1.0, 2.0, 0.0]
    calls = [
        ("apply_control_to_vehicle", car, [0.5, 0.1, 0.0, False, False, True, 1, 0.0]),
        ("apply_ackermann_control_to_vehicle", car, [0.1, 0.2, 3.0, 1.0, 0.0, 0.0]),
        ("apply_physics_control", car, ground("get_physics_control", car)),
        ("apply_control_to_walker", walker, [vector, 1.0, False, 0.0]),
        ("set_walker_state", walker, place, 1.0),
        ("set_actor_transform", car, place),
        *(
            (f"set_actor_{name}", car, vector)
            for name in ("location", "target_velocity", "target_angular_velocity")
        ),
        *(
            (name, car, vector)
            for name in ("add_actor_impulse", "add_actor_force", "enable_actor_constant_velocity")
        ),
        *(
            (f"set_actor_{name}", walker, True)
            for name in ("enable_gravity", "collisions", "simulate_physics")
        ),
        *((f"set_traffic_light_{name}", light, 1) for name in ("state", "green_time")),
        ("freeze_traffic_light", light, False),
        ("set_weather_parameters", ground("get_weather_parameters")),
        ("spawn_actor", [0, "static.prop.box01", [["role_name", 4, "box"]]], place),
        ("apply_batch", [[[6, [car, place]]]], False),
        ("cast_ray", place[0], vector),
        ("set_episode_settings", ground("get_episode_settings")),
    ]
    for method, arguments in each_spoilt(calls):
        ground.rpc(method, [False], *arguments)
        assert car in ground.tick(), (method, arguments)


def test_wrong_arguments_do_not_stop_the_drone(clients):
    ground, air = clients
    air("enableApiControl", True, "")
    air("armDisarm", True, "")
    pose = ned_pose((1, 2, -3))
    calls = [
        ("moveByVelocity", 1.0, 2.0, -1.0, 0.5, *FREE_YAW, ""),
        ("moveToPosition", 1.0, 2.0, -3.0, 2.0, 0.5, *FREE_YAW, -1, 1, ""),
        ("land", 0.5, ""),
        ("simSetVehiclePose", pose, True, ""),
        ("simSetCameraPose", "front_center", pose, "", False),
        ("simGetImages", [image_request(1, True)], "", False),
        ("simAddVehicle", "second", "simpleflight", pose, ""),
    ]
    for method, arguments in each_spoilt(calls):
        air.send(method, *arguments)
        stamp_ns = air("getMultirotorState", "")["timestamp"]
        until(lambda last_ns=stamp_ns: air("getMultirotorState", "")["timestamp"] > last_ns)
        assert ground.tick(), (method, arguments)


@pytest.mark.parametrize("key", ["linear_velocity", "angular_velocity"])
def test_an_absurd_velocity_is_held_to_the_speed_of_light_as_in_airsim(clients, key):
    ground, air = clients
    state = {**ned_pose((1, 2, -300)), key: {"x_val": 9e8, "y_val": -1e6, "z_val": -4e8}}
    air("simSetKinematics", state, True, "")
    end_ns = air("getMultirotorState", "")["timestamp"] + 300e6
    until(lambda: ground.tick() and air("getMultirotorState", "")["timestamp"] > end_ns)
    assert math.hypot(*air("simGetGroundTruthKinematics", "")[key].values()) < 3e8
    air("simSetKinematics", ned_pose((1, 2, -3)), True, "")


def test_sigusr1_takes_airsim_away_and_brings_it_back(sandbox):
    def connect():
        with contextlib.suppress(ConnectionError):
            return Rpc(sandbox.airsim_port)

    with contextlib.closing(RawClient(sandbox.carla_port)) as ground:
        before = connect()
        assert before("ping")
        os.kill(sandbox.pid, signal.SIGUSR1)
        assert before.socket.recv(1) == b"" and connect() is None
        assert ground("version")
        os.kill(sandbox.pid, signal.SIGUSR1)
        assert until(connect)("ping")
