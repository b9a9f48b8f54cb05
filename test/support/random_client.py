"""A ROS client that sends random messages to every input that a bridge offers, and reads random outputs."""

import collections
import json
import time

from rclpy.qos import QoSProfile

from support.random_messages import RandomMessages
from support.ros import kind, make
from support.system import DRONE, turned

NODES = ("carla_ros_bridge", "airsim_node")
DRONES = ["SimpleFlight", "Wingman"]
BODIES = ["ego_vehicle", "guest", "extra", "walker"]
BURST_MESSAGES = 200
WILD_SHARES = (0.0, 0.0, 0.05, 0.4)

_SENSORS = [
    {"type": "sensor.camera.rgb", "id": "rgb", "image_size_x": 32, "image_size_y": 24},
    {"type": "sensor.lidar.ray_cast", "id": "lidar", "points_per_second": 2000, "spawn_point": {"z": 2.4}},
    {"type": "sensor.other.imu", "id": "imu"},
    {"type": "sensor.other.collision", "id": "collision"},
    {"type": "sensor.pseudo.odom", "id": "odometry"},
    {"type": "actor.pseudo.control", "id": "control"},
]
EGO = {"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": _SENSORS}
_RESOURCES = [
    EGO,
    {"type": "vehicle.audi.tt", "id": "guest", "sensors": _SENSORS[2:]},
    {"type": "vehicle.audi.tt", "id": "extra", "role_name": "background"},
    {"type": "walker.pedestrian.0001", "id": "walker"},
]
# The plausible values of fields, by their names.
CHOICES = {
    "frame_id": ["", "", "", "map", "ego_vehicle", "SimpleFlight"],
    "child_frame_id": ["", "ego_vehicle"],
    "vehicle_name": ["", *DRONES],
    "vehicle_names": [DRONES, DRONES[1:]],
    "camera_name": ["nose"],
    "entity": [*BODIES, *DRONES],
    "name": ["", "", "", "Third"],
    "uri": ["", "", "", "airsim.drone", "vehicle.audi.tt"],
    "resource_string": [json.dumps(resource) for resource in _RESOURCES],
    "allow_renaming": [False],
    "type": ["sensor.other.gnss", "sensor.pseudo.objects", "static.prop.box01", 0, 1, 4, 8],
    "id": ["first", "second"],
    "attributes": [[]],
    "attach_to": [0, *range(20, 40)],
    "scope": [0, 2, 2, 4],
    "steps": [1, 3],
    "tags": [[]],
    "sec": [0],
}
# The plausible texts of the topics that carry a plain string.
TEXTS = {
    "carry_by_teleport": ["", "ego_vehicle"],
    "set_weather": ["WetCloudyNoon", '{"cloudiness": 70}'],
    "set_wind": ['{"velocity_m_s": [3, -1, 0]}', '{"velocity_m_s": [-9, 4, 1], "duration_s": 0.3}'],
    "sensor_fault": [
        f'{{"sensor": "{owner}", "fault": {fault}, "duration_s": 0.3}}'
        for owner in ("ego_vehicle", DRONE)
        for fault in ('"dropout"', '"delay", "delay_s": 0.2')
    ],
    "set_route": ['{"name": "ego_vehicle", "points": [[20, 5]], "speed_m_s": 4}'],
    "set_traffic_lights": ['{"state": "red"}', '{"state": "cycle"}'],
    "background_control": ['{"extra": [0.4, 0.1, 0]}'],
}


