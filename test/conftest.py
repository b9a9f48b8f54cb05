"""What every test shares: a private ROS domain on this host, and the optional outside data."""

import atexit
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.domains import new_domain

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("CARLA_AIR_ROS_DATA", ROOT.parent / "shared" / "data"))
LONG_TIMEOUT_S = 1200  # a full-size run takes over 300 s on a busy computer; each wait has its own limit

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin for 0.1 s in each process that imports numpy
os.environ["ROS_DOMAIN_ID"] = str(new_domain())
os.environ["CARLA_CACHE_DIR"] = os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="carla_air_ros_test_")
atexit.register(shutil.rmtree, os.environ["CARLA_CACHE_DIR"], ignore_errors=True)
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


@pytest.fixture(scope="session")
def needs_mount_namespace():
    if subprocess.run(["unshare", "--mount", "--map-root-user", "true"]).returncode:
        pytest.skip("this system allows no mount namespace")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the long tests too")
    parser.addoption("--soak-minutes", type=float, default=0, help="how long each soak test goes on")
    parser.addoption("--soak-seed", type=int, default=1, help="the seed of the soak tests")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share running processes stay on one worker."""
    long = [item for item in items if item.get_closest_marker("long")]
    if long_faults := [item.nodeid for item in long if "faults" in item.nodeid.split("::")[0]]:
        raise pytest.UsageError(f"CI runs every fault test, so {long_faults[0]} cannot be marked as long")
    if not config.option.long:
        config.hook.pytest_deselected(items=long)
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    for item in items:
        if config.option.long and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(LONG_TIMEOUT_S))
        shared = getattr(item, "callspec", None) and item.callspec.params.get("running")
        group = shared if "contract" in item.path.parts else item.path.stem
        item.add_marker(pytest.mark.xdist_group(str(group)))
