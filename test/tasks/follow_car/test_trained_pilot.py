"""`train follow-car`, and the policy that it has made."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest

from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.follow_car.rules import LIMITS
from carla_air_ros.tasks.policies import Policy


def action_for(policy, to_viewpoint_m):
    observation = {key: np.zeros_like(most) for key, most in LIMITS.items()}
    observation["relative"][:3] = to_viewpoint_m
    return policy(observation)


def test_the_shipped_pilot_flies_towards_the_viewpoint_alike_in_all_directions():
    policy = Policy("follow-car")
    east, north, up = action_for(policy, (0.5, -1.0, -0.25))
    assert 0.03 < east < -north and up < -0.03
    assert action_for(policy, (1.0, 0.5, 0.25)) == pytest.approx((-north, east, -up), abs=1e-5)
    assert action_for(policy, (-30, 30, 0)) == pytest.approx((-1, 1, 0), abs=1e-5)


def test_a_wrong_observation_or_name_is_refused_with_its_cause():
    policy = Policy("follow-car")
    with pytest.raises(ConfigError, match="relative contains NaN"):
        action_for(policy, (np.nan, 0, 0))
    with pytest.raises(ConfigError, match="dict of arrays, not a tuple"):
        policy((LIMITS, {}))
    with pytest.raises(ConfigError, match=r"\(2, 6\).* one observation at a time"):
        policy({key: np.stack([most, most]) for key, most in LIMITS.items()})
    with pytest.raises(ConfigError, match="shipped policies are .*follow-car"):
        Policy("follow_car")


def test_the_shipped_pilot_has_no_clip_operator():
    """OpenCV 4.5.4 takes its bounds as 0 and 6, whatever the file says."""
    data = Policy("follow-car").path.read_bytes()
    assert b'"\x04Tanh' in data and b'"\x04Clip' not in data  # as protobuf writes a node's type


@pytest.mark.long
@pytest.mark.skipif(not importlib.util.find_spec("stable_baselines3"), reason="the extra `train` is missing")
def test_a_short_training_gives_a_policy_for_the_environments_observation(tmp_path):
    flags = ["--sandbox", "--sandboxes=1", "--steps=256", f"--output={tmp_path}"]
    subprocess.run([sys.executable, "-m", "carla_air_ros", "train", "follow-car", *flags], check=True)
    assert json.loads((tmp_path / "policy.json").read_text())["steps"] == 256
    # The height is the first thing that it learns.
    assert action_for(Policy(tmp_path / "policy.onnx"), (0, 0, 1))[2] > 0
