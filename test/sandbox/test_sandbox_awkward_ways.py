"""The sandbox is as awkward as CARLA-Air, or it would hide the faults of whatever is tested against it."""

import math
import select
import socket
import time

import carla
import numpy as np
import pytest
from sandbox.clients import (
    FIELD,
    FREE_YAW,
    ORIGIN,
    PATIENCE_S,
    STEP_S,
    at,
    image_request,
    ned_pose,
    until,
    xyz,
)

from carla_air_ros.sandbox import Sandbox


def stamp_s(sim):
    return sim.state()["timestamp"] * 1e-9


def test_the_drone_falls_on_its_own_clock_and_its_pawn_waits_for_a_tick(fresh):
    sim = fresh(ned_origin=(7, -11, 900))
    pawn, start = sim.air("simGetVehiclePose", ""), sim.kinematics("position")
    sim.fly_for(0.5)
    assert sim.kinematics("position")[2] > start[2] + 1.1
    assert sim.air("simGetVehiclePose", "") == pawn
    sim.tick()
    down = xyz(sim.air("simGetVehiclePose", "")["position"])[2]
    assert down > start[2] + 1.1
    assert xyz(sim.drone_actor().get_location()) == pytest.approx([7, -11, 900 - down], abs=1e-3)
    assert sim.drone_actor().get_velocity().length() == 0


def test_the_default_origin_is_high_up_and_away_from_carlas(fresh):
    sim = fresh(ned_origin=None)
    ned = xyz(sim.air("simGetVehiclePose", "")["position"])
    x, y, z = xyz(sim.drone_actor().get_location()) - ned * (1, 1, -1)
    assert 20 < z < 30 and min(abs(x), abs(y), abs(abs(x) - abs(y))) > 5


@pytest.mark.parametrize(
    "call",
    [
        ("listVehicles",),
        ("simGetImages", [image_request(5)], "", False),
        ("simGetCameraInfo", "front_center", "", False),
        ("simSetCameraPose", "back_center", ned_pose((0, 0, 0)), "", False),
        ("simGetObjectPose", "SimpleFlight"),
        ("reset",),
    ],
    ids=lambda call: call[0],
)
def test_some_calls_wait_for_the_next_tick(sim, call):
    number = sim.begin(*call)
    sim.fly_for(0.1)  # the getters go on answering
    assert number not in sim.air.replies
    sim.tick()
    sim.air.receive(number)


def test_simpause_freezes_carla_too(sim):
    frame = sim.tick()
    sim.air("simPause", True)
    paused_s = stamp_s(sim)
    sim.client.set_timeout(0.5)
    with pytest.raises(RuntimeError, match="time-out"):
        sim.tick()
    sim.client.set_timeout(PATIENCE_S)
    sim.world.get_settings()
    assert stamp_s(sim) == paused_s
    sim.air("simPause", False)
    assert sim.tick() == frame + 2


@pytest.mark.parametrize(("setting", "speed"), [(2.9, 2), (0.5, 0.5)])
def test_continuing_for_a_time_takes_wall_seconds_and_a_tick(fresh, setting, speed):
    sim = fresh(airsim={"ClockSpeed": setting})
    sim.air("simPause", True)
    spans_ns = []
    for _ in range(5):
        start_ns = sim.state()["timestamp"]
        number = sim.begin("simContinueForTime", STEP_S)
        until(lambda: sim.air("simIsPaused"))
        spans_ns.append(sim.state()["timestamp"] - start_ns)
        assert spans_ns[-1] % 3_000_000 == 0 and number not in sim.air.replies
        sim.tick()
        sim.air.receive(number)
    # A stall makes the physics skip steps, so a span can be too short, but never too long.
    assert sorted(spans_ns)[2:] == pytest.approx([speed * STEP_S * 1e9] * 3, abs=3.1e6)


def test_a_second_continuation_replaces_the_first(fresh):
    sim = fresh("--tick-delay", 0.2)  # frames that outlast `tick`, as on a busy machine
    numbers = [sim.begin("simContinueForTime", seconds) for seconds in (3600, 0.02)]
    until(lambda: sim.air("simIsPaused"))
    sim.tick()
    assert [sim.air.receive(number) for number in numbers] == [None, None]
    number = sim.begin("simContinueForFrames", 2)
    sim.tick()
    assert not sim.air("simIsPaused")
    sim.tick()
    sim.air.receive(number)
    assert sim.air("simIsPaused")


def test_the_imu_has_fresh_stamps_while_a_picture_is_awaited(fresh):
    sim = fresh("--image-delay", 3600)
    sim.begin("simGetImages", [image_request()], "", False)
    sim.tick()
    stamps = []
    for _ in range(100):
        time.sleep(0.005)
        stamps.append(sim.air("getImuData", "", "")["time_stamp"])
    assert len(set(stamps)) == 100


def test_images_arrive_after_the_tick_has_returned(sim):
    camera = sim.sensor("camera.rgb", at((0, 0, 30)), image_size_x=3000, image_size_y=2000)
    sim.read(camera)
    late = 0
    for _ in range(5):
        frame = sim.tick()
        late += sim.inbox(camera).empty()
        assert sim.inbox(camera).get(timeout=PATIENCE_S).frame == frame
    assert late


