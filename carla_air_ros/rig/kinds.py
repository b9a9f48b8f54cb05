"""The kinds of object that a rig can hold, and the names that each one takes up."""

from carla_air_ros.names import MAP

DRONE = "airsim.drone"
DRONE_GROUPS = ("all_robots", "group_of_robots")
CONTROL = "actor.pseudo.control"

CAMERAS = tuple(
    f"sensor.camera.{kind}"
    for kind in (
        "rgb",
        "depth",
        "semantic_segmentation",
        "instance_segmentation",
        "normals",
        "optical_flow",
        "dvs",
    )
)
SENSORS = (
    *CAMERAS,
    *("sensor.lidar.ray_cast", "sensor.lidar.ray_cast_semantic"),
    *(f"sensor.other.{kind}" for kind in ("radar", "imu", "gnss", "collision", "lane_invasion", "obstacle")),
)
# With a `sensor_tick`, the server tells these one frame's time for the time since their last sample.
THINNED_BY_BRIDGE = (
    *("sensor.lidar.ray_cast", "sensor.lidar.ray_cast_semantic"),
    *("sensor.other.radar", "sensor.other.imu"),
)
PSEUDO = (
    CONTROL,
    *(f"sensor.pseudo.{kind}" for kind in ("tf", "odom", "speedometer", "objects", "markers", "actor_list")),
    *("sensor.pseudo.traffic_lights", "sensor.pseudo.opendrive_map"),
)
BODY_PREFIXES = ("vehicle.", "walker.", "static.")

NEED_A_PARENT = (
    *(CONTROL, "sensor.pseudo.tf", "sensor.pseudo.odom", "sensor.pseudo.speedometer"),
    *(f"sensor.other.{kind}" for kind in ("imu", "collision", "lane_invasion", "obstacle")),
)
# The drone's actor is moved outside CARLA's physics, so it has no rates and obeys no command.
NOT_ON_THE_DRONE = (CONTROL, "sensor.pseudo.odom", "sensor.pseudo.speedometer", "sensor.other.imu")

_ROOT_TOPICS = ("status", "world_info", "control", "weather_control", "set_weather", "debug_marker")
_BODY_TOPICS = (
    *("vehicle_status", "vehicle_info", "vehicle_control_cmd", "vehicle_control_cmd_manual"),
    *("vehicle_control_manual_override", "enable_autopilot", "walker_control_cmd"),
    *("cmd_vel", "cmd_vel_stamped", "ackermann_cmd"),
)
_SENSOR_TOPICS = ("image", "camera_info", "events", "scan")


def names_of(type_id: str, name: str) -> set[str]:
    """What an object takes up among its siblings: a camera also has a `_link` frame."""
    return {name, f"{name}_link"} if type_id in CAMERAS else {name}


def reserved_names(type_id: str, parent_type_id: str | None) -> set[str]:
    """The names that an object cannot have, since the bridge's own topics and frames there do."""
    topics: tuple[str, ...]
    frames: tuple[str, ...]
    if parent_type_id is None:
        topics, frames = _ROOT_TOPICS, (MAP,)
    elif parent_type_id in SENSORS:
        topics, frames = _SENSOR_TOPICS, ()
    else:
        topics, frames = _BODY_TOPICS, ("odom", "odom_ned", "base_frd")
    return {*topics} if type_id in PSEUDO else {*topics, *frames}
