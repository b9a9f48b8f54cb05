"""Finds, spawns and destroys the sensors of a vehicle, or of the world."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rclpy.qos import DurabilityPolicy

from carla_air_ros import frames
from carla_air_ros.client.arguments import check_pose
from carla_air_ros.client.control import BridgeControl
from carla_air_ros.client.interrupts import deferred_interrupts
from carla_air_ros.client.lease import Spawned
from carla_air_ros.client.node import AERIAL_NODE, DISCOVERY_S, EXIT_TIMEOUT_S, of_bridge
from carla_air_ros.client.sensor import Schedule, Sensor
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.link.lease import Command
from carla_air_ros.names import longest_prefix, suggestion
from carla_air_ros.rig import kinds
from carla_air_ros.ros.fields import find_type

# Other forms of a sensor's sample, and what belongs to external dynamics. They are read only when named.
_EXTRA_TOPICS = re.compile(r".*/(compressed|scan)|external_(control|start)")
_SPAWN = ("carla/spawn_object", "carla_msgs/srv/SpawnObject")
_EVENT_TYPES = {kind.type_id for kind in kinds.CARLA_KINDS.values() if kind.timing is kinds.Timing.EVENT}
_AERIAL_EVENTS = {kind.topic for kind in kinds.AIRSIM_KINDS.values() if kind.timing is kinds.Timing.EVENT}
_TYPES_WITH_GAPS = ("sensor.other.imu", "sensor.other.radar")  # after a teleport, and at their start


def mount(x: float = 0.0, y: float = 0.0, z: float = 0.0, pitch_down_deg: float = 0.0) -> Pose:
    """A sensor's pose on its vehicle: metres forward, left and up, and how far it looks down."""
    return Pose((x, y, z), frames.quaternion_from_rpy(0.0, math.radians(pitch_down_deg), 0.0))


def unknown_name(owner: str, kind: str, name: object, known: Sequence[str]) -> ConfigError:
    """The error for a wrong name. It suggests the nearest known name, or else lists them."""
    listed = ", ".join(known[:40]) + ", ..." * (len(known) > 40)
    hint = suggestion(str(name), known) or (f"; it has {listed}" if known else "")
    return ConfigError(f"{owner} has no {kind} {name!r}{hint}")


def spawn_object(
    bridge: BridgeControl,
    type_id: str,
    spawned: Spawned,
    pose: Pose | None,
    parent_id: int,
    attributes: dict[str, object],
) -> int:
    """Spawn a body or a sensor, to be destroyed when the connection ends, and return its id."""
    name = spawned.name
    request = {
        "type": type_id,
        "id": name,
        "attributes": [{"key": key, "value": str(value)} for key, value in attributes.items()],
        "transform": pose or Pose(),
        "random_pose": pose is None,
        "attach_to": parent_id,
    }
    bridge._lease.send(Command.ASK)  # which run of the bridge the id will belong to
    lease, was_answered = bridge._lease, False

    def abandon() -> None:
        if bridge.node.spin_until(answer.done, EXIT_TIMEOUT_S) and (object_id := answer.result().id) >= 0:
            if not was_answered:
                lease.spawned[object_id] = spawned
            if lease.spawned.get(object_id) is spawned:
                lease.abandon(object_id, EXIT_TIMEOUT_S)

    with deferred_interrupts():
        answer = bridge.node.call_async(*_SPAWN, request)
        bridge.on_exit(abandon)  # before the answer, since Ctrl+C may come meanwhile
    object_id = bridge.node.await_answer(_SPAWN[0], answer).id
    if object_id < 0:
        raise ConfigError(f"could not spawn '{name}': {answer.result().error_string}")
    lease.spawned[object_id] = spawned
    was_answered = True
    lease.report_objects()
    return object_id


