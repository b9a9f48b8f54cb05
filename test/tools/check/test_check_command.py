"""`check` as a command: its arguments, and its verdict on a live graph."""

import os
import subprocess
import sys
import types

import pytest
from rclpy.qos import qos_profile_sensor_data
from rclpy.serialization import serialize_message
from std_msgs.msg import String

from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.checker import Checker
from support.domains import new_domain
from support.ros import make


@pytest.mark.parametrize(
    "words",
    [
        *("--simulator a.mcap", "--simulator --sandbox", "--simulator --duration 3", "--carla-port 2000"),
        *("--sandbox a.mcap", "--duration nan", "--duration 0", "--plot a.jpg", "--namespace 1-2"),
    ],
)
def test_bad_arguments_exit_with_2(check, words):
    with pytest.raises(SystemExit, match="2"):
        check(*words.split())


def test_simulator_hands_over_to_the_probes(check, monkeypatch):
    calls = []
    probes = types.SimpleNamespace(probe_simulator=lambda *arguments: calls.append(arguments) or 1)
    monkeypatch.setitem(sys.modules, "carla_air_ros.tools.probe.main", probes)
    assert check("--simulator", "--airsim-port", "41452").code == 1
    assert [tuple(map(str, call)) for call in calls] == [
        ("localhost", "2000", "41452", "simulator-report.md")
    ]


def command(domain_id, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "carla_air_ros", "check", *arguments],
        env={**os.environ, "ROS_DOMAIN_ID": str(domain_id)},
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout


def test_an_empty_graph_fails():
    code, text = command(new_domain())
    assert code == 1 and "FAIL  messages" in text and "PASS" not in text


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ({}, "Start the bridge"),
        ({"/diagnostics": "diagnostic_msgs/msg/DiagnosticArray", "/tf": topics.TF}, "what it waits for"),
        ({"/clock": topics.CLOCK, "/tf": topics.TF}, "Let the simulation play"),
    ],
)
def test_the_remedy_for_a_silent_graph_fits_what_is_there(graph, words):
    checker = Checker()
    checker.is_live = True
    checker.topics.update({name: topics.Topic(type_name, [], []) for name, type_name in graph.items()})
    assert words in checker.finish()[0].remedy


@pytest.mark.parametrize(("slowed_after_s", "outcome"), [(1.2, "SKIP"), (3.2, "FAIL")])
def test_a_silence_fails_unless_it_falls_into_checks_own_load(slowed_after_s, outcome):
    checker = Checker()
    checker.slowed_after_s, checker.topics["/scan"] = slowed_after_s, topics.Topic(topics.SCAN, [], [])
    for tenth in (*range(10, 15), *range(30, 35)):
        stamp = {"header.stamp.sec": tenth // 10, "header.stamp.nanosec": tenth % 10 * 10**8}
        checker.add_message("/scan", serialize_message(make(topics.SCAN, stamp)))
    silences = [result.outcome for result in checker.finish() if "silent for 1.5 s" in result.text]
    assert silences == [outcome]


def test_a_live_subscriber_that_cannot_hear_fails(system):
    node = system.ros.node
    node.create_publisher(String, "/chatter", qos_profile_sensor_data)
    node.create_subscription(String, "/chatter", lambda _: None, 10)
    system.play()
    try:  # for less than the 3 s after which DDS repeats a lost announcement, which `check` must await
        code, text = command(system.domain_id, "--duration", "1")
    finally:
        system.pause()
    failures = [line for line in text.splitlines() if line.startswith("FAIL")]
    assert code == 1 and len(failures) == 1 and "/test cannot hear /test on /chatter" in failures[0]


@pytest.mark.long
def test_its_own_sandbox_passes_live():
    code, text = command(new_domain(), "--sandbox", "--duration", "4")
    assert code == 0
    for fact in ("tf", "clock", "rates", "gnss", "camera_info", "depth", "qos"):
        assert f"PASS  {fact} " in text
