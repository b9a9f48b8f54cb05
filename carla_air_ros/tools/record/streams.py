"""Which topics are recorded, and how each of them keeps time."""

import functools
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from rclpy.qos import DurabilityPolicy
from rclpy.serialization import deserialize_message

from carla_air_ros.client import (
    ATTACH_S,
    DISCOVERY_S,
    TIMEOUT_S,
    UNDISCOVERED_NODE,
    ClientNode,
    Simulation,
    required_type,
)
from carla_air_ros.errors import ConfigError
from carla_air_ros.rig import kinds, reserved_names
from carla_air_ros.rig.kinds import Timing

CLOCK, STATUS, OBJECTS, MARKERS = "clock", "carla/status", "carla/objects", "carla/markers"
LIGHTS, TF, TF_STATIC = "carla/traffic_lights", "tf", "tf_static"
PARKED = f"{MARKERS}/parked"
ORIGIN = "airsim_node/origin_geo_point"
LONGEST_DELAY_NS = 10**9  # of a late sample
# By this attribute a recorder knows its own and other recorders' cameras for labels. Any id may be a rig's.
HELPER_MARK = {"ros_name": "record_label_helper"}
ROUNDING = 1.001
_BRIDGE = "(?:carla|airsim_node)"
_CONTEXT = (
    f"{CLOCK}|{TF}|{TF_STATIC}|{STATUS}|{OBJECTS}|{MARKERS}|{PARKED}|{LIGHTS}/.*|carla/world_info"
    f"|{ORIGIN}|airsim_node/time_reference|airsim_node/wind"
)
COMMANDS = f"{_BRIDGE}/.+/(?:{'|'.join((*reserved_names.VEHICLE_COMMANDS, *reserved_names.DRONE_COMMANDS))})"
_MODEL_OUTPUTS = "carla/.+/external_outputs"  # an external model's, and not the bridge's
# They follow from what is recorded anyway.
_LEFT_OUT = (
    *("CompressedImage", "ObjectArray", "MarkerArray", "CarlaActorList", "String"),
    *("DroneState", "OccupancyGrid", "Detection2DArray", "Detection3DArray"),
)
_AIRSIM_KINDS_BY_TOPIC = {kind.topic: kind for kind in kinds.AIRSIM_KINDS.values()}


@dataclass(eq=False)
class Stream:
    """A recorded topic, and when its messages are expected."""

    topic: str
    type_name: str
    name: str  # its group in HDF5, or its topic if it has none
    timing: Timing
    period_s: float = 0.0  # 0 is every tick
    is_colour: bool = False  # whether its pixels are light, and not codes
    is_context: bool = False  # whether it is read only to make labels
    is_encoded: bool = False  # whether its images come as CompressedImage, as they do from some bags

    @property
    def kind(self) -> str:
        return self.type_name.rsplit("/", 1)[1]

    @property
    def is_periodic(self) -> bool:
        return self.timing in (Timing.PROMPT, Timing.LATE, Timing.FAST)

    @property
    def has_group(self) -> bool:
        return self.name != self.topic

    @property
    def is_odometry(self) -> bool:
        """Whether it gives a vehicle's true pose in `map`."""
        return self.kind == "Odometry" and self.topic.endswith("/odometry")

    @property
    def is_drone_odometry(self) -> bool:
        return self.is_odometry and self.topic.startswith("airsim_node/")

    def is_slow(self, step_s: float) -> bool:
        """Whether some ticks have no sample of it."""
        return self.is_periodic and self.period_s > step_s * ROUNDING

    def decode(self, raw: bytes) -> Any:
        return deserialize_message(raw, required_type(self.type_name))


def _image_period_s(node: ClientNode) -> float:
    request = {"names": ["update_airsim_img_response_every_n_sec"]}
    values = node.call("airsim_node/get_parameters", "rcl_interfaces/srv/GetParameters", request).values
    return max((value.double_value or value.integer_value for value in values), default=0.0)


