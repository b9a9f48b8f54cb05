"""The scripts of docs/own-scripts.md run beside the bridge, and the bridge publishes what that page says."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.system import DRONE, System

pytestmark = pytest.mark.long

PAGE = Path(__file__).parents[2] / "docs" / "own-scripts.md"


def block(name):
    return re.search(rf"<!-- \w+: {name} -->\n```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


@contextlib.contextmanager
def running(name, system, **variables):
    """Start a script of the page on the sandbox's ports. After the block, wait until it has succeeded."""
    ports = {"2000": system.sandbox.carla_port, "41451": system.sandbox.airsim_port}
    code = re.sub(r"\b(2000|41451)\b", lambda match: str(ports[match[0]]), block(name))
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | variables) as script:
        try:
            yield
            system.ros.wait(lambda: script.poll() is not None, 120)
        finally:
            script.kill()
    assert script.returncode == 0


def test_a_script_that_does_not_tick_gets_topics_for_its_car_and_camera():
    with System(rig="empty") as system:
        with running("waits", system):
            status = system.ros.listen("/carla/hero/vehicle_status")
            assert system.ros.one("/carla/hero/front/image").header.frame_id == "hero/front"
        assert max(message.velocity for message in status) > 1


def test_a_passive_bridge_adds_odometry_to_the_car_of_a_script_that_ticks():
    rig = json.loads(block("hero"))["objects"]
    with System(rig=rig, passive=True, spawn_sensors_only=True) as system:
        with running("ticks", system):
            odometry = system.ros.listen("/carla/hero/odometry")
        assert max(message.twist.twist.linear.x for message in odometry) > 1
        assert not system.world.get_settings().synchronous_mode


def test_the_bridge_publishes_the_flight_of_an_airsim_script():
    if not (client_path := os.environ.get("AIRSIM_CLIENT_PATH")):
        pytest.skip("the official airsim client is not installed: run the tests through scripts/test")
    with System(rig="empty") as system:
        odometry = system.ros.listen(f"{DRONE}/odometry")
        system.ros.wait(lambda: odometry and odometry[-1].pose.pose.position.z < 0.2)  # it starts in the air
        start = odometry[-1].pose.pose.position
        with running("flies", system, PYTHONPATH=client_path):
            pass
        end = odometry[-1].pose.pose.position
        assert end.x - start.x > 3 and abs(end.y - start.y) < 0.5 and end.z - start.z > 2
