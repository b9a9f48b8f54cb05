"""The rviz2 layout for a survey. Topic names are relative, so that the layout follows rviz2's namespace."""

import itertools
import json
from typing import Any

import yaml

from carla_air_ros.rig.reserved_names import DESCRIPTION_TOPIC
from carla_air_ros.tools.rviz.survey import CAR_LABELS, DRONE_LABELS, Survey
from carla_air_ros.tools.rviz.views import views
from carla_air_ros.tools.rviz.window_state import HEIGHT_PX, WIDTH_PX, window_state
from carla_air_ros.tools.vehicle_graph import DEFAULT_GOAL_TOPIC, Vehicle
from carla_air_ros.tools.view.readers import ACTORS, TOWN, TRAFFIC_LIGHTS

Entry = dict[str, Any]
_PLUGINS = "rviz_default_plugins/"
_PANELS = ("Displays", "Views", "Tool Properties")
_SCENE = {
    "Town": TOWN,
    "Other vehicles and walkers": ACTORS,
    "Traffic lights": TRAFFIC_LIGHTS,
    "Names of cars": CAR_LABELS,
    "Names of drones": DRONE_LABELS,
}
_POINT_COLOURS = ("0; 230; 255", "255; 120; 255", "255; 240; 0")  # which the town and its cars lack
_CAR_COLOUR, _DRONE_COLOUR = "40; 255; 90", "255; 115; 0"


def _topic(name: str, is_latched: bool = False, is_best_effort: bool = False) -> Entry:
    """A depth of 1 lets a slow rviz2 skip to the newest message."""
    return {
        "Value": name,
        "Depth": 1,
        "History Policy": "Keep Last",
        "Reliability Policy": "Best Effort" if is_best_effort else "Reliable",
        "Durability Policy": "Transient Local" if is_latched else "Volatile",
    }


def _display(kind: str, name: str, is_on: bool = True, /, **properties: Any) -> Entry:
    return {"Class": _PLUGINS + kind, "Name": name, "Enabled": is_on, "Value": is_on, **properties}


def _group(name: str, displays: list[Entry]) -> Entry:
    return {"Class": "rviz_common/Group", "Name": name, "Enabled": True, "Displays": displays}


def _sensor_kind(survey: Survey, topic: str) -> tuple[str, int] | None:
    """A topic's display, and its rank among a vehicle's cameras or its range sensors. Only 0 is shown."""
    kind, (sensor, _, last) = survey.topics[topic].rpartition("/")[2], topic.rpartition("/")
    if kind == "Image":
        type_id = survey.sensor_types.get(sensor, "")
        if type_id.endswith("optical_flow"):  # rviz2 cannot show two floats per pixel
            return None
        return kind, int(not (last == "Scene" or type_id.startswith("sensor.camera.rgb")))
    if kind == "PointCloud2":
        type_id = survey.sensor_types.get(topic, "")
        if survey.sensor_types.get(sensor, "").endswith("dvs"):  # its events are pixels
            return None
        is_lidar = type_id == "sensor.lidar.ray_cast" or not topic.startswith("carla/")
        return kind, int(not is_lidar or f"{topic}/scan" in survey.topics)
    return {"LaserScan": (kind, 0), "Range": (kind, 1), "Odometry": (kind, 1)}.get(kind)


def _sensor_displays(survey: Survey, topics: list[str], colour: str, shows_camera: bool) -> list[Entry]:
    """A display for each sensor. A sensor runs while it is shown, so most displays start switched off."""
    displays, wanted = [], {"points", *(["camera"] if shows_camera else [])}
    for topic in topics:
        if found := _sensor_kind(survey, topic):
            kind, rank = found
            role = "camera" if kind == "Image" else "points"
            is_on = rank == 0 and role in wanted
            wanted -= {role} if is_on else set()
            properties: Entry = {"Topic": _topic(topic, is_best_effort=topic in survey.best_effort_topics)}
            if kind in ("PointCloud2", "LaserScan"):
                # Without a decay time, the last cloud stays until the next one, however slow rviz2 is.
                properties |= {
                    "Style": "Points",
                    "Size (Pixels)": 2 if kind == "PointCloud2" else 4,
                    "Decay Time": 0,
                }
                properties |= {
                    "Position Transformer": "XYZ",
                    "Color Transformer": "FlatColor",
                    "Color": colour,
                }
            elif kind == "Odometry":
                properties |= {"Position Tolerance": 1, "Covariance": {"Value": False}}
            # An image's window has the display's name, which must therefore be unique.
            name = topic.partition("/")[2].removesuffix("/image")
            displays.append(_display(kind, name, is_on, **properties))
    return displays


