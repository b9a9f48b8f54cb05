"""The driven car through ROS: its map, what it sees at each tick, and its pedals."""

import collections
import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import (
    LATCHED,
    Car,
    Entity,
    ObjectDecoder,
    SandboxConfig,
    Simulation,
    raw_stamp_ns,
    stamp_ns,
)
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import quaternion_of, stamp_of, vector_of
from carla_air_ros.tasks.driving.pipeline import (
    FULL_BRAKE,
    PAPERS_STEP_S,
    CarGeometry,
    Observation,
    VehicleControl,
)
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.sandbox_setup import NO_DRONE_SETTINGS
from carla_air_ros.tools.traffic.hazards import Bodies

CONTROL_TYPE = "carla_msgs/msg/CarlaEgoVehicleControl"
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
_KEPT_TICKS = 10
_SETTLING_S, _DROP_M, _LIFT_M = 0.6, 0.3, 0.02
_MOST_ACCELERATION_M_S2, _PUSH_M = 20.0, 2.0  # a collision can push a car aside


def sandbox_config(seed: int, is_paced: bool = False) -> SandboxConfig:
    """A sandbox with a car, and nothing that renders or flies."""
    parameters = {"fixed_delta_seconds": PAPERS_STEP_S, "real_time_factor": float(is_paced)}
    return SandboxConfig(
        airsim_settings=NO_DRONE_SETTINGS, rig=_RIG, seed=seed, parameters=parameters, is_ground_only=True
    )


def send_control(car: Car, control: VehicleControl, answered_ns: int = 0) -> None:
    """Set the pedals. The stamp names the answered tick, so that whoever steps the world can wait."""
    car.set_pedals(throttle=control.throttle, steer=control.steer, brake=control.brake, stamp_ns=answered_ns)


def take_control(simulation: Simulation, car: Car) -> None:
    """Brake, and switch off the autopilot. When the connection ends, brake and restore the autopilot."""
    had_autopilot = car.has_autopilot

    def hand_back() -> None:
        send_control(car, FULL_BRAKE)  # the pedals stay as they were set
        if had_autopilot:
            car.set_autopilot(True)

    simulation.on_exit(hand_back)
    send_control(car, FULL_BRAKE)


