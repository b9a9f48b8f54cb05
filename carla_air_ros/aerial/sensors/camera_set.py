"""Requests the images of one drone's cameras, or of the external cameras, and finds the tick of each."""

import contextlib
import math
import threading
from collections.abc import Iterable
from concurrent.futures import InvalidStateError
from typing import Any, NamedTuple

from carla_air_ros import frames
from carla_air_ros.aerial import reply_checker
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.replies import InvalidValue
from carla_air_ros.aerial.samples import Image
from carla_air_ros.aerial.sensors.camera import Camera
from carla_air_ros.aerial.sensors.camera_parent import CameraParent
from carla_air_ros.aerial.sensors.field_of_view import FieldOfView
from carla_air_ros.aerial.sensors.gimbals import Gimbals
from carla_air_ros.aerial.sensors.image_connection import ImageConnection
from carla_air_ros.aerial.sensors.image_stream import ImageStream
from carla_air_ros.aerial.sensors.tick_finder import TickFinder
from carla_air_ros.aerial.server_threads import Use
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose
from carla_air_ros.messages.tf import Transform
from carla_air_ros.messages.urdf import Mount
from carla_air_ros.ros.drops import DropCause
from carla_air_ros.rpc import PendingCall, RemoteError
from carla_air_ros.workers import start_thread

MATCH_M = 0.001
ACKNOWLEDGE_WAIT_S = 0.25
IMAGE_WAIT_S = 3.0
# For a request that has waited longer, it is not clear yet whether AirSim is slow or will never answer.
_SLOW_REPLY_S = 1.0

_BUSY = DropCause(
    "AirSim had not yet answered the previous image request",
    "Use fewer or smaller images, or raise update_airsim_img_response_every_n_sec.",
    is_too_slow=True,
)
_NO_THREAD = DropCause(
    "all of AirSim's server threads for images were busy",
    "Read fewer cameras. With several drones, list each drone in settings.json, where each adds a thread.",
    is_too_slow=True,
)
_STUCK_THREADS = DropCause(
    "calls that AirSim has not answered may still occupy its server threads for images",
    "Earlier warnings name those calls. If they repeat, look at the simulator's log.",
)
_NO_TICK = DropCause(
    "no tick that the bridge has seen matched the camera's pose in AirSim's reply",
    "Read fewer sensors, so that the bridge keeps up with the ticks.",
    is_too_slow=True,
)
_NO_POSE = DropCause(
    "simGetVehiclePose gave no valid pose of the drone at their tick", "The bridge asks again at each tick."
)
_IF_UNANSWERED = "The bridge asks again. If requests stay unanswered, look at the simulator's log."
_IF_REFUSED = "If the error repeats, look at the simulator's log."
_IF_INVALID = "If such replies repeat, look at the simulator's log."


class _Request(NamedTuple):
    """One call of `simGetImages`."""

    streams: dict[ImageStream, Camera]
    after_tick_id: int
    is_before_next_tick: bool  # whether the server surely had it before the tick that followed
    reservation: PendingCall  # of the server's thread that the request holds


def _drop(streams: Iterable[ImageStream], cause: DropCause, count: int = 1) -> None:
    for stream in streams:
        stream.publishers.image.drop(cause, count)