def test_the_two_geographies_disagree_and_airsims_gps_is_late(sim):
    sim.hover_at((1000, 0, 50))
    sim.fly_for(1.3)
    fix = sim.read(sim.sensor("other.gnss", at((0, 0, 0)), sim.drone_actor()))
    assert (fix.latitude, fix.longitude) == pytest.approx((0, 0.009), abs=1e-4)  # +x is east
    sim.air("simPause", True)
    gps, lag_s = sim.air("getGpsData", "", ""), stamp_s(sim)
    field, force = sim.air("getMagnetometerData", "", ""), sim.air("getImuData", "", "")
    sim.air("simPause", False)
    expected = (47.641468 + math.degrees(1000 / 6378137), -122.140165)  # +x is north
    assert list(gps["gnss"]["geo_point"].values())[:2] == pytest.approx(expected, abs=1e-5)
    assert 0.209 < lag_s - gps["time_stamp"] * 1e-9 < 0.232
    assert xyz(field["magnetic_field_body"]) == pytest.approx([0.25, 0.034, 0.366], abs=0.02)  # gauss
    assert xyz(force["linear_acceleration"]) == pytest.approx([0, 0, -9.81], abs=0.3)


def test_a_lapsed_command_becomes_a_position_hold(fresh):
    sim = fresh(airsim={"ClockSpeed": 8})
    sim.hover_at(FIELD + (0, 0, 20))
    start = sim.kinematics("position")
    assert sim.air("moveByVelocity", 0, 2, 0, 3.0, *FREE_YAW, "")
    sim.fly_for(15)
    # It comes back to where it was 60 ms after the command: it does not just brake.
    assert sim.kinematics("position") - start == pytest.approx([0, 4.37, -0.2], abs=0.08)  # as on AirLib


def test_the_ground_clamp_lifts_the_pawn_onto_a_tree_and_the_physics_follows(fresh):
    sim = fresh("--ground-clamp", airsim={"ClockSpeed": 5})  # the flag has no effect, but is accepted
    trees = sim.world.get_environment_objects(carla.CityObjectLabel.Vegetation)
    crown = max((tree.bounding_box for tree in trees), key=lambda box: box.extent.y)
    below = xyz(crown.location + crown.rotation.get_forward_vector() * 0.8 * crown.extent.x) * (1, 1, 0)
    sim.hover_at(below + (0, 0, 1))
    assert ORIGIN[2] - sim.kinematics("position")[2] == pytest.approx(1, abs=0.1)
    assert sim.drone_actor().get_location().z > crown.location.z + crown.extent.z
    sim.begin("moveByVelocity", 0, 0, 0.3, 1e6, *FREE_YAW, "")
    sim.tick_until(lambda: ORIGIN[2] - sim.kinematics("position")[2] > crown.location.z)


def test_waiting_calls_can_take_all_five_threads(fresh):
    sim = fresh()  # in which no move holds one
    numbers = [sim.air.send("listVehicles") for _ in range(5)]
    ping = sim.air.send("ping")
    assert not select.select([sim.air.socket], [], [], 0.3)[0]
    sim.tick()
    assert sim.air.receive(ping) and all(map(sim.air.receive, numbers))


def test_taking_api_control_again_drops_a_drone_that_holds_its_position(fresh):
    sim = fresh(airsim={"ClockSpeed": 5})
    sim.hover_at(FIELD + (0, 0, 20))
    sim.air("cancelLastTask", "")
    sim.fly_for(1)
    assert abs(sim.kinematics("linear_velocity")[2]) < 0.2
    sim.air("enableApiControl", True, "")
    sim.fly_for(1)
    assert sim.kinematics("linear_velocity")[2] > 4


def test_dropped_frames_and_slow_ticks(fresh):
    sim = fresh("--drop-frames", 0.5, "--tick-delay", 0.01)
    camera = sim.sensor("camera.depth", at((0, 0, 9)), image_size_x=8, image_size_y=8)
    frames, start = [sim.first(camera).frame], time.monotonic()
    first = sim.tick()
    sim.tick(99)
    assert time.monotonic() - start > 1
    while frames[-1] < first + 100:
        frames.append(sim.first(camera).frame)
    assert 30 < np.isin(np.arange(first, first + 100), frames).sum() < 70


def test_repeated_frames_ignore_the_scene(fresh):
    sim = fresh("--repeat-frames")
    camera = sim.sensor("camera.rgb", at((0, 0, 9)), image_size_x=64, image_size_y=48)
    before = sim.read(camera)
    camera.set_transform(at((0, 0, 9), pitch=-90))
    after = sim.read(camera)
    assert after.transform != before.transform and bytes(after.raw_data) == bytes(before.raw_data)

    # At 5 Hz a turn takes four ticks, and all four parts must be repeated in their order.
    lidar = sim.sensor("lidar.ray_cast", at(FIELD + (0, 0, 2)), rotation_frequency=5, points_per_second=20000)
    parts = [bytes(sim.read(lidar).raw_data) for _ in range(12)]
    middles = [np.frombuffer(part, "<f4").reshape(-1, 4)[:, :2].mean(axis=0) @ (1, 1j) for part in parts]
    assert np.angle(np.divide(middles[1:], middles[:-1]), deg=True) == pytest.approx(90, abs=15)
    assert parts[4:8] == parts[8:]


def test_airsims_port_can_open_late():
    with Sandbox(options=["--airsim-delay", 3600]) as sandbox:
        socket.create_connection(("127.0.0.1", sandbox.carla_port)).close()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", sandbox.airsim_port))
