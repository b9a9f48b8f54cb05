"""The attributes of a recording's file."""

import importlib.metadata
import os
import platform
from typing import Any
from xml.etree import ElementTree

from carla_air_ros.client import Simulation
from carla_air_ros.labels.schema import Category, drone_id
from carla_air_ros.names import longest_prefix
from carla_air_ros.resources import config_file
from carla_air_ros.rig import kinds
from carla_air_ros.tools.record.reader import FORMAT, VERSION
from carla_air_ros.tools.record.streams import Stream, is_helper


def _versions(server: str) -> dict[str, str]:
    versions = {"server": server, "python": platform.python_version(), "ros": os.getenv("ROS_DISTRO", "")}
    manifest = ElementTree.parse(config_file("").parent / "package.xml")  # a checkout has no other metadata
    versions["carla_air_ros"] = manifest.findtext("version", "")
    return versions | {name: importlib.metadata.version(name) for name in ("h5py", "mcap")}


def agent_of(stream_name: str, agents: dict[str, Any]) -> str | None:
    """The vehicle that a stream belongs to."""
    return longest_prefix(stream_name.partition("/")[2], agents)


def format_attributes(rig: dict[str, Any], streams: list[Stream]) -> dict[str, Any]:
    """What follows from the format, the rig and the streams."""
    bodies = {
        name: {"kind": "car" if entry["type"].startswith("vehicle.") else "walker", "id": entry["actor_id"]}
        for name, entry in rig.items()
        if entry["type"].startswith(("vehicle.", "walker."))
    }
    drones = [name for name, entry in rig.items() if entry["type"] == kinds.DRONE]
    drones += [stream.topic.split("/")[1] for stream in streams if stream.is_drone_odometry]
    bodies |= {name: {"kind": "drone", "id": drone_id(name)} for name in drones}
    recorded = {agent_of(s.name, bodies) for s in streams if s.name.startswith(("sensors/", "dynamics/"))}
    return {
        **{"format": FORMAT, "format_version": VERSION},
        "categories": [category.name.lower() for category in Category],
        "agents": {name: agent for name, agent in bodies.items() if name in recorded},
    }


def attributes_of(simulation: Simulation, streams: list[Stream]) -> dict[str, Any]:
    description = simulation.describe()
    rig = {name: entry for name, entry in description["objects"].items() if not is_helper(entry)}
    return {
        **format_attributes(rig, streams),
        **{"map": description["map"], "weather": description["weather"], "rig": rig},
        "seed": simulation.parameter("seed"),
        "versions": _versions(description["server"]),
    }
