"""The cooperative preset as a process: its episodes, the checks of its benchmark, and its interruptions."""

import collections
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.record import Dataset
from carla_air_ros.tools.record.presets.cooperative.layout import Demand
from carla_air_ros.tools.record.presets.cooperative.plan import plan_episode
from support.domains import new_domain
from support.system import System, matrix
from support.verbs import finished, read_until, started

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
checks = SimpleNamespace(**runpy.run_path(BENCHMARKS / "cooperative_checks.py"))
SMALL = ("--image-size", "96x72", "--lidar-points", 2048, "--depth", "--semantic-lidar", "--seed", 3)
AGENTS = {"hero": "car", "car_2": "car", "SimpleFlight": "drone", "drone_2": "drone", "drone_3": "drone"}


def bridge():
    rig = [{"type": "vehicle.audi.tt", "id": "hero"}]
    return System(rig, {"ClockSpeed": 100}, lockstep=True, real_time_factor=0.0)


def command(folder, *more):
    return ("record", "--preset", "cooperative", "--output", folder, *SMALL, *more)


def state_of(system):
    poses = [matrix(system.state(name).pose) for name in ("hero", "SimpleFlight")]
    return np.array(poses), str(system.world.get_weather())


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """A run of two episodes on a bridge with one car and one drone. It is killed in the second episode."""
    folder = tmp_path_factory.mktemp("cooperative")
    arguments = command(folder, "--episodes", 2, "--ticks", 2, "--every", 9, "--traffic", 4, 2)
    arguments += ("--weather", "WetSunset,CloudyNoon")
    run = SimpleNamespace(folder=folder)
    with bridge() as system:
        system.pause()
        with started(system, *arguments) as process:
            run.first_log = read_until(process, "episode 1 ")
        for name in ("unfinished.hdf5", "unfinished.hdf5.journal"):  # as a later kill would leave them
            (folder / name).write_text("cut off")
        run.left, run.first_file = sorted(os.listdir(folder)), (folder / "episode_0000.h5").stat()
        run.found = state_of(system)
        run.log = finished(system, *arguments)
        run.restored, run.entities = state_of(system), system.ros.do("/get_entities").entities
        run.buildings, run.opendrive = (
            checks.buildings_of(system.world),
            system.world.get_map().to_opendrive(),
        )
        system.stop(signal.SIGKILL)  # an orderly end takes seconds
    with Dataset(folder / "episode_0001.h5") as run.dataset:
        yield run


