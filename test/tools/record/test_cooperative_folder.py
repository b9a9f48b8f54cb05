"""The flags of the cooperative preset, and the rules for going on in its folder. No simulator runs."""

import json

import pytest

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tools.record.main import main
from carla_air_ros.tools.record.options import parse_options
from carla_air_ros.tools.record.presets.cooperative.folder import RunFolder
from carla_air_ros.tools.record.presets.cooperative.run import stored_options

WORLD = {"map": "Town02", "agents": ["car", "drone"]}


def flags(folder, *more):
    return ["--preset", "cooperative", "--output", str(folder), *map(str, more)]


def folder_of(path, *more):
    options = parse_options(flags(path, *more), None)
    return RunFolder(path, stored_options(options), options.overwrite)


def run(path, *more, world=WORLD, episodes=3, finishes=()):
    """Do to a folder what a run does, and give the episodes that it lacked."""
    folder = folder_of(path, *more)
    with folder.claimed():
        folder.require_world(world)
        lacking = folder.lacking(episodes)
        folder.begin(episodes)
        for index in finishes:
            folder.unfinished.write_text(f"episode {index}")
            folder.finish(index)
    return lacking


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--preset", "cooperative"], "needs --output FOLDER"),
        (flags("data/run.h5"), "must name a folder, such as data/run"),
        (flags("run.MCAP"), "one .h5 file for each episode, and no bag"),
        (flags("run", "--no-step"), "--no-step cannot go with --preset cooperative"),
        (flags("run", "--car", "hero"), "--car cannot go with --preset cooperative"),
        (flags("run", "--cars", 0), "not a whole number from 1 to 8"),
        (flags("run", "--cameras", 2), "invalid choice"),
        (["--drones", "0"], "--drones needs --preset cooperative"),
        (["--preset", "air-ground", "--depth"], "--depth needs --preset cooperative"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_a_run_goes_on_with_the_episodes_that_the_folder_lacks(tmp_path):
    assert run(tmp_path / "a" / "b", finishes=(0, 2)) == [0, 1, 2]
    path = tmp_path / "a" / "b"
    (path / "notes.txt").write_text("mine")
    (path / "episode_00001.h5").write_text("no name of ours")
    before = contents(path)
    assert run(path) == run(path, "--cars", 2, "--every", 2) == run(path, "--overwrite") == [1]
    assert contents(path) == before
    assert run(path, episodes=5) == [1, 3, 4]
    manifest = json.loads((path / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["episodes"], manifest["options"]["drones"]) == (1, 5, 3)


def test_other_options_and_another_world_are_refused_by_name(tmp_path):
    path, rig = tmp_path / "run", tmp_path / "rig.json"
    rig.write_text("{}")
    own = ("--sandbox", "--rig", rig)
    run(path, *own, finishes=(0,))
    before = contents(path)
    for more, message in (
        (["--cars", 4, "--seed", 7], "--cars was 2, and is now 4; --seed was 0, and is now 7"),
        (["--traffic", 5, 6], "--traffic was 20 12, and is now 5 6"),
        (["--no-labels"], "--labels was on, and is now off"),
        (["--image-size", "64x48"], "--image-size was 640x480, and is now 64x48"),
    ):
        with pytest.raises(ConfigError, match=message):
            main(flags(path, *own, *more))
    with pytest.raises(ConfigError, match="another world: map was Town02, and is now Town01"):
        run(path, *own, world={**WORLD, "map": "Town01"})
    rig.write_text('{"objects": []}')
    with pytest.raises(ConfigError, match="--rig was a file with the checksum"):
        run(path, *own)
    assert contents(path) == before


def test_other_options_are_allowed_until_an_episode_is_finished(tmp_path):
    run(tmp_path, "--cars", 8)
    assert run(tmp_path, "--cars", 3, finishes=(0,)) == [0, 1, 2] and run(tmp_path, "--cars", 3) == [1, 2]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (None, "has no manifest.json, but other files"),
        (b'{"name": "my web page"}', "was not written by this preset"),
        (b'\xff{"format', "is damaged"),
        (b'{"format": "carla_air_ros.cooperative", "format_version": 1, "options": []}', "is damaged"),
        (b'{"format": "carla_air_ros.cooperative", "format_version": 2}', "format version 2, not 1"),
    ],
)
def test_a_foreign_folder_is_used_only_when_asked_and_keeps_its_other_files(tmp_path, manifest, message):
    (tmp_path / "episode_0001.h5").write_text("older")
    (tmp_path / "notes.txt").write_text("mine")
    if manifest:
        (tmp_path / "manifest.json").write_bytes(manifest)
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match=f"{message}.*--overwrite"):
        main(flags(tmp_path))
    with folder_of(tmp_path, "--overwrite").claimed():  # as a run that then finds no bridge
        pass
    assert contents(tmp_path) == before
    assert run(tmp_path, "--overwrite") == [0, 1, 2]
    assert contents(tmp_path).keys() == {"notes.txt", "manifest.json"}


def test_two_runs_cannot_share_a_folder_and_a_run_that_wrote_nothing_leaves_none(tmp_path):
    with folder_of(tmp_path / "run").claimed():
        with pytest.raises(ConfigError, match="another run is recording into"):
            main(flags(tmp_path / "run", "--overwrite"))
        assert (tmp_path / "run").is_dir()
    assert not (tmp_path / "run").exists()


def test_a_file_is_no_folder_and_a_damaged_episode_is_named(tmp_path):
    run(tmp_path, episodes=1, finishes=(0,))
    with pytest.raises(ConfigError, match="manifest.json is not a folder"):
        main(flags(tmp_path / "manifest.json"))
    with pytest.raises(BridgeError, match=r"episode_0000.h5 cannot be read.*Delete that file"):
        main(flags(tmp_path))
