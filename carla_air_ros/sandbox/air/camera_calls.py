"""AirSim's camera calls. Each waits for a frame, and so keeps one of the server's threads."""

import math
import time

import numpy as np

from ..engine import Engine
from ..options import Refusal
from ..pose import Array
from ..scene.camera import View
from . import images, wire
from .calls import Later
from .settings import Camera, Lens
from .wire import Struct


class CameraCalls:
    """The calls of AirSim's cameras."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._repeated: dict[str, dict[str, wire.Packed]] = {}

    def _camera(self, name: str, vehicle: str, external: bool) -> tuple[Camera, Array, Array, Array]:
        """A camera, its pose now and a tick ago, and the origin about which that is reported."""
        if external:
            cameras, origin = self._engine.airsim.external_cameras, self._engine.fleet.ned_origin
            now = before = np.eye(4)
            now[:3, 3] = origin
        else:
            drone = self._engine.fleet.find(vehicle)
            cameras, origin, now, before = (
                drone.settings.cameras,
                drone.origin,
                drone.pawn,
                drone.previous_pawn,
            )
        camera = cameras.get(str(name) or "front_center")
        if camera is None:
            raise Refusal(f"there is no camera '{name}'; the cameras are {list(cameras)}")
        return camera, now @ camera.mount, before @ camera.mount, origin

    def simGetImages(self, requests: list[Struct], vehicle: str, external: bool) -> Later:
        engine = self._engine
        exposure = engine.at_next_tick(
            lambda: (
                engine.frame,
                [self._camera(request["camera_name"], vehicle, external) for request in requests],
            )
        )

        def develop() -> wire.Packed:
            frame, cameras = exposure.result()
            time.sleep(engine.options.image_delay)
            replies = []
            for request, (camera, pose, before, origin) in zip(requests, cameras, strict=True):
                lens, key = camera.lens(request["image_type"]), repr((request, vehicle, external))
                data = self._repeated.get(key) or images.render(
                    View(frame, pose, *lens), frame, before, request
                )
                if engine.options.repeat_frames:
                    self._repeated[key] = data
                position, orientation = wire.pose(pose, origin).values()
                fields = {
                    name: request[name]
                    for name in ("camera_name", "image_type", "pixels_as_float", "compress")
                }
                fields |= {"camera_position": position, "camera_orientation": orientation, "message": ""}
                engine.fleet.catch_up()  # the stamp is that of the read-back, and so later than the pose
                fields |= {"width": lens.width, "height": lens.height, "time_stamp": engine.fleet.stamp_ns}
                replies.append(wire.struct_with(fields, **data))
            return wire.array_of(replies)

        return develop

    def simGetCameraInfo(self, name: str, vehicle: str, external: bool) -> Later:
        def run() -> Struct:
            camera, pose, _, origin = self._camera(name, vehicle, external)
            width, height, fov_deg = camera.lens(images.SCENE)
            scale = 1 / math.tan(math.radians(fov_deg) / 2)
            matrix = [[0, scale, 0, 0], [0, 0, -scale * width / height, 0], [0, 0, 0, 10], [-1, 0, 0, 0]]
            projection = {"matrix": np.array(matrix, float).tolist()}
            return {"pose": wire.pose(pose, origin), "fov": fov_deg, "proj_mat": projection}

        return self._engine.at_next_tick(run).result

    def simSetCameraPose(self, name: str, pose: Struct, vehicle: str, external: bool) -> Later:
        mount = wire.read_pose(pose)

        def run() -> None:
            self._camera(name, vehicle, external)[0].mount = mount

        return self._engine.at_next_tick(run).result

    def simSetCameraFov(self, name: str, fov_deg: float, vehicle: str, external: bool) -> Later:
        if not 0.1 <= fov_deg <= 179:
            raise Refusal(f"a field of view must be between 0.1 and 179 degrees, not {fov_deg}")

        def run() -> None:
            camera = self._camera(name, vehicle, external)[0]
            camera.lenses = {kind: Lens(*camera.lens(kind)[:2], float(fov_deg)) for kind in range(10)}

        return self._engine.at_next_tick(run).result
