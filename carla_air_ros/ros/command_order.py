"""Makes sure that a command which arrived before a request is handled before that request."""

import contextlib

from rclpy.exceptions import InvalidHandle
from rclpy.subscription import Subscription


class CommandSubscriptions:
    """A node's subscriptions to commands.

    The executor takes one message per topic in each turn, so a request could overtake waiting commands.
    """

    def __init__(self) -> None:
        self._subscriptions: dict[Subscription, None] = {}  # an ordered set
        self._included: list[CommandSubscriptions] = []

    def add(self, subscription: Subscription) -> None:
        self._subscriptions[subscription] = None

    def discard(self, subscription: Subscription) -> None:
        self._subscriptions.pop(subscription, None)

    def include(self, other: "CommandSubscriptions") -> None:
        """Also take the commands of another node in this process."""
        self._included.append(other)

    def take_waiting(self) -> None:
        """Pass every command that has arrived to its callback. This runs on the executor."""
        for subscription in list(self._subscriptions):
            with contextlib.suppress(InvalidHandle), subscription.handle:
                for _ in range(subscription.qos_profile.depth):
                    if (taken := subscription.handle.take_message(subscription.msg_type, False)) is None:
                        break
                    subscription.callback(taken[0])
        for other in self._included:
            other.take_waiting()
