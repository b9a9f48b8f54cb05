"""Turns AirSim's cameras on command."""

from concurrent.futures import Future
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.connection import ATTEMPTS
from carla_air_ros.aerial.sensors.camera import Camera
from carla_air_ros.aerial.sensors.camera_parent import CameraParent
from carla_air_ros.aerial.server_threads import ServerThreads
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Quaternion
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.ros.logger import ThrottledLogger


class _Aiming(NamedTuple):
    """A call of `simSetCameraPose`, its orientation, and how many calls for that have failed before."""

    call: Future
    orientation: Quaternion
    failures: int


class Gimbals:
    """The gimbal commands for the cameras of one parent."""

    def __init__(
        self, log: ThrottledLogger, threads: ServerThreads, parent: CameraParent, cameras: list[Camera]
    ) -> None:
        self._log, self._threads, self._parent, self._cameras = log, threads, parent, cameras
        self._last: AirTick | None = None
        self._aims: dict[Camera, Quaternion] = {}  # not sent yet
        self._aiming: dict[Camera, _Aiming] = {}
        self._original_aims: dict[Camera, Quaternion] = {}  # as they were before the first command

    def on_tick(self, tick: AirTick) -> None:
        self._send_aims()
        self._last = tick

    def aim(self, camera_name: str, orientation_in_body: Quaternion) -> None:
        camera = next((c for c in self._cameras if camera_name in (c.spec.name, c.token)), None)
        if camera is None:
            raise BadInput(f"AirSim's settings list no camera '{camera_name}' on {self._parent.name}")
        if camera.spec.is_stabilized:
            self._original_aims[camera] = camera.stabilized(self._parent.start, camera.spec.held_rad)
            body = self._parent.pose_at(self._last) if self._last else self._parent.start
            heading = frames.quaternion_from_rpy(0.0, 0.0, frames.yaw_of(body.orientation))
            self._aims[camera] = frames.multiply(heading, orientation_in_body)
            self._log.warn(
                f"{camera.frame} has a Gimbal, so it now keeps its heading in map when the drone turns",
                key=camera.frame,
                period_s=1e9,
            )
        else:
            self._original_aims.setdefault(camera, camera.mount.orientation)
            self._aims[camera] = orientation_in_body
        self._send_aims()

    def _send_aims(self) -> None:
        """Send each camera's latest gimbal command, one at a time: it holds a server thread until a tick."""
        for camera, aiming in [item for item in self._aiming.items() if item[1].call.done()]:
            del self._aiming[camera]
            if not aiming.call.exception():
                camera.confirm_turn()
            elif camera not in self._aims and aiming.failures + 1 < ATTEMPTS:
                self._send(camera, aiming.orientation, aiming.failures + 1)
            else:
                camera.undo_turn()
        for camera in [c for c in self._aims if c not in self._aiming]:
            self._send(camera, self._aims.pop(camera), 0)

    def _send(self, camera: Camera, orientation: Quaternion, failures: int) -> None:
        pose = airsim_types.to_pose(camera.turn(orientation))
        call = self._threads.submit("simSetCameraPose", camera.spec.name, pose, *self._parent.address)
        self._aiming[camera] = _Aiming(call, orientation, failures)

    def reset(self) -> None:
        """Turn the cameras back to how they were before the first command."""
        self._aims = dict(self._original_aims)
        self._original_aims.clear()
        self._send_aims()
