"""Compiles one message package with CMake and installs it into a prefix."""

import compileall
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.interfaces.catalog import MARKER, PYTHON_ONLY, Package
from carla_air_ros.interfaces.sources import write_sources

PYTHON_FOLDER = f"lib/python{sysconfig.get_python_version()}/site-packages"
_SHORTCUTS = Path(__file__).with_name("shortcuts")
_INTERRUPTED = (-signal.SIGINT, -signal.SIGTERM)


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


def _joined(*paths: object) -> str:
    return os.pathsep.join(str(path) for path in paths if path)


def _build_environment(prefix: Path) -> dict[str, str]:
    """The caller's environment, plus this Python's own tools and ROS wheels even if it is not activated."""
    prefixes = _joined(os.environ.get("AMENT_PREFIX_PATH"), sys.prefix, prefix)
    return {
        **os.environ,
        "PATH": _joined(sysconfig.get_path("scripts"), os.environ.get("PATH")),
        "AMENT_PREFIX_PATH": prefixes,
        "CMAKE_PREFIX_PATH": _joined(os.environ.get("CMAKE_PREFIX_PATH"), prefixes),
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


def _configure_command(work: Path, has_ninja: bool, shortcuts: bool) -> list[str]:
    return [
        *("cmake", "-S", "source", "-B", "build", *["-GNinja"] * has_ninja),
        *("-DCMAKE_BUILD_TYPE=Release", "-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON"),
        *(f"-DCMAKE_{language}_FLAGS_RELEASE=-O1 -DNDEBUG" for language in ("C", "CXX")),
        *[f"-DCMAKE_PROJECT_INCLUDE={_SHORTCUTS / 'project.cmake'}"] * shortcuts,
        f"-DCMAKE_INSTALL_PREFIX={work / 'stage'}",
        f"-DPython3_EXECUTABLE={sys.executable}",
        f"-DPYTHON_EXECUTABLE={sys.executable}",
        f"-DPYTHON_INSTALL_DIR={PYTHON_FOLDER}",
    ]


def _compile(package: Package, prefix: Path, work: Path, target: str, shortcuts: bool) -> bytes | None:
    """Build a CMake target in `work`, and go on from what is there. Return CMake's output if that fails."""
    environment = _build_environment(prefix)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
    generators = {
        "PYTHONPATH": _joined(_SHORTCUTS, os.environ.get("PYTHONPATH")),
        "PARSED_IDL_FOLDER": str(work / "parsed"),
    }
    build = ["cmake", "--build", "build", "--target", target, "--parallel", jobs]
    commands = [(build, environment | generators if shortcuts else environment)]
    if not work.exists():
        write_sources(package, work / "source")
        (work / "parsed").mkdir()
        has_ninja = bool(shutil.which("ninja", path=environment["PATH"]))
        commands.insert(0, (_configure_command(work, has_ninja, shortcuts), environment))
    for command, variables in commands:
        result = subprocess.run(
            command, cwd=work, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        if result.returncode in _INTERRUPTED:
            raise KeyboardInterrupt
        if result.returncode:
            return result.stdout
    return None


def _copy_files(files: Mapping[Path, Path]) -> None:
    """Copy each key to its value. A running process may have the old library mapped, or be loading it."""
    for source, target in files.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        pending = target.with_name(f"{target.name}.pending")
        shutil.copy2(source, pending)
        pending.replace(target)


def _files_under(source: Path, target: Path) -> dict[Path, Path]:
    return {path: target / path.relative_to(source) for path in source.rglob("*") if path.is_file()}


def _replace_module(source: Path, module: Path, marker_text: str) -> None:
    pending = module.with_suffix(".pending")
    shutil.rmtree(pending, ignore_errors=True)
    shutil.copytree(source, pending, ignore=shutil.ignore_patterns("*.c"))
    compileall.compile_dir(pending, quiet=2)
    (pending / MARKER).write_text(marker_text)
    shutil.rmtree(module, ignore_errors=True)
    pending.rename(module)


def install(package: Package, prefix: Path, python_only: bool = False) -> None:
    """Build a package into `prefix`. Python sees it only once it is complete, so interrupting is safe.

    A build for Python only takes half the time, and keeps its folder, from which a whole build goes on.
    """
    work, module = prefix / ".carla_air_builds" / package.name, prefix / PYTHON_FOLDER / package.name
    has_python_part = package.is_built_in(module, python_only=True)
    if not has_python_part:
        shutil.rmtree(work, ignore_errors=True)
    output = _compile(package, prefix, work, "for_python" if python_only else "install", shortcuts=True)
    if output is not None:
        # The shortcuts rest on details of rosidl, which another release of ROS may have changed.
        log = prefix / f"{package.name}.log"
        log.write_bytes(output)
        sys.stderr.write(f"interfaces: the quick build failed (see {log}), so a plain one follows\n")
        shutil.rmtree(work)
        python_only = False
        if (output := _compile(package, prefix, work, "install", shortcuts=False)) is not None:
            log.write_bytes(output)
            shutil.rmtree(work)
            raise BridgeError(f"{package.name} did not build; CMake's output is in {log}")
    if python_only:
        _copy_files({path: prefix / "lib" / path.name for path in (work / "build").rglob("lib*.so")})
        generated = work / "build/rosidl_generator_py" / package.name
        _replace_module(generated, module, package.marker_text + PYTHON_ONLY)
        return
    staged_module = work / "stage" / PYTHON_FOLDER / package.name
    files = _files_under(work / "stage", prefix)
    if has_python_part:  # which a running demo may be importing, so its folder stays
        (work / MARKER).write_text(package.marker_text)
        _copy_files(files | {work / MARKER: module / MARKER})
    else:
        _copy_files({path: to for path, to in files.items() if not path.is_relative_to(staged_module)})
        _replace_module(staged_module, module, package.marker_text)
    shutil.rmtree(work)
