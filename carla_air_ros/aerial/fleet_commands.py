"""Upstream's commands that name their drones: gimbals, goals, groups and the reset."""

import math
import operator
from collections.abc import Callable
from typing import Any

from carla_air_ros import frames
from carla_air_ros.aerial.commands import MANOEUVRES, apply_vel_cmd, failure, manoeuvre
from carla_air_ros.aerial.drone import Drone
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.flight_controller import FlightController
from carla_air_ros.frames import Pose, Quaternion, Vector
from carla_air_ros.geo import Fix
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import BadInput, quaternion_of

_MSG, _SRV = "airsim_interfaces/msg", "airsim_interfaces/srv"
MAX_SENT_AT_ONCE = 8  # a larger group's moves wait for the tick, so that they cannot delay it


class FleetCommands:
    """The subscriptions and services directly under `airsim_node`, whose messages name their drones."""

    def __init__(self, group: EndpointGroup, fleet: Fleet, reset: Callable[[], None]) -> None:
        self._group, self._fleet, self._reset = group, fleet, reset
        self._has_endpoints = self._has_group_endpoints = False
        self._by_name: dict[str, Drone] = {}

    def update_endpoints(self) -> None:
        """Create the endpoints that are missing, after a drone was added. Groups need several drones."""
        for drone in self._fleet:
            for name in ("", drone.state.name, drone.state.spec.name):
                self._by_name.setdefault(name, drone)
        if not self._has_endpoints:
            self._has_endpoints = True
            self._create_endpoints()
        if len(self._fleet.drones) > 1 and not self._has_group_endpoints:
            self._has_group_endpoints = True
            for frame in ("body", "world"):
                self._subscribe_group_velocity(f"vel_cmd_{frame}_frame", in_body=frame == "body")
            for name in MANOEUVRES:
                self._create_group_services(name)

    def _create_endpoints(self) -> None:
        group = self._group
        camera = operator.attrgetter("vehicle_name", "camera_name")
        group.subscribe_setpoint(
            "gimbal_angle_euler_cmd", f"{_MSG}/GimbalAngleEulerCmd", self._aim_euler, camera
        )
        group.subscribe_setpoint(
            "gimbal_angle_quat_cmd", f"{_MSG}/GimbalAngleQuatCmd", self._aim_quaternion, camera
        )
        group.create_service("reset", f"{_SRV}/Reset", self._on_reset, failure)
        for suffix in ("", "/override"):
            self._create_goal_services(suffix)

    def _on_reset(self, _: Any) -> dict[str, bool]:
        self._reset()
        return {"success": True}

    def _find(self, name: str) -> Drone:
        """The drone with this ROS name or AirSim name. An empty name means the default drone."""
        if name not in self._by_name:
            raise BadInput(f"there is no drone '{name}', only {', '.join(self._fleet.drones)}")
        return self._by_name[name]

    def _aim_euler(self, command: Any) -> None:
        angles_rad = map(math.radians, (command.roll, command.pitch, command.yaw))
        self._aim(command, frames.quaternion_from_rpy(*angles_rad))

    def _aim_quaternion(self, command: Any) -> None:
        self._aim(command, quaternion_of(command.orientation))

    def _aim(self, command: Any, orientation: Quaternion) -> None:
        """Turn a gimbal. The orientation is forward-right-down, unless its frame is the drone's own."""
        drone = self._find(command.vehicle_name)
        name, frame = drone.state.name, self._group.ros.frame_names.own(command.header.frame_id)
        if frame not in ("", name, f"{name}/base_frd"):
            raise BadInput(f"the frame '{frame}' is neither {name} nor {name}/base_frd")
        if frame != name:
            orientation = frames.flu_from_frd_pose(Pose(orientation=orientation)).orientation
        drone.cameras.gimbals.aim(command.camera_name, orientation)

    def _create_goal_services(self, suffix: str) -> None:
        def go(service: str, drone: Drone, position_in_map: Vector, yaw_ned: float) -> dict[str, bool]:
            if drone.controller.has_unreached_goal and not suffix:
                raise BadInput(
                    f"{drone.state.name} has not reached its last goal yet. To replace that goal, call "
                    f"{self._group.prefix}/{service}/override"
                )
            heading = frames.quaternion_from_rpy(0.0, 0.0, frames.map_from_ned_yaw(yaw_ned))
            drone.controller.go_to(Pose(position_in_map, heading))
            return {"success": True}

        def local(request: Any) -> dict[str, bool]:
            drone, goal_ned = self._find(request.vehicle_name), Pose((request.x, request.y, request.z))
            return go(
                "local_position_goal",
                drone,
                frames.compose(drone.state.ned_frame, goal_ned).position,
                request.yaw,
            )

        def gps(request: Any) -> dict[str, bool]:
            drone = self._find(request.vehicle_name)
            fix = Fix(request.latitude, request.longitude, request.altitude)
            position = drone.state.geography.position_in_map(fix)
            if not math.hypot(*position) < 1e6:
                raise BadInput("the goal is over 1000 km from the map's origin, which origin_geo_point gives")
            return go("gps_goal", drone, position, request.yaw)

        create_service = self._group.create_service
        create_service(
            f"local_position_goal{suffix}",
            f"{_SRV}/SetLocalPosition",
            local,
            lambda error: {"success": False, "message": str(error)},
        )
        create_service(f"gps_goal{suffix}", f"{_SRV}/SetGPSPosition", gps, failure)

    def _controllers(self, names: list[str]) -> list[FlightController]:
        if not names:
            raise BadInput("vehicle_names is empty")
        controllers = list(dict.fromkeys(self._find(name).controller for name in dict.fromkeys(names)))
        if len(controllers) > MAX_SENT_AT_ONCE:
            for controller in controllers:
                controller.leave_sending_to_tick()
        return controllers

    @property
    def _all_robots(self) -> list[str]:
        return [drone.state.name for drone in self._fleet if not drone.state.spec.has_external_autopilot]

    def _subscribe_group_velocity(self, topic: str, in_body: bool) -> None:
        def callback(names: list[str], command: Any) -> None:
            for controller in self._controllers(names):
                apply_vel_cmd(controller, command, in_body)

        subscribe = self._group.subscribe_setpoint
        subscribe(f"all_robots/{topic}", f"{_MSG}/VelCmd", lambda m: callback(self._all_robots, m))
        subscribe(
            f"group_of_robots/{topic}",
            f"{_MSG}/VelCmdGroup",
            lambda m: callback(m.vehicle_names, m.vel_cmd),
            target=lambda m: frozenset(m.vehicle_names),
        )

    def _create_group_services(self, name: str) -> None:
        def fly(request: Any) -> Any:
            controllers = self._controllers(getattr(request, "vehicle_names", self._all_robots))
            return manoeuvre(name, controllers, request.wait_on_last_task)

        self._group.create_service(f"all_robots/{name}", f"{_SRV}/{name.title()}", fly, failure)
        self._group.create_service(f"group_of_robots/{name}", f"{_SRV}/{name.title()}Group", fly, failure)
