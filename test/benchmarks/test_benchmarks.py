"""The benchmarks still run. No time is asserted."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.domains import new_domain

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def run(script, *arguments):
    command = [sys.executable, BENCHMARKS / script, *arguments]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(new_domain())}
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.long
def test_speed_prints_its_table_and_draws_its_plot(tmp_path):
    other = tmp_path / "other_bridge"
    parameters = '-p port:=$1 -p objects_definition_file:="$2"'
    other.write_text(
        f"#!/bin/sh\nexec {sys.executable} -m carla_air_ros carla_node --ros-args {parameters}\n"
    )
    other.chmod(0o755)
    flags = "--only", "rigs", "scaling", "--beside", other, "--plot", tmp_path / "speed.png"
    output = run("speed.py", "--brief", *flags)
    for row, figures in (("default rig", 9), ("default rig", 6), ("cameras at 720p", 4)):
        assert re.search(rf"\| {row}( \| [\d.]+%?){{{figures}}} \|( - \|)*$", output, re.MULTILINE), output
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("part", "row", "figures"),
    [
        pytest.param("aerial", "0.5 s", 4, marks=pytest.mark.long),
        pytest.param("whole", "together, everything read", 12, marks=pytest.mark.long),
        ("stalled", "default rig", 2),
    ],
)
def test_a_part_of_speed_prints_its_table(part, row, figures):
    output = run("speed.py", "--brief", "--only", part)
    assert re.search(rf"\| {row}( \| [\d.]+){{{figures}}} \|", output), output


@pytest.mark.usefixtures("needs_mount_namespace")
def test_a_run_is_measured_though_fast_dds_prints_errors_on_the_readers_output():
    """A node that was suspended leaves its port locked and without a queue, and each new node reports it."""
    locks = [word for name in ("fastrtps", "fastdds") for word in ("flock", f"/dev/shm/{name}_port7000_el")]
    code = "import loads, measure; print(measure.run(loads.default_rig(), 1).rates_hz['/clock'])"
    command = [BENCHMARKS.parent / "scripts" / "isolated", *locks, sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, cwd=BENCHMARKS)
    assert done.returncode == 0, done.stdout + done.stderr
    if "Failed init_port" not in done.stdout:
        pytest.skip("this version of Fast DDS prints no such error")
    assert float(done.stdout.splitlines()[-1]) > 0


def test_a_short_endurance_run_meets_no_error_and_leaks_no_thread_or_file():
    output = run("endurance.py", "--cycles", "30", "--hours", "0.005")
    assert "30 cycles" in output and "| open files | +0 |" in output, output
    # A slow sample adds a thread to the pool, which has at most one for each of the three CARLA sensors.
    assert abs(int(re.search(r"\| threads \| (\S+) \|", output)[1])) < 3, output


def test_calls_prints_the_papers_seven_rows():
    assert len(re.findall(r"\| [a-z ]+ \| \d+ \| \d+ \|", run("calls.py", "--calls", "60"))) == 7


@pytest.mark.long
def test_wind_finds_the_sandbox_close_to_airlib():
    rows = re.findall(r"\| [a-z]+((?: \| [\d.]+){8}) \|", run("wind.py", "--brief"))
    assert len(rows) == 4 and max(map(float, "".join(rows).replace("|", "").split())) < 0.1


@pytest.mark.long
def test_flight_measures_lockstep():
    output = run("flight.py", "--only", "lockstep", "--ticks=60", "--clock-speeds=10")
    assert len(re.findall(r"\| lockstep, ClockSpeed 10, \w+ \| skew \d+ ms", output)) == 2, output


@pytest.mark.long
def test_inputs_prints_its_three_tables():
    output = run("inputs.py", "--seconds=0.5", "--topic=SimpleFlight/goal_pose", "--sizes=2")
    for row in ("/airsim_node/SimpleFlight/goal_pose", "oversized: 100,000 points", "2 ego vehicles"):
        assert re.search(rf"\| {row} \| [\d.]+ \|", output), output


@pytest.mark.long
def test_view_compares_the_tick_rates():
    output = run("view.py", "--seconds=2", "--rounds=1", "--pace=real time")
    assert re.search(r"\| real time( \| [\d.]+){3} \| [+-][\d.]+% \| \d+% \|", output), output


def test_episodes_of_one_seed_repeat_with_a_flying_drone():
    output = run("repeatability.py", "--resets=3", "--seconds=3", "--cars=4", "--walkers=3")
    assert "5 cars and 3 walkers" in output and "| episode 3 |" in output
