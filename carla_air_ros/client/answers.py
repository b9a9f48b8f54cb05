"""Waits for a service's answer without the executor, whose turns cost more than the bridge's answer does."""

from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node


def _count_others(node: Node) -> int:
    return sum(1 for kind in (node.timers, node.guards, node.services, node.waitables) for _ in kind)


class DirectAnswers:
    """The taker of a new node's answers, for as long as the node has no callback that could be due.

    The subscriptions in `polled` have none, and rclpy's own services and events can wait.
    """

    def __init__(self, node: Node, polled: CallbackGroup) -> None:
        self._node, self._polled, self._rclpys_own = node, polled, _count_others(node)

    def is_all_that_is_awaited(self, answer: Any) -> bool:
        node = self._node
        futures = (future for client in node.clients for future in client._pending_requests.values())
        return (
            all(subscription.callback_group is self._polled for subscription in node.subscriptions)
            and _count_others(node) <= self._rclpys_own
            and all(future is answer or future.done() for future in futures)
        )

    def take(self, client: Any, longest_s: float) -> None:
        """Wait for one response to this client, and give it to its future."""
        context: Any = self._node.context.handle
        with context, client.handle:
            wait_set = rclpy_implementation.WaitSet(0, 0, 0, 1, 0, 0, context)
            wait_set.clear_entities()
            wait_set.add_client(client.handle)
            wait_set.wait(round(1e9 * longest_s))
            header, response = client.handle.take_response(client.srv_type.Response) or (None, None)
        if header is not None and (future := client._pending_requests.get(header.request_id.sequence_number)):
            future.set_result(response)
