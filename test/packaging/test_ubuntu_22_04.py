"""What the package asks of Ubuntu 22.04. Some of these run only with CARLA_AIR_ROS_DISTRO=jammy."""

import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from std_msgs.msg import Float64

ROOT = Path(__file__).resolve().parents[2]
VERSIONS = re.findall(r"^(\S+)==(\S+)$", (ROOT / "requirements/jammy.in").read_text(), re.MULTILINE)
# Only the trainings may need the extra `train`.
IMPORT_ALL = """import sys
for name in sys.argv[1:]:
    try:
        __import__(name)
    except ModuleNotFoundError as error:
        if ".tasks.training." not in name or error.name not in ("torch", "stable_baselines3", "onnx"):
            raise
"""

as_on_jammy = pytest.mark.skipif(
    os.environ.get("CARLA_AIR_ROS_DISTRO") != "jammy", reason="only with CARLA_AIR_ROS_DISTRO=jammy"
)


@pytest.mark.parametrize("lock", ["humble.txt", "jammy.txt"])
def test_the_locks_keep_ubuntus_versions(lock):
    lines = (ROOT / "requirements" / lock).read_text().splitlines()
    assert len(VERSIONS) == 5 and all(f"{name}=={version}" in lines for name, version in VERSIONS)


@as_on_jammy
def test_python_and_the_libraries_are_ubuntus_and_fields_are_checked():
    assert sys.version_info[:2] == (3, 10)
    assert [(name, importlib.metadata.version(name)) for name, _ in VERSIONS] == VERSIONS
    with pytest.raises(AssertionError, match="must be of type 'float'"):
        Float64(data=1)


@as_on_jammy
def test_every_module_imports():
    package = ROOT / "carla_air_ros"
    parts = [path.relative_to(ROOT).with_suffix("").parts for path in sorted(package.rglob("*.py"))]
    names = [".".join(name).removesuffix(".__init__") for name in parts if name[-1] != "__main__"]
    assert len(names) > 100
    subprocess.run([sys.executable, "-c", IMPORT_ALL, *names], check=True)


def test_the_nodes_do_not_need_transforms3d():
    """Ubuntu's fails at import once pip has brought a newer numpy."""
    code = "import sys, carla_air_ros.ground.node, carla_air_ros.aerial.node; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "carla_air_ros.frames" in modules and "transforms3d" not in modules
