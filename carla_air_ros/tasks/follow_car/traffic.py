"""The other vehicles and the walkers, read from the bytes of an `objects` topic.

Building a message object for each of them at each step would cost more than the simulator's tick.
"""

import numpy as np
from rclpy.serialization import deserialize_message

from carla_air_ros.client.node import required_type
from carla_air_ros.client.simulation import Simulation
from carla_air_ros.ros.cdr import Element, Rows

_OBJECTS, _SLOTS = "derived_object_msgs/msg/ObjectArray", ("pose.position", "twist.linear")


class Traffic:
    def __init__(self, simulation: Simulation, topic: str) -> None:
        self._simulation, self._data, self._stamp_ns = simulation, b"", -1
        self._layout: Rows | None = None
        simulation.graph.subscribe(topic, _OBJECTS, self._take, raw=True)
        simulation.step_until(lambda: self._data, topic)

    def _take(self, data: bytes) -> None:
        if len(data) != len(self._data):  # the bridge's objects are alike, so only their number can change
            message = deserialize_message(data, required_type(_OBJECTS))
            elements, message.objects = [Element(one, _SLOTS) for one in message.objects], []
            self._layout = Rows(message, (), elements) if elements else None
        header = deserialize_message(data, required_type("std_msgs/msg/Header"))  # with which it begins
        self._data, self._stamp_ns = data, header.stamp.sec * 10**9 + header.stamp.nanosec

    def latest(self) -> np.ndarray:
        """Of the last step, a row for each: x and y in `map`, and the velocity along both."""
        simulation = self._simulation
        simulation.graph.wait(lambda: self._stamp_ns >= simulation.now_ns, "the traffic of the last tick")
        if self._layout is None:
            return np.empty((0, 4))
        rows = self._layout.unpack(self._data)
        return np.hstack([rows[slot][:, :2] for slot in _SLOTS])
