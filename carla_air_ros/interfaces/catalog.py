"""The packages that we can build, and which of them the environment lacks.

Each file in definitions/ is one package: a line such as `[msg/Name]`, then that type in ROS's syntax.
"""

import hashlib
import importlib.util
import re
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

# A file in the Python package of each of our builds, which distinguishes it from an upstream build.
MARKER = "built_by_carla_air_ros"
PYTHON_ONLY = "for Python only\n"  # the last line of MARKER in a build that lacks the parts for C++ and CMake


@dataclass(frozen=True)
class Package:
    """One message package, as the text of its file in definitions/."""

    name: str
    text: str

    @property
    def files(self) -> dict[str, str]:
        """The text of each type, by its path in a source package, such as `msg/VelCmd.msg`."""
        sections = re.findall(r"^\[(\w+)/(\w+)\]\n(.*?)(?=^\[|\Z)", self.text, re.MULTILINE | re.DOTALL)
        return {f"{kind}/{name}.{kind}": body.strip() + "\n" for kind, name, body in sections}

    @property
    def dependencies(self) -> list[str]:
        """The other packages whose types it uses."""
        of_actions = ["action_msgs"] if "[action/" in self.text else []
        return sorted({*re.findall(r"^(\w+)/", self.text, re.MULTILINE), *of_actions})

    @property
    def marker_text(self) -> str:
        """The content of MARKER in a build of exactly these definitions."""
        return f"v1 {hashlib.sha256(self.text.encode()).hexdigest()}\n"

    def is_built_in(self, module: Path, python_only: bool) -> bool:
        """Whether a Python package serves: it is somebody else's build, or ours of these definitions."""
        if not (module / MARKER).exists():
            return module.exists()
        found = (module / MARKER).read_text()
        return (found.removesuffix(PYTHON_ONLY) if python_only else found) == self.marker_text


def packages() -> dict[str, Package]:
    """Every package by name, each after those that it depends on."""
    paths = sorted((Path(__file__).parent / "definitions").glob("*.txt"))
    found = {path.stem: Package(path.stem, path.read_text()) for path in paths}
    order = TopologicalSorter({name: package.dependencies for name, package in found.items()})
    return {name: found[name] for name in order.static_order() if name in found}


def installed_folder(name: str) -> Path | None:
    """The folder from which Python would import a package. A folder without `__init__.py` is no package."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def is_installed_by_others(name: str) -> bool:
    """Whether the environment has this package from a source other than our builder."""
    folder = installed_folder(name)
    return folder is not None and not (folder / MARKER).exists()


def missing_packages(python_only: bool = False) -> list[str]:
    """The packages that are absent, or that we built from older definitions, in the order to build them.

    A package that we built for Python only is missing too, unless `python_only` is set.
    """
    importlib.invalidate_caches()
    return [
        name
        for name, package in packages().items()
        if not ((folder := installed_folder(name)) and package.is_built_in(folder, python_only))
    ]
