"""Each warning of `diagnostics` has its level, the cause that was seen, and a remedy that is possible."""

import contextlib
from types import SimpleNamespace

import pytest
from diagnostic_msgs.msg import DiagnosticStatus

from carla_air_ros.ground.health import pace_warning
from carla_air_ros.names import FrameNames
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.ros import diagnostics, logger
from carla_air_ros.ros.diagnostics import TOO_SLOW, Diagnostics, Level, StatusReport, TimeMode
from carla_air_ros.ros.drops import DropCause
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.timing.waits import Wait
from carla_air_ros.workers import WorkQueue
from support.domains import new_domain
from support.ros import Ros

LATE = DropCause("they came late", "Read less.", is_too_slow=True)
EMPTY = DropCause("they were empty", "Look at the simulator.")


@pytest.fixture(scope="module")
def client():
    with contextlib.closing(Ros(new_domain())) as ros:
        yield ros


@pytest.fixture
def node(client, monkeypatch):
    """A node with two topics. Its reports are made by hand, and its log is a list."""
    monkeypatch.setattr(diagnostics, "PERIOD_S", 1e6)
    ros = NodeInterface(client.node, WorkQueue(), FrameNames())
    node = SimpleNamespace(subjects=[], mode=TimeMode(bridge_ticks=True), warnings=[], infos=[], log=ros.log)
    ros.log._logger = SimpleNamespace(warning=node.warnings.append, info=node.infos.append)
    group = ros.group()
    node.left, node.right = (
        group.create_publisher(name, "std_msgs/msg/String") for name in ("left", "right")
    )
    reporter = Diagnostics(group, "test", lambda: node.subjects, lambda: node.mode)
    heard = client.listen("/diagnostics")
    client.wait(lambda: reporter.report() or heard)

    def report():
        reporter.stamp_ns += 1
        reporter.report()
        statuses = client.wait(lambda: heard.at(reporter.stamp_ns)).status
        return {status.name.removeprefix("test: "): status for status in statuses}

    node.report = report
    yield node
    client.forget()
    group.close()


def test_a_report_keeps_its_level(node):
    node.subjects = [
        StatusReport("gone", {}, "It is absent.", level=Level.ERROR),
        StatusReport("odd", {}, "It is odd."),
        StatusReport("back", {}, level=Level.ERROR),
    ]
    levels = [node.report()[name].level for name in ("gone", "odd", "back")]
    assert levels == [DiagnosticStatus.ERROR, DiagnosticStatus.WARN, DiagnosticStatus.OK]
    assert node.warnings == ["It is absent.", "It is odd."]


def test_each_cause_of_drops_is_named_with_its_own_topics_and_remedy(node):
    node.left.drop(EMPTY, 3)
    node.right.drop(LATE)
    status = node.report()["topics"]
    assert node.warnings == ["Samples were dropped on /left, because they were empty. Look at the simulator."]
    assert f"{TOO_SLOW}Samples were dropped on /right, because they came late. Read less." in status.message
    assert {value.key: value.value for value in status.values}["/left"].endswith("3 dropped")
    assert node.report()["topics"].level == DiagnosticStatus.OK


def test_lateness_is_logged_only_when_it_lasts(node):
    """A camera's first images are late in a sound run too."""
    for is_late in (True, True, False, True, True):
        node.left.drop(LATE, is_late)
        node.report()
    assert not node.warnings
    node.left.drop(LATE)
    node.report()
    assert len(node.warnings) == 1 and "they came late" in node.warnings[0]


@pytest.mark.parametrize(
    ("mode", "is_offered"),
    [
        (TimeMode(bridge_ticks=True), True),
        (TimeMode(bridge_ticks=True, is_stepped=True), False),
        (TimeMode(bridge_ticks=True, step_refusal="PX4 flies"), False),
        (TimeMode(bridge_ticks=False), False),
    ],
)
def test_lockstep_is_offered_only_where_it_helps_and_can_be_turned_on(node, mode, is_offered):
    node.mode = mode
    node.subjects = [StatusReport("clock", {}, "Skew.", lockstep_helps=True), StatusReport("rig", {}, "Odd.")]
    node.left.drop(LATE)
    offering = {name for name, status in node.report().items() if "lockstep" in status.message}
    assert offering == ({"clock", "topics"} if is_offered else set())
    node.left.drop(EMPTY)
    assert "lockstep" not in node.report()["topics"].message


def test_a_warning_that_quotes_a_huge_input_keeps_only_its_cause_and_remedy(node):
    node.log.warn(f"there is no entity '{'x' * 3_000_000}'; get_entities lists them")
    (text,) = node.warnings
    assert len(text) < 5000 and text.startswith("there is no entity") and text.endswith("lists them")


def test_waiting_for_a_simulator_becomes_a_warning_when_its_start_is_over(node, monkeypatch):
    for _ in range(2):
        node.log.waiting("waiting for it", "Start it.")
    assert (node.infos, node.warnings) == (["waiting for it"], [])
    monkeypatch.setattr(logger, "START_S", 0.0)
    node.log.waiting("waiting for it", "Start it.")
    assert node.warnings == ["waiting for it. Start it."]


@pytest.mark.parametrize(
    ("parameters", "factor", "words"),
    [
        ({}, 0.5, f"{TOO_SLOW}The world runs at 0.50 times"),
        ({"real_time_factor": 4.0}, 2.0, "lower real_time_factor"),
        ({}, 0.95, ""),
        ({"real_time_factor": 0.5}, 0.5, ""),
        ({"real_time_factor": 0.0}, 0.1, ""),
        ({"lockstep": True}, 0.1, ""),
        ({"passive": True}, 0.1, ""),
    ],
)
def test_the_pace_is_warned_of_only_if_it_is_short_of_what_was_asked(parameters, factor, words):
    warning = pace_warning(GroundParameters(**parameters), factor, dict.fromkeys(Wait, 0.1))
    assert words in warning and bool(warning) == bool(words)


@pytest.mark.parametrize(
    ("wait", "words"),
    [
        (Wait.COMMANDS, "commands"),
        (Wait.EXTERNAL_STATE, "a car's external state"),
        (Wait.AERIAL_NODE, "the aerial node"),
    ],
)
def test_a_slow_world_is_blamed_on_what_its_ticks_waited_for(wait, words):
    warning = pace_warning(GroundParameters(), 0.2, dict.fromkeys(Wait, 0.05) | {wait: 0.7})
    assert f"For 70% of the time, the ticks waited for {words}" in warning and "load" not in warning
