"""The simulator as the probes use it: in synchronous mode, with a site on an open road."""

import math
import queue
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import carla
import numpy as np

from carla_air_ros import frames
from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.frames import ZERO, Pose, Vector
from carla_air_ros.rig.settings import AirSimSettings, DroneSpec, SensorSpec
from carla_air_ros.rpc import Connection, PendingCall
from carla_air_ros.tools.probe.airsim_client import AirSimClient
from carla_air_ros.tools.probe.verdict import Skip
from carla_air_ros.tools.probe.world_backup import apply_settings, destroy

STEP_S = 0.05
# How long something must fail to happen before it counts as not happening.
QUIET_S = 0.3
DRONE = "airsim.drone"
# The ray that lifts the visible drone onto whatever is above it begins this far up.
CLAMP_HEIGHT_M = 100.0
_SITE_RADIUS_M, _SITE_ROUGHNESS_M, _SITES_APART_M, _QUIET_M = 2.5, 0.2, 20.0, 40.0
_WARM_UP_WAIT_S = 0.25
_PARKED_M = 60.0
Record = TypeVar("Record")


def xyz(vector: Any) -> Any:
    return np.array([vector.x, vector.y, vector.z])


def transform(location: Any = ZERO, roll: float = 0.0, pitch: float = 0.0, yaw: float = 0.0) -> Any:
    return carla.Transform(carla.Location(*map(float, location)), carla.Rotation(pitch, yaw, roll))


def in_map(pose: Any) -> Pose:
    """A `carla.Transform`, converted as the bridge converts it."""
    turn = pose.rotation
    orientation = frames.ros_from_carla_rotation(turn.roll, turn.pitch, turn.yaw)
    return Pose(frames.ros_from_carla_vector(xyz(pose.location)), orientation)


def gap(a: Pose, b: Pose) -> tuple[float, float]:
    """The distance and the angle between two poses, in metres and degrees."""
    return math.dist(a.position, b.position), math.degrees(frames.angle_between(a.orientation, b.orientation))


class SensorSamples:
    """A sensor, and its samples by tick id."""

    def __init__(self, actor: Any, timeout_s: float) -> None:
        self.actor, self._timeout_s = actor, timeout_s
        self.samples: dict[int, Any] = {}
        self._arriving: queue.SimpleQueue[Any] = queue.SimpleQueue()
        actor.listen(self._arriving.put)

    def has(self, tick_id: int, within_s: float) -> bool:
        deadline = time.monotonic() + within_s
        while max(self.samples, default=-1) < tick_id:
            try:
                sample = self._arriving.get(timeout=max(deadline - time.monotonic(), 0.0))
            except queue.Empty:
                break
            self.samples[sample.frame] = sample
        return tick_id in self.samples

    def at(self, snapshot: Any) -> Any:
        if not self.has(snapshot.frame, self._timeout_s):
            raise TimeoutError(f"{self.actor.type_id} sent no sample with its tick's frame number")
        return self.samples[snapshot.frame]


