"""What `export` does with its inputs and its folder, whatever the format."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import pytest

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tools.export.inputs import find_inputs, safe_names
from support import made_up_recording as made

RELEASED = Path(__file__).parents[2] / "data" / "released" / "b147ce6"
FORMATS = ["coco", "nuscenes", "opv2v"]
WITHOUT_ROS = """
import sys
sys.modules.update(dict.fromkeys(["rclpy", "carla", "airsim", "msgpack", "pyproj", "sensor_msgs", "scipy"]))
from carla_air_ros.__main__ import main
sys.exit(main())
"""
# Stops with a draft on the disk, says so, and waits for its signal.
PAUSING = """
import sys, time
from carla_air_ros.tools.export.coco import CocoWriter
CocoWriter.finish = lambda _: (print("paused", flush=True), time.sleep(200))
"""


def command(source, format_name, output, *flags, script=WITHOUT_ROS):
    return [
        sys.executable,
        "-c",
        script,
        "export",
        source,
        "--format",
        format_name,
        "--output",
        output,
        *flags,
    ]


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def summary(folder):
    return json.loads((folder / "export.json").read_text())


@contextlib.contextmanager
def paused(source, output):
    words = command(source, "coco", output, "--overwrite", script=PAUSING + WITHOUT_ROS)
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "paused\n"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("format_name", "counts"),
    [
        ("coco", {"images": 16, "objects": 24}),
        ("nuscenes", {"scenes": 2, "samples": 16, "boxes": 24}),
        ("opv2v", {"ticks": 8, "clouds": 8, "boxes": 0}),
    ],
)
def test_a_released_recording_is_exported_without_ros(tmp_path, format_name, counts):
    done = subprocess.run(
        command(RELEASED / "drive.h5", format_name, tmp_path), capture_output=True, text=True
    )
    assert done.returncode == 0 and "format 1" in done.stderr and "tick 0 of 8" in done.stderr, done.stderr
    assert summary(tmp_path)["counts"] == counts
    assert (tmp_path / "contact_sheet.png").read_bytes().startswith(b"\x89PNG")


def test_a_released_bag_is_exported(export):
    folder = export(RELEASED / "drive.mcap", "nuscenes")
    assert summary(folder)["counts"]["scenes"] == 2 and summary(folder)["counts"]["boxes"] > 0
    assert not list(folder.rglob("*.h5")) and not list(folder.glob(".*"))


def test_a_bag_without_ros_names_the_remedy(tmp_path):
    done = subprocess.run(
        command(RELEASED / "drive.mcap", "coco", tmp_path / "a"), capture_output=True, text=True
    )
    assert done.returncode == 2 and "Source your ROS 2" in done.stderr and not (tmp_path / "a").exists()


def test_overwrite_replaces_an_earlier_export_and_keeps_the_input_and_the_users_files(
    episodes, export, tmp_path
):
    folder = export(episodes, "nuscenes")
    with pytest.raises(ConfigError, match="is not empty. Choose another folder, or add --overwrite"):
        export(episodes, "coco")
    source = Path(shutil.copy(episodes / "episode_0001.h5", folder))
    (folder / "train").mkdir()
    (folder / "train" / "notes.txt").write_text("mine")
    export(source, "coco", "--overwrite")
    expected = contents(export(source, "coco", output=tmp_path / "fresh"))
    own = {"train": False, "train/notes.txt": b"mine", source.name: (episodes / source.name).read_bytes()}
    found = contents(folder)
    assert sorted(found.pop("export_files.txt").split()) == sorted(expected.pop("export_files.txt").split())
    assert found == expected | own


@pytest.mark.parametrize("name", ["annotations/mine.json", "images/train/mine.jpg", "maps/mine.png"])
def test_overwrite_refuses_to_delete_a_file_of_the_user(episodes, export, name):
    (path := export(episodes, "coco") / name).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    before = contents(folder := path.parents[name.count("/")])
    with pytest.raises(ConfigError, match=f"{name} is not part of an earlier export"):
        export(episodes, "nuscenes", "--overwrite")
    assert contents(folder) == before


def test_an_interrupted_export_leaves_the_older_one_and_keeps_a_second_one_out(episodes, export):
    before = contents(folder := export(episodes, "opv2v"))
    with paused(episodes, folder) as process:
        with pytest.raises(BridgeError, match="another export is writing"):
            export(episodes, "coco", "--overwrite")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert contents(folder) == before


def test_a_killed_export_shows_no_file_and_the_next_one_clears_its_draft(episodes, export, tmp_path):
    with paused(episodes, tmp_path / "out"):
        pass
    assert os.listdir(tmp_path / "out") == [".unfinished_export"]
    assert not list(export(episodes, "coco").glob(".*"))


def test_a_full_disk_leaves_the_older_export(episodes, export):
    before = contents(folder := export(episodes, "opv2v"))
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))}
    done = subprocess.run(
        command(episodes, "coco", folder, "--overwrite"), capture_output=True, text=True, **limit
    )
    assert done.returncode == 1 and done.stderr.endswith("cannot be written: File too large\n"), done.stderr
    assert contents(folder) == before


def test_a_failed_move_brings_the_older_export_back(episodes, export, monkeypatch):
    before, rename = contents(folder := export(episodes, "opv2v")), Path.rename

    def failing(source, target):
        if source.name == "annotations":
            raise PermissionError(13, "Permission denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(BridgeError, match="Permission denied"):
        export(episodes, "coco", "--overwrite")
    assert contents(folder) == before


def test_bad_inputs_are_named_and_nothing_is_written(episodes, export, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.h5").write_text("text")
    (tmp_path / "text.mcap").write_text("text")
    with h5py.File(shutil.copy(episodes / "episode_0000.h5", tmp_path / "damaged.h5"), "r+") as file:
        del file["scene/labels_3d/objects"]
    problems = {
        "absent.h5": "does not exist",
        "empty": "has no recording",
        "text.h5": "cannot be read as HDF5",
    }
    for name, problem in (problems | {"damaged.h5": "cannot be read", "text.mcap": ""}).items():
        with pytest.raises(ConfigError, match=f"{name}.*{problem}"):
            export([episodes, tmp_path / name], "coco")
        assert not (tmp_path / "out").exists()
    with pytest.raises(ConfigError, match="text.h5 is not a folder"):
        export(episodes, "coco", output=tmp_path / "text.h5")


@pytest.mark.parametrize(
    "flags", ["--val-share nan", "--sensors (", "--min-pixels 9", "--drone-category a/b"]
)
def test_bad_flags_are_named(episodes, export, capsys, flags):
    with pytest.raises(SystemExit):
        export(episodes, "nuscenes", *flags.split())
    assert flags.split()[0] in capsys.readouterr().err.splitlines()[-1]


def test_names_are_safe_in_paths_and_stay_apart():
    names = safe_names(["../a b", "a/b", "A__B", "a_b_2", "é", "x" * 300])
    assert names == ["a_b", "a_b_2", "A_B_3", "a_b_2_2", "unnamed", "x" * 60]


@pytest.mark.parametrize(
    ("count", "share", "in_val"),
    [(1, 0.2, []), (2, 0.2, [1]), (10, 0.3, [3, 6, 9]), (3, 0, []), (3, 1, [0, 1, 2])],
)
def test_the_episodes_for_validation_are_spread_and_a_file_counts_once(tmp_path, count, share, in_val):
    for number in range(count):
        (tmp_path / f"{number}.h5").touch()
    splits = [source.split for source in find_inputs([tmp_path, tmp_path / "0.h5"], share)]
    assert splits == ["val" if number in in_val else "train" for number in range(count)]


@pytest.mark.long
@pytest.mark.parametrize("format_name", FORMATS)
def test_a_recording_ten_times_as_long_takes_no_more_memory(tmp_path, export, format_name):
    peaks = []
    for ticks in (5, 5, 50):  # the first run fills the caches of the libraries
        path = made.write(tmp_path / "a.h5", ticks)
        tracemalloc.start()
        export(path, format_name, "--overwrite")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 400_000  # the rows of 45 ticks would take about 1 MB
