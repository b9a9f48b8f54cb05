"""A pytest fixture that gives a test a sandbox and a bridge of its own.

Load it with `pytest_plugins = ["carla_air_ros.pytest_plugin"]`. It is no entry point, and imports ROS only
when a test asks for the fixture, so other pytest runs do not notice it.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from carla_air_ros.client import Simulation


def pytest_configure(config: Any) -> None:
    config.addinivalue_line("markers", "carla_air(**options): the fields of the fixture's SandboxConfig")


@pytest.fixture
def carla_air(request: Any, monkeypatch: Any) -> Iterator["Simulation"]:
    """A playing simulation in a free ROS domain. `rclpy.init()` and child processes in the test join it."""
    from carla_air_ros.client import SandboxConfig, connect
    from carla_air_ros.client.domains import host_only_variables

    marker = request.node.get_closest_marker("carla_air")
    if marker is not None and marker.args:
        pytest.fail("the marker carla_air takes only keywords, as in carla_air(rig='nav2')", pytrace=False)
    with connect(SandboxConfig(**(marker.kwargs if marker else {}))) as simulation:
        for name, value in host_only_variables(simulation.domain_id).items():
            monkeypatch.setenv(name, value)
        yield simulation
