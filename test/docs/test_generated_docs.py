"""The docs' tables come from the code and from a running bridge. REWRITE_DOCS=1 updates them."""

import dataclasses
import math
import os
import re
from pathlib import Path

from rclpy.action import get_action_server_names_and_types_by_node

from carla_air_ros.names import MAP
from carla_air_ros.parameters import AerialParameters, CommonParameters, GroundParameters
from carla_air_ros.rig import kinds, reserved_names
from support.system import System

DOCS = Path(__file__).parents[2] / "docs"
NODES = ("carla_ros_bridge", "airsim_node")


def table(heads, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (heads, ["---"] * len(heads), *rows))


def is_current(page, block, text):
    pattern = re.compile(f"(?<=<!-- generated: {block} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    if os.environ.get("REWRITE_DOCS"):
        (DOCS / page).write_text(pattern.sub(lambda _: text, (DOCS / page).read_text(), count=1))
    assert pattern.search((DOCS / page).read_text())[0] == text


def test_the_topics_page_lists_the_default_graph():
    with System() as system:
        node = system.ros.node
        system.ros.one("/airsim_node/SimpleFlight/odometry")
        system.run(1.0)
        rows, services, actions = [], set(), set()
        for topic, type_name in sorted(system.ros.topics().items()):
            for way, find in (
                ("out", node.get_publishers_info_by_topic),
                ("in", node.get_subscriptions_info_by_topic),
            ):
                ends = [end for end in find(topic) if end.node_name in NODES]
                if ends and "/_" not in topic and (topic, way) != ("/clock", "in"):
                    latched = ", latched" if ends[0].qos_profile.durability.name == "TRANSIENT_LOCAL" else ""
                    qos = ends[0].qos_profile.reliability.name.lower() + latched
                    rows.append((f"`{topic}`", way, type_name.replace("/msg/", "/"), qos))
        for name in NODES:
            offered = node.get_service_names_and_types_by_node(name, "/")
            own = [(n, t) for n, (t,) in offered if not t.startswith(("rcl_interfaces", "type_description"))]
            services |= {(f"`{n}`", t.replace("/srv/", "/")) for n, t in own if "/_" not in n}
            served = get_action_server_names_and_types_by_node(node, name, "/")
            actions |= {(f"`{n}`", t.replace("/action/", "/")) for n, (t,) in served}
    is_current("topics.md", "actions", table(("action", "type"), sorted(actions)))
    is_current("topics.md", "topics", table(("topic", "direction", "type", "QoS"), rows))
    is_current("topics.md", "services", table(("service", "type"), sorted(services)))


def test_the_topics_page_lists_every_sensor_kind():
    def ground(kind):
        topics = [f"`{f'<id>/{name}'.rstrip('/')}` ({type_name})" for name, type_name in kind.topics.items()]
        parent = {"VEHICLE": "a vehicle", "CAMERA": "a camera"}.get(
            kind.parent.name, kind.parent.name.lower()
        )
        parent += "" if kind.works_on_drone else "; not on the drone"
        note = f" `{kind.type_id}` needs CARLA-Air's own `carla` module." if kind.needs_carla_air else ""
        return (f"`{kind.type_id}`", "<br>".join(topics) or "none", parent, kind.description + note)

    def aerial(kind):
        topic = f"{kind.topic}/<name>" if kind.sensor_type else kind.topic
        source = f"`SensorType` {kind.sensor_type}" if kind.sensor_type else "on every drone"
        source += "; on a drone by default" if kind.is_default else ""
        frame = f" The {kind.name} sensor's frame is `<drone>/<name>`." if kind.has_mount else ""
        return (f"`{topic}` ({kind.message_type})", source, kind.description + frame)

    rows = map(ground, kinds.CARLA_KINDS.values())
    is_current("topics.md", "ground sensors", table(("type", "topics", "parent", "content"), rows))
    rows = map(aerial, kinds.AIRSIM_KINDS.values())
    is_current("topics.md", "aerial sensors", table(("topic", "in AirSim's settings", "content"), rows))


def test_the_topics_page_lists_the_reserved_names():
    def row(label, parent):
        topics, frames = reserved_names.topics_of(parent), reserved_names.BODY_FRAMES if parent else (MAP,)
        return (label, *(", ".join(f"`{name}`" for name in sorted(names)) for names in (topics, frames)))

    heads = ("parent", "reserved for sensors that publish on the id itself", "reserved for all CARLA actors")
    rows = (row("none", None), row("a vehicle", "vehicle.*"), row("a walker", "walker.*"))
    is_current("topics.md", "reserved names", table(heads, rows))


def test_the_configuration_page_lists_every_parameter():
    def row(field):
        default = field.default
        shown = ",".join(default) if isinstance(default, tuple) else str(default)
        shown = shown.lower() if isinstance(default, bool) else shown.replace(",", ", ")
        lowest, highest = field.metadata["range"]
        kind = {bool: "boolean", str: "string", tuple: "list", int: "integer", float: "number"}[type(default)]
        if type(default) in (int, float):
            kind += f", at least {lowest}" if highest == math.inf else f" from {lowest} to {highest}"
        return (
            f"`{field.name}`",
            kind,
            shown,
            "yes" * field.metadata["is_dynamic"],
            field.metadata["meaning"],
        )

    common = dataclasses.fields(CommonParameters)
    for block, kind in (
        ("both", CommonParameters),
        ("ground", GroundParameters),
        ("aerial", AerialParameters),
    ):
        fields = [field for field in dataclasses.fields(kind) if block == "both" or field not in common]
        heads = ("parameter", "type", "default", "run time", "meaning")
        is_current("configuration.md", block, table(heads, map(row, fields)))
