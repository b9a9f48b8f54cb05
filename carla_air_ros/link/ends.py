"""The two ends of the link. They call each other in one process, and use hidden topics when apart."""

import concurrent.futures
import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from carla_air_ros.link import codec
from carla_air_ros.link.codec import ReplyMessage
from carla_air_ros.link.protocol import AerialUnavailable, FleetInfo, Reply, Request
from carla_air_ros.ros.cdr_reader import CdrReader
from carla_air_ros.ros.command_queue import CommandTopic
from carla_air_ros.ros.endpoints import EndpointGroup, NodeInterface
from carla_air_ros.ros.publisher import latched_qos, reliable_qos
from carla_air_ros.workers import failed

# The version is in the name, so that nodes of releases that do not understand each other never meet.
PREFIX = "carla/_link/v5"
MAX_PENDING, MAX_BYTES = 10_000, 64 * 1024 * 1024
EXIT_WAIT_S = 1.0
NO_AIRSIM = "the aerial node is not connected to AirSim"
_STRING = "std_msgs/msg/String"
_DEPTH = 100

Handler = Callable[[Request], Future]


def _text_of(data: bytes) -> str:
    with CdrReader(data, "String") as reader:
        return reader.text()


def _subscribe(group: EndpointGroup, name: str, callback: Callable[[str], None], **options: Any) -> None:
    """`callback` runs on the node's command thread, which wakes much sooner than an executor."""

    def on_data(topic: CommandTopic, data: bytes) -> None:
        try:
            callback(_text_of(data))
        except ValueError as error:
            topic.drop(f"{error}. Only the bridge's two nodes may publish there.")

    options.setdefault("qos", reliable_qos(_DEPTH))
    group.subscribe_serialized(name, _STRING, on_data, max_bytes=MAX_BYTES, is_urgent=True, **options)


class GroundEnd:
    """The ground node's end of the link: it sends requests, and knows what the aerial node last announced."""

    def __init__(self, ros: NodeInterface) -> None:
        self._ros = ros
        self._local_handler: Handler | None = None
        self._announced = FleetInfo()
        self.connections = 0  # how often the aerial node has connected to AirSim
        # Whether another bridge owns the world in place of this one. None until CARLA has told.
        self.is_displaced: bool | None = None
        self._pending: dict[int, tuple[Request, Future]] = {}
        # Replies to an earlier run must match nothing.
        self._numbers = itertools.count(int.from_bytes(os.urandom(5), "little"))
        group = ros.group(PREFIX)
        self._requests = group.create_publisher("request", _STRING, reliable_qos(_DEPTH))
        _subscribe(group, "reply", self._on_reply)
        _subscribe(group, "fleet", self._on_fleet_text, qos=latched_qos(1))

    def attach(self, handler: Handler, aerial: NodeInterface) -> None:
        """Send all further requests directly to an aerial node in this process, and ignore the topics."""
        self._local_handler = handler
        self.on_fleet(FleetInfo())  # forget what another process may have announced
        self.connections = 0
        self._ros.commands.include(aerial.commands)  # so that a step cannot overtake a drone's command

    @property
    def _has_aerial_node(self) -> bool:
        return self._local_handler is not None or self._requests.has_subscribers

    @property
    def is_ending(self) -> bool:
        return self._ros.work_queue.closed

    @property
    def fleet_info(self) -> FleetInfo:
        return self._announced if self._has_aerial_node else FleetInfo()

    def send(self, request: Request[Reply]) -> "Future[Reply]":
        """Send a request without waiting. Its future fails with `AerialUnavailable` if nobody handles it."""
        if not self._has_aerial_node:
            return failed(AerialUnavailable("the aerial node is not running"))
        if not self._announced.connected:
            return failed(AerialUnavailable(NO_AIRSIM))
        if self._local_handler is not None:
            return self._local_handler(request)
        number, future = next(self._numbers), Future[Reply]()
        self._pending[number] = request, future
        self._give_up(number - MAX_PENDING, f"the aerial node has not replied to {MAX_PENDING} requests")
        self._requests.publish({"data": codec.encode_request(number, request)})
        return future

    def wait(self, reply: Future, timeout_s: float) -> None:
        """Wait until a reply has come, the time is up, or the aerial node has gone."""
        deadline = time.monotonic() + timeout_s
        while not reply.done() and self.fleet_info.connected and (left_s := deadline - time.monotonic()) > 0:
            if self.is_ending:  # replies from another process are no longer read
                deadline = min(deadline, time.monotonic() + EXIT_WAIT_S)
            with contextlib.suppress(concurrent.futures.TimeoutError):
                reply.exception(min(left_s, 0.1))

    def _give_up(self, number: int, reason: str) -> None:
        if pending := self._pending.pop(number, None):
            pending[1].set_exception(AerialUnavailable(reason))

    def _on_reply(self, text: str) -> None:
        if self._local_handler is not None:
            return
        reply = codec.decode(ReplyMessage, text)
        if (pending := self._pending.pop(reply.number, None)) is None:
            return
        request, future = pending
        if reply.error is not None:
            future.set_exception((AerialUnavailable if reply.is_unavailable else RuntimeError)(reply.error))
            return
        try:
            value = codec.decode_reply(request, reply.value)
        except ValueError as error:
            future.set_exception(AerialUnavailable(f"the aerial node's reply cannot be read: {error}"))
        else:
            future.set_result(value)

    def _on_fleet_text(self, text: str) -> None:
        if self._local_handler is None:
            self.on_fleet(codec.decode(FleetInfo, text))

    def on_fleet(self, fleet: FleetInfo) -> None:
        """Take an announcement. One without drones means that a connection has just begun or ended."""
        self.connections += fleet.connected and not (fleet.drones and self._announced.connected)
        self._announced = fleet
        if not fleet.drones:
            for number in list(self._pending):
                self._give_up(number, fleet.end_reason or "the aerial node has connected to AirSim anew")


class GroundNode(Protocol):
    """A ground node, as far as an aerial node in the same process needs to know it."""

    link: GroundEnd


class AerialEnd:
    """The aerial node's end of the link: it passes requests to `handler`, and announces the fleet."""

    def __init__(self, ros: NodeInterface, handler: Handler, ground: GroundEnd | None) -> None:
        self._handler, self._ground = handler, ground
        if ground is not None:
            ground.attach(handler, ros)
            return
        group = ros.group(PREFIX)
        self._replies = group.create_publisher("reply", _STRING, reliable_qos(_DEPTH))
        self._fleet = group.create_publisher("fleet", _STRING, latched_qos(1))
        _subscribe(group, "request", self._on_request, is_request=True)

    @property
    def has_ground(self) -> bool:
        return self._ground is not None or self._replies.has_subscribers

    @property
    def is_ground_ending(self) -> bool:
        """Whether a ground node in this process is ending. The aerial node's own end follows."""
        return self._ground is not None and self._ground.is_ending

    def announce(self, fleet: FleetInfo) -> None:
        if self._ground is not None:
            self._ground.on_fleet(fleet)
        else:
            self._fleet.publish({"data": json.dumps(fleet)})

    def _on_request(self, text: str) -> None:
        number, request = codec.decode_request(text)

        def send_reply(outcome: Future) -> None:
            if error := outcome.exception():
                reply = ReplyMessage(number, None, str(error), isinstance(error, AerialUnavailable))
            else:
                reply = ReplyMessage(number, outcome.result())
            self._replies.publish({"data": json.dumps(reply)})

        self._handler(request).add_done_callback(send_reply)