def image_topic_of(topic: str) -> str:
    """The image topic of a CARLA camera, from that topic or from its `camera_info`."""
    return re.sub("/camera_info$", "/image", topic)


def is_helper(described: dict[str, Any]) -> bool:
    return HELPER_MARK.items() <= described["attributes"].items()


def is_chosen(topic: str, sensors: str | None) -> bool:
    return sensors is None or re.fullmatch(f"(?:{sensors})(/.*)?", topic) is not None


def _sensor_of(topic: str, objects: dict[str, Any]) -> dict[str, Any]:
    path = topic.removeprefix("carla/")
    return objects.get(path) or objects.get(path.rpartition("/")[0]) or {"type": "", "attributes": {}}


def _ground_timing(topic: str, objects: dict[str, Any]) -> tuple[Timing, float]:
    sensor = _sensor_of(topic, objects)
    kind = kinds.CARLA_KINDS.get(sensor["type"])
    if kind and kind.timing is not Timing.PROMPT:
        return kind.timing, 0.0
    period_s = float(sensor["attributes"].get("sensor_tick", 0))
    if sweeps_hz := float(sensor["attributes"].get("rotation_frequency", 0)):
        period_s += 1 / sweeps_hz
    return Timing.PROMPT, period_s


def _air_timing(topic: str, type_name: str, image_period_s: Callable[[], float]) -> tuple[Timing, float]:
    if type_name.endswith(("Image", "CameraInfo")):
        return Timing.PROMPT, image_period_s()
    kind = _AIRSIM_KINDS_BY_TOPIC.get([*topic.split("/"), ""][2])  # airsim_node/<drone>/<topic>
    return (kind.timing, kind.max_silence_s) if kind else (Timing.PROMPT, 0.0)


def _name(topic: str, type_name: str, is_command: bool) -> str:
    if re.fullmatch(_CONTEXT, topic) or type_name.endswith(("CameraInfo", "VehicleInfo", "List")):
        return topic
    group = "sensors"
    if is_command or type_name.endswith("VehicleStatus"):
        group = "controls"
    elif type_name.endswith(("Odometry", "Float32", "JointState")):
        group = "dynamics"
    return f"{group}/{topic.split('/', 1)[1].removesuffix('/image')}"


def _has_unnamed_publisher(node: ClientNode) -> bool:
    topics = map(node.node.resolve_topic_name, node.topics(f"{_BRIDGE}/.*"))
    offers = (offer for topic in topics for offer in node.node.get_publishers_info_by_topic(topic))
    return any(offer.node_name == UNDISCOVERED_NODE for offer in offers)


def _quiet_s(topics: dict[str, str]) -> float:
    """How long to wait for a further topic. It is longer while a car's external model is undiscovered."""
    asked = (topic.removesuffix("control") for topic in topics if topic.endswith("/external_control"))
    return DISCOVERY_S if all(f"{stem}state" in topics for stem in asked) else ATTACH_S


def _settled_topics(node: ClientNode, objects: dict[str, Any], drones: list[str]) -> dict[str, str]:
    """The bridge's topics and their types, once discovery is over.

    Discovery has no end that one could wait for, so it counts as over when nothing new has come.
    """
    sensors = [
        f"carla/{path}(/.*)?" for path, entry in objects.items() if entry["type"].startswith("sensor.")
    ]
    # An aerial node in a process of its own can be discovered much later than the ground node.
    for topic in (CLOCK, STATUS, TF, PARKED, *(f"airsim_node/{drone}/odometry" for drone in drones)):
        node.wait(functools.partial(node.topics, topic), f"the topic {topic}")
    node.spin_until(lambda: all(map(node.topics, sensors)), ATTACH_S)  # other clients' may have no topics
    found: dict[str, str] = {}
    while node.spin_until(lambda: node.topics().keys() - found.keys(), _quiet_s(found)):
        found.update(node.topics())
    node.spin_until(lambda: not _has_unnamed_publisher(node), TIMEOUT_S)
    return node.topics(f"{_CONTEXT}|{_BRIDGE}/.*")


