"""The names of the bridge's own topics and frames, which no object of a rig may take."""

from carla_air_ros.rig.kinds import CARLA_KINDS

# The topics that belong to no sensor. A test compares these lists with a running bridge.
# The recorder records the `COMMANDS`.
ROOT_TOPICS = (
    *("status", "world_info", "control", "weather_control", "set_weather", "debug_marker"),
    "background_control",
)
VEHICLE_COMMANDS = ("cmd_vel", "cmd_vel_stamped", "ackermann_cmd", "vehicle_control_cmd")
VEHICLE_TOPICS = (
    *VEHICLE_COMMANDS,
    *("vehicle_status", "vehicle_info", "vehicle_control_cmd_manual", "vehicle_control_manual_override"),
    *("enable_autopilot", "external_state"),
)
# These exist only during external lockstep. A sensor may have such a name, and the lockstep is then refused.
LOCKSTEP_TOPICS = ("external_start", "external_control")
# The first release let objects have these names, so such an object of the rig replaces the bridge's topic.
SCENE_TOPICS = ("scene/town", "scene/actors", "scene/traffic_lights", "scene/labels")
OCCUPANCY_TOPICS = ("occupancy/lanes", "occupancy/obstacles")
WEATHER_TOPIC, BACKGROUND_TOPIC = "weather_cmd", "background_cmd"
FAULT_TOPIC = "sensor_fault"
ROUTE_TOPIC, LIGHTS_TOPIC = "set_route", "set_traffic_lights"
DESCRIPTION_TOPIC = "robot_description"
WALKER_TOPICS = ("walker_control_cmd",)
DRONE_COMMANDS = (
    *("cmd_vel", "cmd_vel_stamped", "goal_pose", "attitude_cmd"),
    *("vel_cmd_body_frame", "vel_cmd_world_frame"),
)
BODY_FRAMES = ("odom", "odom_ned", "base_frd")


def topics_of(type_id: str | None) -> tuple[str, ...]:
    """The topics under an object's path, or directly under `carla/` for None."""
    if type_id is None:
        return ROOT_TOPICS
    if type_id in CARLA_KINDS:
        return tuple(CARLA_KINDS[type_id].topics)
    return {"vehicle": VEHICLE_TOPICS, "walker": WALKER_TOPICS}.get(type_id.split(".")[0], ())
