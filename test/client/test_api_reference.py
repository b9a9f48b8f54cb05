"""docs/python-api.md names the whole public API, with the true parameters, and its code runs."""

import ast
import dataclasses
import inspect
import re
import textwrap
from pathlib import Path

import pytest

import carla_air_ros
from carla_air_ros import client, frames
from carla_air_ros.sandbox import Sandbox
from carla_air_ros.tools.record import Dataset

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs" / "python-api.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
SPANS = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", PAGE, flags=re.DOTALL))
NAMED = {word for span in SPANS for word in re.findall(r"\w+", span)}
# Only the client makes these, so their constructors are private.
HANDLES = (client.Simulation, client.Entity, client.Car, client.Drone, client.Sensor, client.SensorOwner)
# Members for this package's own tools. They are not on the page, and so are private.
INTERNAL = {"is_own", "exit_stack", "checks", "queue", "prefix"}


def members(cls):
    """Methods, properties, fields and the attributes that the class's own code assigns."""
    for own in (base for base in cls.__mro__ if base.__module__.startswith("carla_air_ros")):
        yield from vars(own).items()
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(own)))):
            is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_assigned and getattr(node.value, "id", "") == "self":
                yield node.attr, None
    if dataclasses.is_dataclass(cls):
        yield from ((field.name, None) for field in dataclasses.fields(cls))


def public_api():
    found = [(name, getattr(module, name)) for module in (carla_air_ros, client) for name in module.__all__]
    found += [("Sandbox", Sandbox), ("Dataset", Dataset)]
    for name, value in vars(frames).items():
        if not inspect.ismodule(value) and getattr(value, "__module__", "") != "typing":
            found.append((name, value))
    for _, value in list(found):
        if inspect.isclass(value) and value.__module__.startswith("carla_air_ros"):
            found += (
                members(value) if not issubclass(value, Exception) and "Node" not in value.__name__ else []
            )
    return [
        (name, value)
        for name, value in (*found, *members(client.ClientNode))
        if name[0] != "_" and name not in INTERNAL
    ]


def test_every_public_name_is_on_the_page():
    assert sorted({name for name, _ in public_api()} - NAMED) == []
    assert [
        path.name for path in (ROOT / "examples").glob("*.py") if f"examples/{path.name}" not in PAGE
    ] == []


def test_every_function_is_shown_with_its_parameters():
    shown = set()
    for span in SPANS:
        if call := re.fullmatch(r"(?:\w+\(\)\.)?(\w+)\((.*)\)", span):
            words = re.findall(r"(?:^|, )\**([a-z]\w*)", re.sub(r"\(.*?\)", "", call[2]))
            shown.add((call[1], tuple(words)))
    without_signature = (*HANDLES, client.SandboxConfig, client.Objects, client.ObjectDecoder)
    wanted = {
        (name, tuple(word for word in inspect.signature(value).parameters if word != "self"))
        for name, value in public_api()
        if name != "show_log" and value not in without_signature
        if inspect.isfunction(value)
        or (inspect.isclass(value) and value.__module__.startswith("carla_air_ros"))
        if not (inspect.isclass(value) and issubclass(value, Exception))
    }
    assert len(wanted) > 100 and sorted(wanted - shown) == []


@pytest.mark.parametrize(
    "block",
    [
        # The nodes' example spins for ever on the default ports. The tests of the nodes do what it does.
        pytest.param(block, id=str(number), marks=[pytest.mark.long] * ("connect(" in block))
        for number, block in enumerate(BLOCKS)
        if "executor.spin()" not in block
    ],
)
def test_the_code_runs(block):
    exec(block, {})


@pytest.mark.long
def test_the_readmes_loop_runs_as_written():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(next(block for block in blocks if "connect(" in block), names := {})
    assert names["image"].shape == (600, 800, 4) and isinstance(names["where"], frames.Pose)
