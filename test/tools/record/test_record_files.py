"""The files and the flags, without a simulator."""

import math
import os
import pickle

import h5py
import numpy as np
import pytest
from rclpy.serialization import serialize_message
from rosbags.highlevel import AnyReader

from carla_air_ros import frames
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tools.record import Dataset, hdf5, journal
from carla_air_ros.tools.record.main import main
from carla_air_ros.tools.record.output import Output, recover
from carla_air_ros.tools.record.presets.legs import legs_of
from carla_air_ros.tools.record.rows import Row, Sample
from carla_air_ros.tools.record.streams import Stream, Timing
from support.ros import make

CLOCK = Stream("clock", "rosgraph_msgs/msg/Clock", "clock", Timing.PROMPT)
SPEED = Stream("carla/car/speedometer", "std_msgs/msg/Float32", "dynamics/car/speedometer", Timing.PROMPT)
ATTRIBUTES = {"format": "carla_air_ros.record", "format_version": 1}


def row(n):
    """The speed is there at every third tick."""
    messages = [(CLOCK, {"clock.sec": n, "clock.nanosec": 123456789}), (SPEED, {"data": n / 4})][
        : 1 if n % 3 else 2
    ]
    raws = [(stream, serialize_message(make(stream.type_name, fields))) for stream, fields in messages]
    return Row(100 + n, n * 10**9, [Sample(stream, 100 + n, n * 10**9, raw) for stream, raw in raws])


def write(path, ticks):
    output = Output(path, may_overwrite=False, compress=False)
    with output.open([CLOCK, SPEED], ATTRIBUTES):
        for n in range(1, ticks + 1):
            output.write(row(n))
    return path


def speeds(path):
    with Dataset(path, SPEED.name) as dataset:
        return len(dataset), {s["frame"]: s[SPEED.name]["data"] for s in dataset if SPEED.name in s}


def test_a_slower_stream_is_in_the_ticks_that_have_it(tmp_path):
    assert speeds(write(tmp_path / "a.h5", 7)) == (7, {103: 0.75, 106: 1.5})


def test_a_dataset_can_be_sent_to_a_data_loaders_worker(tmp_path):
    with Dataset(write(tmp_path / "a.h5", 7), SPEED.name) as dataset:
        sent = pickle.dumps(dataset)
    with pickle.loads(sent) as copy:
        assert copy.streams == [SPEED.name] and copy[5][SPEED.name]["data"] == 1.5


