"""`land` as a user starts it, and carrying by teleport. The truth is what CARLA's own client sees."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

from carla_air_ros.client import CarAndDrone, connect
from carla_air_ros.errors import ConfigError
from carla_air_ros.sandbox.air import pawn
from carla_air_ros.tasks.landing.flight import Landing
from carla_air_ros.tasks.landing.guidance import Phase
from carla_air_ros.tasks.landing.main import main
from support.ros import PLAYING, ns, xyz
from support.system import CAR, DRONE, System, matrix, true_matrix, yaw

FIELD = np.array([400.0, 300.0, 0.0])
RIG = [
    {"type": "vehicle.audi.tt", "id": "ego_vehicle", "spawn_point": {"x": 400, "y": 300, "z": 0.1, "yaw": 50}}
]


@contextlib.contextmanager
def land(domain_id, *arguments):
    command = [sys.executable, "-m", "carla_air_ros", "land", *map(str, arguments)]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(domain_id)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def running():
    renames = "ego_vehicle=base_link,map=world"
    with System(rig=RIG, settings={"ClockSpeed": 100}, lockstep=True, frame_renames=renames) as system:
        system.ego, system.drone = system.actor(), system.actor("airsim.drone")
        system.roof_m = system.ego.bounding_box.location.z + system.ego.bounding_box.extent.z
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.ros.do("/reset_simulation")
    running.step(3)
    yield running
    running.ros.forget()


def in_car(system, world=None):
    """The drone's position in the car's frame, now or in a snapshot."""
    car, drone = (world.find(actor.id) if world else actor for actor in (system.ego, system.drone))
    return (np.linalg.inv(true_matrix(car)) @ true_matrix(drone))[:3, 3]


def test_it_lands_on_the_middle_of_a_turning_cars_roof_and_leaves_the_world_as_found(system, tmp_path):
    ros, snapshots, topics = system.ros, {}, set(system.ros.topics())
    static, found = ros.listen("/tf_static"), [true_matrix(actor) for actor in (system.ego, system.drone)]
    listener = system.world.on_tick(lambda s: snapshots.update({round(s.timestamp.elapsed_seconds, 3): s}))
    with land(system.domain_id, "--seed", 1, "--plot", tmp_path / "a b.png") as process:
        events = ros.listen("/land/touchdown")
        ros.wait(lambda: process.poll() is not None, 200)
        output = process.stdout.read()
    system.world.remove_on_tick(listener)
    assert process.returncode == 0 and "carried by teleport" in output, output
    error_m, took_s = map(float, re.search(r"touchdown ([\d.]+) m .* after ([\d.]+) s", output).groups())

    def at(after_s):
        wanted_s = ns(event) / 1e9 + after_s
        return snapshots[min(snapshots, key=lambda time_s: abs(time_s - wanted_s))]

    (event,) = events
    roof = np.array([system.ego.bounding_box.location.x, 0, system.roof_m])
    start, touchdown, ridden = (in_car(system, at(after_s)) - roof for after_s in (-took_s, 0, 2))
    assert start == pytest.approx((0, 6, 12), abs=0.2) and took_s < 20
    assert error_m == pytest.approx(np.hypot(*touchdown[:2]), abs=0.002) and error_m < 0.15
    assert touchdown[2] == pytest.approx(pawn.HALF_SIZE_M[2], abs=0.02)
    assert event.header.frame_id == "base_link/pad"
    assert xyz(event.pose.position) == pytest.approx(touchdown, abs=0.002)
    assert ridden == pytest.approx(touchdown, abs=0.03)
    cars = [at(after_s).find(system.ego.id) for after_s in (-took_s, 0, 2)]
    assert all(2 <= car.get_velocity().length() <= 5 for car in cars)
    assert np.cos(yaw(true_matrix(cars[0])) - yaw(true_matrix(cars[1]))) < np.cos(np.radians(30))

    (pad,) = (edge for m in static for edge in m.transforms if edge.child_frame_id == "base_link/pad")
    assert pad.header.frame_id == "base_link" and matrix(pad.transform)[:3, 3] == pytest.approx(
        roof, abs=1e-3
    )
    assert cv2.imread(str(tmp_path / "a b.png")).std() > 10
    system.step(2)
    for actor, pose in zip((system.ego, system.drone), found, strict=True):
        assert true_matrix(actor)[:3, 3] == pytest.approx(pose[:3, 3], abs=0.3)
    ros.wait(lambda: set(ros.topics()) <= topics | {"/land/touchdown"})


def test_a_landing_has_failed_if_another_client_flies_the_drone_off_the_roof(system):
    def climb_once_landed(sample):
        if sample.phase is Phase.LANDED:
            system.ros.send(f"{DRONE}/cmd_vel", {"linear.z": 2.0})

    with connect(domain_id=system.domain_id) as simulation:
        simulation.hold()
        outcome = Landing(CarAndDrone(simulation), climb_once_landed).run(seed=1, is_carried=True)
    assert outcome.touchdown and "no longer on the roof" in outcome.failure


def test_sigterm_in_flight_gives_back_the_autopilot_and_lets_the_world_play(system):
    ros = system.ros
    ros.send(f"{CAR}/enable_autopilot", {"data": True})
    ros.wait(lambda: '"autopilot": true' in ros.call("/carla/describe").message)
    system.play()
    with land(system.domain_id) as process:
        assert "take-off" in process.stdout.readline()
        assert '"autopilot": false' in ros.call("/carla/describe").message
        process.send_signal(signal.SIGTERM)
        assert "interrupted" in process.communicate(timeout=60)[0] and process.returncode == 130
    assert '"autopilot": true' in ros.call("/carla/describe").message
    assert ros.do("/get_simulation_state").state.state == PLAYING


def test_a_drone_rides_along_only_while_it_is_carried_by_teleport(system):
    ros, carry = system.ros, f"{DRONE}/carry_by_teleport"

    def drive(seconds):
        for _ in range(round(seconds / 0.25)):
            ros.send(f"{CAR}/cmd_vel", {"linear.x": 4.0, "angular.z": 0.3})
            system.step(5)

    system.place("SimpleFlight", FIELD + (0.5, 0.2, system.roof_m + 0.1), 20)
    odometry = ros.listen(f"{DRONE}/odometry")
    system.capture(odometry)
    seat = in_car(system)
    ros.send(carry, {"data": "SimpleFlight"})
    ros.wait(lambda: "'SimpleFlight' is not another vehicle" in system.log)
    ros.send(carry, {"data": "base_link"})
    drive(3)
    assert np.linalg.norm(true_matrix(system.ego)[:3, 3] - FIELD) > 7
    assert in_car(system) == pytest.approx(seat, abs=0.02)
    (last,) = system.capture(odometry)
    assert np.linalg.norm(xyz(last.twist.twist.linear)) == pytest.approx(4, abs=0.25)
    assert last.twist.twist.angular.z == pytest.approx(0.3, abs=0.05)
    ros.send(carry, {"data": ""})
    drive(1.5)
    assert in_car(system)[0] < -4


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--seed", "-1"], "not a whole number"),
        (["--plot", "no/such.png"], "not a folder"),
        (["--plot", "track.pdf"], "must end in .png"),
        (["--plot", "old.png"], "--overwrite"),
    ],
)
def test_bad_arguments_are_named_and_change_no_file(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (plot := tmp_path / "old.png").write_text("mine")
    with pytest.raises((ConfigError, SystemExit)) as refusal:
        main(arguments)
    assert cause in f"{refusal.value}{capsys.readouterr().err}" and plot.read_text() == "mine"
