"""Sandboxes for the tests: one for a whole file, or a fresh one with options."""

import contextlib
import json

import pytest
from sandbox.clients import ORIGIN, Session

from carla_air_ros.sandbox import Sandbox


@pytest.fixture(scope="module")
def shared_sandbox():
    with Sandbox(ned_origin=ORIGIN) as sandbox:
        yield sandbox


@pytest.fixture
def sim(shared_sandbox):
    with contextlib.closing(Session(shared_sandbox)) as session:
        yield session
        session.air("simPause", False)


@pytest.fixture
def fresh(tmp_path):
    """Start a sandbox with these flags. `airsim` is the content of its settings.json."""
    with contextlib.ExitStack() as stack:

        def start(*flags, airsim=None, **arguments):
            if airsim is not None:
                arguments["settings"] = tmp_path / "settings.json"
                arguments["settings"].write_text(json.dumps(airsim))
            sandbox = stack.enter_context(Sandbox(options=flags, **{"ned_origin": ORIGIN, **arguments}))
            return stack.enter_context(contextlib.closing(Session(sandbox)))

        yield start