def test_an_hdf5_file_is_whole_whichever_write_is_the_last(tmp_path, monkeypatch):
    path, states, pwrite = tmp_path / "a.h5", [], os.pwrite

    def spying(*arguments):
        files = (path, journal.journal_of(path))
        states.append([file.read_bytes() if file.exists() else None for file in files])
        return pwrite(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(hdf5, "COMMIT_PERIOD_S", 0.0)
        patch.setattr(os, "pwrite", spying)
        write(path, 4)
    counts = []
    for data, notes in states:
        path.write_bytes(data)
        if notes is not None:
            journal.journal_of(path).write_bytes(notes)
            with pytest.raises(ValueError, match="--recover"):
                Dataset(path)
        try:
            counts.append(recover(path))
        except ConfigError:
            assert not counts  # the first tick was not whole yet
            continue
        assert speeds(path) == (counts[-1], {103: 0.75} if counts[-1] >= 3 else {})
    assert counts == sorted(counts) and set(counts) - {1} == {2, 3, 4}


def test_a_bag_cut_anywhere_loses_at_most_the_tick_before_the_cut(tmp_path):
    whole, path = write(tmp_path / "a.mcap", 9).read_bytes(), tmp_path / "cut.mcap"
    assert recover(tmp_path / "a.mcap") == 9 and (tmp_path / "a.mcap").read_bytes() == whole
    for size in np.random.default_rng(5).integers(0, len(whole), 60):
        path.write_bytes(whole[:size])
        begun = sum(row(n).samples[0].raw in whole[:size] for n in range(1, 10))
        try:
            ticks = recover(path)
        except ConfigError:
            assert begun <= 1 and path.read_bytes() == whole[:size]
            continue
        with AnyReader([path]) as reader:
            seconds = [time_ns / 1e9 for c, time_ns, _ in reader.messages() if c.topic == "/clock"]
        assert seconds == list(range(1, ticks + 1)) and begun - 1 <= ticks <= begun


def test_the_reader_names_what_is_wrong(tmp_path):
    path = write(tmp_path / "a.h5", 1)
    with pytest.raises(ValueError, match="dynamics/car/speedometer"):
        Dataset(path, ["dynamics/car/speedomter"])
    with Dataset(path) as dataset, pytest.raises(ValueError, match="no stream 'speed'"):
        dataset.frames_of("speed")
    with pytest.raises(ValueError, match="is a bag"):
        Dataset(write(tmp_path / "a.mcap", 1))
    for attribute, value, cause in (("format_version", 3, "version 3"), ("format", "", "not written by")):
        with h5py.File(path, "r+") as file:
            file.attrs[attribute] = value
        with pytest.raises(ValueError, match=cause):
            Dataset(path)
    path.write_text("text")
    with pytest.raises(ValueError, match="cannot be read as HDF5"):
        Dataset(path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--output old.h5", "add --overwrite"),
        ("--output link.h5", "add --overwrite"),
        ("--output new.h5 --weather all", "new.h5.png exists"),
        ("--output folder.h5 --overwrite", "not a file"),
        ("--output nowhere/a.h5", "not a folder"),
        ("--output a.csv", ".h5 or .mcap"),
        ("--recover old.h5", "cannot be read as HDF5"),
        ("--recover old.mcap", "not written by"),
        ("--recover absent.mcap", "No such file"),
        ("--recover old.h5 --ticks 3", "--ticks cannot go with --recover"),
        ("--weather WetSunst", "WetSunset"),
        ("--weather all --ticks 13", "at least 14"),
        ("--ticks 0", "from 1 to"),
        ("--sensors (", "not a regular expression"),
        ("--preset air-ground --image-size 640", "640x480"),
        ("--traffic 3 4", "needs --sandbox"),
    ],
)
def test_a_bad_request_is_refused_at_once_and_changes_no_file(
    tmp_path, monkeypatch, capsys, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    old = [tmp_path / name for name in ("old.h5", "old.mcap", "new.h5.png")]
    for path in old:
        path.write_text("precious")
    (tmp_path / "folder.h5").mkdir()
    (tmp_path / "link.h5").symlink_to("absent")
    with pytest.raises((ConfigError, SystemExit)) as refusal:
        main(arguments.split())
    assert cause in f"{refusal.value}{capsys.readouterr().err}"
    assert [path.read_text() for path in old] == ["precious"] * 3 and len(os.listdir()) == 5


def test_a_file_that_appears_during_the_start_is_not_replaced(tmp_path):
    output = Output(tmp_path / "a.h5", may_overwrite=False, compress=False)
    output.path.write_text("precious")
    with pytest.raises(BridgeError, match="File exists"), output.open([CLOCK], ATTRIBUTES):
        output.write(row(1))
    assert output.path.read_text() == "precious"


def test_instructions_follow_the_routes_shape():
    pieces = [(42, 0, False), (12, 90, True), (31, -60, False), (15, 0, True), (1, 0, False), (9, -90, True)]
    route, in_junction = [frames.Pose()], [False]
    for metres, turn_deg, is_junction in [*pieces, (30, 170, False), (5, 0, False), (21, -80, False)]:
        step = frames.Pose((1, 0, 0), frames.quaternion_from_rpy(0, 0, math.radians(turn_deg) / metres))
        for _ in range(metres):
            route.append(frames.compose(route[-1], step))
            in_junction.append(is_junction)
    legs = legs_of(route, in_junction)
    assert [leg.instruction for leg in legs] == [
        "Follow the car for 45 m, then turn left at the junction.",
        "Follow the car round the right bend for 30 m, then go straight across the junction.",
        "Follow the car and turn right at the junction.",
        "Follow the car round the left bend and round the right bend for 55 m, then stop behind it.",
    ]
    assert sum(leg.length_m for leg in legs) == pytest.approx(166)
