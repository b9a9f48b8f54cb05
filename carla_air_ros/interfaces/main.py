"""The `interfaces` verb: build the missing message packages, or write their sources into a workspace."""

import argparse
import fcntl
import math
import os
import shlex
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from carla_air_ros.errors import ConfigError
from carla_air_ros.interfaces import builder, catalog
from carla_air_ros.interfaces.sources import write_sources


def _log(text: str) -> None:
    print(
        f"interfaces: {text}\n", end="", file=sys.stderr, flush=True
    )  # one write, so that threads do not mix lines


def _default_prefix() -> Path:
    if sys.prefix != sys.base_prefix:
        return Path(sys.prefix)
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    python = f"py{sys.version_info.major}.{sys.version_info.minor}"
    return data / "carla_air_ros" / f"{os.environ.get('ROS_DISTRO', 'ros')}-{python}"


def _write_setup_script(prefix: Path) -> Path:
    """Write a script that puts `prefix` last on each path, so that an upstream package wins over ours."""
    folders = {
        "AMENT_PREFIX_PATH": prefix,
        "CMAKE_PREFIX_PATH": prefix,
        "LD_LIBRARY_PATH": prefix / "lib",
        "PYTHONPATH": prefix / builder.PYTHON_FOLDER,
    }
    lines = [
        f'export {name}="${{{name}:+${name}:}}"{shlex.quote(str(folder))}\n'
        for name, folder in folders.items()
    ]
    script = prefix / "carla_air_interfaces.sh"
    script.write_text("".join(lines))
    return script


def _choose(names: list[str]) -> list[catalog.Package]:
    """The named packages and those of ours that they depend on, in the order to build them."""
    packages = catalog.packages()
    wanted = set(names or packages)
    if unknown := wanted - set(packages):
        raise ConfigError(f"no definitions for {min(unknown)}; choose from {', '.join(sorted(packages))}")
    for package in reversed(packages.values()):
        if package.name in wanted:
            wanted.update(package.dependencies)
    return [package for package in packages.values() if package.name in wanted]


def _missing(packages: list[catalog.Package], python_only: bool) -> list[catalog.Package]:
    names = catalog.missing_packages(python_only)
    return [package for package in packages if package.name in names]


def _install_all(packages: list[catalog.Package], prefix: Path, python_only: bool) -> None:
    """Build and install the packages, two at a time, since much of a build uses one core."""
    builds: dict[str, Future] = {}
    # CMake finds only a whole package. These come first, and then the largest, so that no core ends idle.
    needed = {name for package in catalog.packages().values() for name in package.dependencies}
    packages = sorted(
        packages, key=lambda package: -math.inf if package.name in needed else -len(package.files)
    )

    def install(number: int, package: catalog.Package) -> None:
        for build in filter(None, map(builds.get, package.dependencies)):
            build.result()
        module = prefix / builder.PYTHON_FOLDER / package.name  # which this process may not see
        is_for_python = python_only and package.name not in needed
        if not package.is_built_in(module, is_for_python):
            is_begun = package.is_built_in(module, python_only=True)
            job = f"adding the C++ parts of {package.name}" if is_begun else f"building {package.name}"
            _log(f"[{number}/{len(packages)}] {job}")
            builder.install(package, prefix, is_for_python)

    pool = ThreadPoolExecutor(2)
    try:
        for number, package in enumerate(packages, 1):
            builds[package.name] = pool.submit(install, number, package)
        for build in builds.values():
            build.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _build(packages: list[catalog.Package], prefix: Path, python_only: bool) -> None:
    missing = _missing(packages, python_only)
    if not missing:
        _log("nothing to build")
        return
    builder.check_toolchain(prefix)
    prefix.mkdir(parents=True, exist_ok=True)
    with open(prefix / ".carla_air_interfaces.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        builder.repair_wheel_exports()
        _install_all(missing, prefix, python_only)
    library_path = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    if _missing(packages, python_only) or str(prefix / "lib") not in library_path:
        _log("to use the packages, run this in each shell, after sourcing ROS:")
        print(f". {shlex.quote(str(_write_setup_script(prefix)))}")


def _source_packages(folder: Path) -> set[str | None]:
    """The names of the packages under `folder`. Folder names do not tell: carla_msgs is ros-carla-msgs."""
    names = set()
    for place, folders, files in os.walk(folder):
        # As colcon searches. The builds in a checkout's .venv have manifests too, but are no sources.
        is_ignored = "COLCON_IGNORE" in files
        if is_ignored or "package.xml" in files:
            folders.clear()
        folders[:] = [name for name in folders if not name.startswith(".")]
        if "package.xml" in files and not is_ignored:
            manifest = Path(place, "package.xml")
            try:
                names.add(ElementTree.parse(manifest).findtext("name"))
            except ElementTree.ParseError as error:
                raise ConfigError(f"{manifest}: {error}") from error
    return names


def _export(packages: list[catalog.Package], workspace: Path) -> None:
    """Write the sources of the packages that a colcon workspace lacks into its src folder."""
    source = workspace / "src"
    if not source.is_dir():
        raise ConfigError(f"{workspace} is not a colcon workspace: it has no src folder")
    present = _source_packages(source)
    for package in packages:
        name = package.name
        if name == "tf2_msgs":
            _log("tf2_msgs is left out: ours is a fragment, and would shadow the one that tf2 needs")
        elif catalog.is_installed_by_others(name):
            _log(f"{name} is installed already")
        elif name in present or (source / name).exists():
            _log(f"{name} is in the workspace already")
        else:
            write_sources(package, source / name)
            _log(f"wrote {source / name}")


def main(argv: list[str]) -> int:
    """Run the verb, and return its exit code."""
    parser = argparse.ArgumentParser(
        prog="carla_air_ros interfaces",
        description="Build the message packages that this environment lacks. Installed ones are left alone.",
    )
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="only these (default: all)")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--list", action="store_true", help="print the missing packages, and build nothing")
    action.add_argument(
        "--prefix",
        type=Path,
        metavar="FOLDER",
        help="install here (default: the virtual environment, or else under ~/.local/share/carla_air_ros)",
    )
    action.add_argument(
        "--workspace",
        type=Path,
        metavar="FOLDER",
        help="write the sources to FOLDER/src, for colcon to build",
    )
    parser.add_argument(
        "--python-only",
        action="store_true",
        help="leave out the parts for C++ and CMake, which a later run without this option adds",
    )
    arguments = parser.parse_args(argv)
    if arguments.python_only and arguments.workspace:
        parser.error("--python-only cannot go with --workspace, which builds nothing")
    packages, python_only = _choose(arguments.packages), arguments.python_only
    try:
        if arguments.list:
            sys.stdout.writelines(f"{package.name}\n" for package in _missing(packages, python_only))
        elif arguments.workspace:
            _export(packages, arguments.workspace.expanduser())
        else:
            _build(packages, (arguments.prefix or _default_prefix()).expanduser().absolute(), python_only)
    except OSError as error:
        raise ConfigError(str(error)) from error
    except KeyboardInterrupt:
        _log("interrupted; run it again to go on")
        return 130
    return 0
