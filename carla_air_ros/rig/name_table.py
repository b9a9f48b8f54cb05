"""Which object has which id, topic and TF frame, so that no two objects get the same one."""

from typing import Literal, NamedTuple

from carla_air_ros.names import MAP, joined
from carla_air_ros.rig import kinds, reserved_names

Kind = Literal["id", "topic", "frame"]
BRIDGE = ""  # the path of the bridge itself, which has the topics directly under `carla/`


class Clash(NamedTuple):
    """An id, topic or frame that a new object needs, and the path of the object that has it already."""

    kind: Kind
    name: str
    holder: str

    def __str__(self) -> str:
        if self.kind == "id":
            own = f"'{self.name}' is already used"
            return f"duplicate id: {own}" + (f" by '{self.holder}'" if self.holder != self.name else "")
        name = f"carla/{self.name}" if self.kind == "topic" else self.name
        holder = f" of '{self.holder}'" if self.holder else ""
        return (
            f"its id clashes with one of the bridge's own topics or frames: the {self.kind} {name}{holder}. "
            "Choose another id"
        )


def frames_of(type_id: str, path: str) -> list[str]:
    """The TF frames of an object."""
    if type_id in kinds.PSEUDO:
        return []
    if type_id in kinds.CAMERAS:
        return [path, f"{path}_link"]
    return [path, *(f"{path}/{frame}" for frame in reserved_names.BODY_FRAMES if kinds.is_body(type_id))]


def _names_of(type_id: str, path: str) -> list[tuple[Kind, str]]:
    topics = [joined(path, topic) for topic in reserved_names.topics_of(type_id)]
    if path.endswith("/image"):  # the client and the recorder would take this object for a camera's image
        topics.append(path)
    names: dict[Kind, list[str]] = {
        "id": [path, f"{path}_link"] if type_id in kinds.CAMERAS else [path],
        "topic": topics,
        "frame": frames_of(type_id, path),
    }
    return [(kind, name) for kind in names for name in names[kind]]


class NameTable:
    """The ids, topics and frames that are in use, each by its whole path.

    An id may hold slashes, so objects of different parents can clash: `body/imu`, and `imu` under `body`.
    """

    def __init__(self) -> None:
        self._holders: dict[tuple[Kind, str], str] = {
            ("topic", topic): BRIDGE for topic in reserved_names.ROOT_TOPICS
        }
        self._holders["frame", MAP] = BRIDGE

    def clash(self, type_id: str, path: str) -> Clash | None:
        """Why an object cannot have this path, or None if it can."""
        taken = (name for name in _names_of(type_id, path) if name in self._holders)
        return next((Clash(*name, self._holders[name]) for name in taken), None)

    def has_topic(self, topic: str) -> bool:
        """Whether an object has this topic, which is named without `carla/`."""
        return ("topic", topic) in self._holders

    def add(self, type_id: str, path: str) -> None:
        for name in _names_of(type_id, path):
            self._holders.setdefault(name, path)

    def claim_topic(self, topic: str, holder: str) -> bool:
        """Give one of the topics that are not reserved to its holder, unless an object has that name."""
        return self._holders.setdefault(("topic", topic), holder) == holder

    def remove(self, type_id: str, path: str) -> None:
        description: tuple[Kind, str] = ("topic", joined(path, reserved_names.DESCRIPTION_TOPIC))
        for name in (*_names_of(type_id, path), description):
            if self._holders.get(name) == path:
                del self._holders[name]
