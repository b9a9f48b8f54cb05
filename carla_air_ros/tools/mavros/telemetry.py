"""MAVROS's topics that report on the drone, with MAVROS's QoS and frame names."""

import functools
import math
import time
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy, qos_profile_sensor_data

from carla_air_ros import frames
from carla_air_ros.client import ClientNode, stamp_ns
from carla_air_ros.client.node import required_type
from carla_air_ros.ros.fields import Fields, fill, stamp_of, vector_of
from carla_air_ros.tools.mavros.commander import Commander, Mode

LOCAL_FRAME, BODY_FRAME = "map", "base_link"
HEARTBEAT_S = 1.0
_STATE_QOS = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_RELAY_QOS = QoSProfile(depth=50, reliability=ReliabilityPolicy.BEST_EFFORT)  # IMU samples come in bursts
_STANDBY, _ACTIVE = 3, 4  # MAVLink's MAV_STATE
_STATE_TOPICS = {"state": "mavros_msgs/msg/State", "extended_state": "mavros_msgs/msg/ExtendedState"}
_TICK_TOPICS = {
    "local_position/pose": "geometry_msgs/msg/PoseStamped",
    "local_position/odom": "nav_msgs/msg/Odometry",
    "local_position/velocity_local": "geometry_msgs/msg/TwistStamped",
    "local_position/velocity_body": "geometry_msgs/msg/TwistStamped",
    "global_position/rel_alt": "std_msgs/msg/Float64",
    "global_position/compass_hdg": "std_msgs/msg/Float64",
    "altitude": "mavros_msgs/msg/Altitude",
}
# For each of MAVROS's sensor topics: its type, and a pattern of the bridge's topic that it repeats.
_RELAYED_TOPICS = {
    "imu/data": ("sensor_msgs/msg/Imu", r"imu/\w+"),
    "imu/data_raw": ("sensor_msgs/msg/Imu", r"imu/\w+"),
    "imu/mag": ("sensor_msgs/msg/MagneticField", r"magnetometer/\w+"),
    "global_position/global": ("sensor_msgs/msg/NavSatFix", "global_gps"),
    "global_position/raw/fix": ("sensor_msgs/msg/NavSatFix", r"gps/\w+"),
}


