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


def _is_usable(package: Package) -> bool:
    folder = installed_folder(package.name)
    if folder is None:
        return False
    return is_installed_by_others(package.name) or (folder / MARKER).read_text() == package.marker_text


def missing_packages() -> list[str]:
    """The packages that are absent, or that we built from older definitions, in the order to build them."""
    importlib.invalidate_caches()
    return [name for name, package in packages().items() if not _is_usable(package)]
