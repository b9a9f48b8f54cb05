"""Compiles one message package with CMake and installs it into a prefix."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.interfaces.catalog import MARKER, Package
from carla_air_ros.interfaces.sources import write_sources

PYTHON_FOLDER = f"lib/python{sysconfig.get_python_version()}/site-packages"


def repair_wheel_exports() -> None:
    """Point the ROS wheels' CMake files, which name their builder's header folders, at this machine's."""
    import numpy as np  # slow to import, and `interfaces --list` has no use for it

    for path in Path(sys.prefix, "share").glob("*/cmake/*_pyExport.cmake"):
        text = path.read_text()
        repaired = re.sub(r'/opt/python/[^;"]*/numpy/_?core/include', lambda _: np.get_include(), text)
        repaired = re.sub(
            r'/opt/python/[^;"]*/include/python3\.\d+', lambda _: sysconfig.get_path("include"), repaired
        )
        if repaired != text:
            # Replaced, not rewritten: installers hard-link these files to their cache.
            path.with_suffix(".new").write_text(repaired)
            path.with_suffix(".new").replace(path)


def _build_environment(prefix: Path) -> dict[str, str]:
    """The caller's environment, plus this Python's own tools and ROS wheels even if it is not activated."""

    def joined(*paths: object) -> str:
        return os.pathsep.join(str(path) for path in paths if path)

    prefixes = joined(os.environ.get("AMENT_PREFIX_PATH"), sys.prefix, prefix)
    return {
        **os.environ,
        "PATH": joined(sysconfig.get_path("scripts"), os.environ.get("PATH")),
        "AMENT_PREFIX_PATH": prefixes,
        "CMAKE_PREFIX_PATH": joined(os.environ.get("CMAKE_PREFIX_PATH"), prefixes),
    }


def check_toolchain(prefix: Path) -> None:
    """Name what a build would miss, before CMake says it in a hundred lines."""
    environment = _build_environment(prefix)
    generators = "share/rosidl_default_generators"
    if not any(
        Path(path, generators).is_dir() for path in environment["AMENT_PREFIX_PATH"].split(os.pathsep)
    ):
        raise ConfigError("found no ROS 2: source yours, or install this package with its `jazzy` extra")
    for tool in ("cmake", *(() if "CXX" in environment else ("c++",))):
        if not shutil.which(tool, path=environment["PATH"]):
            raise ConfigError(f"found no `{tool}` (on Debian and Ubuntu: apt install cmake g++)")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise ConfigError("found no Python headers (on Debian and Ubuntu: apt install python3-dev)")


def _compile(package: Package, prefix: Path, work: Path) -> Path:
    """Build in `work`, and return the folder there that holds what belongs in `prefix`."""
    environment = _build_environment(prefix)
    write_sources(package, work / "source")
    configure = [
        *("cmake", "-S", "source", "-B", "build"),
        *(["-GNinja"] if shutil.which("ninja", path=environment["PATH"]) else []),
        *("-DCMAKE_BUILD_TYPE=Release", "-DBUILD_TESTING=OFF"),
        *(f"-DCMAKE_{language}_FLAGS_RELEASE=-O1 -DNDEBUG" for language in ("C", "CXX")),
        f"-DCMAKE_INSTALL_PREFIX={work / 'stage'}",
        f"-DPython3_EXECUTABLE={sys.executable}",
        f"-DPYTHON_EXECUTABLE={sys.executable}",
        f"-DPYTHON_INSTALL_DIR={PYTHON_FOLDER}",
    ]
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
    for command in (configure, ["cmake", "--build", "build", "--target", "install", "--parallel", jobs]):
        result = subprocess.run(
            command, cwd=work, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        if result.returncode:
            log = prefix / f"{package.name}.log"
            log.write_bytes(result.stdout)
            raise BridgeError(f"{package.name} did not build; CMake's output is in {log}")
    return work / "stage"


def install(package: Package, prefix: Path) -> None:
    """Build a package into `prefix`. Python sees it only once it is complete, so interrupting is safe."""
    with tempfile.TemporaryDirectory(prefix="carla_air_ros-") as work:
        stage = _compile(package, prefix, Path(work))
        module = prefix / PYTHON_FOLDER / package.name
        pending = module.with_suffix(".pending")
        shutil.rmtree(pending, ignore_errors=True)
        pending.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(stage / PYTHON_FOLDER / package.name, pending)
        (pending / MARKER).write_text(package.marker_text)
        for path in filter(Path.is_file, stage.rglob("*")):
            target = prefix / path.relative_to(stage)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # a running process may have the old library mapped
            shutil.copy(path, target)
        shutil.rmtree(module, ignore_errors=True)
        pending.rename(module)