class Telemetry:
    """The publishers under one MAVROS prefix. Stamps are wall time, as MAVROS's are, or else the bridge's."""

    def __init__(self, client: ClientNode, prefix: str, use_sim_time: bool) -> None:
        self._client, self._use_sim_time = client, use_sim_time
        sensors = _TICK_TOPICS | {topic: type_name for topic, (type_name, _) in _RELAYED_TOPICS.items()}
        self._publishers = {
            topic: client.publisher(f"{prefix}/{topic}", type_name, qos)
            for topics, qos in ((_STATE_TOPICS, _STATE_QOS), (sensors, qos_profile_sensor_data))
            for topic, type_name in topics.items()
        }
        self._relays: dict[str, Any] = {}
        self._tick_ns, self._offset_ns = 0, 0
        self._last_stamps_ns: dict[str, int] = {}
        self._state: list[Fields] = []
        self._heartbeat_at = -math.inf

    def _header(self, topic: str, sim_ns: int, frame_id: str) -> Fields:
        if self._use_sim_time:
            return {"stamp": stamp_of(sim_ns), "frame_id": frame_id}
        # The offset changes at each tick, which must not turn a topic's time back.
        wall_ns = max(sim_ns + self._offset_ns, self._last_stamps_ns.get(topic, 0) + 1)
        self._last_stamps_ns[topic] = wall_ns
        return {"stamp": stamp_of(wall_ns), "frame_id": frame_id}

    def _publish(self, topic: str, fields: Fields) -> None:
        publisher = self._publishers[topic]
        publisher.publish(fill(publisher.msg_type(), fields))

    def publish_state(self, commander: Commander | None) -> None:
        """Publish both state topics if they have changed, or if a heartbeat is due."""
        state = _state_fields(commander)
        if state != self._state or time.monotonic() >= self._heartbeat_at:
            self._state, self._heartbeat_at = state, time.monotonic() + HEARTBEAT_S
            header = {"stamp": stamp_of(self._tick_ns if self._use_sim_time else time.time_ns())}
            for topic, fields in zip(_STATE_TOPICS, state, strict=True):
                self._publish(topic, {"header": header, **fields})

    def publish_tick(self, odometry: Any, commander: Commander, home_altitude_m: float) -> None:
        self._tick_ns = stamp_ns(odometry)
        self._offset_ns = time.time_ns() - self._tick_ns
        motion, twist = commander.motion, odometry.twist.twist
        in_body = {"linear": vector_of(twist.linear), "angular": vector_of(twist.angular)}
        local_m, relative_m = motion.pose.position[2], motion.pose.position[2] - commander.home[2]
        heights = {
            "local": local_m,
            "relative": relative_m,
            "terrain": math.nan,
            "bottom_clearance": math.nan,
        }
        local, body = (self._header(frame, self._tick_ns, frame) for frame in (LOCAL_FRAME, BODY_FRAME))
        messages: dict[str, Fields] = {
            "local_position/pose": {"header": local, "pose": motion.pose},
            "local_position/odom": {
                "header": local,
                "child_frame_id": BODY_FRAME,
                "pose": {"pose": motion.pose},
                "twist": {"twist": in_body},
            },
            # MAVROS names the body's frame here too, although the axes are the local ones.
            "local_position/velocity_local": {
                "header": body,
                "twist": {"linear": motion.velocity, "angular": motion.angular_velocity},
            },
            "local_position/velocity_body": {"header": body, "twist": in_body},
            "global_position/rel_alt": {"data": relative_m},
            "global_position/compass_hdg": {
                "data": (90 - math.degrees(frames.yaw_of(motion.pose.orientation))) % 360
            },
            "altitude": {
                "header": local,
                **dict.fromkeys(("amsl", "monotonic"), home_altitude_m + relative_m),
                **heights,
            },
        }
        for topic, fields in messages.items():
            if self._publishers[topic].get_subscription_count():
                self._publish(topic, fields)

    def update_relays(self, drone_prefix: str, is_connected: bool) -> None:
        """Read a sensor only while its topic has a reader, since the bridge works for each sample."""
        for topic, (type_name, pattern) in _RELAYED_TOPICS.items():
            is_read = is_connected and self._publishers[topic].get_subscription_count() > 0
            if topic in self._relays and not is_read:
                self._client.node.destroy_subscription(self._relays.pop(topic))
            elif topic not in self._relays and is_read:
                for source in list(self._client.topics(f"{drone_prefix}/{pattern}"))[:1]:
                    relay = functools.partial(self._relay, topic)
                    self._relays[topic] = self._client.subscribe(source, type_name, relay, _RELAY_QOS)

    def _relay(self, topic: str, message: Any) -> None:
        fill(message.header, self._header(topic, stamp_ns(message), BODY_FRAME))
        if topic == "imu/data_raw":
            fill(message.orientation, frames.UNROTATED)
            message.orientation_covariance[0] = -1.0  # sensor_msgs/Imu's mark for no orientation
        self._publishers[topic].publish(message)


def _state_fields(commander: Commander | None) -> list[Fields]:
    if commander is None:
        return [{"connected": False}, {}]
    extended, is_armed = required_type(_STATE_TOPICS["extended_state"]), commander.is_armed
    if commander.is_landed:
        landed_state = extended.LANDED_STATE_ON_GROUND
    elif commander.is_landing:
        landed_state = extended.LANDED_STATE_LANDING
    elif commander.mode is Mode.TAKEOFF:
        landed_state = extended.LANDED_STATE_TAKEOFF
    else:
        landed_state = extended.LANDED_STATE_IN_AIR
    state = {
        "connected": True,
        "armed": is_armed,
        "guided": commander.mode.is_guided,
        "mode": commander.mode.value,
    }
    return [state | {"system_status": _ACTIVE if is_armed else _STANDBY}, {"landed_state": landed_state}]
