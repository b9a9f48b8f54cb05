"""The command line, the launcher, and what bad input gets."""

import os
import signal
import socket
import subprocess
import sys

import carla
import psutil
import pytest
from sandbox.clients import FREE_YAW, Rpc, at, until

from carla_air_ros.sandbox import Sandbox

COMMAND = [sys.executable, "-m", "carla_air_ros", "sandbox", "--carla-port=0", "--airsim-port=0"]


def refusal(*flags):
    result = subprocess.run([*COMMAND, *map(str, flags)], capture_output=True, text=True, timeout=100)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_says_when_it_is_ready_and_a_signal_ends_it_cleanly(number):
    with subprocess.Popen(COMMAND, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        line = process.stdout.readline()
        process.send_signal(number)
        assert line.startswith("sandbox ready: CARLA on 127.0.0.1:")
        assert (process.stdout.read(), process.wait()) == ("", 0)


@pytest.mark.long
def test_it_starts_asynchronous_and_a_restart_keeps_the_ports():
    sandbox, ports = Sandbox(), []
    for _ in range(2):
        with sandbox:
            ports.append((sandbox.carla_port, sandbox.airsim_port))
            air = Rpc(sandbox.airsim_port)
            with air.socket:
                assert air("listVehicles") == ["SimpleFlight"]  # which takes a tick
        assert not psutil.pid_exists(sandbox.pid)
    assert ports[0] == ports[1]


def test_the_launcher_is_light_and_its_child_has_its_own_session_but_dies_with_it():
    program = (
        "import sys; from carla_air_ros.sandbox import Sandbox\n"
        "print(Sandbox().start().pid, *{'numpy', 'carla', 'rclpy'} & set(sys.modules), flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        pid, *heavy = parent.stdout.readline().split()
        child, group = psutil.Process(int(pid)), os.getpgid(int(pid))
        parent.kill()
    assert not heavy and group != os.getpgid(0)  # a terminal's Ctrl+C goes to its foreground group

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(ended)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--drop-frames", "1.5"], "--drop-frames: 1.5 is not between 0 and 1"),
        (["--tick-delay", "nan"], "--tick-delay"),
        (["--ned-origin", "1", "2"], "--ned-origin: expected 3"),
        (["--carla-port", "two"], "--carla-port"),
        (["--fast"], "--fast"),
        (["--map", "no such.xodr"], "cannot read no such.xodr"),
        (["--settings", "no such.json"], "cannot read no such.json"),
    ],
)
def test_a_bad_option_gets_one_line(flags, cause):
    assert cause in refusal(*flags)


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("--settings", '{"ClockSpeed": 1,}', "not valid JSON"),
        ("--settings", '{"ClockSpeed": "fast"}', "ClockSpeed must be a number"),
        ("--settings", '{"Vehicles": {"a": {"VehicleType": "SimpleFlight", "X": NaN}}}', "cannot read NaN"),
        ("--map", "<OpenDRIVE/>", "no roads"),
        ("--map", "image: map.pgm\nresolution: 0.05", "input: this is not an OpenDRIVE"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, flag, text, cause):
    (tmp_path / "input").write_text(text)
    assert cause in refusal(flag, tmp_path / "input")


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(RuntimeError, match=f"cannot listen on 127.0.0.1:{port}"):
            Sandbox(airsim_port=port).start()


def test_real_settings_are_flown_or_refused_by_name(fresh, shared_file, tmp_path):
    assert "not 'Car'" in refusal("--settings", shared_file("settings/settings_car.json"))
    assert "not 'ComputerVision'" in refusal("--settings", shared_file("settings/settings_depthnav.json"))
    text = shared_file("settings/settings_docker.json").read_text()
    (tmp_path / "from notepad.json").write_text(text, encoding="utf-16")
    assert fresh(settings=tmp_path / "from notepad.json").air("getSettingsString") == text


def test_unknown_and_bad_calls_get_errors_and_do_no_harm(sim):
    for call, cause in [
        (("simSpawnObject", "cube"), "does not serve 'simSpawnObject'"),
        (("getImuData", "", "Nobody"), "'Nobody' is not available"),
        (("getImuData",), "missing 2 required"),
        (("moveByVelocity", float("nan"), 0, 0, 1, *FREE_YAW, ""), "not finite"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            sim.air(*call)
    with pytest.raises(RuntimeError, match="get_names_of_all_objects"):
        sim.world.get_names_of_all_objects()
    with pytest.raises(RuntimeError, match="image_size_x must be between"):
        sim.sensor("camera.rgb", at((0, 0, 0)), image_size_x=0)
    (response,) = sim.client.apply_batch_sync([carla.command.DestroyActor(999999)])
    assert "not found" in response.error
    assert sim.air("ping") and sim.tick()


def test_a_call_that_nobody_waits_for_is_answered_too(sim):
    """Else the carla module would hold on to each, and grow with every tick."""
    rpc = Rpc(sim.sandbox.carla_port)
    with rpc.socket:
        assert rpc("apply_batch", [True], [], False) == []
