"""`train imitation` on a running bridge. The recording needs no PyTorch; the tests of the network do."""

import argparse
import importlib.util
import json
import shutil
import signal

import h5py
import numpy as np
import pytest

from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.policies import Policy
from carla_air_ros.tasks.training.imitation import recording
from carla_air_ros.tasks.training.imitation.examples import load_examples
from carla_air_ros.tools.record import Dataset
from support.ros import PAUSED
from support.system import System, true_matrix
from support.verbs import finished, read_until, started

RIG = [{"type": "vehicle.audi.tt", "id": "ego_vehicle", "spawn_point": {"x": 18, "y": -6.75, "z": 0.1}}]
NO_DRONE = {"Vehicles": {"SimpleFlight": {"AutoCreate": False}}}
TICKS, LESSONS, CAMERA = 300, "scene/imitation", "sensors/ego_vehicle/imitation_camera"
OPTIONS = argparse.Namespace(
    ticks=TICKS, seed=0, sandbox=False, namespace="", map=None, settings=None, rig=None
)
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the extra `train`")


def state_of(system):
    system.step(5)
    system.catch_up()
    actors = sorted(actor.id for actor in system.world.get_actors())
    return actors, str(system.world.get_weather()), true_matrix(system.actor())[:2, 3].round(1).tolist()


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """A bridge on which one recording has been made."""
    system = System(RIG, NO_DRONE, start=False, fixed_delta_seconds=0.1)
    system.verbs = ("carla_node",)
    with system, pytest.MonkeyPatch.context() as patch:
        system.launch()
        system.actor()
        system.pause()
        system.found, folder = state_of(system), tmp_path_factory.mktemp("imitation")
        (folder / recording.UNFINISHED).write_text("what a killed run left")
        patch.setenv("ROS_DOMAIN_ID", str(system.domain_id))
        (system.recording,) = recording.record_lacking(OPTIONS, folder)
        yield system


@pytest.fixture(scope="module")
def samples(system):
    with Dataset(system.recording) as dataset:
        assert not dataset.gaps
        return list(dataset)


def test_the_world_is_left_as_it_was_found(system):
    assert system.ros.do("/get_simulation_state").state.state == PAUSED
    assert state_of(system) == system.found


def test_each_tick_has_an_image_and_a_lesson_in_a_training_weather(samples):
    assert len(samples) == TICKS and {sample[CAMERA]["image"].shape for sample in samples} == {(88, 200, 3)}
    weathers = {sample[LESSONS]["weather"] for sample in samples}
    assert len(weathers) > 1 and weathers <= {"ClearNoon", "ClearSunset", "HardRainNoon", "WetNoon"}
    for sample in samples:
        assert sample[LESSONS]["speed_m_s"] == sample["dynamics/ego_vehicle/odometry"]["twist_linear"][0]


def test_the_car_gets_the_noisy_steering_and_the_label_is_without_it(samples):
    noises = []
    for now, then in zip(samples, samples[1:], strict=False):
        if (lesson := now[LESSONS])["episode"] == then[LESSONS]["episode"]:
            applied = then["controls/ego_vehicle/vehicle_status"]["control_steer"]
            assert applied == pytest.approx(np.clip(lesson["steer"] + lesson["steer_noise"], -1, 1), abs=1e-5)
            noises.append(abs(applied - lesson["steer"]))
    assert max(noises) > 0.1


def test_the_examples_lack_the_ticks_after_a_teleport_and_hold_out_whole_episodes(system, samples):
    examples, is_held_out = load_examples([system.recording])
    episodes = [sample[LESSONS]["episode"] for sample in samples]
    kept = [sample for n, sample in enumerate(samples) if n >= 2 and episodes[n - 2] == episodes[n]]
    assert (examples.images == [sample[CAMERA]["image"] for sample in kept]).all()
    lessons = [sample[LESSONS] for sample in kept]
    names = np.array(["follow_lane", "straight", "left", "right"])[examples.branches]
    assert names.tolist() == [lesson["command"] for lesson in lessons]
    for column, key in (
        ("steers", "steer"),
        ("speeds_m_s", "speed_m_s"),
        ("wanted_speeds_m_s", "wanted_speed_m_s"),
    ):
        assert getattr(examples, column) == pytest.approx([lesson[key] for lesson in lessons], abs=1e-5)
    assert examples.pushes == pytest.approx(
        [each["throttle"] or -each["brake"] for each in lessons], abs=1e-5
    )
    assert is_held_out.any() and is_held_out.tolist() == [lesson["episode"] == 1 for lesson in lessons]