class EgoVehicle:
    """The car that is driven or scored, with its map and its view of each tick.

    With `is_stepped` it holds the world, which its owner then steps. Otherwise others make the ticks, so it
    keeps the last few messages, to pair the odometry and the objects of one tick.
    """

    def __init__(self, simulation: Simulation, name: str | None, is_stepped: bool) -> None:
        self.simulation, node = simulation, simulation.node
        self.car = car = simulation.car(name, sensors=())
        self.name = car.name
        if is_stepped:
            simulation.hold()
        simulation.protect_spawned()
        self.network = LaneNetwork(*simulation.opendrive())
        self._info = node.follow(
            f"carla/{car.name}/vehicle_info", "carla_msgs/msg/CarlaEgoVehicleInfo", LATCHED
        )
        self._decoder = ObjectDecoder()
        self._odometries: collections.deque[Any] = collections.deque(maxlen=_KEPT_TICKS)
        self._objects: collections.deque[bytes] = collections.deque(maxlen=_KEPT_TICKS)
        odometry = car.require_sensor("sensor.pseudo.odom", "odometry")
        node.subscribe(odometry.topic, odometry.type_name, lambda message: self._odometries.append(message))
        objects = simulation.world.require_sensor("sensor.pseudo.objects", "objects")
        node.subscribe(objects.topic, objects.type_name, lambda raw: self._objects.append(raw), raw=True)
        self._topics = (odometry.topic, objects.topic)
        if is_stepped:
            simulation.step_until(lambda: self._info and self.newest_tick(0), "the car's odometry")
        node.wait(lambda: self._info, "the car's description")

    def borrow(self) -> None:
        """As `take_control`. When the connection ends, the car's pose and the weather are restored too."""
        weather, pose = self.simulation.weather, self.car.pose

        def put_back() -> None:
            self.simulation.set_weather(None, **weather)
            self.car.teleport(pose)

        take_control(self.simulation, self.car)
        self.simulation.on_exit(put_back)

    def place_all(self, starts: dict[Entity, Pose]) -> None:
        """Put all at their starts, twice: the wheels take a while to straighten. The next tick shows it."""

        def place(height_m: float) -> None:
            for entity, (position, orientation) in starts.items():
                entity.teleport(Pose(frames.add(position, (0.0, 0.0, height_m)), orientation))
            self.send_control(FULL_BRAKE)

        place(_DROP_M)
        self.simulation.step(math.ceil(_SETTLING_S / self.simulation.step_s))
        place(_LIFT_M)

    @property
    def model(self) -> str:
        return self._info[0].type

    @property
    def geometry(self) -> CarGeometry:
        wheels = self._info[0].wheels
        ahead_m = [wheel.position.x for wheel in wheels]
        if (max_steer_rad := max((wheel.max_steer_angle for wheel in wheels), default=0.0)) <= 0:
            raise ConfigError(f"'{self.name}' has no wheel that steers")
        return CarGeometry(self._info[0].id, max(ahead_m) - min(ahead_m), max_steer_rad)

    def newest_tick(self, least_ns: int) -> tuple[Any, bytes] | None:
        """The newest odometry and objects that are of one tick, if that has this stamp or a later one."""
        objects = {raw_stamp_ns(raw): raw for raw in self._objects}
        for odometry in reversed(self._odometries):
            if (odometry_ns := stamp_ns(odometry)) >= least_ns and odometry_ns in objects:
                return odometry, objects[odometry_ns]
        return None

    def observe(self, least_ns: int) -> Observation:
        """The newest tick, once there is one with this stamp or a later one."""
        odometry, objects = self.simulation.node.wait(
            lambda: self.newest_tick(least_ns), "the car's odometry"
        )
        pose, bodies = odometry.pose.pose, Bodies.of(self._decoder.decode(objects))
        if self._info[0].id not in bodies.ids:
            raise BridgeError(f"'{self.name}' is no longer in the world")
        position, yaw_rad = np.array(vector_of(pose.position)), frames.yaw_of(quaternion_of(pose.orientation))
        return Observation(stamp_ns(odometry), position, yaw_rad, odometry.twist.twist.linear.x, bodies)

    def require_sensors(self) -> None:
        """Raise if another client has removed a sensor."""
        node = self.simulation.node
        node.require_bridge()
        if gone := [topic for topic in self._topics if not node.topics(topic)]:
            raise BridgeError(f"the sensor of {', '.join(gone)} was removed, so {self.name} cannot be driven")

    def require_driven(self, before: Observation, after: Observation) -> None:
        """Raise if the car has come farther than it can have driven."""
        time_s = (after.stamp_ns - before.stamp_ns) / 1e9
        speed_m_s = max(abs(before.speed_m_s), abs(after.speed_m_s)) + _MOST_ACCELERATION_M_S2 * time_s / 2
        jump_m = float(np.linalg.norm((after.position - before.position)[:2]))
        if jump_m > speed_m_s * time_s + _PUSH_M:
            holder = self.simulation.other_holder
            raise BridgeError(
                f"{self.name} jumped {jump_m:.0f} m in {time_s:.2f} s, as it does when another client "
                f"teleports or resets it{f'. The world is held by {holder}.' if holder else ''}"
            )

    def header(self, observation: Observation) -> dict[str, Any]:
        """The fields of a header in `map`, with an observation's stamp."""
        return {"stamp": stamp_of(observation.stamp_ns), "frame_id": self.simulation.map_frame}

    def step(self) -> Observation:
        return self.observe(self.simulation.step())

    def send_control(self, control: VehicleControl, answered_ns: int = 0) -> None:
        send_control(self.car, control, answered_ns)
