"""One ground node for each module that drives."""

import pytest

from support.system import System

# Eastbound, 20 m before the junction at (50, -5). The car has no sensor, so the verbs must bring their own.
RIG = [{"type": "vehicle.audi.tt", "id": "ego_vehicle", "spawn_point": {"x": 18, "y": -6.75, "z": 0.1}}]
NO_DRONE = {"Vehicles": {"SimpleFlight": {"AutoCreate": False}}}


@pytest.fixture(scope="module")
def running():
    system = System(RIG, NO_DRONE, start=False, fixed_delta_seconds=0.1, frame_renames="map=world")
    system.verbs = ("carla_node",)
    with system:
        system.launch()
        system.ego = system.actor()
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.ros.do("/reset_simulation")
    running.step(2)
    yield running
    running.ros.forget()
