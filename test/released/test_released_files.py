"""Every file that a release stored is still read correctly. These tests never skip.

The expected values come from the same file through an independent reader: h5py, mcap, json or yaml.
"""

import contextlib
import functools
import json
import math
import re
import shutil
import subprocess
import sys

import carla
import h5py
import numpy as np
import pytest
import yaml
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from scipy.spatial.transform import Rotation

from carla_air_ros.rpc import Connection
from carla_air_ros.tasks.driving import results
from carla_air_ros.tasks.dynamics import signal_map
from carla_air_ros.tools.record import Dataset
from carla_air_ros.tools.record.bag_to_hdf5 import convert
from support.released import RELEASES, each_released
from support.system import System
from support.tree import Tree

TESTED = {
    *("surface.txt", "rig.json", "settings.json", "signals.yaml", "results.json", "describe.json"),
    *("drive.h5", "drive.mcap", "killed.h5", "killed.h5.journal", "carla-killed.json", "airsim-killed.json"),
}


def run(*arguments):
    """Run a verb that must succeed, and return its output."""
    command = [sys.executable, "-m", "carla_air_ros", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, cwd=RELEASES[0].parents[3])
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_stored_file_has_a_test():
    assert [path for release in RELEASES for path in release.iterdir() if path.name not in TESTED] == []


@each_released("drive.h5")
def test_dataset_returns_every_value_of_an_hdf5_recording(path):
    with h5py.File(path) as file, Dataset(path) as dataset:
        groups = []
        file.visit(lambda name: groups.append(name[:-6]) if name.endswith("/frame") else None)
        samples = list(dataset)
        assert sorted(dataset.streams) == sorted(groups) and len(groups) > 10
        assert [sample["frame"] for sample in samples] == list(dataset.frames) == list(file["frame"])
        assert [sample["stamp_ns"] for sample in samples] == list(file["stamp_ns"])
        assert len(dataset.gaps) == len(file["gaps"])
        assert dataset.attributes["map"] == file.attrs["map"]
        for name in ("weather", "rig", "calibration", "versions"):
            assert dataset.attributes[name] == json.loads(file.attrs[name])
        for stream in groups:
            tick_ids = list(file[stream]["frame"])
            assert list(dataset.frames_of(stream)) == tick_ids
            assert {sample["frame"] for sample in samples if stream in sample} == set(tick_ids)
            for key, column in file[stream].items():
                if not tick_ids or key == "frame" or key.endswith("_end") or isinstance(column, h5py.Group):
                    continue
                read = [np.ravel(sample[stream][key]) for sample in samples if stream in sample]
                stored = (column.asstr() if column.dtype.kind == "O" else column)[:].ravel()
                np.testing.assert_array_equal(np.concatenate(read), stored, f"{stream}/{key}")


@each_released("drive.h5")
def test_the_samples_of_an_hdf5_recording_agree_with_each_other(path):
    with Dataset(path) as dataset:
        before, last = dataset[-2], dataset[-1]
        cameras = dataset.attributes["calibration"]["cameras"]
        car_id = dataset.attributes["rig"]["ego_vehicle"]["actor_id"]
    start, end = (sample["dynamics/ego_vehicle/odometry"] for sample in (before, last))
    step_s = (last["stamp_ns"] - before["stamp_ns"]) / 1e9
    speed_m_s = np.linalg.norm(end["pose_position"] - start["pose_position"]) / step_s
    assert 0.5 < start["twist_linear"][0] <= speed_m_s <= end["twist_linear"][0] + 0.01  # it speeds up
    boxes = last["scene/boxes_3d"]["boxes"]
    (box,) = boxes[boxes["id"] == car_id]
    assert box["centre"][:2] == pytest.approx(end["pose_position"][:2], abs=0.01)
    assert cameras
    for stream, camera in cameras.items():
        assert last[stream]["image"].shape[:2] == (camera["height"], camera["width"])


@each_released("drive.mcap")
def test_check_and_recover_read_an_mcap_recording(path, tmp_path):
    with path.open("rb") as file:
        topics = [channel.topic for _, channel, _ in make_reader(file).iter_messages()]
    ticks, cameras = topics.count("/clock"), {topic for topic in topics if topic.endswith("/camera_info")}
    report = run("check", path)
    assert {"messages", "tf", "clock", "gnss", "camera_info"} <= set(re.findall(r"PASS +(\w+)", report))
    assert f"in {ticks} ticks" in report and f"{len(cameras)} cameras" in report
    assert re.search(rf"\b{ticks} ticks", run("record", "--recover", shutil.copy(path, tmp_path)))


