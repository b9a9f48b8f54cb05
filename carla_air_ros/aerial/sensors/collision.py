"""A drone's `collision` topic."""

from carla_air_ros import frames
from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.aerial.sensors.base import DroneSensor
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose
from carla_air_ros.names import MAP
from carla_air_ros.ros.fields import stamp_of

POLL_PERIOD_TICKS = 4


class Collision(DroneSensor):
    """The collision sensor. It publishes a collision one tick late, with the stamp of the collision's tick.

    `simGetCollisionInfo` clears the flag that tells the physics of a hit at the following tick. Asking at
    every tick would switch collisions off. So this never asks at two ticks in a row, nor at the first tick
    at which the drone looks blocked.
    """

    def set_up(self) -> None:
        super().set_up()
        self.frame = MAP
        self._seen_air_ns = 0
        self._ticks_since_poll = 0
        self._blocked_at: AirTick | None = None

    def on_tick(self, tick: AirTick, rpc: AirSimConnection) -> None:
        drone, blocked_at = self.drone, self._blocked_at
        if not (self.publisher.has_subscribers and self._seen_air_ns):
            self._seen_air_ns, self._blocked_at = tick.air_ns, None
            return
        self._ticks_since_poll += 1
        if blocked_at is None and drone.is_blocked:
            self._blocked_at = tick
        elif blocked_at is not None or self._ticks_since_poll >= POLL_PERIOD_TICKS:
            self._ticks_since_poll, self._blocked_at = 0, None
            self._poll(rpc, blocked_at or tick)

    def _poll(self, rpc: AirSimConnection, suspect: AirTick) -> None:
        """Publish AirSim's last hit if it is new. A contact that goes on is stamped with its first tick."""
        drone = self.drone
        info = rpc.result_or_none(rpc.send("simGetCollisionInfo", drone.spec.name))
        if info is None or (air_ns := info.air_ns) <= max(self._seen_air_ns, drone.fresh_after_air_ns):
            return
        self._seen_air_ns = air_ns
        stamp_ns = (self.time_map.nearest_tick(air_ns) or suspect).stamp_ns
        if suspect.air_ns > drone.fresh_after_air_ns:
            stamp_ns = min(stamp_ns, suspect.stamp_ns)
        point = frames.compose(drone.ned_frame, Pose(info.point_ned))
        self.publisher.publish({"header": self.header(stamp_of(stamp_ns)), "point": point.position})
