"""The driven car through ROS: its map, what it sees at each tick, and its pedals."""

import collections
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client.local_sandbox import LocalSandbox
from carla_air_ros.client.node import stamp_ns
from carla_air_ros.client.sensors import Equipment
from carla_air_ros.client.simulation import Simulation
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ros.fields import Stamp, quaternion_of, stamp_of, vector_of
from carla_air_ros.tasks.driving.driver import Chassis, Pedals, Sight
from carla_air_ros.tasks.driving.network import Network
from carla_air_ros.tasks.driving.objects import ObjectReader
from carla_air_ros.tasks.roads import LATCHED

CONTROL = "carla_msgs/msg/CarlaEgoVehicleControl"
PAPERS_STEP_S = 0.1
_SENSORS = [
    {"type": "sensor.pseudo.odom", "id": "odometry"},
    {"type": "sensor.other.collision", "id": "collision"},
]
_RIG = {
    "objects": [
        {"type": "sensor.pseudo.objects", "id": "objects"},
        {"type": "sensor.pseudo.markers", "id": "markers"},
        {"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": _SENSORS},
    ]
}
_NO_DRONE = {"SimMode": "Multirotor", "Vehicles": {"SimpleFlight": {"AutoCreate": False}}}
_KEPT_TICKS = 10


def own_sandbox(seed: int, is_paced: bool = False) -> LocalSandbox:
    """A car, and nothing that renders or flies."""
    parameters = {"fixed_delta_seconds": PAPERS_STEP_S, "real_time_factor": float(is_paced)}
    return LocalSandbox(settings=_NO_DRONE, rig=_RIG, seed=seed, parameters=parameters, is_ground_only=True)


class _Equipment(Equipment):
    """Knows its car's id. Asking for the list of actors could pause a world that is not ours to step."""

    def __init__(self, simulation: Simulation, car_id: int) -> None:
        super().__init__(simulation)
        self._car_id = car_id

    def actor_id(self, vehicle: str) -> int:
        return self._car_id


class Car:
    """With `is_stepped` it pauses the world, which its owner then steps. Else others make the ticks."""

    def __init__(
        self, simulation: Simulation, name: str | None, is_stepped: bool, is_driven: bool = True
    ) -> None:
        self.simulation, graph = simulation, simulation.graph
        self.name = simulation.car(name)
        if is_stepped:
            simulation.pause()
        heard = graph.follow("carla/world_info", "carla_msgs/msg/CarlaWorldInfo", LATCHED)
        world = graph.wait(lambda: heard, "the map")[0]
        self.network = Network(world.map_name, world.opendrive)
        self._info = graph.follow(
            f"carla/{self.name}/vehicle_info", "carla_msgs/msg/CarlaEgoVehicleInfo", LATCHED
        )
        if is_stepped:
            simulation.step_until(lambda: self._info, "the car's description")
        self.equipment = _Equipment(simulation, graph.wait(lambda: self._info, "the car's description")[0].id)
        self._reader = ObjectReader()
        self._odometries: collections.deque[Any] = collections.deque(maxlen=_KEPT_TICKS)
        self._objects: collections.deque[bytes] = collections.deque(maxlen=_KEPT_TICKS)
        odometry = self.equipment.require(self.name, "sensor.pseudo.odom", "odometry")
        graph.subscribe(odometry, "nav_msgs/msg/Odometry", lambda message: self._odometries.append(message))
        objects = self.equipment.require(None, "sensor.pseudo.objects", "objects")
        graph.subscribe(objects, self._reader.type_name, lambda data: self._objects.append(data), raw=True)
        self.control_topic = f"carla/{self.name}/vehicle_control_cmd"
        if is_driven:  # the benchmark takes any publisher of commands for a driver
            self.send = simulation.commander(self.control_topic, CONTROL)
        if is_stepped:
            simulation.step_until(lambda: self.news(0), "the car's odometry")

    @property
    def map_frame(self) -> str:
        return self._odometries[-1].header.frame_id

    @property
    def model(self) -> str:
        return self._info[0].type

    @property
    def chassis(self) -> Chassis:
        wheels = self._info[0].wheels
        ahead_m = [wheel.position.x for wheel in wheels]
        if (lock_rad := max((wheel.max_steer_angle for wheel in wheels), default=0.0)) <= 0:
            raise ConfigError(f"'{self.name}' has no wheel that steers")
        return Chassis(self._info[0].id, max(ahead_m) - min(ahead_m), lock_rad)

    def news(self, least_ns: int) -> tuple[Any, bytes] | None:
        """The newest odometry and objects that are of one tick, if that has this stamp or a later one."""
        objects = {self._reader.stamp_ns(data): data for data in self._objects}
        for odometry in reversed(self._odometries):
            if (tick_ns := stamp_ns(odometry)) >= least_ns and tick_ns in objects:
                return odometry, objects[tick_ns]
        return None

    def look(self, least_ns: int) -> Sight:
        odometry, objects = self.simulation.graph.wait(lambda: self.news(least_ns), "the car's odometry")
        pose, bodies = odometry.pose.pose, self._reader.read(objects)
        if self._info[0].id not in bodies.ids:
            raise BridgeError(f"'{self.name}' is no longer in the world")
        position, yaw_rad = np.array(vector_of(pose.position)), frames.yaw_of(quaternion_of(pose.orientation))
        return Sight(stamp_ns(odometry), position, yaw_rad, odometry.twist.twist.linear.x, bodies)

    def header(self, sight: Sight) -> tuple[Stamp, str]:
        return stamp_of(sight.stamp_ns), self.map_frame

    def step(self) -> Sight:
        return self.look(self.simulation.step())

    def press(self, pedals: Pedals, answered_ns: int = 0) -> None:
        """The stamp names the tick that is answered, so that whoever steps the world can wait for it."""
        self.send({"header": (stamp_of(answered_ns),), **pedals._asdict()})