def test_a_killed_run_keeps_its_finished_episode_and_records_the_other_anew(resumed):
    assert [name for name in resumed.left if name.endswith(".h5")] == ["episode_0000.h5"]
    assert sorted(os.listdir(resumed.folder)) == ["episode_0000.h5", "episode_0001.h5", "manifest.json"]
    now, before = (resumed.folder / "episode_0000.h5").stat(), resumed.first_file
    assert (now.st_ino, now.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert "holds 1 of 2 episodes already" in resumed.log and "episode 0 " not in resumed.log
    assert "2 episodes, 4 ticks" in resumed.log and "MB per tick, no gaps" in resumed.log


def test_the_resumed_episode_is_the_one_that_was_planned(resumed):
    dataset, network = resumed.dataset, LaneNetwork("town", resumed.opendrive)
    episode = {"index": 1, "seed": 3, "weather": "CloudyNoon", "scenario": "junction"}
    assert dataset.attributes["episode"] == episode and dataset.attributes["weather"]["cloudiness"] == 60
    assert {name: agent["kind"] for name, agent in dataset.attributes["agents"].items()} == AGENTS
    demand = Demand("junction", 2, 3, 4, 2, 0.9, 20)
    plan = plan_episode(network, lambda points, _: np.zeros(len(points)), demand, 3, 1)
    planned = [route.points[0] for route in plan.routes] + [start.position for start in plan.walkers.starts]
    planned += [station.target(0.0, None).position for station in plan.stations]
    boxes = dataset[0]["scene/labels_3d"]["objects"]
    apart_m = np.linalg.norm(
        boxes["centre"][~boxes["is_scenery"], None, :2] - np.array(planned)[:, :2], axis=2
    )
    assert apart_m.shape == (11, 11) and apart_m.min(axis=0).max() < 0.3
    with Dataset(
        resumed.folder / "episode_0001.h5", ["sensors/drone_3/camera_front"], decode=False
    ) as packed:
        assert bytes(packed[0]["sensors/drone_3/camera_front"]["image_jpeg"][:2]) == b"\xff\xd8"


def test_a_running_bridge_is_left_as_it_was_but_for_the_added_drones(resumed):
    assert "adding drone_2, drone_3. AirSim cannot remove a drone" in resumed.first_log
    assert "adding" not in resumed.log
    assert sorted(resumed.entities) == ["SimpleFlight", "drone_2", "drone_3", "hero"]
    assert resumed.restored[0] == pytest.approx(resumed.found[0], abs=0.05)
    assert resumed.restored[1] == resumed.found[1]


def failures(run, spoil=lambda sample: None):
    samples = list(run.dataset)
    for sample in samples:
        spoil(sample)
    return [text for text, holds in checks.examine(run.dataset, run.buildings, samples) if not holds]


def test_the_recording_passes_the_checks_of_the_benchmark(resumed):
    assert failures(resumed) == []


def test_the_checks_of_the_benchmark_find_faults(resumed):
    def spoil(sample):
        if sample["frame"] == resumed.dataset.frames[0]:
            del sample["sensors/drone_3/lidar_top"]
        labels = sample["scene/labels_2d/drone_2/camera_front"]
        labels["mask"][labels["mask"] == 1] = 0
        labels["objects"]["visible_box_px"][1, 2] += 1
        sample["scene/labels_3d"]["objects"]["centre"] += (0.3, -0.2, -0.1)
        for drone in ("SimpleFlight", "drone_2"):
            depth = sample[f"sensors/{drone}/depth_front"]
            turn = Rotation.from_euler("z", 0.4, degrees=True)
            depth["sensor_orientation"] = (turn * Rotation.from_quat(depth["sensor_orientation"])).as_quat()

    found = "\n".join(failures(resumed, spoil))
    for text in (
        *("1 of 72 samples are missing", "1 are empty, and 1 are not tight", "masked pixels lie in"),
        *("points of actors", "points in a box", "any two planes", "2 poses differ", "the wall's true box"),
    ):
        assert text in found


@pytest.mark.long
def test_ctrl_c_a_kill_and_a_lost_bridge_each_leave_a_run_that_goes_on(tmp_path):
    arguments = command(
        tmp_path / "run", "--episodes", 3, "--ticks", 15, "--cars", 1, "--drones", 1, "--cameras", 4
    )
    with bridge() as system:
        for episode, code, interrupt in (
            (1, 130, lambda process: process.send_signal(signal.SIGINT)),
            (1, -signal.SIGKILL, lambda process: process.kill()),
            (2, 1, lambda _: system.stop()),
        ):
            with started(system, *arguments) as process:
                read_until(process, f"episode {episode} ")
                read_until(process, "tick ")
                interrupt(process)
                log = process.communicate()[0]
            assert process.returncode == code and "Traceback" not in log, log
            assert code < 0 or f"holds {episode} of 3 episodes. Give the same command again" in log
        system.start()
        assert "3 episodes, 45 ticks" in finished(system, *arguments)
    with Dataset(tmp_path / "run" / "episode_0002.h5") as dataset:
        sample = dataset[0]
    for vehicle, down_deg in (("hero", 0), ("SimpleFlight", 50)):
        body = Rotation.from_quat(sample[f"dynamics/{vehicle}/odometry"]["pose_orientation"])
        for side, (x, y) in {"front": (1, 0), "left": (0, 1), "back": (-1, 0), "right": (0, -1)}.items():
            optical = Rotation.from_quat(sample[f"sensors/{vehicle}/camera_{side}"]["sensor_orientation"])
            cos, sin = np.cos(np.radians(down_deg)), np.sin(np.radians(down_deg))
            assert (body.inv() * optical).apply((0, 0, 1)) == pytest.approx(
                (x * cos, y * cos, -sin), abs=0.01
            )


@pytest.mark.long
def test_along_a_route_the_drones_keep_the_cars_in_view(tmp_path):
    own = SimpleNamespace(domain_id=new_domain())
    finished(own, *command(tmp_path, "--sandbox", "--scenario", "route", "--ticks", 20, "--every", 10))
    seen = collections.Counter()
    with Dataset(tmp_path / "episode_0000.h5") as dataset:
        agents = dataset.attributes["agents"]
        for sample in dataset:
            for drone, car in (("SimpleFlight", "car_2"), ("drone_2", "ego_vehicle"), ("drone_3", "car_2")):
                seen[drone] += (
                    agents[car]["id"] in sample[f"scene/labels_2d/{drone}/camera_front"]["objects"]["id"]
                )
        start, end = (dataset[i]["dynamics/ego_vehicle/odometry"]["pose_position"] for i in (0, -1))
    assert np.linalg.norm(end - start) > 20 and min(seen.values()) >= 16, seen


@pytest.mark.long
def test_the_benchmark_passes():
    arguments = ("--ticks", "10", "--image-size", "160x120", "--lidar-points", "4096")
    environment = {**os.environ, "ROS_DOMAIN_ID": str(new_domain())}
    benchmark = [sys.executable, BENCHMARKS / "cooperative.py", *arguments]
    done = subprocess.run(benchmark, capture_output=True, text=True, env=environment)
    assert done.returncode == 0 and "MB per tick: " in done.stdout, done.stdout + done.stderr
