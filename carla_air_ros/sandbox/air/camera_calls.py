"""AirSim's camera calls. Each waits for a tick, and occupies one of the server's threads meanwhile."""

import math
import time
from typing import NamedTuple, NoReturn

import numpy as np

from ..engine import Engine
from ..options import Refusal
from ..pose import Array
from ..scene.camera import View
from ..scene.state import SceneState
from . import airsim_types, images
from .airsim_types import Struct
from .calls import Deferred
from .camera import Camera, Lens


class _PlacedCamera(NamedTuple):
    """A camera with its world pose at this tick and the last, and the origin for reporting its pose."""

    camera: Camera
    pose: Array
    previous_pose: Array
    origin: Array


def _refuse_crashing_call(what: str) -> NoReturn:
    raise Refusal(f"{what} does not exist, and this call would have crashed CARLA-Air")


class CameraCalls:
    """The RPC calls that take images, and that read or change a camera."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._repeated: dict[str, dict[str, airsim_types.Packed]] = {}

    def _camera(self, name: str, vehicle: str, external: bool, is_checked: bool = False) -> _PlacedCamera:
        """Find a camera. AirSim checks the name only in an image request, and otherwise crashes."""
        if external:
            cameras, origin = self._engine.airsim_settings.external_cameras, np.zeros(3)
            now = before = np.eye(4)
        else:
            if vehicle and vehicle not in self._engine.fleet.drones:
                _refuse_crashing_call(f"the vehicle '{vehicle}'")
            drone = self._engine.fleet.find(vehicle)
            cameras, origin = drone.settings.cameras, drone.origin
            now, before = drone.pawn, drone.previous_pawn
        camera = cameras.get(str(name))
        if camera is None:
            if not is_checked:
                _refuse_crashing_call(f"the camera '{name}'")
            raise Refusal(f"there is no camera '{name}'; the cameras are {list(cameras)}")
        pose = camera.pose_on(now, self._engine.scene.tick_id)
        return _PlacedCamera(camera, pose, before @ camera.mount, origin)

    def simGetImages(self, requests: list[Struct], vehicle: str, external: bool) -> Deferred:
        engine = self._engine

        def capture() -> tuple[SceneState, list[tuple[_PlacedCamera, Lens]]]:
            cameras = [self._camera(request["camera_name"], vehicle, external, True) for request in requests]
            lenses = [found.camera.lens(r["image_type"]) for found, r in zip(cameras, requests, strict=True)]
            return engine.scene, list(zip(cameras, lenses, strict=True))

        captured = engine.at_next_tick(capture)

        def render() -> airsim_types.Packed:
            scene, cameras = captured.result()
            time.sleep(engine.options.image_delay)
            replies = []
            for request, ((_, pose, before, origin), lens) in zip(requests, cameras, strict=True):
                key = repr((request, vehicle, external, lens))
                data = self._repeated.get(key) or images.render(
                    View(scene, pose, *lens), scene, before, request
                )
                if engine.options.repeat_frames:
                    self._repeated[key] = data
                position, orientation = airsim_types.pose(pose, origin).values()
                fields = {
                    name: request[name]
                    for name in ("camera_name", "image_type", "pixels_as_float", "compress")
                }
                fields |= {"camera_position": position, "camera_orientation": orientation, "message": ""}
                engine.fleet.catch_up()  # the stamp is that of the read-back, and so later than the pose
                fields |= {"width": lens.width, "height": lens.height, "time_stamp": engine.fleet.stamp_ns}
                replies.append(airsim_types.struct_with(fields, **data))
            return airsim_types.array_of(replies)

        return render

    def simGetCameraInfo(self, name: str, vehicle: str, external: bool) -> Deferred:
        def run() -> Struct:
            camera, pose, _, origin = self._camera(name, vehicle, external)
            width, height, fov_deg = camera.lens(images.SCENE)
            scale = 1 / math.tan(math.radians(fov_deg) / 2)
            across, down = scale * max(height / width, 1), scale * max(width / height, 1)
            matrix = [[0, across, 0, 0], [0, 0, -down, 0], [0, 0, 0, 10], [-1, 0, 0, 0]]
            projection = {"matrix": np.array(matrix, float).tolist()}
            return {"pose": airsim_types.pose(pose, origin), "fov": fov_deg, "proj_mat": projection}

        return self._engine.at_next_tick(run).result

    def simSetCameraPose(self, name: str, pose: Struct, vehicle: str, external: bool) -> Deferred:
        mount = airsim_types.read_pose(pose)

        def run() -> None:
            self._camera(name, vehicle, external).camera.move(mount)

        return self._engine.at_next_tick(run).result

    def simSetCameraFov(self, name: str, fov_deg: float, vehicle: str, external: bool) -> Deferred:
        if not 0.1 <= fov_deg <= 179:
            raise Refusal(f"a field of view must be between 0.1 and 179 degrees, not {fov_deg}")

        def run() -> None:
            self._camera(name, vehicle, external).camera.fov_deg = float(fov_deg)

        return self._engine.at_next_tick(run).result
