"""Sets up the environment under .venv/, and prints the shell lines that enter it. Run by scripts/env.

Each step leaves a stamp of its inputs once it is done, so a step runs again only if it was interrupted or
its inputs changed. Only the standard library is available here.
"""

from __future__ import annotations  # so that an old Python gets as far as the version check

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import carla_air
from steps import Step

ROOT = Path(__file__).resolve().parents[1]
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
BASE_PYTHON = Path(sys.executable).resolve()
# "jammy" is Jazzy's wheels with Ubuntu 22.04's Python and libraries: the nearest to Humble that PyPI offers.
DISTROS = ("jazzy", "kilted", "jammy", "sourced")
SEARCH_PATHS = ("PATH", "AMENT_PREFIX_PATH", "CMAKE_PREFIX_PATH", "LD_LIBRARY_PATH")
# scripts/demo sets this to the message packages that it does not need. It then gets a shorter set-up.
DEMO_SKIPS = "_CARLA_AIR_ROS_DEMO_SKIPS"


def log(text: str) -> None:
    print(f"set-up: {text}", file=sys.stderr, flush=True)


def fail(text: str) -> NoReturn:
    log(text)
    sys.exit(2)


def sourced_distro() -> str | None:
    return os.environ.get("ROS_DISTRO") if os.environ.get("AMENT_PREFIX_PATH") else None


def choose_distro() -> str:
    sourced = bool(sourced_distro())
    distro = os.environ.get("CARLA_AIR_ROS_DISTRO") or ("sourced" if sourced else "jazzy")
    if distro not in DISTROS:
        fail(f"CARLA_AIR_ROS_DISTRO is '{distro}'; choose one of {', '.join(DISTROS)}")
    if distro == "sourced" and not sourced:
        fail("CARLA_AIR_ROS_DISTRO is 'sourced', but no ROS 2 is sourced")
    if distro != "sourced" and sourced_distro() == "humble":
        fail(
            f"CARLA_AIR_ROS_DISTRO is '{distro}', but Humble is sourced, and a later release's nodes can "
            "crash Humble's. Unset the variable, or use a shell without Humble."
        )
    return distro


def ros_name(distro: str) -> str:
    return "jazzy" if distro == "jammy" else distro


def choose_wheels() -> str:
    """Choose the ROS wheels for CARLA-Air's module. They match a sourced ROS 2, so both can communicate."""
    theirs, distro = os.environ.get("ROS_DISTRO"), choose_distro()
    if distro == "sourced":
        distro = "kilted" if theirs == "kilted" else "jazzy"
    if theirs and theirs != ros_name(distro):
        log(f"using the {distro} wheels; ROS does not promise that they work with nodes of {theirs}")
    return distro


def launch_files() -> list[str]:
    """The launch files. Each is linked by itself, because `ros2 launch` does not search a linked folder."""
    return sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("launch/*.launch.*"))


