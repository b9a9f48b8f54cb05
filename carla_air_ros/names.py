"""Names that ROS accepts, and the user's choice of frame names."""

import difflib
import re
from collections.abc import Iterable, Sequence

from carla_air_ros.errors import ConfigError

MAP = "map"
MAX_TOKEN_LENGTH = 48
TOKEN_RULE = (
    f"a name starts with a letter, has at most {MAX_TOKEN_LENGTH} characters, and holds only ASCII letters, "
    "digits and single underscores"
)
ID_RULE = f"an id is one name, or several names with single slashes between them; {TOKEN_RULE}"
# Four of the longest names. DDS allows 255 characters for a whole topic.
MAX_PATH_LENGTH = 4 * MAX_TOKEN_LENGTH + 3


def is_token(name: str) -> bool:
    """Whether a name can be one step of a topic's path."""
    return (
        len(name) <= MAX_TOKEN_LENGTH and "__" not in name and bool(re.fullmatch(r"[A-Za-z]\w*", name, re.A))
    )


def is_id(name: str) -> bool:
    """Whether a name can be the id of a CARLA object: one or more steps of a topic's path."""
    return all(map(is_token, name.split("/")))


def joined(*paths: str) -> str:
    """The paths with slashes between them. Empty ones are left out."""
    return "/".join(filter(None, paths))


def longest_prefix(path: str, prefixes: Iterable[str]) -> str | None:
    """The longest prefix that a path lies under. An id may hold slashes, so one prefix may hold another."""
    return max((prefix for prefix in prefixes if f"{path}/".startswith(f"{prefix}/")), key=len, default=None)


def as_token(name: str, kind: str) -> str:
    """The nearest legal name to one that the simulator gave: the camera `0` becomes `camera_0`."""
    if is_token(name):
        return name
    words = re.findall(r"[A-Za-z0-9]+", name)
    if not words or words[0][0].isdigit():
        words.insert(0, kind)
    return "_".join(words)[:MAX_TOKEN_LENGTH]


def as_namespace(text: str) -> str:
    """With a slash before it and none after, or empty for the root."""
    namespace = f"/{text.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[A-Za-z_]\w*)*", namespace, re.ASCII):
        raise ConfigError(f"'{text}' is not a ROS namespace, such as /sim")
    return namespace


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.75) -> str:
    """A clause that offers the known name that was probably meant, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower().strip(), by_lower_case, n=1, cutoff=cutoff)
    return f"; did you mean '{by_lower_case[close[0]]}'?" if close else ""


class FrameNames:
    """The mapping between the bridge's own frame names and those that the user asked for."""

    def __init__(self, renames: Sequence[str] = (), external: Sequence[str] = ()) -> None:
        self._public: dict[str, str] = {}
        for rename in renames:
            match = re.fullmatch(r"\s*(\w[\w/]*)\s*:?=\s*(\w[\w/]*)\s*", rename)
            if not match:
                raise ConfigError(f"frame_renames: '{rename}' is not of the form ego_vehicle=base_link")
            if match[2] in self._public.values():
                raise ConfigError(f"frame_renames: two frames would be called '{match[2]}'")
            self._public[match[1]] = match[2]
        self._own = {public: own for own, public in self._public.items()}
        self.aliases = set(self._own) - set(self._public)  # the names that no other frame can have
        # Named by the user, and not yet met. `map` exists even in an empty world.
        self.unmatched = {*self._public, *map(self.own, external)} - {MAP}
        self._external = {self.own(frame) for frame in external}

    def public(self, own: str) -> str:
        if own in self.aliases:
            raise ConfigError(
                f"frame_renames: '{self._own[own]}' cannot be renamed to '{own}', "
                "because another frame has that name"
            )
        self.unmatched.discard(own)
        return self._public.get(own, own)

    def own(self, public: str) -> str:
        return self._own.get(public, public)

    def is_external(self, own: str) -> bool:
        """Whether another node publishes the transform from this frame's parent."""
        self.unmatched.discard(own)
        return own in self._external
