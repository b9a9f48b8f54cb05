"""Each shipped policy is small, and says how it was made."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from carla_air_ros.tasks.policies.onnx_policy import SHIPPED, Policy
from carla_air_ros.tasks.training.main import TRAININGS


@pytest.mark.parametrize("name", TRAININGS)
def test_a_policy_has_its_card_and_the_manual_gives_its_command(name):
    policy = Policy(name)
    data, card = policy.path.read_bytes(), json.loads(policy.path.with_suffix(".json").read_text())
    assert name in SHIPPED and len(data) < 5e6 and card["sha256"] == policy.sha256
    assert card["trained_on"] == "the sandbox only" and b"the sandbox only" in data
    assert shlex.split(card["command"])[3:6] == ["train", name, "--sandbox"]
    assert card["command"] in (Path(__file__).parents[3] / "docs" / "training.md").read_text()


@pytest.mark.parametrize("name", ["imitation", "reinforcement"])
def test_a_driver_that_sees_nothing_steers_by_its_command(name):
    """This also runs with Ubuntu 22.04's OpenCV, which misreads some operators."""
    seen = {"image": np.full((88, 200, 3), 90)}
    if name == "reinforcement":
        seen = {"frames": np.full((84, 84, 6), 90), "distance": [50], "damage": [0]}
    left, right = (Policy(name)({**seen, "speed": [4], "command": np.eye(4)[n]}, size=2)[0] for n in (2, 3))
    assert left < right - 0.02
