"""The sensor scene, paused and reset for each test."""

import pytest

from support.sensor_scene import RIG, SETTINGS
from support.system import System
from support.tree import Tree


@pytest.fixture(scope="module")
def running():
    with System(rig=RIG, settings=SETTINGS, lockstep=True) as system:
        system.ego, system.parked, system.drone = map(system.actor, ("ego_vehicle", "parked", "airsim.drone"))
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.ros.do("/reset_simulation")
    running.place("SimpleFlight", (405, 300, 5), 42)
    running.step(6)
    running.tree = Tree(running.ros)
    yield running
    running.ros.forget()