@each_released("drive.mcap")
def test_an_mcap_recording_converts_to_hdf5_with_every_sample(path, tmp_path):
    messages = {}
    with AnyReader([path]) as reader:
        for connection, _, raw in reader.messages():
            messages.setdefault(connection.topic, []).append(reader.deserialize(raw, connection.msgtype))
    convert(path, tmp_path / "a.h5")
    with Dataset(tmp_path / "a.h5") as dataset, h5py.File(tmp_path / "a.h5") as file:
        samples, agents = list(dataset), dataset.attributes["agents"]
        assert list(dataset.frames) == [status.frame for status in messages["/carla/status"]]
        counts = {file[s].attrs.get("topic"): len(dataset.frames_of(s)) for s in dataset.streams}
        assert dataset.gaps == [] and len(counts) > 15
    assert all(count == len(messages.get(f"/{topic}", ())) for topic, count in counts.items() if topic)
    assert {name: agent["kind"] for name, agent in agents.items()} == {
        "ego_vehicle": "car",
        "SimpleFlight": "drone",
    }
    for index, sample in enumerate(samples):
        image = messages["/carla/ego_vehicle/left/image"][index]
        bgra = image.data.reshape(image.height, image.width, 4)
        np.testing.assert_array_equal(sample["sensors/ego_vehicle/left"]["image"], bgra[..., 2::-1])
        objects = sample["scene/labels_3d"]["objects"]
        for name, topic, category in (("ego_vehicle", "/carla", 1), ("SimpleFlight", "/airsim_node", 8)):
            (box,) = objects[objects["id"] == agents[name]["id"]]
            position = messages[f"{topic}/{name}/odometry"][index].pose.pose.position
            assert box["category"] == category
            assert box["centre"][:2] == pytest.approx((position.x, position.y), abs=0.05)


@each_released("killed.h5")
def test_recover_applies_the_journal_of_a_killed_recorder(path, tmp_path):
    copy = shutil.copy(path, tmp_path)
    with Dataset(copy) as dataset:
        ticks_without_journal = len(dataset)
    shutil.copy(f"{path}.journal", tmp_path)
    with pytest.raises(ValueError, match="--recover"):
        Dataset(copy)
    run("record", "--recover", copy)
    with Dataset(copy) as dataset:
        assert len(dataset) == ticks_without_journal + 1
        assert set(np.diff(dataset.frames)) == {1}
        imu = dataset[-1]["sensors/ego_vehicle/imu"]
        assert imu["stamp_ns"] == dataset[-1]["stamp_ns"]
        assert imu["linear_acceleration"] == pytest.approx((0, 0, 9.81), abs=0.1)  # the car is at rest


@each_released("results.json")
def test_benchmark_results_are_read_and_saved_without_loss(path, tmp_path):
    stored, read = json.loads(path.read_text()), results.read(path)
    assert [(outcome.task, outcome.success, outcome.route.length_m) for outcome in read.episodes] == [
        (episode["task"], episode["success"], episode["route"]["length_m"]) for episode in stored["episodes"]
    ]
    with results.opened(tmp_path / "saved.json") as file:
        file.save(read)
    assert json.loads((tmp_path / "saved.json").read_text()) == stored


@each_released("signals.yaml")
def test_a_signal_map_is_read(path):
    stored, read = yaml.safe_load(path.read_text()), signal_map.read(path)
    assert (read.step_s, list(read.reference_point_m)) == (stored["step_s"], stored["reference_point_m"])
    assert {name: float(value.text) for name, value in read.parameters.items()} == stored["parameters"]
    for section in ("inputs", "outputs", "extras"):
        entries = {k: {"signal": v} if isinstance(v, str) else v for k, v in stored[section].items()}
        assert {k: (v.name, v.unit, v.scale) for k, v in getattr(read, section).items()} == {
            k: (v["signal"], v.get("unit", ""), v.get("scale")) for k, v in entries.items()
        }


def assert_pinhole(info, width, height, fov_deg):
    assert (info.width, info.height) == (width, height)
    assert info.k[0] == pytest.approx(width / 2 / math.tan(math.radians(fov_deg) / 2), rel=1e-4)


