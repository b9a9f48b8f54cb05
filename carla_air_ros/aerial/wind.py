"""`set_wind` and `wind`: the wind that blows on all drones."""

import math

from carla_air_ros import frames
from carla_air_ros.aerial.airsim_types import to_struct
from carla_air_ros.aerial.connection import ATTEMPTS
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.frames import Vector
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.json_command import SPAN_KEYS, JsonCommand, NotReady, offer_service, offer_topic
from carla_air_ros.ros.publisher import latched_qos

MAX_WIND_M_S = 100.0
MAX_WINDS = 10_000
RETRY_NS = 500_000_000


class Wind:
    """Keeps AirSim's wind at what the schedule says, or else at what AirSim's settings say.

    AirSim cannot report its wind, and its own `reset` keeps it. So the bridge makes no call until it is
    asked for a wind, and the settings are all that it can restore.
    """

    def __init__(self, context: AerialContext, group: EndpointGroup) -> None:
        self._context, self._schedule = context, context.winds
        self._start = frames.add(frames.ZERO, frames.map_from_ned_vector(context.airsim_settings.wind_ned))
        # None if unknown: an earlier connection or a dead run has changed it, or a call has failed.
        self._blowing: Vector | None = None if context.journal.entries.get("wind") else self._start
        self._wanted = self._start
        self._change_at_ns = math.inf
        self._publisher = group.create_publisher("wind", "geometry_msgs/msg/Vector3", latched_qos(1))
        offer_topic(group, "set_wind", "wind", self._on_command)
        offer_service(group, "set_wind", "wind", self._on_command)
        offer_service(group, "get_wind", "wind", lambda _: self._wanted)

    @property
    def _now_ns(self) -> int:
        return self._context.ros.faults.now_ns

    def _on_command(self, command: JsonCommand) -> None:
        command.allow_only(("velocity_m_s", *SPAN_KEYS))
        velocity = command.vector("velocity_m_s", MAX_WIND_M_S)
        if refusal := self._context.airsim_settings.wind_refusal:
            command.refuse(refusal)
        if not self._now_ns:
            raise NotReady("the wind cannot be set before the aerial node has had a tick")
        if len(self._schedule) >= MAX_WINDS:
            command.refuse(f"{MAX_WINDS} winds are scheduled already")
        self._schedule.add(command.span(self._now_ns), velocity)
        if not self.update():
            raise NotReady("AirSim has not confirmed simSetWind. The bridge keeps the wind, and asks again")

    def on_tick(self, stamp_ns: int) -> None:
        if stamp_ns >= self._change_at_ns:
            self.update()

    def update(self) -> bool:
        """Give AirSim the wind of the coming step. Say whether AirSim has it."""
        context, now_ns = self._context, self._now_ns
        self._wanted = self._schedule.advance(now_ns) or self._start
        self._change_at_ns = self._schedule.next_change_ns(now_ns)
        if is_change := self._wanted != self._blowing and not context.airsim_settings.wind_refusal:
            context.journal.note(wind=True)
            self._blowing, call = None, ("simSetWind", to_struct(frames.ned_from_map_vector(self._wanted)))
            if context.rpc.try_all([call], ATTEMPTS):
                self._change_at_ns = min(self._change_at_ns, now_ns + RETRY_NS)
                return False
            self._blowing = self._wanted
            context.journal.note(wind=self._wanted != self._start)
        if is_change or not self._publisher.sent:
            self._publisher.publish(dict(zip("xyz", self._wanted, strict=True)))
        return True

    def reset(self) -> None:
        self._schedule.clear()
        self.update()