def test_a_resumed_run_records_only_what_is_lacking(system, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "TICKS_PER_RECORDING", TICKS - 10)
    (tmp_path / "recording-000.h5").write_text("kept")
    kept, new = recording.record_lacking(OPTIONS, tmp_path)
    assert sorted(tmp_path.iterdir()) == [kept, new] and kept.read_text() == "kept"
    with Dataset(new) as dataset, Dataset(system.recording) as first:
        assert len(dataset) == 10
        places = [each[0][CAMERA]["sensor_position"] for each in (dataset, first)]
    assert np.linalg.norm(places[0] - places[1]) > 5


@pytest.mark.parametrize("lost", [None, LESSONS, f"{LESSONS}/steer", CAMERA])
def test_a_damaged_recording_is_named_with_the_remedy(system, tmp_path, lost):
    path = tmp_path / "recording-000.h5"
    path.write_bytes(system.recording.read_bytes()[: None if lost else 50_000])
    if lost:
        with h5py.File(path, "r+") as file:
            del file[lost]
    with pytest.raises(ConfigError, match=r"cannot learn from .*recording-000\.h5.*Delete that file"):
        load_examples([path])


@needs_torch
def test_the_command_resumes_in_both_halves_and_its_policy_has_learned(system, tmp_path):
    def command(steps):
        return "train", "imitation", "--output", tmp_path, "--ticks", TICKS, "--steps", steps

    with started(system, *command(10)) as process:
        read_until(process, "tick 1 of")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and not list(tmp_path.glob("recording-*"))
    shutil.copy(system.recording, tmp_path)
    assert "recording 1 of 1" not in finished(system, *command(10))
    assert "holds 10 steps" in finished(system, *command(150))
    first, last = json.loads((tmp_path / "training.json").read_text())["progress"]
    assert last["step"] == 150 and last["training_loss"] < first["training_loss"] and last["validation_loss"]
    card = json.loads((tmp_path / "policy.json").read_text())
    assert card["command"].endswith("train imitation --ticks 300 --steps 150 --seed 0")
    policy, (examples, is_held_out) = Policy(tmp_path / "policy.onnx"), load_examples([system.recording])
    images, speeds, branches, steers, *_ = examples.rows(~is_held_out)
    found = [
        policy({"image": image, "speed": np.array([speed]), "command": np.eye(4)[branch]})[0]
        for image, speed, branch in zip(images, speeds, branches, strict=True)
    ]
    assert np.abs(found - steers).mean() < 0.5 * np.abs(steers - np.median(steers)).mean()
    (tmp_path / "checkpoint.zip").write_text("damaged")
    assert "cannot resume from" in finished(system, *command(200), code=2)
    assert "with ticks 300, and not 400" in finished(system, *command(200), "--ticks", 400, code=2)


@needs_torch
def test_the_command_picks_one_branch_and_the_wanted_speed_ignores_the_present_speed():
    import torch

    from carla_air_ros.tasks.training.imitation.network import BranchedDriver

    torch.manual_seed(0)
    network, commands = BranchedDriver().eval(), torch.eye(4)
    features = network.summary(network.cells(255 * torch.rand(1, 3, 88, 200))).expand(4, -1)
    slow, fast = (torch.cat(network.decide(features, torch.full((4, 1), v), commands), 1) for v in (0.0, 5.0))
    assert (slow[:, 1] == fast[:, 1]).all() and (slow[:, 0] != fast[:, 0]).all()
    slow[2].sum().backward()
    used = [any(weights.grad.any() for weights in branch.parameters()) for branch in network.branches]
    assert used == [False, False, True, False]