@pytest.fixture(scope="module")
def system_of():
    """Gives a sandbox and a bridge that run on a release's rig.json and settings.json."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(release):
            system = System(release / "rig.json", release / "settings.json", weather="HardRainNoon")
            return stack.enter_context(system)

        yield start


@each_released("rig.json")
def test_a_rig_and_airsim_settings_give_the_sensors_that_they_describe(path, system_of):
    system, settings_path = system_of(path.parent), path.with_name("settings.json")
    ros, tree = system.ros, Tree(system.ros)
    system.pause()
    system.step_until(lambda: {"ego_vehicle", "SimpleFlight"} <= set(tree.parents))

    def one(topic):
        (message,) = system.capture(ros.listen(topic))
        return message

    def mount(parent, child):
        stamp_ns = system.step()
        return np.linalg.inv(tree.in_map(parent, stamp_ns)) @ tree.in_map(child, stamp_ns)

    for parent in json.loads(path.read_text())["objects"]:
        sensors = {sensor["id"]: sensor for sensor in parent.get("sensors", ())}
        for name, sensor in sensors.items():
            frame = f"{parent['id']}/{name}"
            if not sensor["type"].startswith("sensor.camera."):
                assert one(f"/carla/{frame}").header.frame_id in (frame, "map")
                continue
            info, point = one(f"/carla/{frame}/camera_info"), sensor["spawn_point"]
            assert_pinhole(info, sensor["image_size_x"], sensor["image_size_y"], sensor.get("fov", 90))
            left_y_m = sensors[sensor.get("stereo_left", name)]["spawn_point"].get("y", 0)
            assert info.p[3] == pytest.approx(-info.k[0] * (left_y_m - point.get("y", 0)))
            pose = mount(parent["id"], f"{frame}_link")
            assert pose[:3, 3] == pytest.approx([point.get(axis, 0) for axis in "xyz"], abs=1e-4)
            angles_deg = [point.get(angle, 0) for angle in ("roll", "pitch", "yaw")]
            rotation = Rotation.from_euler("xyz", angles_deg, degrees=True)
            assert pose[:3, :3] == pytest.approx(rotation.as_matrix(), abs=1e-4)

    for drone, vehicle in json.loads(settings_path.read_text())["Vehicles"].items():
        for name, camera in vehicle["Cameras"].items():
            (capture,) = camera["CaptureSettings"]
            info = one(f"/airsim_node/{drone}/{name}/Scene/camera_info")
            assert_pinhole(info, capture["Width"], capture["Height"], capture["FOV_Degrees"])
            position = mount(drone, f"{drone}/{name}_link")[:3, 3]
            assert position == pytest.approx((camera["X"], -camera["Y"], -camera["Z"]), abs=1e-4)


@each_released("describe.json")
def test_describe_still_gives_every_field(path, system_of):
    system, stored = system_of(path.parent), json.loads(path.read_text())
    answer = json.loads(system.ros.call("/carla/describe").message)
    assert [answer[key] for key in ("version", "map")] == [stored[key] for key in ("version", "map")]
    assert answer.keys() >= stored.keys() and answer["server"] == system.client.get_server_version()
    assert {name: answer["weather"][name] for name in stored["weather"]} == pytest.approx(stored["weather"])
    for name, old in stored["objects"].items():
        new = answer["objects"][name]
        assert (new["type"], new.get("autopilot")) == (old["type"], old.get("autopilot"))
        actor = system.world.get_actor(new["actor_id"])
        assert actor.type_id == old["type"]
        # The simulator chooses the other attributes, so only those that the rig sets must stay the same.
        assert new["attributes"].keys() >= old["attributes"].keys() & actor.attributes.keys()
        for key in old["attributes"].keys() & {"role_name", "image_size_x", "fov", "channels"}:
            assert new["attributes"][key] == old["attributes"][key]


@each_released("carla-killed.json")
def test_a_start_undoes_what_a_killed_bridge_left(path, tmp_path):
    """The test puts the simulator in the state that the files describe, and gives them this run's ids."""
    ground, aerial = (json.loads(path.with_name(f"{n}-killed.json").read_text()) for n in ("carla", "airsim"))
    with System(rig="empty", start=False) as system:
        world, sandbox = system.world, system.sandbox
        leftovers = [system.spawn("vehicle.audi.tt", (400, 10 * n, 0.2)).id for n in ground["actors"]]
        floating = system.spawn("vehicle.audi.tt", (420, 0, 300))  # another client's car
        floating.set_simulate_physics(False)
        world.set_weather(carla.WeatherParameters.HardRainNoon)
        world.wait_for_tick()
        # By a client that then ends, as the killed bridge has: CARLA-Air waits for a living one's ticks.
        dead_client = (
            f"import carla, os; world = carla.Client('127.0.0.1', {sandbox.carla_port}).get_world(); "
            f"world.apply_settings(carla.WorldSettings(**{ground['applied']})); os._exit(0)"
        )
        subprocess.run([sys.executable, "-c", dead_client], check=True, timeout=60)
        with contextlib.closing(Connection("127.0.0.1", sandbox.airsim_port, 30.0)) as airsim:
            airsim.call("enableApiControl", True, "SimpleFlight")
            airsim.call("simPause", True)
        ground |= {"address": f"localhost:{sandbox.carla_port}", "claim": world.id, "episode": world.id}
        ground |= {"actors": leftovers, "without_physics": [floating.id]}
        aerial |= {"address": f"localhost:{sandbox.airsim_port}"}
        folder = tmp_path / "carla_air_ros"
        folder.mkdir()
        for name, entries in (("carla", ground), ("airsim", aerial)):
            (folder / f"{name}-killed.json").write_text(json.dumps(entries))

        system.start(environment={"XDG_STATE_HOME": str(tmp_path)})
        height_m = floating.get_location().z
        system.ros.wait(lambda: floating.get_location().z < height_m - 0.5)
        assert system.stop() == [0]
        actor_ids, _, _ = system.fingerprint()
        assert floating.id in actor_ids and not actor_ids & set(leftovers)
        for key, state in (("settings", world.get_settings()), ("weather", world.get_weather())):
            assert {name: getattr(state, name) for name in ground[key]} == pytest.approx(ground[key])
        assert not system.air("simIsPaused") and not system.air("isApiControlEnabled", "SimpleFlight")
        assert list(folder.glob("*.json")) == []
