"""The demo gets a shorter set-up, and any other command gets the rest."""

import importlib
from pathlib import Path

import pytest

from carla_air_ros.interfaces import catalog


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """Run the set-up of an empty folder with its commands only noted. Gives the arguments of `interfaces`."""
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "scripts")
    script = importlib.import_module("environment")

    def run(skips=""):
        monkeypatch.setenv(script.DEMO_SKIPS, skips)
        environment, builds = script.Environment("jazzy"), []
        environment.folder = tmp_path / "environment"
        environment.python = Path("/bin/true")
        environment.create = environment.folder.mkdir
        environment.install = environment.link_checkout = lambda: None
        environment.build_interfaces = lambda *arguments: builds.append(set(arguments))
        environment.set_up()
        assert environment.variables[script.DEMO_SKIPS] is None
        return builds

    return run


def test_the_demo_builds_its_packages_once_and_the_next_command_builds_all(set_up, capsys):
    wanted = {"--python-only", *catalog.packages()} - {"mavros_msgs"}
    assert set_up("mavros_msgs vision_msgs") == [wanted - {"vision_msgs"}]
    assert set_up("mavros_msgs") == [wanted]
    assert set_up("mavros_msgs vision_msgs") == []
    capsys.readouterr()
    assert set_up() == [set()]
    assert "since the demo built only what it needs" in capsys.readouterr().err
    assert set_up() == []


def test_after_a_whole_set_up_the_demo_builds_nothing(set_up):
    assert set_up() == [set()]
    assert set_up("mavros_msgs vision_msgs") == []