class SensorOwner:
    """What sensors are mounted on: a car, a drone, another sensor, or the world itself."""

    def __init__(self, bridge: BridgeControl, name: str = "") -> None:
        self.name, self._bridge = name, bridge
        self._sensors: dict[str, Sensor] = {}
        self._owners: dict[str, SensorOwner] = {}  # the sensors here that carry sensors, by their names
        self._keeps_all_on = False
        self._unenabled: list[Sensor] | None = None  # found since the last step; None before the first search

    @property
    def actor_id(self) -> int:
        """CARLA's id of the actor, or 0 for the world."""
        return self._bridge.describe()["objects"][self.name]["actor_id"] if self.name else 0

    def on_sensor(self, name: str) -> "SensorOwner":
        """One of the CARLA sensors here, as the owner of sensors that are attached to that sensor."""
        own = self._sensor_prefix("").removeprefix("carla/")
        described = self._bridge.describe()["objects"]
        names = [
            p.removeprefix(own)
            for p, item in described.items()
            if p.startswith(own) and item["type"].startswith("sensor.")
        ]
        if name not in names:
            raise unknown_name(self.name or "the world", "CARLA sensor", name, names)
        return self._owners.setdefault(name, SensorOwner(self._bridge, own + name))

    @property
    def _added_ids(self) -> dict[str, int]:
        """The ids of the sensors that this client has spawned here, by their names."""
        spawned = self._bridge._lease.spawned.items()
        return {each.name: object_id for object_id, each in spawned if each.sensor_owner == self.name}

    def _sensor_prefix(self, name: str) -> str:
        return f"carla/{self.name}/{name}" if self.name else f"carla/{name}"

    def _sensor_prefixes(self, described: Iterable[str]) -> list[str]:
        """Those of all sensors that are known here. `describe` lacks the pseudo sensors."""
        paths = (f"carla/{path}" for path in described if path != self.name)
        return [*paths, *map(self._sensor_prefix, self._added_ids)]

    def _topic_finder(self, name: str) -> Callable[[], list[str]]:
        """A function that lists the topics which one CARLA sensor has now."""
        prefix = self._sensor_prefix(name)
        prefixes = [prefix, *self._sensor_prefixes(self._bridge.describe()["objects"])]
        pattern, node = f"{re.escape(prefix)}(/.*)?", self._bridge.node
        return lambda: [topic for topic in node.topics(pattern) if longest_prefix(topic, prefixes) == prefix]

    def _search(self) -> None:
        """Add the topics that the bridge publishes under this owner's name."""
        node, description = self._bridge.node, self._bridge.describe()
        described = description["objects"]
        prefix = f"(?:carla|{AERIAL_NODE})/{self.name}/" if self.name else "carla/"
        if self._unenabled is None:
            self._unenabled = []
            expected = [f"carla/{path}(/.*)?" for path in described if path.startswith(f"{self.name}/")]
            # Not for long: another client's sensor may have no topic.
            node.spin_until(lambda: all(map(node.topics, expected)), 3 * DISCOVERY_S)
        vehicles = {path for path, item in described.items() if not item["type"].startswith("sensor.")}
        vehicles.update(description.get("further_drones", ()))
        prefixes = self._sensor_prefixes(described)
        for topic, type_name in node.topics(f"{prefix}[^_].*").items():
            below = re.sub(f"^{prefix}", "", topic)
            name = below.removesuffix("/image") if type_name.endswith("Image") else below
            own_prefix = longest_prefix(topic, prefixes) or topic.removesuffix(below) + below.split("/")[0]
            is_of_vehicle = not self.name and longest_prefix(name, vehicles) is not None
            if name in self._sensors or is_of_vehicle or find_type(type_name) is None:
                continue
            full_name = f"{node.node.get_namespace().rstrip('/')}/{topic}"
            for publisher in of_bridge(node.node.get_publishers_info_by_topic(full_name))[:1]:
                if publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL:
                    schedule = Schedule(math.inf, is_latched=True)
                elif type_name.endswith("CameraInfo"):  # it does not depend on the tick
                    schedule = Schedule(math.inf)
                elif topic.startswith(AERIAL_NODE):
                    schedule = self._aerial_schedule(name, type_name)
                else:
                    path = own_prefix.removeprefix("carla/")
                    if own_prefix != topic and path not in described:
                        path = path.rpartition("/")[0]  # labels come with their camera's images
                    schedule = self._ground_schedule(described.get(path, {}))
                self._sensors[name] = Sensor(self._bridge, name, own_prefix, topic, type_name, schedule)
                if not (schedule.is_latched or _EXTRA_TOPICS.fullmatch(name)):
                    self._unenabled.append(self._sensors[name])

    def _ground_schedule(self, described: dict[str, Any]) -> Schedule:
        attributes = described.get("attributes", {})
        sweep_s = 1 / float(attributes.get("rotation_frequency") or math.inf)
        # A cloud has the stamp of its sweep's first tick.
        oldest_s = self._waiting_s(max(float(attributes.get("sensor_tick", 0)), sweep_s))
        oldest_s += self._waiting_s(sweep_s)
        type_id = described.get("type")
        return Schedule(oldest_s, is_event=type_id in _EVENT_TYPES, has_gaps=type_id in _TYPES_WITH_GAPS)

    def _aerial_schedule(self, name: str, type_name: str) -> Schedule:
        if type_name.endswith("Image"):
            period_s = self._bridge.parameter("update_airsim_img_response_every_n_sec", AERIAL_NODE)
            return Schedule(self._waiting_s(float(period_s)))
        # AirSim's other sensors keep rates of their own.
        return Schedule(
            0.0 if type_name.endswith("Odometry") else math.inf, is_event=name.split("/")[0] in _AERIAL_EVENTS
        )

    def _waiting_s(self, period_s: float) -> float:
        """The longest time from one sample's tick to the tick before the next sample's."""
        step_s = self._bridge.step_s
        ticks = math.ceil(period_s / step_s - 1e-3) if step_s else 1
        return (ticks - 0.75) * step_s if ticks > 1 else 0.0

    def _keep_on(self, names: Iterable[str] | None) -> None:
        """Switch these sensors on now or, for None, all of them before each step."""
        self._keeps_all_on |= names is None
        for name in [names] if isinstance(names, str) else names or ():
            self.sensor(name).enable()

    def _enable_sensors(self) -> bool:
        if not self._keeps_all_on:
            return False
        if self._unenabled is None:
            self._search()
        new, self._unenabled = [sensor for sensor in self._unenabled or () if not sensor._is_unwanted], []
        for sensor in new:
            sensor.enable()
        return bool(new)

    def _on_reset(self, keep_spawned: bool) -> None:
        for owner in self._owners.values():
            owner._on_reset(keep_spawned)
        for name in [] if keep_spawned else self._added_ids:
            self._drop(name)
        for sensor in self._sensors.values():
            sensor._on_reset()

    def _forget(self, name: str = "") -> None:
        """Drop the topics of one destroyed sensor, or of all."""
        for key in [
            key for key in self._sensors if not name or self._sensors[key].prefix == self._sensor_prefix(name)
        ]:
            (sensor := self._sensors.pop(key)).disable()
            self._bridge._lease.required_paths.discard(sensor.prefix.removeprefix("carla/"))

    def sensor_names(self) -> list[str]:
        """The names that `read` takes."""
        self._search()
        return sorted(self._sensors)

    def _known(self, name: str) -> Sensor | None:
        """`front_center` stands for `front_center/Scene`, and `imu` for the only `imu/NAME`."""
        if found := self._sensors.get(name) or self._sensors.get(f"{name}/Scene"):
            return found
        below = [key for key in self._sensors if key.rpartition("/")[0] == name]
        return self._sensors[below[0]] if len(below) == 1 else None

    def _find(self, name: str, timeout_s: float) -> Sensor | None:
        def search() -> Sensor | None:
            self._search()
            return self._known(name)

        return self._known(name) or self._bridge.node.spin_until(search, timeout_s)

    def sensor(self, name: str) -> Sensor:
        if (found := self._find(name, DISCOVERY_S)) is None:
            names = {*self._sensors, *(key.removesuffix("/Scene") for key in self._sensors)}
            raise unknown_name(self.name or "the world", "sensor", name, sorted(names))
        return found

    def read(self, sensor: str) -> Any:
        """A sensor's sample of the last tick or, in a playing world, its newest.

        An image or a cloud is a numpy array, `objects` is `Objects`, a speed is a float, and any other
        sample is the ROS message. An event sensor gives a list of the samples since the last read. A slow
        sensor gives its newest sample, or None before its first. If no step was made since the sensor came
        on, or since a reset, then a paused world is stepped until there is a sample. During a dropout or
        a delay, it is the newest sample that has passed, or None.
        """
        return self.sensor(sensor).read()

    def add_sensor(self, type_id: str, name: str, pose: Pose | None = None, **attributes: object) -> Sensor:
        """Spawn a CARLA sensor or pseudo sensor here, for as long as this or another client needs it."""
        bridge, kind = self._bridge, kinds.CARLA_KINDS.get(type_id)
        if pose is not None:
            check_pose("add_sensor", pose)
        if type_id.startswith(kinds.BODY_PREFIXES) or (
            kind and (not kind.topics or type_id == kinds.CONTROL)
        ):
            raise ConfigError(f"'{type_id}' publishes nothing, so it cannot be added as a sensor")
        spawn_object(bridge, type_id, Spawned(name, self.name), pose or Pose(), self.actor_id, attributes)
        return self._await_sensor(name)

    def _await_sensor(self, name: str) -> Sensor:
        """Of a sensor that has no topic of its own name, any topic will do."""

        find_topics = self._topic_finder(name)

        def search() -> Sensor | None:
            self._search()
            topics = find_topics()
            return next((s for _, s in sorted(self._sensors.items()) if s.topic in topics), None)

        return self._bridge.node.wait(search, f"the topic {self._sensor_prefix(name)}")

    def require_sensor(
        self, type_id: str, name: str, pose: Pose | None = None, **attributes: object
    ) -> Sensor:
        """The sensor of this name as it is, or else a new one, as from `add_sensor`.

        If the bridge watches this client, the sensor outlasts another client that has spawned it.
        """
        lease, path = self._bridge._lease, self._sensor_prefix(name).removeprefix("carla/")
        lease.required_paths.add(path)
        try:
            lease.report_objects()
            if not self._topic_finder(name)():
                return self.add_sensor(type_id, name, pose, **attributes)
        except (BridgeError, ConfigError) as error:
            if "duplicate id" not in str(error):  # else its topic was not discovered yet
                lease.required_paths.discard(path)
                raise
        return self._await_sensor(name)

    def remove_sensor(self, name: str) -> None:
        """Destroy a sensor that `add_sensor` or `require_sensor` has spawned."""
        self._bridge._lease.send(Command.ASK)  # after a restart of the bridge, the id is another object's
        if name not in self._added_ids:
            raise unknown_name(self.name or "the world", "added sensor", name, sorted(self._added_ids))
        object_id = self._added_ids[name]
        self._bridge.node.call("carla/destroy_object", "carla_msgs/srv/DestroyObject", {"id": object_id})
        del self._bridge._lease.spawned[object_id]
        self._drop(name)

    def _drop(self, name: str) -> None:
        """Forget a spawned sensor that is gone, and wait until no search can find it again."""
        self._forget(name)
        find_topics = self._topic_finder(name)
        self._bridge.node.wait(lambda: not find_topics(), f"the end of {name}'s topics")
