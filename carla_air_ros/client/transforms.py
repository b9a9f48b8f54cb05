"""The client's view of the TF tree."""

from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message

from carla_air_ros import frames
from carla_air_ros.client.control import BridgeControl
from carla_air_ros.client.decoding import stamp_ns
from carla_air_ros.client.node import DISCOVERY_S, POLL_S, required_type
from carla_air_ros.client.sensor_owner import unknown_name
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ros.frame_lookup import TF_MESSAGE, edge_of, pose_in_root

MESSAGES_KEPT = 100


class TransformListener:
    """Keeps the newest transform of each frame. Messages are decoded only when a transform is asked for."""

    def __init__(self, bridge: BridgeControl) -> None:
        self._bridge = bridge
        latched = QoSProfile(depth=MESSAGES_KEPT, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._static = bridge.node.queue("tf_static", TF_MESSAGE, latched)
        self._moving = bridge.node.queue("tf", TF_MESSAGE, MESSAGES_KEPT)
        self._in_parent: dict[str, tuple[str, Pose]] = {}
        self._newest_ns = -1
        self._steps_unseen = bridge._step_count

    def _take(self) -> bool:
        """Say whether the last tick's transforms are here."""
        for raw in (*self._static.take(), *self._moving.take()):
            for item in deserialize_message(raw, required_type(TF_MESSAGE)).transforms:
                self._in_parent[item.child_frame_id] = edge_of(item)
                self._newest_ns = max(self._newest_ns, stamp_ns(item))
        return self._newest_ns >= (self._bridge.time_ns if self._bridge._was_paused else 1)

    def on_reset(self) -> None:
        """Treat the transforms in hand as out of date, so that a lookup waits for the next tick's."""
        self._take()
        self._newest_ns, self._steps_unseen = -1, self._bridge._step_count

    def _in_root(self, frame: str) -> tuple[str, Pose]:
        return pose_in_root(frame, self._in_parent.get)

    def lookup(self, target_frame: str, source_frame: str) -> Pose:
        bridge = self._bridge

        def is_known() -> bool:
            return self._take() and self._in_root(target_frame)[0] == self._in_root(source_frame)[0]

        if not self._take() and bridge._step_count == self._steps_unseen and bridge.is_paused:
            # The bridge publishes /tf only at a tick, and only to those who listened then.
            if holder := bridge.other_holder:
                bridge.node.wait(self._take, f"{holder} to step the world for /tf", period_s=POLL_S)
            else:
                bridge.step()
        bridge.node.spin_until(is_known, 3 * DISCOVERY_S, POLL_S)
        known = {*self._in_parent, *(parent for parent, _ in self._in_parent.values())}
        for frame in (target_frame, source_frame):
            if frame not in known:
                raise unknown_name("the TF tree", "frame", frame, sorted(known))
        (target_root, target), (source_root, source) = (
            self._in_root(target_frame),
            self._in_root(source_frame),
        )
        if target_root != source_root:
            raise ConfigError(
                f"'{target_frame}' and '{source_frame}' are not connected: "
                f"their trees have the roots '{target_root}' and '{source_root}'"
            )
        return frames.relative(target, source)
