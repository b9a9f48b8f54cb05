"""A drone's `collision` topic."""

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.drone_state import Drone
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose
from carla_air_ros.messages.motion import header
from carla_air_ros.names import MAP
from carla_air_ros.ros.fields import stamp_of

POLL_TICKS = 4


class Collisions:
    """Publishes a collision one tick late, with the stamp of its own tick.

    `simGetCollisionInfo` clears the flag that tells the physics of a hit at the following tick. Asking at
    every tick would switch collisions off. So this never asks at two ticks in a row, nor at the first tick
    at which the drone looks blocked.
    """

    def __init__(self, drone: Drone, context: AerialContext) -> None:
        self._drone, self._rpc, self._time_map = drone, context.rpc, context.time_map
        self._publisher = drone.group.create_publisher("collision", "geometry_msgs/msg/PointStamped")
        self._publisher.with_template(header(drone.group, MAP), ("header.stamp", "point"))
        self._seen_air_ns = 0
        self._ticks_unasked = 0
        self._blocked_at: AirTick | None = None

    def on_tick(self, tick: AirTick) -> None:
        drone, blocked_at = self._drone, self._blocked_at
        if not (self._publisher.has_subscribers and self._seen_air_ns):
            self._seen_air_ns, self._blocked_at = tick.air_ns, None
            return
        self._ticks_unasked += 1
        if blocked_at is None and drone.is_blocked:
            self._blocked_at = tick
        elif blocked_at is not None or self._ticks_unasked >= POLL_TICKS:
            self._ticks_unasked, self._blocked_at = 0, None
            self._ask(blocked_at or tick)

    def _ask(self, suspect: AirTick) -> None:
        """AirSim keeps only the last hit. That of a contact which goes on is stamped with its first tick."""
        drone = self._drone
        info = self._rpc.call("simGetCollisionInfo", drone.spec.name)
        if (air_ns := info["time_stamp"]) <= max(self._seen_air_ns, drone.fresh_after_air_ns):
            return
        self._seen_air_ns = air_ns
        stamp_ns = (self._time_map.nearest_tick(air_ns) or suspect).stamp_ns
        if suspect.air_ns > drone.fresh_after_air_ns:
            stamp_ns = min(stamp_ns, suspect.stamp_ns)
        point = frames.compose(drone.ned_frame, Pose(airsim_types.vector_of(info["impact_point"])))
        self._publisher.publish_values(*stamp_of(stamp_ns), *point.position)
