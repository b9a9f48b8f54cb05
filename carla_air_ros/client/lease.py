"""The client's lease at the bridge, which records its hold on the world, its pause and what it spawned."""

import json
import os
import secrets
import socket
import sys
import time
from pathlib import Path
from typing import NamedTuple

from rclpy.publisher import PublisherEventCallbacks

from carla_air_ros.client.node import DEFAULT_NODE_NAME, SPIN_S, TIMEOUT_S, ClientNode, required_type
from carla_air_ros.errors import BridgeError
from carla_air_ros.link import lease
from carla_air_ros.link.lease import Command, LeaseReply, LeaseRequest


class Spawned(NamedTuple):
    """An object that the client has spawned, and destroys when the connection ends."""

    name: str
    sensor_owner: str | None  # a sensor's vehicle, or "" for the world. A body has none.


class Lease:
    """The client's end of a lease. The bridge opens the lease at the first command that needs one."""

    def __init__(self, node: ClientNode) -> None:
        self._node, self._token, self._run = node, secrets.token_hex(8), ""
        name = node.node.get_name()
        if name == DEFAULT_NODE_NAME and sys.argv and sys.argv[0].endswith(".py"):
            script = Path(sys.argv[0])
            name = script.parent.name if script.stem == "__main__" else script.name
        self._client = f"{name} (pid {os.getpid()} on {socket.gethostname()})"
        self.spawned: dict[int, Spawned] = {}  # by the object's id
        self.required_paths: set[str] = set()
        self.is_open = self.is_holder = self._is_known = False
        node.node.create_publisher(
            required_type(lease.LIVELINESS_TYPE),
            lease.liveliness_topic(self._token),
            lease.LIVELINESS_QOS,
            event_callbacks=PublisherEventCallbacks(use_default_callbacks=False),
        )
        node.client(*lease.SERVICE)

    def send(
        self, command: Command, value: int = 0, timeout_s: float = TIMEOUT_S, seed: int | None = None
    ) -> LeaseReply:
        """Have a command carried out. It raises if another client holds the world, or has interfered."""
        deadline = time.monotonic() + lease.FIRST_EXPIRY_S + lease.EXPIRY_S
        while (reply := self._call(command, value, seed, timeout_s)).should_retry:
            if time.monotonic() >= deadline:
                break
            self._node.spin_until(lambda: False, SPIN_S)
        if reply.error:
            raise BridgeError(reply.error)
        return reply

    def _call(self, command: Command, value: int, seed: int | None, timeout_s: float) -> LeaseReply:
        objects = tuple(self.spawned), tuple(self.required_paths)
        request = LeaseRequest(
            self._token, self._client, self._run, self.is_open, *objects, command, value, seed
        )
        self._is_known = True  # before the answer, since Ctrl+C may come meanwhile
        fields = {"load_namespace": json.dumps(request)}
        is_question = command in (Command.ASK, Command.PROTECT)
        answer = self._node.call(*lease.SERVICE, fields, timeout_s, may_repeat=is_question)
        if not answer.success:
            raise BridgeError(f"the bridge refused to {command.value.replace('_', ' ')}: {answer.message}")
        reply = lease.decode_reply(answer.message)
        if reply.run != self._run or (self.is_open and not reply.has_lease):
            self.spawned.clear()  # the bridge has destroyed them, or their ids are now other objects'
        self._run, self.is_open, self.is_holder = reply.run, reply.has_lease, reply.is_holder
        return reply

    def report_objects(self) -> None:
        """Tell the bridge at once what to destroy if this client dies, and what to keep while it lives."""
        if self.is_open:
            self.send(Command.ASK)

    def abandon(self, object_id: int, timeout_s: float) -> None:
        self.send(Command.ABANDON, object_id, timeout_s)
        self.spawned.pop(object_id, None)  # without an answer, it is destroyed when the lease ends

    def leave(self, timeout_s: float) -> None:
        if self._is_known:
            self.send(Command.LEAVE, timeout_s=timeout_s)
