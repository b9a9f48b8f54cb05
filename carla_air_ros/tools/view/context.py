"""What the parts of the view share."""

from dataclasses import dataclass, field

import viser

from carla_air_ros.tools.view.frame_tree import FrameTree
from carla_air_ros.tools.view.inbox import Inbox
from carla_air_ros.tools.view.outbox import Outbox
from carla_air_ros.tools.view.status import Status
from carla_air_ros.tools.view.subscriptions import Subscriptions


@dataclass
class ViewContext:
    """The objects that the displays and the controls use. Only the view's thread touches them."""

    server: viser.ViserServer
    inbox: Inbox
    outbox: Outbox
    subscriptions: Subscriptions
    status: Status
    tree: FrameTree = field(default_factory=FrameTree)
    topic_types: dict[str, str] = field(default_factory=dict)  # of what is published in the namespace

    @property
    def has_bridge(self) -> bool:
        return "clock" in self.topic_types

    def topics_of(self, type_name: str) -> list[str]:
        return [topic for topic, found in self.topic_types.items() if found == type_name]
