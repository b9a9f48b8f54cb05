"""Message packages that may not be installed, such as `carla_msgs`."""

from typing import Any

from carla_air_ros.ros.fields import find_type
from carla_air_ros.ros.logger import ThrottledLogger


class OptionalTypes:
    """A look-up of message types that remembers which endpoints were left out for lack of a package."""

    def __init__(self, log: ThrottledLogger) -> None:
        self._log = log
        self._left_out: list[tuple[str, str]] = []
        self._reported_packages: set[str] = set()

    def find(self, type_name: str, endpoint: str) -> Any:
        """Return the class that a topic or service needs, or None."""
        found = find_type(type_name)
        if found is None and (package := type_name.split("/")[0]) not in self._reported_packages:
            self._left_out.append((package, endpoint))
        return found

    def report_left_out(self) -> None:
        """Log the endpoints that were left out, once for each package."""
        if self._left_out:
            packages, names = (sorted(set(column)) for column in zip(*self._left_out, strict=True))
            self._reported_packages.update(packages)
            self._left_out.clear()
            self._log.warn(
                f"without the message packages {', '.join(packages)} the bridge leaves out these topics "
                f"and services: {', '.join(names)}. To get them, run `python3 -m carla_air_ros interfaces`, "
                "and start the bridge again."
            )