def _vehicle_displays(vehicle: Vehicle) -> list[Entry]:
    description = _topic(f"{vehicle.prefix}/{DESCRIPTION_TOPIC}", is_latched=True)
    line: Entry = {"Line Style": "Billboards", "Line Width": 0.5, "Offset": {"X": 0, "Y": 0, "Z": 0.2}}
    if vehicle.is_drone:  # the band must not hide the drone
        line |= {"Alpha": 0.6, "Offset": {"X": 0, "Y": 0, "Z": -1.0}}
    source: Entry = {"Description Source": "Topic", "Description Topic": description}
    colour = _DRONE_COLOUR if vehicle.is_drone else _CAR_COLOUR
    return [
        _display("RobotModel", "Model", **source),
        _display(
            "Path",
            "Route",
            Topic=_topic(f"{vehicle.prefix}/waypoints", is_latched=True),
            Color=colour,
            **line,
        ),
    ]


def goal_vehicles(survey: Survey) -> tuple[Vehicle | None, Vehicle | None]:
    """The car and the drone that the two goal tools send."""
    car, drone = (next((v for v in survey.vehicles if v.is_drone is kind), None) for kind in (False, True))
    return car, drone


def _displays(survey: Survey) -> list[Entry]:
    scene = [
        _display("MarkerArray", name, Topic=_topic(topic, is_latched=name == "Town"))
        for name, topic in _SCENE.items()
        if topic in survey.topics
    ]
    groups, colours, left = [_group("Scene", scene)], itertools.cycle(_POINT_COLOURS), sorted(survey.topics)
    for vehicle in survey.vehicles:
        # CARLA's sensors on a drone are under carla/.
        own = [topic for topic in left if topic.partition("/")[2].startswith(f"{vehicle.name}/")]
        left = [topic for topic in left if topic not in own]
        sensors = _sensor_displays(survey, own, next(colours), vehicle in goal_vehicles(survey))
        groups.append(_group(vehicle.name, [*_vehicle_displays(vehicle), *sensors]))
    if others := _sensor_displays(survey, left, next(colours), shows_camera=None in goal_vehicles(survey)):
        groups.append(_group("Other sensors", others))
    return [*groups, _display("TF", "TF", False, **{"Show Names": False, "Show Arrows": False})]


def _tools(survey: Survey) -> list[Entry]:
    _, drone = goal_vehicles(survey)
    topics = {"SetInitialPose": "initialpose", "SetGoal": DEFAULT_GOAL_TOPIC}
    topics |= {"PublishPoint": drone.point_topic} if drone else {}
    return [
        *({"Class": _PLUGINS + name} for name in ("MoveCamera", "Select", "FocusCamera", "Measure")),
        *({"Class": _PLUGINS + name, "Topic": _topic(topic)} for name, topic in topics.items()),
    ]


def layout_yaml(survey: Survey) -> str:
    displays = _displays(survey)
    images = {
        display["Name"]: display["Enabled"]
        for group in displays
        for display in group.get("Displays", ())
        if display["Class"] == _PLUGINS + "Image"
    }
    panels: list[Entry] = [{"Class": f"rviz_common/{name}", "Name": name} for name in _PANELS]
    panels[0] |= {"Help Height": 0, "Tree Height": HEIGHT_PX, "Property Tree Widget": {"Splitter Ratio": 0.7}}
    layout = {
        "Panels": panels,
        "Visualization Manager": {
            "Class": "",
            "Name": "root",
            "Enabled": True,
            "Global Options": {
                "Fixed Frame": survey.map_frame,
                "Background Color": "110; 150; 190",
                "Frame Rate": 30,
            },
            "Displays": displays,
            "Tools": _tools(survey),
            "Transformation": {"Current": {"Class": _PLUGINS + "TF"}},
            "Views": views(survey),
        },
        "Window Geometry": {
            "Width": WIDTH_PX,
            "Height": HEIGHT_PX,
            "QMainWindow State": window_state(images, _PANELS),
        },
    }
    # yaml-cpp resolves aliases, but a person who edits the file would change both places at once.
    return yaml.safe_dump(json.loads(json.dumps(layout)), sort_keys=False)
