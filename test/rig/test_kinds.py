"""The table of sensor kinds and the reserved names, against what a running bridge offers."""

import json

import pytest

from carla_air_ros.errors import ConfigError
from carla_air_ros.rig import kinds, objects, reserved_names
from support.system import DRONE, System

NODES = ("carla_ros_bridge", "airsim_node")
CAR, WALKER = "vehicle.audi.tt", "walker.pedestrian.0001"


def parse(entry):
    return objects.parse_object(json.dumps(entry), "rig")


def entry(type_id, name, parent=None):
    """An object for a rig, inside its parent if it has one."""
    own = {"type": type_id, "id": name, "spawn_point": {"x": 1, "y": 2, "z": 3}}
    return {**entry(parent, "parent"), "sensors": [own]} if parent else own


def name_of(kind):
    return kind.type_id.replace(".", "_").removeprefix("sensor_camera_")


def is_on_camera(kind):
    return kind.parent is kinds.Parent.CAMERA


@pytest.fixture(scope="module")
def system():
    """A bridge with one sensor of every kind that the installed `carla` module can read."""
    listed = {k.name: {"SensorType": k.sensor_type, "Enabled": True} for k in kinds.AIRSIM_KINDS.values()}
    sensors = {name: section for name, section in listed.items() if section["SensorType"]}
    settings = {"Vehicles": {"SimpleFlight": {"VehicleType": "SimpleFlight", "Sensors": sensors}}}
    with System(settings=settings, start=False) as system:
        library = {blueprint.id for blueprint in system.world.get_blueprint_library()}
        system.kinds = [k for k in kinds.CARLA_KINDS.values() if k.is_pseudo or k.type_id in library]
        # Only a lidar with one channel has the topic `scan`.
        sensors = [
            {"type": k.type_id, "id": name_of(k), **({"channels": 1} if "scan" in k.topics else {})}
            for k in system.kinds
        ]
        on_camera = [sensor for sensor in sensors if is_on_camera(kinds.CARLA_KINDS[sensor["type"]])]
        sensors = [sensor for sensor in sensors if sensor not in on_camera]
        sensors.append({"type": "sensor.camera.rgb", "id": "carrier", "attached_objects": on_camera})
        rig = [{"type": CAR, "id": "car", "sensors": sensors}, {"type": WALKER, "id": "walker"}]
        system.parameters["objects_definition_file"] = system._saved("objects.json", {"objects": rig})
        system.start()
        system.ros.one(f"{DRONE}/odometry")
        system.pause()
        # Some of a car's topics exist only while it waits for an external model.
        assert system.ros.call("/carla/car/external_lockstep", {"data": True}).success
        system.ros.wait(lambda: "/carla/car/external_control" in system.ros.topics())
        yield system


def offered(system, prefix):
    """The type of each topic of the bridge at or under a prefix, by the rest of its name."""
    node, found = system.ros.node, {}
    for topic, type_name in system.ros.topics().items():
        ends = node.get_publishers_info_by_topic(topic) + node.get_subscriptions_info_by_topic(topic)
        if (
            f"{topic}/".startswith(f"{prefix}/")
            and "/_" not in topic
            and any(e.node_name in NODES for e in ends)
        ):
            found[topic[len(prefix) + 1 :]] = type_name.replace("/msg/", "/")
    return found


def test_each_carla_kind_has_exactly_the_topics_of_its_row(system):
    paths = {kind.type_id: "carrier/" * is_on_camera(kind) + name_of(kind) for kind in system.kinds}
    found = {type_id: offered(system, f"/carla/car/{path}") for type_id, path in paths.items()}
    assert found == {kind.type_id: kind.topics for kind in system.kinds}


def test_each_airsim_kind_has_the_topic_of_its_row(system):
    for kind in kinds.AIRSIM_KINDS.values():
        name = kind.name if kind.sensor_type else ""
        assert offered(system, f"{DRONE}/{kind.topic}") == {name: kind.message_type}
    assert set(reserved_names.DRONE_COMMANDS) <= offered(system, DRONE).keys()


@pytest.mark.parametrize("parent, prefix", [(None, "/carla"), (CAR, "/carla/car"), (WALKER, "/carla/walker")])
def test_the_reserved_names_are_exactly_the_bridges_own_topics(system, parent, prefix):
    children = {"car", "walker", "carrier", *map(name_of, system.kinds)}
    own = {topic for topic in offered(system, prefix) if topic.split("/")[0] not in children}
    unreserved = {
        None: (
            *reserved_names.SCENE_TOPICS,
            *reserved_names.OCCUPANCY_TOPICS,
            reserved_names.WEATHER_TOPIC,
            reserved_names.FAULT_TOPIC,
            reserved_names.BACKGROUND_TOPIC,
            reserved_names.ROUTE_TOPIC,
            reserved_names.LIGHTS_TOPIC,
        ),
        CAR: (*reserved_names.LOCKSTEP_TOPICS, reserved_names.DESCRIPTION_TOPIC),
    }
    reserved = set(reserved_names.topics_of(parent))
    assert reserved | set(unreserved.get(parent, ())) == own
    for name in reserved:
        with pytest.raises(ConfigError, match="one of the bridge's own topics"):
            parse(entry("sensor.other.gnss", name, parent))


@pytest.mark.parametrize(
    "type_id, name, parent",
    [
        (CAR, "background_control", None),
        ("sensor.camera.rgb", "external_state", CAR),
        ("sensor.other.gnss", "external_state", WALKER),
        ("sensor.other.gnss", "external_lockstep", CAR),  # that is a service
        ("sensor.other.gnss", "describe", None),
        ("sensor.other.gnss", "external_start", CAR),  # the release took it; external lockstep is refused
    ],
)
def test_a_name_that_clashes_with_nothing_stays_free(type_id, name, parent):
    assert name in {spec.name for spec in parse(entry(type_id, name, parent)).walk()}


@pytest.mark.parametrize(
    "type_id, name, parent, cause",
    [
        ("sensor.other.gnss", "camera_info", "sensor.camera.rgb", "the bridge's own topics"),
        ("sensor.camera.rgb", "image", "sensor.camera.rgb", "the bridge's own topics"),
        ("sensor.camera.rgb", "odom", CAR, "topics or frames"),
        ("sensor.other.lane_invasion", "lanes", WALKER, "must be attached to a vehicle"),
        ("sensor.pseudo.labels", "labels", CAR, "must be attached to a camera"),
        ("sensor.pseudo.labels", "labels", "sensor.camera.rgb.wide_angle_lens", "not to a wide-angle"),
        (kinds.CONTROL, "control", kinds.DRONE, "cannot be mounted on the drone"),
        (CAR, "trailer", CAR, "cannot be attached"),
        ("sensor.other.gnss", "gnss", "sensor.pseudo.objects", "nothing can be attached"),
    ],
)
def test_an_object_that_does_not_fit_its_parent_is_refused(type_id, name, parent, cause):
    with pytest.raises(ConfigError, match=cause):
        parse(entry(type_id, name, parent))
