"""Every name in a release's surface.txt is still offered. These tests never skip.

A line of surface.txt has one of these forms:

    flag VERB --FLAG
    parameter NODE NAME
    python NAME [takes ARGUMENT [at POSITION]]
    publishes|reads|serves NAME TYPE
"""

import contextlib
import inspect
import pkgutil
import re
import subprocess
import sys
from inspect import Parameter

import pytest

from support.released import RELEASES, each_released
from support.system import System

NODES = ("carla_ros_bridge", "airsim_node")
FORMS = {
    "flag": r"\w+ --[\w-]+",
    "parameter": r"\w+ \S+",
    "python": r"[\w.]+( takes \w+( at \d+)?)?",
    "publishes": r"/\S+ \w+/\w+/\w+",
    "reads": r"/\S+ \w+/\w+/\w+",
    "serves": r"/\S+ \w+/\w+/\w+",
}
GRAPH_QUERIES = {
    "publishes": "get_publisher_names_and_types_by_node",
    "reads": "get_subscriber_names_and_types_by_node",
    "serves": "get_service_names_and_types_by_node",
}
TYPE_DESCRIPTION_PARAMETER = "start_type_description_service"
TYPE_DESCRIPTION_TYPE = "type_description_interfaces/srv/GetTypeDescription"


def lines_of(path, *kinds):
    lines = {line for line in path.read_text().splitlines() if line.split(" ")[0] in kinds}
    assert lines, f"{path} has no line of {kinds}"
    return lines


def assert_none(lines, why="released, but no longer offered"):
    assert not lines, "\n".join([f"{why}:", *sorted(lines)])


def test_every_release_lists_its_names():
    assert RELEASES and all((release / "surface.txt").is_file() for release in RELEASES)


@each_released("surface.txt")
def test_every_line_has_a_form_that_is_tested(path):
    known = "|".join(f"{kind} {form}" for kind, form in FORMS.items())
    assert [line for line in path.read_text().splitlines() if not re.fullmatch(known, line)] == []


def flags_of(verb):
    """The flags that have an entry in the verb's help. A mention in another flag's text does not count."""
    command = [sys.executable, "-m", "carla_air_ros", verb, "--help"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=RELEASES[0].parents[3])
    assert run.returncode == 0, f"{verb}: {run.stderr}"
    entries = re.findall(r"^  (-.*?)(?:  |$)", run.stdout, re.MULTILINE)
    return re.findall(r"--[\w-]+", " ".join(entries))


@each_released("surface.txt")
def test_each_verb_keeps_its_flags(path):
    released = lines_of(path, "flag")
    verbs = {line.split()[1] for line in released}
    assert_none(released - {f"flag {verb} {flag}" for verb in verbs for flag in flags_of(verb)})


def offered_by(name):
    """The lines that hold for a Python name today, and the arguments that a caller must give."""
    try:
        value = pkgutil.resolve_name(f"carla_air_ros.{name}")
    except AttributeError:
        return set(), set()
    lines, required = {f"python {name}"}, set()
    if not callable(value) or (isinstance(value, type) and issubclass(value, Exception)):
        return lines, required
    for position, argument in enumerate(inspect.signature(value).parameters.values()):
        line = f"python {name} takes {argument.name}"
        if argument.kind not in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
            lines.add(line)
        if argument.kind == Parameter.POSITIONAL_OR_KEYWORD:
            lines.add(f"{line} at {position}")
        is_variadic = argument.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        if argument.default is Parameter.empty and not is_variadic:
            required.add(line)
    return lines, required


@each_released("surface.txt")
def test_python_names_keep_their_arguments_and_need_no_new_ones(path):
    released = lines_of(path, "python")
    offered, required = zip(*map(offered_by, {line.split()[1] for line in released}), strict=True)
    assert_none(released.difference(*offered))
    assert_none(set().union(*required) - {line.partition(" at ")[0] for line in released}, "newly required")


@pytest.fixture(scope="module")
def ros():
    """A ROS client beside a bridge and a sandbox that both run with their defaults."""
    with System() as system:
        system.pause()
        yield system.ros


def absent_from_this_rclpy(ros):
    """The released lines that rclpy adds to every node since Iron, if this rclpy is older (Humble).

    The test's own plain node shows which rclpy this is, so a bridge that turned them off would still fail.
    """
    if ros.node.has_parameter(TYPE_DESCRIPTION_PARAMETER):
        return set()
    return {
        *(f"parameter {node} {TYPE_DESCRIPTION_PARAMETER}" for node in NODES),
        *(f"serves /{node}/get_type_description {TYPE_DESCRIPTION_TYPE}" for node in NODES),
    }


@each_released("surface.txt")
def test_both_nodes_keep_their_parameters(path, ros):
    offered = {
        f"parameter {node} {name}"
        for node in NODES
        for name in ros.call(f"/{node}/list_parameters").result.names
    }
    assert_none(lines_of(path, "parameter") - absent_from_this_rclpy(ros) - offered)


@each_released("surface.txt")
def test_topics_and_services_keep_their_names_and_types(path, ros):
    released = lines_of(path, *GRAPH_QUERIES) - absent_from_this_rclpy(ros)

    def missing():
        # By node, since the test's own node publishes /rosout and /parameter_events too.
        return released - {
            f"{kind} {name} {type_name}"
            for kind, query in GRAPH_QUERIES.items()
            for node in NODES
            for name, type_names in getattr(ros.node, query)(node, "/")
            for type_name in type_names
        }

    ros.wait(lambda: set(NODES) <= set(ros.node.get_node_names()))
    with contextlib.suppress(AssertionError):  # after a timeout, the next line names what is missing
        ros.wait(lambda: not missing())
    assert_none(missing())
