"""Upstream's commands that name their drones: gimbals, goals, groups and the reset."""

import math
from collections.abc import Callable
from typing import Any

from carla_air_ros import frames
from carla_air_ros.aerial.commands import MANOEUVRES, manoeuvre, obey_vel_cmd
from carla_air_ros.aerial.drone import Aircraft
from carla_air_ros.frames import Pose, Quaternion, Vector
from carla_air_ros.geo import Fix
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import BadInput, quaternion_of
from carla_air_ros.ros.publisher import reliable_qos

_MSG, _SRV = "airsim_interfaces/msg", "airsim_interfaces/srv"


class FleetCommands:
    def __init__(self, group: EndpointGroup, fleet: dict[str, Aircraft], reset: Callable[[], Any]) -> None:
        self._group, self._fleet = group, fleet
        self._has_groups = False
        group.subscribe_command(
            "gimbal_angle_euler_cmd", f"{_MSG}/GimbalAngleEulerCmd", self._aim_euler, reliable_qos(50)
        )
        group.subscribe_command(
            "gimbal_angle_quat_cmd", f"{_MSG}/GimbalAngleQuatCmd", self._aim_quaternion, reliable_qos(50)
        )
        group.create_service("reset", f"{_SRV}/Reset", lambda _: (reset(),), lambda _: (False,))
        for suffix in ("", "/override"):
            self._offer_goals(suffix)

    def _find(self, name: str) -> Aircraft:
        """By either of its names. No name is the default drone."""
        for aircraft in self._fleet.values():
            if name in ("", aircraft.drone.name, aircraft.drone.spec.name):
                return aircraft
        raise BadInput(f"there is no drone '{name}', only {', '.join(self._fleet)}")

    def _aim_euler(self, command: Any) -> None:
        angles_rad = map(math.radians, (command.roll, command.pitch, command.yaw))
        self._aim(command, frames.quaternion_from_rpy(*angles_rad))

    def _aim_quaternion(self, command: Any) -> None:
        self._aim(command, quaternion_of(command.orientation))

    def _aim(self, command: Any, orientation: Quaternion) -> None:
        """Forward-right-down, as upstream's is, unless its frame is the drone's own."""
        aircraft = self._find(command.vehicle_name)
        name, frame = aircraft.drone.name, self._group.ros.frame_names.own(command.header.frame_id)
        if frame not in ("", name, f"{name}/base_frd"):
            raise BadInput(f"the frame '{frame}' is neither {name} nor {name}/base_frd")
        if frame != name:
            orientation = frames.flu_from_frd_pose(Pose(orientation=orientation)).orientation
        aircraft.cameras.aim(command.camera_name, orientation)

    def _offer_goals(self, suffix: str) -> None:
        def go(aircraft: Aircraft, position_in_map: Vector, yaw_ned: float) -> tuple:
            if aircraft.pilot.is_under_way and not suffix:
                raise BadInput("the last goal is not reached yet; use the service's /override")
            heading = frames.quaternion_from_rpy(0.0, 0.0, frames.map_from_ned_yaw(yaw_ned))
            aircraft.pilot.go_to(Pose(position_in_map, heading))
            return (True,)

        def local(request: Any) -> tuple:
            aircraft, goal_ned = self._find(request.vehicle_name), Pose((request.x, request.y, request.z))
            return go(aircraft, frames.compose(aircraft.drone.ned_frame, goal_ned).position, request.yaw)

        def gps(request: Any) -> tuple:
            aircraft = self._find(request.vehicle_name)
            fix = Fix(request.latitude, request.longitude, request.altitude)
            position = aircraft.drone.geography.position_in_map(fix)
            if not math.hypot(*position) < 1e6:
                raise BadInput("the fix is over 1000 km from the map; see origin_geo_point")
            return go(aircraft, position, request.yaw)

        serve = self._group.create_service
        serve(f"local_position_goal{suffix}", f"{_SRV}/SetLocalPosition", local, lambda e: (False, str(e)))
        serve(f"gps_goal{suffix}", f"{_SRV}/SetGPSPosition", gps, lambda _: (False,))

    def offer_groups(self) -> None:
        """Once there are several drones."""
        if len(self._fleet) > 1 and not self._has_groups:
            self._has_groups = True
            for frame in ("body", "world"):
                self._offer_velocity(f"vel_cmd_{frame}_frame", in_body=frame == "body")
            for name in MANOEUVRES:
                self._offer_manoeuvre(name)

    def _pilots(self, names: Any) -> list:
        if not names:
            raise BadInput("vehicle_names is empty")
        return list(dict.fromkeys(self._find(name).pilot for name in names))

    @property
    def _all_robots(self) -> list[str]:
        return [name for name, own in self._fleet.items() if not own.drone.spec.has_external_autopilot]

    def _offer_velocity(self, topic: str, in_body: bool) -> None:
        def callback(names: Any, command: Any) -> None:
            for pilot in self._pilots(names):
                obey_vel_cmd(pilot, command, in_body)

        command = self._group.subscribe_command
        command(
            f"all_robots/{topic}", f"{_MSG}/VelCmd", lambda m: callback(self._all_robots, m), reliable_qos(1)
        )
        command(
            f"group_of_robots/{topic}", f"{_MSG}/VelCmdGroup", lambda m: callback(m.vehicle_names, m.vel_cmd)
        )

    def _offer_manoeuvre(self, name: str) -> None:
        def fly(request: Any) -> Any:
            pilots = self._pilots(getattr(request, "vehicle_names", self._all_robots))
            return manoeuvre(name, pilots, request.wait_on_last_task)

        self._group.create_service(f"all_robots/{name}", f"{_SRV}/{name.title()}", fly, lambda _: (False,))
        self._group.create_service(
            f"group_of_robots/{name}", f"{_SRV}/{name.title()}Group", fly, lambda _: (False,)
        )
