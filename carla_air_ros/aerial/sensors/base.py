"""The base classes of a drone's sensors. Each kind is one row of `rig.kinds.AIRSIM_KINDS`."""

from typing import Any

from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.aerial.drone_state import DroneState
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.messages import motion
from carla_air_ros.messages.tf import Transform
from carla_air_ros.names import as_token
from carla_air_ros.rig.kinds import AIRSIM_KINDS
from carla_air_ros.rig.settings import SensorSpec
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Stamp
from carla_air_ros.ros.publisher import LazyPublisher
from carla_air_ros.rpc import Call
from carla_air_ros.timing.time_map import TimeMap


class DroneSensor:
    """One sensor of a drone, other than a camera. Its kind's row gives it a topic and a frame."""

    publisher: LazyPublisher
    is_ground_truth = False  # and so without faults

    def __init__(self, drone: DroneState, group: EndpointGroup, spec: SensorSpec, time_map: TimeMap) -> None:
        self.drone, self.group, self.spec, self.time_map = drone, group, spec, time_map
        self.kind = kind = AIRSIM_KINDS[spec.kind]
        self.topic = (
            kind.topic if kind.sensor_type is None else f"{kind.topic}/{as_token(spec.name, kind.name)}"
        )
        self.frame = drone.name
        if kind.has_mount:
            self.frame = f"{drone.name}/{drone.sensor_frames.new_name(spec.name, kind.name)}"
            drone.sensor_frames.static_transforms.append(Transform(drone.name, self.frame, spec.mount))
        self.set_up()

    def set_up(self) -> None:
        """Make `publisher`. A subclass may also change `frame` here."""
        self.publisher = self.group.create_publisher(self.topic, self.kind.message_type)

    def header(self, stamp: Stamp) -> dict[str, Any]:
        return motion.header(self.group, self.frame, stamp)["header"]

    def on_tick(self, tick: AirTick, rpc: AirSimConnection) -> None:
        """Called at each tick, for a sensor that makes its own calls."""


class PolledSensor(DroneSensor):
    """A sensor whose latest sample is fetched at each tick. A sample is published only once."""

    method: str  # AirSim's getter
    needs_state = False  # whether `publish` uses the drone's motion
    last_air_ns = 0  # the time of the last published sample

    @property
    def call(self) -> Call:
        return (self.method, self.spec.name, self.drone.spec.name)

    def publish(self, tick: AirTick, sample: Any) -> None:
        raise NotImplementedError

    def is_due(self, air_ns: int) -> bool:
        """Whether to fetch a sample at a tick at about this time on AirSim's clock."""
        return self.publisher.has_subscribers

    def on_sample(self, tick: AirTick, sample: Any) -> None:
        """Take a sample, of the type that `replies.METHODS` gives `method`."""
        air_ns = getattr(sample, "air_ns", tick.air_ns)
        if self.needs_state and self.drone.is_outdated:
            return
        if air_ns > max(self.last_air_ns, self.drone.fresh_after_air_ns):
            self.last_air_ns = air_ns
            self.publish(tick, sample)