class Fixture:
    """The simulator under a probe's control.

    Another process cleans up after it: by `mark`, the `role_name` of all that it spawns, and by what a probe
    passes to `save_backup` before it changes it.
    """

    def __init__(
        self,
        client: Any,
        air: AirSimClient,
        airsim_settings: AirSimSettings,
        mark: str,
        save_backup: Callable,
        carla_connections: list[Connection],
    ) -> None:
        self.carla_connections = carla_connections  # plain ones, beside that of the `carla` module
        self.save_backup = save_backup
        self.client, self.air, self.airsim_settings, self._mark = client, air, airsim_settings, mark
        self.timeout_s = air.timeout_s
        self.world = client.get_world()
        self.map = self.world.get_map()
        self._blueprints = self.world.get_blueprint_library()
        self._spawned: list[Any] = []
        self._rejected_sites: list[Any] = []
        self._records: dict[Callable, Any] = {}
        self._is_drone_out = False

    def take_over(self) -> None:
        settings = self.world.get_settings()
        settings.synchronous_mode, settings.fixed_delta_seconds = True, STEP_S
        settings.no_rendering_mode, settings.max_substep_delta_time, settings.max_substeps = False, 0.01, 10
        self.world.apply_settings(settings)
        self._settle()

    def _settle(self) -> None:
        """Tick twice after a change of step: the first request can also make a tick with the old step."""
        self.tick()
        self.tick()

    def tick(self) -> Any:
        self.await_idle()  # or the tick request could overtake a command
        self.world.tick(self.timeout_s)
        self.await_idle()
        return self.world.get_snapshot()

    def await_idle(self) -> None:
        """Wait until the last tick is over. The game thread serves CARLA's calls only between ticks."""
        self.world.get_settings()

    @contextmanager
    def stepping_by(self, step_s: float) -> Iterator[None]:
        """Use another step for a while. As in the bridge, it is no longer than its float32 value."""
        apply_settings(self.world, {"fixed_delta_seconds": min(step_s, float(np.float32(step_s)))})
        self._settle()
        yield
        apply_settings(self.world, {"fixed_delta_seconds": STEP_S})
        self._settle()

    def record(self, take: Callable[["Fixture"], Record]) -> Record:
        """The result of a manoeuvre, which is made only once even if several probes look at it."""
        if take not in self._records:
            self._records[take] = take(self)
        return self._records[take]

    # The site

    def _ground_z(self, x: float, y: float, about_z: float) -> float:
        above = carla.Location(x, y, about_z + 2 * CLAMP_HEIGHT_M)
        hit = self.world.project_point(above, carla.Vector3D(0, 0, -1), 3 * CLAMP_HEIGHT_M)
        return hit.location.z if hit else math.nan

    @cached_property
    def site(self) -> Any:
        """A `carla.Transform` on a level road under open sky, as far from the traffic as need be."""
        others = [xyz(actor.get_location()) for actor in self.world.get_actors().filter("vehicle.*")]

        def room_m(point: Any) -> float:
            return min([_QUIET_M, *(math.dist(xyz(point.location), other) for other in others)])

        for point in sorted(self.map.get_spawn_points(), key=room_m, reverse=True):
            x, y, z = xyz(point.location)
            if any(math.dist((x, y), rejected[:2]) < _SITES_APART_M for rejected in self._rejected_sites):
                continue
            spots = _SITE_RADIUS_M * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]) + (x, y)
            heights = [self._ground_z(spot[0], spot[1], z) for spot in spots.tolist()]
            if np.ptp(heights) < _SITE_ROUGHNESS_M and -0.5 < z - heights[0] < 3:
                return transform((x, y, heights[0]), yaw=point.rotation.yaw)
        raise Skip("the map has no free spawn point on a level road under open sky")

    def above_site(self, height_m: float) -> Any:
        return xyz(self.site.location) + (0, 0, height_m)

    def off_road_m(self, sample: Any, points: Any) -> float:
        """The median height above or below the road of points in a sensor's frame, by CARLA's own matrix."""
        row = np.array(sample.transform.get_matrix())[2]
        heights_m = np.abs(points @ row[:3] + row[3] - self.site.location.z)
        return float(np.median(heights_m)) if len(points) else math.nan

    def change_site(self) -> None:
        """Forget the site and what was recorded there: a car may have come by."""
        self._records.clear()
        if "site" in vars(self):
            self._rejected_sites = [xyz(vars(self).pop("site").location), *self._rejected_sites[:1]]

    # CARLA's actors

    def spawn(self, type_id: str, pose: Any, parent: Any = None, **attributes: Any) -> Any:
        blueprint = self._blueprints.find(type_id)
        for name, value in {**attributes, "role_name": self._mark}.items():
            blueprint.set_attribute(name, str(value))
        self._spawned.append(self.world.spawn_actor(blueprint, pose, attach_to=parent))
        return self._spawned[-1]

    def car(self) -> Any:
        """Spawn a car at rest on the site, in neutral."""
        pose = transform(self.above_site(0.3), yaw=self.site.rotation.yaw)
        try:
            car = self.spawn("vehicle.tesla.model3", pose)
        except RuntimeError:  # the traffic has got there first
            self.change_site()
            car = self.spawn(
                "vehicle.tesla.model3", transform(self.above_site(0.3), yaw=self.site.rotation.yaw)
            )
        car.apply_control(carla.VehicleControl(brake=1.0))
        for _ in range(round(1 / STEP_S)):
            self.tick()
        return car

    def engage(self, car: Any) -> None:
        """One tick of manual first gear, since the automatic gearbox takes about 2 s to leave neutral."""
        car.apply_control(carla.VehicleControl(manual_gear_shift=True, gear=1))
        self.tick()

    def sensor(self, kind: str, pose: Any, parent: Any = None, **attributes: Any) -> SensorSamples:
        """Spawn a sensor, and tick until its stream delivers."""
        feed = SensorSamples(self.spawn(f"sensor.{kind}", pose, parent, **attributes), self.timeout_s)
        deadline, wait_s = time.monotonic() + self.timeout_s, _WARM_UP_WAIT_S / 8
        while not feed.samples:
            if time.monotonic() > deadline:
                raise TimeoutError(f"sensor.{kind} sent nothing within {self.timeout_s:g} s")
            feed.has(self.tick().frame, wait_s)
            wait_s = min(2 * wait_s, _WARM_UP_WAIT_S)
        return feed

    def clear(self) -> None:
        """Remove a probe's actors, and park the drone out of the next one's way."""
        if self._is_drone_out:
            self.put_drone(transform(self.above_site(_PARKED_M)))
            self._is_drone_out = False
        spawned, self._spawned = self._spawned, []
        destroy(spawned)
        self.tick()

    # The drone

    @cached_property
    def drone(self) -> Any:
        if not (found := self.world.get_actors().filter(DRONE)):
            raise Skip(f"there is no {DRONE} actor")
        return found[0]

    @property
    def drone_spec(self) -> DroneSpec:
        return self.airsim_settings.drone(self.airsim_settings.default_drone)

    def require_simple_flight(self) -> None:
        if self.drone_spec.has_external_autopilot:
            raise Skip("PX4 or ArduPilot flies the default drone, and nothing else may command it")

    def require_pausing(self) -> None:
        if refusal := self.airsim_settings.step_refusal:
            raise Skip(refusal)

    def drone_in_map(self, snapshot: Any) -> Pose:
        return in_map(snapshot.find(self.drone.id).get_transform())

    def measure_origin(self) -> Vector:
        """The NED origin in `map`, as the bridge calibrates it."""
        actor = self.drone_in_map(self.tick())
        return frames.subtract(actor.position, frames.map_from_ned_vector(self.air.pawn_ned().position))

    @cached_property
    def origin_in_map(self) -> Vector:
        return self.measure_origin()

    def put_drone(self, pose: Any, velocity_ned: Vector = ZERO, yaw_rate_deg_s: float = 0.0) -> None:
        """Teleport it to a `carla.Transform`, from where it flies on at this velocity."""
        self.require_simple_flight()
        pose_ned = frames.ned_from_map_pose(in_map(pose), self.origin_in_map)
        if not self._is_drone_out:
            self.air.take_control()
            self.air.call("armDisarm", True, "")
        self._is_drone_out = True
        self.air.fly(velocity_ned, yaw_rate_deg_s)
        self.air.teleport(pose_ned, velocity_ned)

    def hover(self, height_m: float, yaw_deg: float = 0.0) -> None:
        """Make the drone hover over the site. A second teleport undoes the sag while the motors start."""
        for _ in range(2):
            self.put_drone(transform(self.above_site(height_m), yaw=yaw_deg))
            self.air.let_run(0.2)
        self.tick()

    def height_m(self, position_ned: Vector) -> float:
        """The height of a position above the site."""
        return self.origin_in_map[2] - position_ned[2] - self.site.location.z

    def air_sensor(self, kind: str) -> SensorSpec:
        for sensor in self.drone_spec.sensors:
            if sensor.kind == kind:
                return sensor
        raise Skip(f"settings.json gives the default drone no {kind}")

    def tick_until(self, is_done: Callable[[float], bool]) -> list[Any]:
        """Tick for a reply, however many ticks it takes. `is_done` may wait for the seconds that it gets."""
        deadline, snapshots = time.monotonic() + self.timeout_s, [self.tick()]
        while not is_done(_WARM_UP_WAIT_S):
            if time.monotonic() > deadline:
                raise TimeoutError(f"AirSim gave no answer in {len(snapshots)} ticks")
            snapshots.append(self.tick())
        return snapshots

    def tick_for(self, call: PendingCall) -> tuple[Any, list[Any]]:
        """The reply to a call that waits for a tick, and the snapshots of the ticks that passed."""
        self.air.call("ping")
        snapshots = self.tick_until(lambda wait_s: self.air.answers(call, wait_s))
        return call.result(), snapshots

    def images(self, *requests: Struct, external: bool = False) -> tuple[list[Struct], list[Any]]:
        return self.tick_for(self.air.send("simGetImages", requests, "", external))

    def fresh_images(self, *requests: Struct, external: bool = False) -> list[Struct]:
        self.images(*requests, external=external)  # a camera's first image switches it on, and may be empty
        return self.images(*requests, external=external)[0]
