"""What the ground node may ask of the aerial node, and the data that they exchange.

`AerialApi` is the interface. Each of its methods has a request class, so that a call can wait in a queue or
travel over a topic. The aerial node handles requests in the order in which they were sent.
"""

import enum
from concurrent.futures import Future
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.geo import Fix, Reference
from carla_air_ros.messages.urdf import Mount

END_OF_ROS_TIME_NS = 2**31 * 10**9  # a stamp has 32 bits for its seconds

Reply = TypeVar("Reply")


class AerialUnavailable(Exception):
    """The error of a request that the aerial node could not handle. The text says why."""


class TickMode(str, enum.Enum):
    """Who made a tick, and how the drones' physics ran meanwhile."""

    FREE = "free"  # the bridge ticked, and the physics ran by itself
    STEPPED = "stepped"  # the bridge ticked, and advanced the physics by one step
    FOLLOWED = "followed"  # another client or the server ticked


class DroneShape(NamedTuple):
    """The box of the default drone's CARLA actor, and the frames of CARLA's sensors on all drones."""

    box_in_body: Pose
    size_m: Vector
    mounts: tuple[Mount, ...]


class GroundTick(NamedTuple):
    """What the aerial node needs to know about one CARLA tick. Poses are in `map`."""

    episode: int
    id: int
    stamp_ns: int
    step_ns: int
    origin: Fix  # of `map`
    georeference: Reference
    drone_pose: Pose | None  # of the default drone's CARLA actor
    body_poses: dict[str, Pose]  # of the bodies whose frames the ground node publishes
    real_time_factor: float = 1.0  # the pace that the user has asked for
    drone_shape: DroneShape | None = None
    riding_poses: dict[str, Pose] | None = None  # of the sensors on drones without an actor, by their frames


class TickReply(NamedTuple):
    """The aerial node's reply to a tick."""

    needs_prepare: bool  # it has calls, such as image requests, that must reach AirSim before the next tick


class FleetInfo(NamedTuple):
    """What the aerial node announces about its connection to AirSim and its drones."""

    connected: bool = False
    drones: tuple[str, ...] = ()
    default: str = ""  # the one drone that has a CARLA actor
    frames: tuple[str, ...] = ()  # those that are fixed on the drones
    step_refusal: str = ""  # why the drones cannot be stepped, if so
    controlled: tuple[str, ...] = ()  # AirSim's names of the drones whose API control the bridge switched on
    end_reason: str = ""  # why the last connection has ended, while there is none


class AerialApi(Protocol):
    """The operations of the aerial node that the ground node uses. They run on the aerial thread."""

    def hold(self, held: bool) -> None:
        """Stop the drones' physics, or let it run by itself."""

    def end_old_pause(self, controlled: tuple[str, ...]) -> None:
        """Unpause AirSim, which a run that died may have left paused, and inherit that run's API control."""

    def prepare(self, step_s: float | None) -> None:
        """Request the coming tick's images. With `step_s`, also hold the physics and advance it that far."""

    def tick(self, ground: GroundTick, mode: TickMode) -> TickReply:
        """Publish the drones' data for a tick."""

    def predict_motions(self, names: tuple[str, ...], ahead_s: float) -> dict[str, Motion]:
        """Return how the visible drones will move at a tick that comes after `ahead_s` of wall time."""

    def reset(self) -> None:
        """Put all drones back at their start."""

    def place_bodies(self, poses: dict[str, Pose]) -> None:
        """Take note of ground bodies that were teleported since the last tick."""

    def get_state(self, name: str) -> Motion:
        """Return a drone's pose and rates in `map`."""

    def set_state(self, name: str, motion: Motion) -> None:
        """Teleport a drone."""

    def spawn(self, name: str, pose: Pose) -> "Future[None]":
        """Add a drone, which takes two ticks."""


@dataclass(frozen=True)
class Request(Generic[Reply]):
    """One call of `AerialApi` with its arguments."""

    # The tick loop does not read errors, so an unexpected error of its requests ends the aerial node.
    is_from_tick_loop: ClassVar[bool] = False

    def apply(self, aerial: AerialApi) -> "Reply | Future[Reply]":
        raise NotImplementedError


@dataclass(frozen=True)
class Hold(Request[None]):
    """A call of `AerialApi.hold`."""

    is_from_tick_loop = True
    held: bool

    def apply(self, aerial: AerialApi) -> None:
        aerial.hold(self.held)


@dataclass(frozen=True)
class EndOldPause(Request[None]):
    """A call of `AerialApi.end_old_pause`."""

    controlled: tuple[str, ...] = ()

    def apply(self, aerial: AerialApi) -> None:
        aerial.end_old_pause(self.controlled)


@dataclass(frozen=True)
class Prepare(Request[None]):
    """A call of `AerialApi.prepare`."""

    is_from_tick_loop = True
    step_s: float | None

    def apply(self, aerial: AerialApi) -> None:
        aerial.prepare(self.step_s)


@dataclass(frozen=True)
class PublishTick(Request[TickReply]):
    """A call of `AerialApi.tick`."""

    is_from_tick_loop = True
    ground: GroundTick
    mode: TickMode

    def apply(self, aerial: AerialApi) -> TickReply:
        return aerial.tick(self.ground, self.mode)


@dataclass(frozen=True)
class PredictMotions(Request[dict[str, Motion]]):
    """A call of `AerialApi.predict_motions`."""

    is_from_tick_loop = True
    names: tuple[str, ...]
    ahead_s: float

    def apply(self, aerial: AerialApi) -> dict[str, Motion]:
        return aerial.predict_motions(self.names, self.ahead_s)


@dataclass(frozen=True)
class Reset(Request[None]):
    """A call of `AerialApi.reset`."""

    def apply(self, aerial: AerialApi) -> None:
        aerial.reset()


@dataclass(frozen=True)
class PlaceBodies(Request[None]):
    """A call of `AerialApi.place_bodies`."""

    poses: dict[str, Pose]

    def apply(self, aerial: AerialApi) -> None:
        aerial.place_bodies(self.poses)


@dataclass(frozen=True)
class GetState(Request[Motion]):
    """A call of `AerialApi.get_state`."""

    name: str

    def apply(self, aerial: AerialApi) -> Motion:
        return aerial.get_state(self.name)


@dataclass(frozen=True)
class SetState(Request[None]):
    """A call of `AerialApi.set_state`."""

    name: str
    motion: Motion

    def apply(self, aerial: AerialApi) -> None:
        aerial.set_state(self.name, self.motion)


@dataclass(frozen=True)
class Spawn(Request[None]):
    """A call of `AerialApi.spawn`."""

    name: str
    pose: Pose

    def apply(self, aerial: AerialApi) -> "Future[None]":
        return aerial.spawn(self.name, self.pose)
