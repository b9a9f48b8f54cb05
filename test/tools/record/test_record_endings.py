"""However a recording ends, and whatever it misses, its file is readable and says what it holds."""

import contextlib
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.record import Dataset
from carla_air_ros.tools.record.hdf5 import COMMIT_PERIOD_S
from carla_air_ros.tools.record.main import main
from support.ros import PLAYING
from support.system import System

LENS = {
    "type": "sensor.camera.rgb",
    "spawn_point": {"x": 2, "z": 2},
    "image_size_x": 240,
    "image_size_y": 180,
}
SENSORS = [{**LENS, "id": "rgb"}, {"type": "sensor.pseudo.odom", "id": "odometry"}]
RIG = [
    {"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": SENSORS},
    *({"type": f"sensor.pseudo.{name}", "id": name} for name in ("objects", "markers", "traffic_lights")),
]
CAMERA, ENDLESS = "sensors/ego_vehicle/rgb", ("--ticks", 10**6, "--sensors", "/carla/.*")


@pytest.fixture(scope="module")
def system():
    with System(RIG, {"ClockSpeed": 100}, lockstep=True) as system:
        yield system


def images_in(path):
    """Reads the whole file, and gives the number of its ticks and of its images."""
    if path.suffix == ".h5":
        with Dataset(path) as dataset:
            return len(dataset), sum(sample[CAMERA]["image"].any() for sample in dataset if CAMERA in sample)
    with AnyReader([path]) as reader:
        kinds = [type(reader.deserialize(raw, c.msgtype)).__name__ for c, _, raw in reader.messages()]
    return kinds.count("rosgraph_msgs__msg__Clock"), kinds.count("sensor_msgs__msg__Image")


def wait_for_size(system, recorder, path, size_bytes):
    system.ros.wait(
        lambda: not recorder.is_running or (path.exists() and path.stat().st_size > size_bytes), 200
    )
    assert recorder.is_running, recorder.log


@pytest.mark.parametrize("name", ["full.h5", "full.mcap"])
def test_a_full_disk_keeps_whole_ticks(system, record, tmp_path, name):
    (disk := tmp_path / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=1500k none disk"
    if not shutil.which("unshare") or subprocess.run([*private, mount], cwd=tmp_path).returncode:
        pytest.skip("a small disk takes user namespaces")
    prefix = [*private, f'{mount} && "$@"; code=$?; cp disk/* .; exit $code', "sh"]
    log = record(system.domain_id, *ENDLESS, "--output", disk / name, prefix=prefix).exits(1)
    assert "No space left on device" in log, log
    ticks, images = images_in(tmp_path / name)
    assert ticks == images > 0 and f"its first {ticks} ticks" in log
    assert [path.name for path in tmp_path.glob("full*")] == [name]


# The last user of `system`: a kill can break a shared-memory port of Fast DDS in the processes that remain.
def test_ctrl_c_and_a_kill_leave_files_that_can_be_read(system, record, tmp_path, capsys):
    stopped, *killed = (tmp_path / name for name in ("stopped.h5", "killed.h5", "killed.mcap"))
    recorders = {path: record(system.domain_id, *ENDLESS, "--output", path, "--no-step") for path in killed}
    stepper = record(system.domain_id, *ENDLESS, "--output", stopped)
    for path, recorder in recorders.items():
        wait_for_size(system, recorder, path, 4_000_000)
        time.sleep(COMMIT_PERIOD_S)  # a kill may lose what is newer, so wait for ticks that come after it
        wait_for_size(system, recorder, path, path.stat().st_size + 400_000)
        with pytest.raises(ConfigError, match="still being written"):
            main(["--recover", str(path)])
        recorder.process.kill()
        recorder.exits(-signal.SIGKILL)
        assert main(["--recover", str(path)]) == 0
        ticks, images = images_in(path)
        assert f"with {ticks} ticks" in capsys.readouterr().out and images > 10
    wait_for_size(system, stepper, stopped, 1_500_000)
    stepper.process.send_signal(signal.SIGINT)
    log, (ticks, images) = stepper.exits(130), images_in(stopped)
    assert ticks == images > 5 and f"{ticks} ticks of 1 sensor" in log and "none missing" in log
    assert system.ros.do("/get_simulation_state").state.state == PLAYING


def test_in_passive_mode_every_missing_sample_is_a_gap_and_the_bridges_end_is_survived(record, tmp_path):
    path = tmp_path / "passive.h5"
    with System(RIG, {}, sandbox={"options": ["--drop-frames", 0.1]}, passive=True) as system:
        settings = system.world.get_settings()
        settings.synchronous_mode, settings.fixed_delta_seconds = True, 0.05
        system.world.apply_settings(settings)
        clock, truth = system.ros.listen("/clock"), {}

        def tick():
            heard, frame = len(clock), system.world.tick()
            truth[frame] = system.now_ns()
            with contextlib.suppress(AssertionError):  # the first may come before the bridge knows of us
                system.ros.wait(lambda: len(clock) > heard, 1.0)

        def tick_until_size(size_bytes):
            system.ros.wait(lambda: tick() or path.exists() and path.stat().st_size > size_bytes, 200)

        recorder = record(system.domain_id, *ENDLESS, "--output", path)
        tick_until_size(1_000_000)
        recorder.process.send_signal(signal.SIGSTOP)
        for _ in range(50):
            tick()
        recorder.process.send_signal(signal.SIGCONT)
        tick_until_size(path.stat().st_size + 8_000_000)
        system.stop()
        assert "the bridge has gone" in recorder.exits(1)
    with Dataset(path) as dataset:
        frames, taken = dataset.frames, dataset.frames_of(CAMERA)
        assert [(s["frame"], s["stamp_ns"]) for s in dataset if s["stamp_ns"] != truth[s["frame"]]] == []
        listed = {name: set() for name in ("frame", CAMERA)}
        for name, first, last in dataset.gaps:
            listed.setdefault(name, set()).update(range(first, last + 1))
    span = set(np.arange(frames[0], frames[-1] + 1))
    assert listed["frame"] == span - set(frames) and len(listed["frame"]) >= 15
    assert listed[CAMERA] == span - set(taken) > listed["frame"]


def test_ctrl_c_during_the_imports_prints_no_traceback(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "carla_air_ros", "record", "--output"]
    with subprocess.Popen([*command, tmp_path / "a.h5"], stderr=subprocess.PIPE, text=True) as process:
        assert any("numpy" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read() and process.wait() == 130


def test_an_aerial_node_that_is_discovered_late_is_waited_for(record, tmp_path):
    with System(RIG, {}, apart=True) as system:
        system.ros.wait(lambda: "SimpleFlight" in system.ros.do("/get_entities").entities)
        aerial = system.programs[1].process
        aerial.send_signal(signal.SIGSTOP)
        (suspension := threading.Timer(9.0, aerial.send_signal, [signal.SIGCONT])).start()
        try:
            record(system.domain_id, "--ticks", 3, "--no-step", "--no-drive", "--output", "late.h5").exits()
        finally:
            suspension.join()
    with Dataset(tmp_path / "late.h5") as dataset:
        assert {"dynamics/SimpleFlight/odometry", "sensors/SimpleFlight/imu/imu"} <= set(dataset.streams)
