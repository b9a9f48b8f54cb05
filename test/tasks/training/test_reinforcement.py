"""`train reinforcement`, briefly. It needs the extra `train`."""

import io
import json
import signal

import numpy as np
import pytest

from carla_air_ros.tasks.policies import Policy
from support.system import System
from support.verbs import finished, read_until, started

NO_DRONE = {"Vehicles": {"SimpleFlight": {"AutoCreate": False}}}
RIG = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle"}]


@pytest.mark.long
def test_on_a_running_bridge_it_resumes_and_its_file_acts_as_the_model_does(tmp_path):
    ppo = pytest.importorskip("stable_baselines3").PPO
    flags = ("train", "reinforcement", "--output", tmp_path, "--steps", 4000)
    system = System(RIG, NO_DRONE, start=False, fixed_delta_seconds=0.1)
    system.verbs = ("carla_node",)
    with system:
        system.launch()
        with started(system, *flags) as first:
            read_until(first, "step 2,048 of 4,000: return")
            first.send_signal(signal.SIGINT)
            assert first.wait() == 130 and "Traceback" not in first.stdout.read()
        assert not (tmp_path / "policy.onnx").exists()
        output = finished(system, *flags)
    assert "resuming" in output and "step 2,048 of" not in output and "step 4,096 of" in output
    assert "running bridge" in json.loads((tmp_path / "policy.json").read_text())["trained_on"]
    model, policy = (
        ppo.load(io.BytesIO((tmp_path / "checkpoint.zip").read_bytes())),
        Policy(tmp_path / "policy.onnx"),
    )
    rng = np.random.default_rng(0)
    for command in np.eye(4, dtype=np.float32):
        seen = {"frames": rng.integers(0, 256, (84, 84, 6), np.uint8), "command": command}
        seen |= {"speed": np.float32([5]), "distance": np.float32([120]), "damage": np.float32([900])}
        assert policy(seen) == pytest.approx(model.predict(seen, deterministic=True)[0], abs=1e-4)
