"""Requests the images of one drone's cameras, or of the external cameras, and finds the tick of each."""

import math
import threading
from concurrent.futures import Future
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.sensors.camera import Camera
from carla_air_ros.aerial.sensors.camera_parent import CameraParent
from carla_air_ros.aerial.sensors.field_of_view import FieldOfView
from carla_air_ros.aerial.sensors.gimbals import Gimbals
from carla_air_ros.aerial.sensors.image_connection import ImageConnection
from carla_air_ros.aerial.sensors.image_stream import ImageStream
from carla_air_ros.aerial.server_threads import Use
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose
from carla_air_ros.messages.tf import Transform
from carla_air_ros.rpc import RemoteError
from carla_air_ros.timing.follow import MAX_WAITING_TICKS
from carla_air_ros.workers import start_thread

MATCH_M = 0.001
ACKNOWLEDGE_WAIT_S = 0.25
TICK_WAIT_S = 0.5
IMAGE_WAIT_S = 3.0
MISSES_UNTIL_MOVED = 3


class _Request(NamedTuple):
    """One call of `simGetImages`."""

    streams: dict[ImageStream, Camera]
    after_tick_id: int
    is_before_next_tick: bool  # whether the server surely had it before the tick that followed


class CameraSet:
    """The cameras of one parent, which share one connection and one request at a time.

    AirSim renders a request at the next tick, and does not say which tick that was. A thread of its own
    reads the reply, finds that tick by the camera's pose, and publishes the images.
    """

    def __init__(self, context: AerialContext, parent: CameraParent) -> None:
        self._context, self.parent = context, parent
        encoding = "rgb8" if context.parameters.is_vulkan else "bgr8"
        self._cameras = [
            Camera(
                parent, spec, FieldOfView(context.ros.log, context.threads, spec, parent.address), encoding
            )
            for spec in parent.specs
        ]
        self._streams = {stream: camera for camera in self._cameras for stream in camera.streams}
        self._connection: ImageConnection | None = None
        self._request = _Request({}, 0, False)
        self._publishing = threading.Lock()  # for the publishers, the mounts and `_first_tick_id`
        self._first_tick_id = 0
        self._is_idle = threading.Event()
        self._is_idle.set()
        self._reservation: Future = Future()  # of the server's thread that the request holds
        self._is_awaited = False
        self._next_stamp_ns = 0
        self._misses = 0
        self.gimbals = Gimbals(context.ros.log, context.threads, parent, self._cameras)

    def subscribed_streams(self) -> dict[ImageStream, Camera]:
        return {s: c for s, c in self._streams.items() if c.is_ready and s.publishers.has_image_subscribers}

    @property
    def is_busy(self) -> bool:
        return not self._is_idle.is_set()

    @property
    def requested_after_tick_id(self) -> int:
        return self._request.after_tick_id

    def request(self, last: AirTick, before_next_tick: bool) -> None:
        """Request the images that are due. With `before_next_tick`, that tick awaits the acknowledgement."""
        is_due = last.stamp_ns >= self._next_stamp_ns and last.id != self.requested_after_tick_id
        if not is_due or not (streams := self.subscribed_streams()):
            return
        if self.is_busy or (reservation := self._context.threads.reserve(Use.RENDER)) is None:
            for stream in streams:
                stream.publishers.image.dropped += 1
            return
        self._reservation, parameters = reservation, self._context.parameters
        if self._connection is None:
            self._connection = ImageConnection(parameters.host_ip, parameters.host_port, parameters.timeout)
            start_thread(f"{self.parent.name} images", self._read, self._context.fail)
        self._next_stamp_ns = (
            last.stamp_ns + round(parameters.update_airsim_img_response_every_n_sec * 1e9) - 1000
        )
        self._request, self._is_awaited = _Request(streams, last.id, before_next_tick), True
        self._is_idle.clear()
        self._connection.request([stream.request for stream in streams], *self.parent.address)

    def await_acknowledgement(self) -> None:
        if self._connection is not None and self._is_awaited:
            self._connection.is_acknowledged.wait(ACKNOWLEDGE_WAIT_S)

    def await_images(self) -> None:
        """Wait for the images, once for each request: one that is never answered must not slow every tick."""
        if self._is_awaited:
            self._is_awaited = False
            self._is_idle.wait(IMAGE_WAIT_S)

    def on_tick(self, tick: AirTick) -> list[Transform]:
        """Return the transforms of the idle cameras. The others send theirs with each image, as measured."""
        self.gimbals.on_tick(tick)
        with self._publishing:
            for camera in self._cameras:
                camera.update_fov()
        capturing = set(self.subscribed_streams().values())
        if self.is_busy:
            capturing.update(self._request.streams.values())
        with self._publishing:
            for stream, camera in self._streams.items():
                if camera.is_ready and camera not in capturing:
                    stream.publishers.publish(tick.stamp, None)
            transforms = []
            for camera in self._cameras:
                if camera not in capturing:
                    camera.assume_gimbal_at_rest(tick)
                    transforms += camera.transforms(tick.stamp_ns)
            return transforms

    def _due_fovs(self, stamp_ns: int) -> list[FieldOfView]:
        """The fields of view to read. Known ones take turns, since each call holds a server thread."""
        cameras = sorted((c for c in self._cameras if c.streams), key=lambda c: c.fov.requested_ns)
        due = [
            c.fov
            for c in cameras
            if c.fov.is_due(stamp_ns, any(s.publishers.has_subscribers for s in c.streams))
        ]
        return [fov for fov in due if fov.degrees is None] or due[:1]

    def has_calls(self, tick: AirTick) -> bool:
        """Whether it has anything to request before the next tick."""
        return bool(self.subscribed_streams() or self._due_fovs(tick.stamp_ns))

    def request_fovs(self, stamp_ns: int) -> None:
        for fov in self._due_fovs(stamp_ns):
            fov.request(stamp_ns)

    def _read(self) -> None:
        while connection := self._connection:
            try:
                self._publish(self._receive(connection))
            except RemoteError as error:
                self._context.ros.log.warn(f"{self.parent.name}: {error}", key="images")
            self._is_idle.set()

    def _receive(self, connection: ImageConnection) -> list[Struct]:
        try:
            return connection.next_images()
        finally:
            if not self._reservation.done():
                self._reservation.set_result(None)

    def _publish(self, images: list[Struct]) -> None:
        streams = self._request.streams
        cameras, origin_in_map = list(streams.values()), self.parent.origin_in_map
        poses = [frames.map_from_ned_pose(airsim_types.camera_pose_of(i), origin_in_map) for i in images]
        tick = self._find_tick(cameras[0], poses[0]) if len(images) == len(streams) else None
        with self._publishing:
            if tick is None or tick.id < self._first_tick_id:
                for stream in streams if tick is None else ():
                    stream.publishers.image.dropped += 1
                return
            transforms = []
            for camera, pose in dict(zip(cameras, poses, strict=True)).items():
                camera.mount = frames.relative(self.parent.pose_at(tick), pose)
                transforms += camera.transforms(tick.stamp_ns)
            self._context.tf.publish(tick.stamp, transforms)
        for stream, image in zip(streams, images, strict=True):
            with self._publishing:
                if tick.id >= self._first_tick_id:
                    stream.publish(tick.stamp, image)

    def drop_images_before(self, tick_id: int) -> None:
        """Publish no image of an earlier tick once this has returned. A reset needs that."""
        with self._publishing:
            self._first_tick_id = tick_id

    def _find_tick(self, camera: Camera, seen_from: Pose) -> AirTick | None:
        """The first tick since the request at which the camera was where the image says."""
        history = self._context.history
        after_tick_id, is_sure = self._request.after_tick_id, self._request.is_before_next_tick
        ticks: list[AirTick] = []
        # A bridge that follows another's ticks may have been that far behind when it asked.
        for _ in range(1 if is_sure else MAX_WAITING_TICKS + 2):
            history.wait_for((ticks[-1].id if ticks else after_tick_id) + 1, TICK_WAIT_S)
            if len(known := history.after(after_tick_id)) == len(ticks):
                break
            ticks = known
            for tick in ticks:
                position = frames.compose(self.parent.pose_at(tick), camera.mount).position
                if math.dist(position, seen_from.position) < MATCH_M:
                    self._misses = 0
                    return tick
        self._misses += 1
        is_moved = is_sure or self._misses >= MISSES_UNTIL_MOVED
        return ticks[0] if ticks and is_moved else None

    def restore_fovs(self) -> None:
        """Restore the original fields of view. The server sets them at its next tick."""
        for camera in self._cameras:
            camera.fov.restore()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