class Environment:
    """The virtual environment for one ROS 2 and one Python."""

    def __init__(self, distro: str, label: str = "") -> None:
        self.distro = distro
        self.sourced = distro == "sourced"
        name = f"sourced-{os.environ['ROS_DISTRO']}" if self.sourced else distro
        self.folder = ROOT / ".venv" / f"{label}{name}-py{PYTHON}"
        self.python = self.folder / "bin" / "python"
        self.site_packages = self.folder / "lib" / f"python{PYTHON}" / "site-packages"
        lock_name = "humble" if name == "sourced-humble" and PYTHON == carla_air.PYTHON else distro
        self.lock_file = ROOT / "requirements" / f"{lock_name}.txt"
        self.variables = self._variables(os.environ)

    def _variables(self, inherited: Mapping[str, str | None]) -> dict[str, str | None]:
        """The environment variables that activate this environment. None means to unset a variable."""
        outer = os.environ.get("CARLA_AIR_ROS_ENV")
        paths = {
            name: [
                path
                for path in (inherited.get(name) or "").split(os.pathsep)
                if path and not (outer and Path(path).is_relative_to(outer))
            ]
            for name in SEARCH_PATHS
        }
        paths["PATH"].insert(0, str(self.folder / "bin"))
        # Last, so that the user's own packages win over those that we build.
        paths["AMENT_PREFIX_PATH"].append(str(self.folder))
        paths["CMAKE_PREFIX_PATH"].append(str(self.folder))
        paths["LD_LIBRARY_PATH"].append(str(self.folder / "lib"))
        airsim = self.folder / "airsim-client"
        return {
            **{name: os.pathsep.join(folders) for name, folders in paths.items()},
            **({} if self.sourced else {"ROS_DISTRO": ros_name(self.distro), "ROS_VERSION": "2"}),
            # Humble always checks the fields of a message.
            **({"ROS_PYTHON_CHECK_FIELDS": "1"} if self.distro == "jammy" else {}),
            "VIRTUAL_ENV": str(self.folder),
            "CARLA_AIR_ROS_ENV": str(self.folder),
            "CARLA_AIR_ROS_DISTRO": self.distro,
            "CARLA_AIR_ROS_PYTHON": str(BASE_PYTHON),
            "AIRSIM_CLIENT_PATH": str(airsim) if airsim.is_dir() else os.environ.get("AIRSIM_CLIENT_PATH"),
            # Inherited, this guard would keep the wheels from finding their libraries.
            "_ROS_WHEELS_BOOTSTRAP_COMPLETE": None,
            DEMO_SKIPS: None,
        }

    def _set_up_variables(self) -> dict[str, str]:
        # Many containers forbid bytecode. Every process would then compile its libraries anew.
        merged = {**os.environ, **self.variables, "PYTHONDONTWRITEBYTECODE": None}
        return {name: value for name, value in merged.items() if value is not None}

    def run(self, *command: object, hint: str = "") -> None:
        words = [str(word) for word in command]
        if subprocess.run(words, env=self._set_up_variables(), cwd=ROOT, stdout=sys.stderr).returncode:
            fail(f"`{shlex.join(words)}` failed. {hint or 'Run the same command again to resume.'}")

    def create(self) -> None:
        if self.sourced:
            hint = "Set CARLA_AIR_ROS_PYTHON to the Python that the sourced ROS 2 was built for."
            self.run(BASE_PYTHON, "-c", "import rclpy", hint=hint)
        shutil.rmtree(self.folder, ignore_errors=True)
        # A ROS install keeps its Python dependencies, such as empy, among the system's packages.
        options = ["--system-site-packages"] if self.sourced else []
        hint = "On Debian and Ubuntu: apt install python3-venv"
        self.run(BASE_PYTHON, "-m", "venv", *options, self.folder, hint=hint)

    def requirements(self) -> Path:
        return self.lock_file

    def install(self) -> None:
        self.run(self.python, "-m", "pip", "install", "--quiet", "-r", ROOT / "requirements/installer.txt")
        uv = self.folder / "bin" / "uv"
        options = ["--quiet", "--no-deps", "--python", self.python]
        self.run(uv, "pip", "install", *options, "-r", self.requirements())

    def link_checkout(self) -> None:
        """Make the checkout importable, and visible to launch files as an installed ROS package."""
        (self.site_packages / "carla_air_ros.pth").write_text(f"{ROOT}\n")
        share = self.folder / "share" / "carla_air_ros"
        shutil.rmtree(share, ignore_errors=True)
        names = ("config", "package.xml", *launch_files())
        links = {f"share/carla_air_ros/{name}": name for name in names}
        links["share/ament_index/resource_index/packages/carla_air_ros"] = "resource/carla_air_ros"
        for link, target in links.items():
            (self.folder / link).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / link).unlink(missing_ok=True)
            (self.folder / link).symlink_to(ROOT / target)
        sys.path.insert(0, str(ROOT))
        from carla_air_ros.__main__ import VERBS

        for verb in VERBS:
            program = self.folder / "lib" / "carla_air_ros" / verb
            program.parent.mkdir(exist_ok=True)
            python = shlex.quote(str(self.python))
            program.write_text(f'#!/bin/sh\nexec {python} -m carla_air_ros {verb} "$@"\n')
            program.chmod(0o755)

    def _start_optional(self, *arguments: object) -> subprocess.Popen[bytes]:
        """Start Python for work that only saves time later, so that its failure is of no concern."""
        quiet = subprocess.DEVNULL
        words = [str(word) for word in (self.python, *arguments)]
        return subprocess.Popen(words, env=self._set_up_variables(), cwd=ROOT, stdout=quiet, stderr=quiet)

    def compile_bytecode(self) -> None:
        self._start_optional("-m", "compileall", "-qq", "-j0", self.site_packages).wait()

    def build_interfaces(self, *arguments: str) -> None:
        self.run(self.python, "-m", "carla_air_ros", "interfaces", *arguments)

    def prepare_demo(self, packages: list[str]) -> None:
        # The wheels have no C++ nodes. A sourced ROS has, and `ros2 bag` is one.
        options = [] if self.sourced else ["--python-only"]
        with self._start_optional(ROOT / "scripts/warm_up.py"):
            self.build_interfaces(*options, *packages)

    def steps(self) -> list[Step]:
        lock = self.lock_file.read_text()
        # Compiled message packages must be rebuilt when the ROS that they were built against changes.
        ros = [line for line in lock.splitlines() if line.startswith("ros-")]
        packages = sorted(ROOT.glob("carla_air_ros/interfaces/definitions/*.txt"))
        definitions = [path.read_text() for path in packages]
        overlays = self.variables["AMENT_PREFIX_PATH"] if self.sourced else ""
        # Any interpreter of one version suits the wheels, but a sourced ROS needs its own.
        interpreter = BASE_PYTHON if self.sourced else ""
        verbs = (ROOT / "carla_air_ros/__main__.py").read_text()
        steps = [
            Step("venv", f"creating {self.folder}", f"{self.folder} {interpreter} {ros}", self.create),
            Step("install", f"installing requirements/{self.lock_file.name}", lock, self.install),
            Step("link", "linking the checkout", f"{verbs} {launch_files()}", self.link_checkout),
        ]
        build = Step(
            "interfaces", "building message packages", f"{definitions} {overlays}", self.build_interfaces
        )
        if skips := tuple(os.environ.get(DEMO_SKIPS, "").split()):
            needed = [path.stem for path in packages if path.stem not in skips]
            title = "building the demo's message packages, and compiling the sandbox"
            return [*steps, build._replace(title=title, work=lambda: self.prepare_demo(needed), skips=skips)]
        if build.last_skips(self.folder):
            build = build._replace(
                title="completing the message packages, since the demo built only what it needs"
            )
        return [
            *steps,
            Step("bytecode", "compiling the Python libraries", lock, self.compile_bytecode),
            build,
        ]

    def _is_done(self, step: Step) -> bool:
        return self.python.exists() and step.is_done(self.folder)

    def set_up(self) -> None:
        steps = self.steps()
        if all(map(self._is_done, steps)):
            return
        self.folder.parent.mkdir(exist_ok=True)
        (self.folder.parent / "COLCON_IGNORE").touch()
        with open(f"{self.folder}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log("waiting for another set-up of the same environment")
                fcntl.flock(lock, fcntl.LOCK_EX)
            start = time.monotonic()
            for number, step in enumerate(steps, 1):
                if not self._is_done(step):
                    log(f"[{number}/{len(steps)}] {step.title}")
                    step.run(self.folder)
            log(f"ready after {time.monotonic() - start:.0f} s")


class CarlaAirEnvironment(Environment):
    """An environment with CARLA-Air's own `carla` module, on a sourced Humble or else on the ROS wheels."""

    def __init__(self, distro: str, root: Path) -> None:
        self.root = root
        super().__init__(distro, "carla-air-")

    def _variables(self, inherited: Mapping[str, str | None]) -> dict[str, str | None]:
        cleaned = {} if self.sourced else carla_air.without_sourced_ros()
        if "RMW_IMPLEMENTATION" in cleaned:
            log(f"using Fast DDS, because the ROS wheels have no {inherited['RMW_IMPLEMENTATION']}")
        return {**cleaned, **super()._variables({**inherited, **cleaned}), "CARLA_AIR_ROOT": str(self.root)}

    def requirements(self) -> Path:
        lines = self.lock_file.read_text().splitlines(keepends=True)
        path = self.folder / "requirements.txt"
        path.write_text("".join(line for line in lines if not line.startswith("carla==")))
        return path

    def unpack_module(self) -> None:
        archive, target = self.root / carla_air.ARCHIVE, self.folder / "carla-air-module"
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir()
        hint = "The archive is damaged or incomplete: fetch CARLA-Air again."
        self.run("tar", "--extract", "--no-same-owner", "--file", archive, "--directory", target, hint=hint)
        # First on the path: with a sourced ROS, PYTHONPATH stays, and may name CARLA's own module.
        line = f"import sys; sys.path.insert(0, {str(target)!a})\n"
        (self.site_packages / "carla_air_module.pth").write_text(line)
        hint = f"{archive} holds no carla module that loads in Python {PYTHON} on this machine."
        self.run(self.python, "-c", "from carla import Client", hint=hint)

    def steps(self) -> list[Step]:
        archive = self.root / carla_air.ARCHIVE
        status = archive.stat()
        inputs = f"{archive} {status.st_size} {status.st_mtime_ns}"
        create, *others = super().steps()
        return [create, Step("module", f"unpacking {archive}", inputs, self.unpack_module), *others]


def restart_in(python: str) -> NoReturn:
    os.execve(python, [python, "-E", __file__], {**os.environ, "CARLA_AIR_ROS_PYTHON": python})


def choose_environment() -> Environment:
    """Choose the environment to use. This restarts the program if it runs in the wrong Python."""
    root = carla_air.find_root(os.environ["CARLA_AIR_ROOT"]) if os.environ.get("CARLA_AIR_ROOT") else None
    distro = choose_distro()
    uses_wheels = distro != "sourced" or (root and sourced_distro() != "humble")
    if uses_wheels:
        if (root or distro == "jammy") and PYTHON != carla_air.PYTHON:
            restart_in(carla_air.find_python())
    elif not os.environ.get("CARLA_AIR_ROS_PYTHON") and (python := carla_air.python_of_sourced_ros()):
        restart_in(python)
    if root:
        if PYTHON != carla_air.PYTHON:
            fail(
                f"CARLA-Air's module needs Python {carla_air.PYTHON}, and {sys.executable} is {PYTHON}. Set "
                "CARLA_AIR_ROS_PYTHON to the Python that the sourced Humble was built for."
            )
        return CarlaAirEnvironment(choose_wheels() if uses_wheels else distro, root)
    if not (3, 10) <= sys.version_info[:2] <= (3, 12):
        fail(f"Python {PYTHON} is not supported; set CARLA_AIR_ROS_PYTHON to a Python 3.10 to 3.12")
    return Environment(distro)


def main() -> None:
    try:
        environment = choose_environment()
        environment.set_up()
    except KeyboardInterrupt:
        log("interrupted; run the same command again to resume")
        sys.exit(130)
    except OSError as error:
        fail(str(error))
    for name, value in environment.variables.items():
        print(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")


if __name__ == "__main__":
    main()
