"""A training's folder, which needs no PyTorch."""

import json
import subprocess
import sys
from argparse import Namespace

import pytest

from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.training.folder import opened_folder


def opened(path, name="reinforcement", **changes):
    flags = {"seed": 3, "sandbox": True, "map": "maps/My Town.xodr", "rig": None, "settings": None}
    return opened_folder(name, Namespace(output=path, sandboxes=2, **{"steps": 900, **flags, **changes}))


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


@pytest.fixture
def trained(tmp_path):
    with opened(path := tmp_path / "new" / "run") as folder:
        assert folder.checkpoint is None
        folder.save(100, b"first", loss=0.5)
        folder.save(300, b"second", loss=0.25, share_of_successes=0.75)
    return path


def test_a_later_run_resumes_and_its_card_has_the_whole_command(trained, capsys):
    with opened(trained, steps=200, map="elsewhere/My Town.xodr") as folder:
        assert (folder.steps_done, folder.checkpoint.read_bytes()) == (300, b"second")
        folder.save_policy(b"abc")
    assert "resuming" in capsys.readouterr().out and (trained / "curve.png").read_bytes()[:4] == b"\x89PNG"
    assert json.loads((trained / "policy.json").read_text()) == {
        "command": "python -m carla_air_ros train reinforcement --sandbox --map 'My Town.xodr' "
        "--sandboxes 2 --steps 300 --seed 3",
        "trained_on": "the sandbox only",
        "steps": 300,
        "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
    }


@pytest.mark.parametrize(
    "changes, cause",
    [({"seed": 4}, "seed 3, and not 4"), ({"name": "follow-car"}, "policy"), ({"sandbox": False}, "sandbox")],
)
def test_another_training_is_refused(trained, changes, cause):
    found = contents(trained)
    with pytest.raises(ConfigError, match=cause), opened(trained, **changes):
        pass
    assert contents(trained) == found


@pytest.mark.parametrize(
    "file, data, cause",
    [
        ("training.json", b"{", "damaged"),
        ("training.json", b'{"version": 2, "conditions": {}}', "version"),
        ("training.json", None, "holds no training"),
        ("checkpoint.zip", None, "has lost its checkpoint"),
    ],
)
def test_a_damaged_or_foreign_folder_is_refused_and_left(trained, file, data, cause):
    (trained / file).unlink() if data is None else (trained / file).write_bytes(data)
    found = contents(trained)
    with pytest.raises(ConfigError, match=cause), opened(trained) as folder:
        folder.save(400, folder.checkpoint.read_bytes())
    assert contents(trained) == found


def test_two_runs_cannot_share_a_folder(trained):
    with opened(trained), pytest.raises(ConfigError, match="another run"), opened(trained):
        pass


def test_without_pytorch_the_verb_names_the_remedy_and_writes_nothing(tmp_path):
    code = "import sys, carla_air_ros.__main__ as verbs; sys.modules['torch'] = None; sys.exit(verbs.main())"
    command = [
        sys.executable,
        "-c",
        code,
        "train",
        "reinforcement",
        "--sandbox",
        "--output",
        tmp_path / "run",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "needs torch" in done.stderr and "requirements/train.txt" in done.stderr
    assert not list(tmp_path.iterdir())
