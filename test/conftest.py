"""What every test shares: a private ROS domain on this host, and the optional outside data."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("CARLA_AIR_ROS_DATA", ROOT.parent / "shared" / "data"))

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"


@pytest.fixture(scope="session")
def shared_file():
    """Find a file of real maps, rigs and settings, or skip the test."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"outside data is absent: {name} (set CARLA_AIR_ROS_DATA)")
        return DATA / name

    return find
