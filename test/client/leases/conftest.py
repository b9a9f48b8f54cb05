"""A playing bridge for each test module, and a Python client of it."""

import pytest

from carla_air_ros.client import connect
from support.system import System

RIG = [{"type": "vehicle.audi.tt", "id": "ego_vehicle"}]


@pytest.fixture(scope="module")
def running():
    with System(RIG, {"ClockSpeed": 100}, lockstep=True) as system:
        yield system


@pytest.fixture
def system(running):
    running.play()
    return running


@pytest.fixture
def sim(system):
    with connect(domain_id=system.domain_id, node_name="first") as sim:
        yield sim
