"""The TF frames under one body."""

from collections.abc import Iterable

from carla_air_ros.messages.tf import Transform
from carla_air_ros.names import as_token


class SensorFrames:
    """The names and the fixed transforms of the frames under one drone, or under the external cameras."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(reserved)
        self.static_transforms: list[Transform] = []

    def new_name(self, wanted: str, kind: str) -> str:
        """Take a legal name that none of these frames has yet, with or without `_link`."""
        token = as_token(wanted, kind)
        while {token, f"{token}_link"} & self._taken:
            token = f"{token.rstrip('_')}_{kind}"
        self._taken |= {token, f"{token}_link"}
        return token
