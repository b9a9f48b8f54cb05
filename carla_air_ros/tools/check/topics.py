"""Which topics are examined, and what is known of each besides its messages."""

from dataclasses import dataclass, field

from rclpy.qos import QoSProfile

from carla_air_ros.errors import ConfigError

CLOCK, TF, ODOMETRY = "rosgraph_msgs/msg/Clock", "tf2_msgs/msg/TFMessage", "nav_msgs/msg/Odometry"
IMU, FIX, TIME_REFERENCE, IMAGE, COMPRESSED, CAMERA_INFO, CLOUD, SCAN, MAGNETIC_FIELD, RANGE = (
    f"sensor_msgs/msg/{name}"
    for name in (
        *("Imu", "NavSatFix", "TimeReference", "Image", "CompressedImage", "CameraInfo"),
        *("PointCloud2", "LaserScan", "MagneticField", "Range"),
    )
)
ORIGIN = "airsim_interfaces/msg/GPSYaw"
# A reader of one of these makes the simulator render or cast rays.
COSTLY = {IMAGE, COMPRESSED, CAMERA_INFO, CLOUD, SCAN}
EXAMINED = {*COSTLY, CLOCK, TF, ODOMETRY, IMU, FIX, TIME_REFERENCE, MAGNETIC_FIELD, RANGE, ORIGIN}


@dataclass
class Topic:
    """A topic's type, and the QoS of its publishers and subscribers.

    `offers` and `requests` pair a node's name with its QoS. A bag knows no names, and no requests.
    """

    type_name: str
    offers: list[tuple[str, QoSProfile]] = field(default_factory=list)
    requests: list[tuple[str, QoSProfile]] = field(default_factory=list)


def parent_of(topic: str) -> str:
    return topic.rpartition("/")[0]


def is_static(topic: str) -> bool:
    return topic.endswith("tf_static")


def within(namespace: str, topics: dict[str, Topic]) -> dict[str, Topic]:
    """The topics of one simulation. Another's are those in a namespace with a clock of its own."""
    homes = {
        parent_of(name) for name, t in topics.items() if t.type_name == CLOCK and name.endswith("/clock")
    }
    if not namespace and "" not in homes and homes:
        if len(homes) > 1:
            raise ConfigError(f"there are clocks in {', '.join(sorted(homes))}; choose one with --namespace")
        namespace = min(homes)
    others = tuple(f"{home}/" for home in homes if home.startswith(f"{namespace}/"))
    chosen = {n: t for n, t in topics.items() if n.startswith(f"{namespace}/") and not n.startswith(others)}
    shared = [n for n in ("/clock", "/tf", "/tf_static") if n in topics and namespace + n not in topics]
    return {**chosen, **{name: topics[name] for name in shared if chosen}}
