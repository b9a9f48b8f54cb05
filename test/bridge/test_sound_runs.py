"""A sound run logs no warning, from its start to Ctrl+C, with and without readers.

A busy machine makes a run truly too slow, and the bridge must then say so. Exactly those warnings begin with
`TOO_SLOW`, and test/ros/test_diagnostics.py checks when they are given. No other warning is allowed here.
"""

import collections
import os
import re
import subprocess
import sys

import pytest
from diagnostic_msgs.msg import DiagnosticStatus

from carla_air_ros.ground.health import WINDOW_REPORTS
from carla_air_ros.resources import config_file
from carla_air_ros.ros.diagnostics import LATE_REPORTS, TOO_SLOW
from support.domains import new_domain
from support.ros import kind
from support.system import System

PRESETS = ["default", *(path.stem for path in sorted(config_file("nav2.yaml").parent.glob("*.yaml")))]
MODES = {
    "free": {},
    "lockstep": {"lockstep": True},
    "passive": {"passive": True},
    "asynchronous": {"synchronous_mode": False},
    "apart": {"apart": True},
}
# The long tests have all pairs. The presets for OpenVINS and EGO-Planner also have short tests of their own.
SHORT = {("default", "passive"), ("nav2", "apart"), ("lio_sam", "free"), ("fast_lio", "lockstep")}
RUNS = [
    pytest.param(preset, mode, marks=() if (preset, mode) in SHORT else pytest.mark.long)
    for preset in PRESETS
    for mode in MODES
    if preset != "openvins_drone" or mode not in ("passive", "asynchronous")  # it sets lockstep
]


def warnings_in(log):
    """Every line that is neither information, nor a warning about speed."""
    harmless = re.compile(rf"\[INFO\]|\[WARN\] \[[\d.]+\] \[\w+\]: {TOO_SLOW}")
    return [line for line in log.splitlines() if not harmless.match(line)]


def read_everything(system):
    node, counts = system.ros.node, collections.Counter()
    for topic, type_name in system.ros.topics().items():
        if node.count_publishers(topic) and "/_" not in topic:
            node.create_subscription(
                kind(type_name), topic, lambda _, t=topic: counts.update([t]), 5, raw=True
            )
    imus = {"/carla/ego_vehicle/imu", "/airsim_node/SimpleFlight/imu/imu"} & system.ros.topics().keys()
    assert imus
    system.ros.wait(lambda: counts["/tf"] and all(counts[topic] for topic in imus))


@pytest.mark.parametrize(("preset", "mode"), RUNS)
def test_a_sound_run_logs_no_warning(preset, mode, capsys):
    with System(start=False, **MODES[mode]) as system:
        files = () if preset == "default" else ("--params-file", str(config_file(f"{preset}.yaml")))
        system.start(arguments=files)
        health = system.ros.listen("/diagnostics")

        def await_reports(count):
            health.clear()
            system.ros.wait(
                lambda: all(
                    sum(status.name == name for message in health for status in message.status) >= count
                    for name in ("carla_ros_bridge: rig", "airsim_node: poses")
                )
            )
            return [status for message in health for status in message.status]

        statuses = await_reports(WINDOW_REPORTS)  # until the rig is examined
        read_everything(system)
        statuses += await_reports(LATE_REPORTS)
        assert not any(system.stop())
        log = system.last_log
    assert warnings_in(log) == []
    assert capsys.readouterr().err == ""  # the sandbox's output
    troubles = {status.message for status in statuses if status.level != DiagnosticStatus.OK}
    assert [text for text in troubles if not text.startswith(TOO_SLOW)] == []
    if mode == "lockstep":  # which loses nothing on any machine, and cannot be its own remedy
        assert not re.search("dropped|lockstep", log + "".join(troubles))


def test_the_demo_logs_no_warning(tmp_path):
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "carla_air_ros",
            "demo",
            "--rates",
            "--duration",
            "5",
            "--output",
            tmp_path / "demo.png",
        ],
        env=os.environ | {"ROS_DOMAIN_ID": str(new_domain()), "COLUMNS": "1000"},
        capture_output=True,
        text=True,
    )
    logged = "\n".join(line for line in done.stdout.splitlines() if line.startswith("["))
    assert (done.returncode, done.stderr) == (0, "") and "connected to CARLA" in logged
    assert warnings_in(logged) == []
