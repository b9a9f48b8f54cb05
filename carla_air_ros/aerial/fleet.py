"""All drones of one AirSim: which there are, and where their NED origins lie in `map`."""

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.drone import Aircraft
from carla_air_ros.aerial.drone_state import Drone
from carla_air_ros.aerial.sensors.cameras import Cameras
from carla_air_ros.aerial.sensors.carrier import EXTERNAL
from carla_air_ros.aerial.sensors.external import ExternalCameras
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.geo import AirSimGeography, Fix, Geography
from carla_air_ros.link.protocol import FleetInfo
from carla_air_ros.messages.tf import Transform
from carla_air_ros.names import MAP, as_token
from carla_air_ros.rig import kinds
from carla_air_ros.rig.settings import DroneSpec
from carla_air_ros.ros.fields import BadInput

PREFIX = "airsim_node"
_RESERVED = {MAP, EXTERNAL, *kinds.DRONE_GROUPS}
# A home point is the body's centre at its spawn; the origin is lower by half the body's height.
_MOST_HALF_HEIGHT_M = 0.5


class Hangar:
    """`fleet` has the default drone first."""

    def __init__(self, context: AerialContext, geography: Geography) -> None:
        self._context, self._geography = context, geography
        self._airsim_geography = AirSimGeography(context.airsim_settings.origin)
        self._home_to_origin: Vector = frames.ZERO
        # Until the player start is known, the heading of a drone that started there stands in for it.
        name = next(
            (n for n, spec in context.airsim_settings.drones.items() if not spec.start_yaw_is_given), ""
        )
        seen = airsim_types.pose_of(context.rpc.call("simGetVehiclePose", name))
        self._start_yaw_rad = frames.map_from_ned_yaw(frames.yaw_of(seen.orientation))
        self.fleet: dict[str, Aircraft] = {}
        self.bodies: dict[str, Pose] = {}  # the ground's, in `map`
        self._external = ExternalCameras(context, PREFIX)

    @property
    def cameras(self) -> list[Cameras]:
        return [*(aircraft.cameras for aircraft in self.fleet.values()), self._external]

    def _home_in_map(self, home: Fix) -> Vector:
        return frames.map_from_ned_vector(self._airsim_geography.position_ned(home))

    def calibrate(self, default_origin_in_map: Vector | None) -> None:
        """Only the default drone can be measured. The others lie as far from it as their home points do."""
        drones = [aircraft.drone for aircraft in self.fleet.values()]
        if default_origin_in_map is not None:
            self._home_to_origin = frames.subtract(default_origin_in_map, self._home_in_map(drones[0].home))
        for drone in drones:
            self._place(drone)
        self._publish_mounts()

    def _place(self, drone: Drone) -> None:
        drone.origin_in_map = frames.add(self._home_in_map(drone.home), self._home_to_origin)
        half_height_m = min(max(-self._home_to_origin[2], 0.0), _MOST_HALF_HEIGHT_M)
        given = frames.yaw_of(frames.flu_from_frd_pose(drone.spec.start_ned).orientation)
        yaw_rad = given if drone.spec.start_yaw_is_given else self._start_yaw_rad
        attitude = frames.quaternion_from_rpy(0.0, 0.0, yaw_rad)  # AirSim levels a multirotor at its start
        drone.start = Pose(frames.add(drone.origin_in_map, (0.0, 0.0, half_height_m)), attitude)

    def set_start_yaw(self, yaw_rad: float) -> None:
        """The player start's, in `map`. A drone of the settings without a `Yaw` starts with it."""
        self._start_yaw_rad = yaw_rad
        for aircraft in self.fleet.values():
            if aircraft.drone.spec.name in self._context.airsim_settings.drones:
                self._place(aircraft.drone)

    def _home(self, spec: DroneSpec) -> Fix:
        if not spec.has_external_autopilot:
            return airsim_types.fix_of(self._context.rpc.call("getHomeGeoPoint", spec.name))
        # That call would give the autopilot's own home point, which is NaN until it has a fix.
        truth = self._context.rpc.call("simGetGroundTruthEnvironment", spec.name)
        way_back = frames.scale(airsim_types.vector_of(truth["position"]), -1.0)
        return AirSimGeography(airsim_types.fix_of(truth["geo_point"])).fix(way_back)

    def _publish_mounts(self) -> None:
        drones = [aircraft.drone for aircraft in self.fleet.values()]
        origins = [Transform(MAP, f"{drone.name}/odom_ned", drone.ned_frame) for drone in drones]
        self._context.tf.set_static(
            [*origins, *(transform for own in self.cameras for transform in own.carrier.mounts)]
        )

    def add(self, airsim_name: str) -> Aircraft:
        context = self._context
        for aircraft in self.fleet.values():
            if aircraft.drone.spec.name == airsim_name:
                return aircraft
        name = as_token(airsim_name, "drone")
        while name in self.fleet or name in _RESERVED:
            name = f"{name.rstrip('_')}_{len(self.fleet) + 1}"
        spec = context.airsim_settings.drone(airsim_name)
        drone = Drone(spec, name, self._home(spec), context.ros.group(f"{PREFIX}/{name}"))
        drone.geography = self._geography
        self._place(drone)
        self.fleet[name] = Aircraft(context, drone, self.locate)
        return self.fleet[name]

    def add_later(self, airsim_name: str) -> Aircraft:
        """One that was not in the settings."""
        aircraft = self.add(airsim_name)
        self._publish_mounts()
        return aircraft

    @property
    def summary(self) -> FleetInfo:
        default = next(iter(self.fleet.values())).drone
        return FleetInfo(
            True, tuple(self.fleet), default.name, tuple(transform.child for transform in default.mounts)
        )

    def locate(self, frame: str) -> Pose:
        """In `map`, of the frames that commands may name."""
        body = frame.split("/")[0]
        known = {MAP: Pose()}
        if body in self.fleet:
            drone = self.fleet[body].drone
            pose = (drone.placed or drone.motion).pose
            known |= {body: pose, f"{body}/odom": Pose(), f"{body}/odom_ned": drone.ned_frame}
            known[f"{body}/base_frd"] = frames.compose(pose, frames.FRD_IN_FLU)
        elif body in self.bodies:
            known |= {body: self.bodies[body], f"{body}/odom": Pose()}
        if frame in known:
            return known[frame]
        raise BadInput(f"the frame '{frame}' is neither map, nor a vehicle's own, odom, odom_ned or base_frd")

    def close(self) -> None:
        self._external.close()
        for aircraft in self.fleet.values():
            aircraft.close()