class RandomClient:
    """A client that knows a bridge's inputs only from the ROS graph, so that it covers new ones too."""

    def __init__(self, ros, random, now_ns):
        self._ros, self._random, self._now_ns = ros, random, now_ns
        self._publishers, self._clients, self._calls = {}, {}, []
        self.sent = collections.Counter()  # by topic or service
        self.outcomes = collections.Counter()  # of calls: True for success

    def _graph(self, query):
        def find(node):
            return node in self._ros.node.get_node_names() and query(node, "/")

        lists = [self._ros.wait(lambda node=node: find(node)) for node in NODES]
        found = {name: types[0] for endpoints in lists for name, types in endpoints}
        return dict(sorted(found.items()))

    def outputs(self):
        """The published topics. DDS tells of a node's topics only some time after their first messages."""
        self._ros.wait(lambda: f"{DRONE}/odometry" in self._published() and "/clock" in self._published())
        return self._published()

    def _published(self):
        return self._graph(self._ros.node.get_publisher_names_and_types_by_node)

    def _topics(self):
        """The bridge also reads TF while it looks up a goal's frame. The soak test judges those topics."""
        topics = self._graph(self._ros.node.get_subscriber_names_and_types_by_node)
        return {name: type_name for name, type_name in topics.items() if name not in ("/tf", "/tf_static")}

    def _services(self):
        return self._graph(self._ros.node.get_service_names_and_types_by_node)

    def _connect(self):
        """Make an endpoint for each input, and wait until each is matched or its input has gone."""
        node, topics, services = self._ros.node, self._topics(), self._services()
        for topic in topics.keys() - self._publishers.keys():
            readers = node.get_subscriptions_info_by_topic(topic)  # a visitor's may have another QoS
            if asked := [reader for reader in readers if reader.node_name in NODES]:
                qos = QoSProfile(depth=BURST_MESSAGES, durability=asked[0].qos_profile.durability)
                self._publishers[topic] = node.create_publisher(kind(topics[topic]), topic, qos)
        for service in services.keys() - self._clients.keys():
            self._clients[service] = node.create_client(kind(services[service]), service)
        for topic in topics.keys() & self._publishers.keys():
            self._ros.wait(
                lambda t=topic: self._publishers[t].get_subscription_count() or t not in self._topics()
            )
        for service in services:
            self._ros.wait(lambda s=service: self._clients[s].service_is_ready() or s not in self._services())
        return [name for name in (*topics, *services) if name in self._publishers or name in self._clients]

    def _message(self, name, message_type):
        random = self._random
        position = (random.uniform(-40, 40), random.uniform(-40, 40), random.choice((0.3, 6.0)))
        seconds, nanoseconds = divmod(self._now_ns() + random.randrange(200_000_000), 10**9)
        choices = {
            **CHOICES,
            "data": TEXTS.get(name.split("/")[-1], []),
            "position": [make("geometry_msgs/msg/Point", dict(zip("xyz", position, strict=True)))],
            "orientation": [
                make(
                    "geometry_msgs/msg/Quaternion",
                    dict(zip("xyzw", turned(random.uniform(0, 360)), strict=True)),
                )
            ],
            "stamp": [make("builtin_interfaces/msg/Time", {"sec": seconds, "nanosec": nanoseconds})],
        }
        return RandomMessages(random, choices, random.choice(WILD_SHARES)).make(message_type)

    def send_to_every_input(self):
        """Send one message, request or burst to each input, in a random order. Do not wait for answers."""
        names = self._connect()
        for name in self._random.sample(names, len(names)):
            self.sent[name] += 1
            if client := self._clients.get(name):
                self._calls.append((name, client.call_async(self._message(name, client.srv_type.Request))))
            else:
                publisher = self._publishers[name]
                messages = [self._message(name, publisher.msg_type) for _ in range(2)]
                is_burst = self._random.random() < 0.1 and all(len(repr(m)) < 10_000 for m in messages)
                for message in messages * (BURST_MESSAGES // 2) if is_burst else messages[:1]:
                    publisher.publish(message)
            # A pace, so that ticks fall between the messages.
            end = time.monotonic() + self._random.uniform(0, 0.02)
            self._ros.wait(lambda end=end: time.monotonic() > end)

    def unanswered(self):
        """The services that still owe an answer. A deleted car's service ends with the car."""
        for _, future in self._calls:
            if future.done():
                self.outcomes[_is_success(future.result())] += 1
        self._calls = [(name, future) for name, future in self._calls if not future.done()]
        owed = [name for name, _ in self._calls if not name.startswith(tuple(f"/carla/{b}" for b in BODIES))]
        # A reset deletes a car that was spawned under another name.
        gone = [n for n in owed if n.startswith("/carla/Third/") and not self._clients[n].service_is_ready()]
        self._calls = [(name, future) for name, future in self._calls if name not in gone]
        return [name for name in owed if name not in gone]


def _is_success(response):
    if hasattr(getattr(response, "result", None), "error_message"):
        return response.result.result == response.result.RESULT_OK
    return getattr(response, "success", None)