class CameraSet:
    """The cameras of one parent, which share one connection and one request at a time.

    AirSim renders a request at the next tick, and does not say which tick that was. A thread of its own
    reads the reply, finds that tick by the camera's pose, and publishes the images.
    """

    def __init__(self, context: AerialContext, parent: CameraParent) -> None:
        self._context, self.parent = context, parent
        encoding = "rgb8" if context.parameters.is_vulkan else "bgr8"
        self._cameras = [
            Camera(parent, spec, FieldOfView(context.threads, spec, parent.address), encoding)
            for spec in parent.specs
        ]
        self._streams = {stream: camera for camera in self._cameras for stream in camera.streams}
        self._connection: ImageConnection | None = None
        self._call = ("simGetImages", parent.address[0] or "the external cameras")
        self._request = _Request({}, 0, False, PendingCall(self._call))
        self._publishing = threading.Lock()  # for the publishers, the mounts and `_first_tick_id`
        self._first_tick_id = 0
        self._is_idle = threading.Event()
        self._is_idle.set()
        self._is_overdue = False
        self._skipped = 0  # requests that were left out behind a slow one, and are not counted yet
        self._is_awaited = False
        self._next_stamp_ns = 0
        self._tick_finder = TickFinder(context.history)
        self.gimbals = Gimbals(context.ros.log, context.threads, parent, self._cameras)

    @property
    def names(self) -> list[str]:
        """The cameras' names in their topics."""
        return [camera.token for camera in self._cameras]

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
        if self.is_busy:
            self._skipped += 1
            self._count_skipped(streams)
            return
        self._count_skipped(streams)
        threads, parameters = self._context.threads, self._context.parameters
        if error := self._context.rpc.checker.held_back(self._call):
            return _drop(streams, DropCause(str(error), _IF_UNANSWERED))
        if (reservation := threads.reserve(Use.RENDER, self._call)) is None:
            return _drop(streams, _STUCK_THREADS if self._context.rpc.checker.stuck_threads else _NO_THREAD)
        if (connection := self._connection) is None:
            connection = ImageConnection(parameters.host_ip, parameters.host_port, parameters.timeout)
            self._connection = connection
            start_thread(f"{self.parent.name} images", lambda: self._read(connection), self._context.fail)
        self._next_stamp_ns = (
            last.stamp_ns + round(parameters.update_airsim_img_response_every_n_sec * 1e9) - 1000
        )
        self._request = _Request(streams, last.id, before_next_tick, reservation)
        self._is_awaited, self._is_overdue = True, False
        self._is_idle.clear()
        # A request that is given up loses its connection, so that a late reply cannot pass for the next.
        reservation.add_done_callback(lambda _: self.close() if reservation.exception() else None)
        connection.request([stream.request for stream in streams], *self.parent.address)

    def _count_skipped(self, streams: dict[ImageStream, Camera]) -> None:
        """Count the requests that were left out as drops, once it is clear why the last reply is late."""
        reservation = self._request.reservation
        waited_s = 0.0 if reservation.done() else self._context.threads.waited_s(reservation)
        self._is_overdue |= reservation.done() and bool(reservation.exception())
        if self._skipped and (self._is_overdue or waited_s < _SLOW_REPLY_S):
            _drop(streams, self._unanswered if self._is_overdue else _BUSY, self._skipped)
            self._skipped = 0

    @property
    def _unanswered(self) -> DropCause:
        return DropCause(f"AirSim had not answered {reply_checker.describe(self._call)}", _IF_UNANSWERED)

    def await_acknowledgement(self) -> None:
        if (connection := self._connection) is not None and self._is_awaited:
            connection.is_acknowledged.wait(ACKNOWLEDGE_WAIT_S)

    def await_images(self) -> None:
        """Wait for the images, once for each request: one that is never answered must not slow every tick."""
        if self._is_awaited:
            self._is_awaited = False
            self._is_overdue = not self._is_idle.wait(IMAGE_WAIT_S) and not self._request.reservation.done()

    @property
    def mounts(self) -> list[Mount]:
        """The cameras' links, as AirSim's settings mount them. A gimbal can turn each of them."""
        shown = (camera for camera in self._cameras if camera.streams)
        return [Mount(self.parent.frame, f"{c.frame}_link", c.spec.mount, is_fixed=False) for c in shown]

    def on_tick(self, tick: AirTick) -> list[Transform]:
        """Return the transforms of the idle cameras. The others send theirs with each image, as measured."""
        self.gimbals.on_tick(tick)
        with self._publishing:
            for camera in self._cameras:
                camera.update_fov()
        running = self.subscribed_streams() | (self._request.streams if self.is_busy else {})
        capturing = set(running.values())
        with self._publishing:
            for stream, camera in self._streams.items():
                if camera.is_ready and stream not in running:
                    stream.publishers.publish_info(tick.stamp)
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

    def _read(self, connection: ImageConnection) -> None:
        """Publish the replies of one connection, until that is closed."""
        while True:
            try:
                self._publish(self._decode(self._receive(connection)))
            except RemoteError as error:
                cause = DropCause(str(reply_checker.refused(self._call, error)), _IF_REFUSED)
                _drop(self._request.streams, cause)
            except InvalidValue as problem:
                _drop(self._request.streams, self._invalid(problem))
                self.close()
            except OSError:
                if connection is self._connection:
                    raise
                if self.is_busy:
                    _drop(self._request.streams, self._unanswered)
            is_closed = connection is not self._connection
            self._is_idle.set()
            if is_closed:
                return

    def _receive(self, connection: ImageConnection) -> list:
        try:
            return connection.next_images()
        finally:
            with contextlib.suppress(InvalidStateError):  # it was given up
                self._request.reservation.set_result(None)
                self._context.rpc.checker.note_answer(self._call)

    def _invalid(self, problem: Exception) -> DropCause:
        return DropCause(str(reply_checker.invalid(self._call, problem)), _IF_INVALID)

    def _decode(self, sent: list[Any]) -> dict[ImageStream, Image]:
        """The valid images of a reply. The others are dropped."""
        streams, images = self._request.streams, {}
        if len(sent) != len(streams):
            raise InvalidValue(f"it has {len(sent)} images, and {len(streams)} were requested")
        for stream, image in zip(streams, sent, strict=True):
            try:
                images[stream] = stream.decode(image)
            except InvalidValue as problem:
                _drop([stream], self._invalid(problem))
        return images

    def _publish(self, images: dict[ImageStream, Image]) -> None:
        cameras, origin_in_map = self._request.streams, self.parent.origin_in_map
        poses = {
            cameras[s]: frames.map_from_ned_pose(i.camera_pose, origin_in_map) for s, i in images.items()
        }
        if not poses:
            return
        tick = self._find_tick(*next(iter(poses.items())))
        if tick is None or self.parent.name in tick.outdated:
            return _drop(images, _NO_TICK if tick is None else _NO_POSE)
        with self._publishing:
            if tick.id < self._first_tick_id:
                return
            transforms = []
            for camera, pose in poses.items():
                camera.mount = frames.relative(self.parent.pose_at(tick), pose)
                transforms += camera.transforms(tick.stamp_ns)
            self._context.tf.publish(tick.stamp, transforms)
        for stream, image in images.items():
            with self._publishing:
                if tick.id >= self._first_tick_id:
                    stream.publish(tick.stamp, image.pixels)

    def drop_images_before(self, tick_id: int) -> None:
        """Publish no image of an earlier tick once this has returned. A reset needs that."""
        with self._publishing:
            self._first_tick_id = tick_id

    def _find_tick(self, camera: Camera, seen_from: Pose) -> AirTick | None:
        """The first tick since the request at which the camera was where the image says."""

        def matches(tick: AirTick) -> bool:
            position = frames.compose(self.parent.pose_at(tick), camera.mount).position
            return math.dist(position, seen_from.position) < MATCH_M

        return self._tick_finder.find(self._request.after_tick_id, self._request.is_before_next_tick, matches)

    def restore_fovs(self) -> None:
        """Restore the original fields of view. The server sets them at its next tick."""
        for camera in self._cameras:
            camera.fov.restore()

    def close(self) -> None:
        """Close the connection. A later request opens a new one."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