class StreamTable:
    """The streams of a recording, by their names. A live bridge and a bag give the same names."""

    def __init__(self, objects: dict[str, Any], image_period_s: Callable[[], float]) -> None:
        self.streams: dict[str, Stream] = {}
        self._objects, self._image_period_s = objects, image_period_s

    def _timing(self, topic: str, type_name: str) -> tuple[Timing, float]:
        if topic in (TF, ORIGIN):  # the origin has no stamp by which to tell its tick
            return Timing.EVENT, 0.0
        if re.fullmatch(_MODEL_OUTPUTS, topic):
            return Timing.LATE, 0.0
        if topic.startswith("airsim_node/"):
            return _air_timing(topic, type_name, self._image_period_s)
        return _ground_timing(topic, self._objects)

    def add(
        self, topic: str, type_name: str, timing: Timing | None = None, is_context: bool = False
    ) -> Stream:
        """Add a topic. Its timing follows from its name, unless it is latched or a command."""
        timing, period_s = (timing, 0.0) if timing else self._timing(topic, type_name)
        name = topic if is_context else _name(topic, type_name, timing is Timing.COMMAND)
        if name in self.streams:  # a riding sensor with the name of one of AirSim's
            name = f"{name}_{topic.split('/')[0]}"
        is_colour = _sensor_of(topic, self._objects)["type"].startswith("sensor.camera.rgb") or bool(
            re.fullmatch("airsim_node/.+/Scene", topic)
        )
        self.streams[name] = Stream(topic, type_name, name, timing, period_s, is_colour, is_context)
        return self.streams[name]


def discover(simulation: Simulation, sensors: str | None, label_topics: Collection[str] = ()) -> list[Stream]:
    """The streams to record.

    `sensors` is a pattern of the sensors' topics, or None for all. The rest is always recorded.
    The images of `label_topics` are read even if they are not among these.
    """
    node, ros_node = simulation.node, simulation.node.node
    topics = _settled_topics(node, simulation.describe()["objects"], simulation.drone_names())
    objects = simulation.describe()["objects"]  # another recorder may have spawned its helpers meanwhile
    table = StreamTable(objects, functools.partial(_image_period_s, node))
    for topic, type_name in topics.items():
        offers = ros_node.get_publishers_info_by_topic(ros_node.resolve_topic_name(topic))
        if not re.fullmatch(f"{_CONTEXT}|{_MODEL_OUTPUTS}", topic) and (
            type_name.endswith(_LEFT_OUT)
            or (type_name.endswith("Image") and re.fullmatch("carla/.+/mask", topic))
            or not any(offer.node_name in ("carla_ros_bridge", "airsim_node") for offer in offers)
        ):
            continue
        is_sensor = _name(topic, type_name, False).startswith("sensors/") or type_name.endswith("CameraInfo")
        if not is_sensor or (is_chosen(topic, sensors) and not is_helper(_sensor_of(topic, objects))):
            durabilities = [offer.qos_profile.durability for offer in offers]
            table.add(
                topic, type_name, Timing.STATE if DurabilityPolicy.TRANSIENT_LOCAL in durabilities else None
            )
        elif image_topic_of(topic) in label_topics:
            table.add(topic, type_name, is_context=True)
    if sensors is not None and not any(name.startswith("sensors/") for name in table.streams):
        raise ConfigError(f"no sensor's topic matches '{sensors}'. They begin with carla/ or airsim_node/.")
    prefix = ros_node.get_namespace().rstrip("/") + "/"
    for name, types in sorted(ros_node.get_topic_names_and_types()):
        if re.fullmatch(f"{prefix}{COMMANDS}", name):
            table.add(name.removeprefix(prefix), types[0], Timing.COMMAND)
    return list(table.streams.values())
