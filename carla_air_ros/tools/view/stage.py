"""The light, the sky and the viewpoint of the 3D scene."""

import math
import urllib.parse
from collections.abc import Sequence
from typing import Any

import numpy as np
import viser

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Quaternion, Vector

MAP_NODE = "/map"
SKY_RGB, HAZE_RGB = (176, 208, 240), (236, 242, 248)
FIELD_OF_VIEW_RAD, NEAR_M, FAR_M = math.radians(50), 0.5, 20_000.0
# The eye and the point that it looks at, in the level frame of the vehicle that is followed.
# The eye is high enough to see a drone that escorts the car.
CHASE_EYE_M, CHASE_TARGET_M = (-27.0, 3.0, 15.5), (0.0, 0.0, 5.0)
DRONE_CHASE_SCALE = 0.3


def node_name(*names: object) -> str:
    """The name of a scene node in the map. A slash in one of the names makes no further parent."""
    return "/".join([MAP_NODE, *(urllib.parse.quote(str(name), safe="") for name in names)])


def wxyz(q: Quaternion) -> Quaternion:
    """A quaternion in viser's order."""
    return (q[3], q[0], q[1], q[2])


def rgb_bytes(colours: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Bytes from ROS colours, whose channels run from 0 to 1. Alpha is dropped."""
    return np.round(255 * np.clip(np.asarray(colours)[..., :3], 0, 1)).astype(np.uint8)


def place(node: Any, pose: Pose) -> None:
    node.position, node.wxyz = pose.position, wxyz(pose.orientation)


class Stage:
    """The scene's root. To follow a vehicle, it moves the map and leaves the camera to the user's mouse."""

    def __init__(self, server: viser.ViserServer) -> None:
        self._server, scene = server, server.scene
        self._map = scene.add_frame(MAP_NODE, show_axes=False)
        self._anchor_in_map = Pose()  # of the scene's origin
        self._subject: object = None
        # Two plain lights cost a browser without a GPU much less than viser's own lighting.
        scene.configure_environment_map(None)
        scene.configure_default_lights(False, cast_shadow=False)
        scene.add_light_ambient("/daylight", intensity=1.9)
        self._sun = scene.add_light_directional("/sun", intensity=1.7)
        sky = np.linspace(SKY_RGB, HAZE_RGB, 64).astype(np.uint8)[:, None].repeat(2, axis=1)
        scene.set_background_image(sky, "png")
        camera = server.initial_camera
        camera.fov, camera.near, camera.far = FIELD_OF_VIEW_RAD, NEAR_M, FAR_M
        self._look(CHASE_EYE_M, CHASE_TARGET_M)

    def follow(self, name: str, pose_in_map: Pose, is_drone: bool) -> None:
        heading = frames.quaternion_from_rpy(0.0, 0.0, frames.yaw_of(pose_in_map.orientation))
        self._anchor(Pose(pose_in_map.position, heading))
        if self._subject != name:
            self._subject, scale = name, DRONE_CHASE_SCALE if is_drone else 1.0
            self._look(frames.scale(CHASE_EYE_M, scale), frames.scale(CHASE_TARGET_M, scale))

    def show_whole(self, centre_in_map: Vector, radius_m: float) -> None:
        """Look down on a circle, with north up."""
        if self._subject != (centre_in_map, radius_m):
            self._subject = (centre_in_map, radius_m)
            self._anchor(Pose(centre_in_map))
            height_m = radius_m / math.tan(FIELD_OF_VIEW_RAD / 2)
            west_m = radius_m / 4  # the cameras' pictures cover the left side
            self._look((-west_m, -0.4 * height_m, height_m), (-west_m, 0.0, 0.0))

    def ray_in_map(self, origin: Vector, direction: Vector) -> tuple[Vector, Vector]:
        """A ray that a page has given in the scene's coordinates."""
        anchor = self._anchor_in_map
        return frames.compose(anchor, Pose(origin)).position, frames.rotate(anchor.orientation, direction)

    def _anchor(self, anchor_in_map: Pose) -> None:
        if anchor_in_map != self._anchor_in_map:
            self._anchor_in_map = anchor_in_map
            place(self._map, frames.relative(anchor_in_map, Pose()))
        self._sun.position = frames.unrotate(anchor_in_map.orientation, (-0.35, -0.6, 1.0))

    def _look(self, eye: Vector, target: Vector) -> None:
        self._server.initial_camera.position, self._server.initial_camera.look_at = eye, target
        for client in self._server.get_clients().values():
            client.camera.position, client.camera.look_at = eye, target
