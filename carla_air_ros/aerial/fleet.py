"""All drones of one AirSim: which there are, and where their NED origins lie in `map`."""

import contextlib
from collections.abc import Callable, Iterator

from carla_air_ros import frames
from carla_air_ros.aerial.context import TOPIC_PREFIX, AerialContext
from carla_air_ros.aerial.drone import Drone
from carla_air_ros.aerial.drone_state import DroneState
from carla_air_ros.aerial.reply_checker import ReplyError
from carla_air_ros.aerial.sensors.camera_parent import EXTERNAL, WorldParent
from carla_air_ros.aerial.sensors.camera_set import CameraSet
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.geo import AirSimGeography, Fix, Geography
from carla_air_ros.link.protocol import FleetInfo
from carla_air_ros.messages.tf import Transform
from carla_air_ros.names import MAP, as_token
from carla_air_ros.rig import kinds
from carla_air_ros.rig.settings import DroneSpec
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.ros.sensor_faults import Topics

_RESERVED = {MAP, EXTERNAL, *kinds.DRONE_GROUPS}
# A home point is the body's centre at its spawn; the origin is lower by half the body's height.
_MAX_HALF_HEIGHT_M = 0.5


class Fleet:
    """All drones, the default drone first, and the external cameras. It is empty until `populate`."""

    def __init__(self, context: AerialContext) -> None:
        self._context, self._airsim_settings = context, context.airsim_settings
        self._airsim_geography = AirSimGeography(context.airsim_settings.origin)
        self._home_to_origin: Vector = frames.ZERO
        self._start_yaw_rad = 0.0
        self._external_group = context.ros.group(f"{TOPIC_PREFIX}/{EXTERNAL}")
        self._external: list[CameraSet] = []
        self._camera_sets: list[CameraSet] = []
        self._vehicle_poses: dict[str, Pose] = {}
        self.drones: dict[str, Drone] = {}
        self.on_new_order: Callable[[], None] = lambda: None  # set by whatever sends the drones' moves

    def __iter__(self) -> Iterator[Drone]:
        return iter(list(self.drones.values()))  # a copy, since the diagnostics read from another thread

    @property
    def default(self) -> DroneState:
        """The drone that has a CARLA actor."""
        return next(iter(self)).state

    @property
    def info(self) -> FleetInfo:
        """What the ground node must know of the fleet."""
        return FleetInfo(
            connected=True,
            drones=tuple(self.drones),
            default=self.default.name,
            frames=tuple(t.child for drone in self for t in drone.state.sensor_frames.static_transforms),
            step_refusal=self._context.hold.refusal,
            controlled=self.controlled,
        )

    @property
    def controlled(self) -> tuple[str, ...]:
        """AirSim's names of the drones whose API control this run, or a dead one, has switched on."""
        had_control = self._context.journal.entries.get("had_control", {})
        return tuple(name for name, had in had_control.items() if not had)

    def get(self, name: str) -> Drone:
        if name not in self.drones:
            raise BadInput(f"there is no drone '{name}'")
        return self.drones[name]

    def camera_sets(self) -> list[CameraSet]:
        """Those that have a camera."""
        return self._camera_sets

    def sensor_topics(self) -> dict[str, Topics]:
        """The topics of each sensor that can have a fault, by the sensor's prefix."""
        sensors = [(sensor.group, sensor.topic) for drone in self for sensor in drone.fallible_sensors]
        sensors += [(cameras.parent.group, name) for cameras in self.camera_sets() for name in cameras.names]
        found = {f"{group.prefix}/{name}": group.topics_under(name) for group, name in sensors}
        return {prefix: topics for prefix, topics in found.items() if topics}

    def populate(self, geography: Geography) -> None:
        """Add the drones and the external cameras that AirSim's settings list.

        A `ReplyError` leaves the fleet empty. Another drone than the default one is left to the discovery.
        """
        specs = self._airsim_settings.drones
        # Until the player start is known, the heading of a drone that started there stands in for it.
        name = next((name for name, spec in specs.items() if not spec.start_yaw_is_given), "")
        pawn_ned = self._context.rpc.call("simGetVehiclePose", name)
        self._start_yaw_rad = frames.map_from_ned_yaw(frames.yaw_of(pawn_ned.orientation))
        default, *others = specs
        self._add(default, geography)
        for name in others:
            with contextlib.suppress(ReplyError):
                self._add(name, geography)
        world = WorldParent(self._airsim_settings.external_cameras, self._external_group)
        self._external = [CameraSet(self._context, world)]
        self._list_camera_sets()

    def _all_camera_sets(self) -> list[CameraSet]:
        return [*(drone.cameras for drone in self), *self._external]

    def _list_camera_sets(self) -> None:
        self._camera_sets = [cameras for cameras in self._all_camera_sets() if cameras.parent.specs]

    def add(self, airsim_name: str) -> Drone:
        """Add a drone that was not in AirSim's settings."""
        drone = self._add(airsim_name, self.default.geography)
        self._publish_static_transforms()
        return drone

    def _add(self, airsim_name: str, geography: Geography) -> Drone:
        for drone in self:
            if drone.state.spec.name == airsim_name:
                return drone
        name = as_token(airsim_name, "drone")
        while name in self.drones or name in _RESERVED:
            name = f"{name.rstrip('_')}_{len(self.drones) + 1}"
        spec = self._airsim_settings.drone(airsim_name)
        state = DroneState(spec, name, self._read_home(spec), geography)
        self._set_origin_and_start(state)
        self.drones[name] = Drone(self._context, state, self.locate, self.on_new_order)
        self._list_camera_sets()
        return self.drones[name]

    def _read_home(self, spec: DroneSpec) -> Fix:
        if not spec.has_external_autopilot:
            return self._context.rpc.call("getHomeGeoPoint", spec.name)
        # That call would give the autopilot's own home point, which is NaN until it has a fix.
        truth = self._context.rpc.call("simGetGroundTruthEnvironment", spec.name)
        return AirSimGeography(truth.fix).fix(frames.scale(truth.position_ned, -1.0))

    def _home_in_map(self, home: Fix) -> Vector:
        return frames.map_from_ned_vector(self._airsim_geography.position_ned(home))

    def set_origins(self, default_origin_in_map: Vector | None) -> None:
        """Set all NED origins from the default drone's. They lie as far apart as the home points do."""
        if default_origin_in_map is not None:
            self._home_to_origin = frames.subtract(
                default_origin_in_map, self._home_in_map(self.default.home)
            )
        for drone in self:
            self._set_origin_and_start(drone.state)
        self._publish_static_transforms()

    def set_start_yaw(self, yaw_rad: float) -> None:
        """Take the player start's heading in `map`. A drone of the settings without a `Yaw` starts so."""
        self._start_yaw_rad = yaw_rad
        for drone in self:
            if drone.state.spec.name in self._airsim_settings.drones:
                self._set_origin_and_start(drone.state)

    def _set_origin_and_start(self, state: DroneState) -> None:
        state.origin_in_map = frames.add(self._home_in_map(state.home), self._home_to_origin)
        half_height_m = min(max(-self._home_to_origin[2], 0.0), _MAX_HALF_HEIGHT_M)
        given_rad = frames.yaw_of(frames.flu_from_frd_pose(state.spec.start_ned).orientation)
        yaw_rad = given_rad if state.spec.start_yaw_is_given else self._start_yaw_rad
        attitude = frames.quaternion_from_rpy(0.0, 0.0, yaw_rad)  # AirSim levels a multirotor at its start
        state.set_start(Pose(frames.add(state.origin_in_map, (0.0, 0.0, half_height_m)), attitude))

    def _publish_static_transforms(self) -> None:
        transforms = [Transform(MAP, f"{drone.state.name}/odom_ned", drone.state.ned_frame) for drone in self]
        for cameras in self._all_camera_sets():
            transforms += cameras.parent.sensor_frames.static_transforms
        self._context.tf.set_static(transforms)

    def set_vehicle_poses(self, poses_in_map: dict[str, Pose], keeps_others: bool = False) -> None:
        """Tell `locate` where the ground vehicles are."""
        self._vehicle_poses = (self._vehicle_poses if keeps_others else {}) | poses_in_map

    def locate(self, frame: str) -> Pose:
        """The pose in `map` of a frame that a command names."""
        body = frame if frame in self.drones or frame in self._vehicle_poses else frame.rpartition("/")[0]
        known = {MAP: Pose()}
        if body in self.drones:
            state = self.drones[body].state
            pose = state.latest_visible.pose
            known |= {body: pose, f"{body}/odom": Pose(), f"{body}/odom_ned": state.ned_frame}
            known[f"{body}/base_frd"] = frames.compose(pose, frames.FRD_IN_FLU)
        elif body in self._vehicle_poses:
            known |= {body: self._vehicle_poses[body], f"{body}/odom": Pose()}
        if frame in known:
            return known[frame]
        raise BadInput(f"the frame '{frame}' is neither map, nor a vehicle's own, odom, odom_ned or base_frd")

    def reset(self, first_tick_id: int) -> None:
        """Teleport the drones to their starts. AirSim's own `reset` can hang, and makes a drone run away."""
        for cameras in self.camera_sets():
            cameras.drop_images_before(first_tick_id)
        failures = []
        for drone in self:
            drone.cameras.gimbals.reset()
            try:
                if not drone.state.spec.has_external_autopilot:  # a teleport would ruin its estimate
                    drone.controller.reset()
            except ReplyError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def restore(self) -> None:
        """Give back API control, and restore the cameras' fields of view."""
        kept = [drone.state.spec.name for drone in self if not drone.client.release_control()]
        self._context.journal.note(had_control=dict.fromkeys(kept, False))
        for cameras in self.camera_sets():
            cameras.restore_fovs()

    def close(self) -> None:
        for cameras in self._external:
            cameras.close()
        self._external_group.close()
        for drone in self:
            drone.close()
