"""What the two nodes tell each other: by direct call in one process, and over hidden topics when apart.

The ground node asks, and the aerial node answers in order. Arguments and answers are what JSON can hold.
"""

import itertools
import json
import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.ros.publisher import latched_qos, reliable_qos
from carla_air_ros.workers import finished

# The version is in the name, so that nodes of releases that do not understand each other never meet.
PREFIX = "carla/_link/v2"
_TEXT = "std_msgs/msg/String"
_DEPTH = 100

Answerer = Callable[[str, dict[str, Any]], Future]


class FleetInfo(NamedTuple):
    """What the aerial node has. `default` is the drone that has a CARLA actor, `frames` its sensors'."""

    connected: bool = False
    drones: tuple[str, ...] = ()
    default: str = ""
    frames: tuple[str, ...] = ()
    step_refusal: str = ""  # why the drones cannot be stepped, if so


def pose_from(plain: Any) -> Pose:
    return Pose(tuple(plain[0]), tuple(plain[1]))


def motion_from(plain: Any) -> Motion:
    return Motion(pose_from(plain[0]), *map(tuple, plain[1:]))


class GroundEnd:
    """Answers are None while there is no aerial node, or it has no simulator."""

    def __init__(self, ros: NodeInterface) -> None:
        self.answerer: Answerer | None = None
        self.ros = ros
        self.announced = FleetInfo()
        self.connections = 0  # how often the aerial node has connected to AirSim
        self._pending: dict[int, Future] = {}
        # Replies to an earlier run must match nothing.
        self._numbers = itertools.count(int.from_bytes(os.urandom(5), "little"))
        group = ros.group(PREFIX)
        self._requests = group.create_publisher("request", _TEXT, reliable_qos(_DEPTH))
        group.subscribe("reply", _TEXT, self._on_reply, reliable_qos(_DEPTH))
        group.subscribe("fleet", _TEXT, self._on_fleet, latched_qos(1))

    @property
    def fleet_info(self) -> FleetInfo:
        return self.announced if self.answerer or self._requests.has_subscribers else FleetInfo()

    def ask(self, method: str, **arguments: Any) -> Future:
        if not self.fleet_info.connected:
            return finished(None)
        if answerer := self.answerer:
            return answerer(method, arguments)
        number = next(self._numbers)
        future = self._pending[number] = Future()
        if (lost := self._pending.pop(number - 100 * _DEPTH, None)) is not None:
            lost.set_result(None)
        self._requests.publish({"data": json.dumps([number, method, arguments])})
        return future

    def _on_reply(self, message: Any) -> None:
        number, error, value = json.loads(message.data)
        if (future := self._pending.pop(number, None)) is None:
            return
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(RuntimeError(error))

    def _on_fleet(self, message: Any) -> None:
        connected, drones, default, frames, step_refusal = json.loads(message.data)
        self.hear(FleetInfo(connected, tuple(drones), default, tuple(frames), step_refusal))

    def hear(self, fleet: FleetInfo) -> None:
        """A fleet without drones is that of a connection that has just begun or ended."""
        self.connections += fleet.connected and not (fleet.drones and self.announced.connected)
        self.announced = fleet
        for number in list(self._pending) if not fleet.drones else ():
            if (future := self._pending.pop(number, None)) is not None:
                future.set_result(None)


class AerialEnd:
    def __init__(self, ros: NodeInterface, answerer: Answerer, ground: GroundEnd | None) -> None:
        self._ros, self._answerer, self._ground = ros, answerer, ground
        if ground is not None:
            ground.answerer, ground.ros.peer = answerer, ros
            return
        group = ros.group(PREFIX)
        self._replies = group.create_publisher("reply", _TEXT, reliable_qos(_DEPTH))
        self._fleet = group.create_publisher("fleet", _TEXT, latched_qos(1))
        group.subscribe("request", _TEXT, self._on_request, reliable_qos(_DEPTH))

    @property
    def has_ground(self) -> bool:
        return self._ground is not None or self._replies.has_subscribers

    def announce(self, fleet: FleetInfo) -> None:
        if self._ground is not None:
            self._ground.hear(fleet)
        else:
            self._fleet.publish({"data": json.dumps(fleet)})

    def _on_request(self, message: Any) -> None:
        number, method, arguments = json.loads(message.data)

        def reply(outcome: Future) -> None:
            error = outcome.exception()
            answer = [str(error), None] if error else [None, outcome.result()]
            self._replies.publish({"data": json.dumps([number, *answer])})

        self._ros.take_waiting_commands()
        self._answerer(method, arguments).add_done_callback(reply)
