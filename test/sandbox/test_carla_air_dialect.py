"""The sandbox in CARLA-Air's dialect, read byte by byte."""

import contextlib

import carla
import numpy as np
import pytest
from sandbox import raw_carla as raw
from sandbox.clients import at, until
from scipy.spatial.transform import Rotation

from carla_air_ros.sandbox import Sandbox


@pytest.fixture(scope="module")
def port():
    with Sandbox(options=["--dialect", "carla-air"]) as sandbox:
        yield sandbox.carla_port


@pytest.fixture
def client(port):
    with contextlib.closing(raw.RawClient(port)) as client:
        client.take_over()
        yield client


def matrix(transform):
    """By the `carla` module's own geometry, which both builds share."""
    return np.array(at(transform["location"], *transform["pitch_yaw_roll"].tolist()).get_matrix())


def test_the_layouts_have_the_sizes_that_carla_airs_client_asserts():
    assert (raw.HEADER.itemsize, raw.RECORD.itemsize) == (88, 135)


def test_a_record_has_the_poses_quaternion_before_the_velocity(client):
    prop, _ = client.spawn("static.prop.box01", (300, 210, 5), (20, 130, -35))
    car, _ = client.spawn("vehicle.tesla.model3", (300, 220, 0), (0, 30, 0))
    client("enable_actor_constant_velocity", car, (4, 0, 0))
    records = client.tick()
    assert records[prop]["world"]["pitch_yaw_roll"] == pytest.approx((20, 130, -35))
    turn = Rotation.from_quat(records[prop]["xyzw"]).as_matrix()
    assert turn == pytest.approx(matrix(records[prop]["world"])[:3, :3], abs=1e-5)
    assert records[car]["velocity"][:2] == pytest.approx((4 * np.sqrt(0.75), 2), abs=1e-3)


def test_a_sensors_header_has_its_pose_in_the_world_and_on_its_parent(client):
    prop, _ = client.spawn("static.prop.box01", (300, 230, 5), (0, 90, 0))
    size = {"image_size_x": 6, "image_size_y": 4, "fov": 70}
    _, token = client.spawn("sensor.camera.depth", (1, 2, 3), (-15, 40, 25), prop, **size)
    stream = client.subscribe(token)
    client.set_synchronous(False)  # the first frames may come before the subscription
    header, payload = stream.receive()
    assert header["type"] == 1
    assert header["world"]["location"] == pytest.approx((298, 231, 8))
    assert header["relative"]["location"] == pytest.approx((1, 2, 3))
    assert header["relative"]["pitch_yaw_roll"] == pytest.approx((-15, 40, 25))
    turn = Rotation.from_quat(header["relative_xyzw"]).as_matrix()
    assert turn == pytest.approx(matrix(header["relative"])[:3, :3], abs=1e-5)
    assert raw.read("<u4,<u4,<f4", payload).tolist() == (6, 4, 70) and len(payload) == 12 + 6 * 4 * 4


@pytest.mark.parametrize("in_batch", [False, True])
def test_controls_carry_a_timestamp_and_a_car_says_which_kind_it_obeys(client, in_batch):
    def apply(index, method, *fields):
        if in_batch:
            assert client.rpc("apply_batch", [False], [[[index, fields]]], False) == [[[1, fields[0]]]]
        else:
            client(method, *fields)
        return client.tick()[fields[0]]["state"]

    car, _ = client.spawn("vehicle.tesla.model3", (320, 200 + 20 * in_batch, 0))
    pedals = [0.5, -0.25, 0.125, False, False, True, 2, 7.5]
    state = raw.read(raw.VEHICLE, apply(2, "apply_control_to_vehicle", car, pedals))
    control = raw.read(raw.PEDALS, state["control"])
    assert [*control["analogue"], *control["switches"], control["gear"], control["timestamp"]] == pedals
    assert state[["kind", "speed_limit", "light_state", "at_light"]].tolist() == (0, 30, 2, False)

    target = [0.25, 0.5, 3.0, 1.5, 0.75, 8.5]
    state = raw.read(raw.VEHICLE, apply(3, "apply_ackermann_control_to_vehicle", car, target))
    control = raw.read(raw.ACKERMANN, state["control"])
    assert [*control["target"], control["timestamp"]] == target
    assert (state["kind"], state["speed_limit"]) == (1, 30)

    walker, _ = client.spawn("walker.pedestrian.0001", (330, 200 + 20 * in_batch, 1))
    state = raw.read(raw.WALKER, apply(4, "apply_control_to_walker", walker, [[0, -1, 0], 1.25, True, 9.5]))
    assert [*state["direction"], state["speed"], state["jump"], state["timestamp"]] == [
        0,
        -1,
        0,
        1.25,
        1,
        9.5,
    ]


def test_a_lights_trigger_volume_is_a_call_and_lies_3_m_before_its_stop_line(client):
    records = client.tick()
    light = next(a[0] for a in client("get_actors_by_id", list(records)) if "traffic_light" in a[2][1])
    sign = raw.read(raw.LIGHT, records[light]["state"])["sign"].decode()
    centre, half, angles, owner = client("get_traffic_sign_trigger_volume", light)
    town = carla.Map("town", client("get_map_data"))
    signal = town.get_all_landmarks_from_id(sign)[0]
    line = town.get_waypoint_xodr(
        signal.road_id, signal.get_lane_validities()[0][0], signal.s
    ).transform.location
    x, y, _, _ = np.linalg.solve(matrix(records[light]["world"]), (line.x, line.y, line.z, 1))
    assert owner == light and (x - centre[0], y - centre[1]) == pytest.approx((0, -3), abs=0.01)
    assert (*half, angles[1]) == pytest.approx((1.5, 3.5 / 4, 1, -90), abs=1e-3)
    assert client("get_traffic_sign_trigger_volume", 0)[1] == [0, 0, 0]


def test_native_ros_is_asked_by_actor_and_not_by_stream(client):
    assert client("is_actor_enabled_for_ros", client("get_spectator")[0]) is False
    with pytest.raises(LookupError, match="not found"):
        client("is_actor_enabled_for_ros", 0)
    with pytest.raises(RuntimeError, match="is_sensor_enabled_for_ros"):
        client("is_sensor_enabled_for_ros", 1)


def test_each_client_that_has_ticked_holds_the_world_until_it_ticks_or_leaves(client, port):
    with contextlib.closing(raw.RawClient(port)) as other:
        other.set_synchronous(True)  # it is on already, so this holds nothing
        client.tick()
        frame = other("tick_cue")
        client.snapshot(client("tick_cue"))
        assert client.header["frame"] == frame
        # Alone, neither a cue nor switching the mode off gets past the other client.
        assert {client("tick_cue") for _ in range(50)} == {frame + 1}
        assert {client.set_synchronous(False) for _ in range(50)} == {frame}
    until(lambda: client("tick_cue") > frame + 3)
