"""Takes one carrier's images. AirSim renders a request at the next tick, and does not say which that was."""

import math
import threading
from concurrent.futures import Future

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.drone_state import Drone
from carla_air_ros.aerial.sensors.camera import Camera, Channel
from carla_air_ros.aerial.sensors.carrier import Carrier, DroneCarrier, WorldCarrier
from carla_air_ros.aerial.sensors.field_of_view import FieldOfView
from carla_air_ros.aerial.sensors.image_link import ImageLink
from carla_air_ros.aerial.server_threads import Use
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose, Quaternion
from carla_air_ros.messages.tf import Transform
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.rpc import RemoteError
from carla_air_ros.timing.follow import MAX_WAITING_TICKS
from carla_air_ros.workers import start_thread

MATCH_M = 0.001
ACKNOWLEDGE_WAIT_S = 0.25
TICK_WAIT_S = 0.5
IMAGE_WAIT_S = 3.0
MISSES_UNTIL_MOVED = 3


class Cameras:
    """One request is under way at a time. Its reply is published from a thread of its own."""

    def __init__(self, context: AerialContext, owner: Drone | WorldCarrier) -> None:
        carrier = DroneCarrier(owner) if isinstance(owner, Drone) else owner
        self._context, self.carrier = context, carrier
        self._cameras = [Camera(context, carrier, spec) for spec in carrier.specs]
        self._channels = [channel for camera in self._cameras for channel in camera.channels]
        self._link: ImageLink | None = None
        self._asked: tuple[list[Channel], int, bool] = ([], 0, False)  # what, after which frame, if surely
        self._is_idle = threading.Event()
        self._is_idle.set()
        self._loan: Future = Future()  # of the server's thread that the request holds
        self._is_awaited = False
        self._next_stamp_ns = 0
        self._misses = 0
        self._last: AirTick | None = None
        self._aims: dict[Camera, Quaternion] = {}
        self._aiming: dict[Camera, Future] = {}
        self._unaimed: dict[Camera, Quaternion] = {}  # as they were before the first command

    def wanted(self) -> list[Channel]:
        return [c for c in self._channels if c.camera.is_ready and c.publishers.has_image_subscribers]

    @property
    def is_busy(self) -> bool:
        return not self._is_idle.is_set()

    @property
    def asked_after_tick_id(self) -> int:
        return self._asked[1]

    def request(self, last: AirTick, before_next_tick: bool) -> None:
        """With `before_next_tick`, no tick is made until `await_acknowledgement` has returned."""
        is_due = last.stamp_ns >= self._next_stamp_ns and last.id != self.asked_after_tick_id
        if not is_due or not (channels := self.wanted()):
            return
        if self.is_busy or (loan := self._context.threads.lend(Use.RENDER)) is None:
            for channel in channels:
                channel.publishers.image.dropped += 1
            return
        self._loan, parameters = loan, self._context.parameters
        if self._link is None:
            self._link = ImageLink(parameters.host_ip, parameters.host_port, parameters.timeout)
            start_thread(f"{self.carrier.name} images", self._read, self._context.fail)
        self._next_stamp_ns = (
            last.stamp_ns + round(parameters.update_airsim_img_response_every_n_sec * 1e9) - 1000
        )
        self._asked, self._is_awaited = (channels, last.id, before_next_tick), True
        self._is_idle.clear()
        self._link.request([channel.request for channel in channels], *self.carrier.address)

    def await_acknowledgement(self) -> None:
        if self._link is not None and self._is_awaited:
            self._link.is_acknowledged.wait(ACKNOWLEDGE_WAIT_S)

    def await_images(self) -> None:
        """Once for each request, so that one that is never answered does not slow every tick."""
        if self._is_awaited:
            self._is_awaited = False
            self._is_idle.wait(IMAGE_WAIT_S)

    def on_tick(self, tick: AirTick) -> list[Transform]:
        """The edges of the cameras at rest. Those that take images send theirs with each, as measured."""
        self._send_aims()
        self._last = tick
        with self._context.publishing:
            for camera in self._cameras:
                camera.follow_fov()
        at_work = {channel.camera for channel in self.wanted()}
        if self.is_busy:
            at_work.update(channel.camera for channel in self._asked[0])
        with self._context.publishing:
            for channel in self._channels:
                if channel.camera.is_ready and channel.camera not in at_work:
                    channel.publishers.publish(tick.stamp, None)
            transforms = []
            for camera in self._cameras:
                if camera not in at_work:
                    camera.settle(tick)
                    transforms += camera.transforms(tick.stamp_ns)
            return transforms

    def _due_fovs(self, stamp_ns: int) -> list[FieldOfView]:
        """Once they are known, one at a time, since each question holds one of the server's threads."""
        cameras = sorted((c for c in self._cameras if c.channels), key=lambda c: c.fov.asked_ns)
        due = [
            c.fov
            for c in cameras
            if c.fov.is_due(stamp_ns, any(h.publishers.has_subscribers for h in c.channels))
        ]
        return [fov for fov in due if fov.degrees is None] or due[:1]

    def has_calls(self, tick: AirTick) -> bool:
        """Whether it has anything to ask before the next tick."""
        return bool(self.wanted() or self._due_fovs(tick.stamp_ns))

    def ask_fovs(self, stamp_ns: int) -> None:
        for fov in self._due_fovs(stamp_ns):
            fov.ask(stamp_ns)

    def _read(self) -> None:
        while link := self._link:
            try:
                self._publish(self._receive(link))
            except RemoteError as error:
                self._context.ros.warn(f"{self.carrier.name}: {error}", key="images")
            self._is_idle.set()

    def _receive(self, link: ImageLink) -> list[Struct]:
        try:
            return link.next_images()
        finally:
            if not self._loan.done():
                self._loan.set_result(None)

    def _publish(self, images: list[Struct]) -> None:
        context, carrier, channels = self._context, self.carrier, self._asked[0]
        poses = [_pose_in_map(carrier, image) for image in images]
        tick = self._find_tick(channels[0].camera, poses[0]) if len(images) == len(channels) else None
        with context.publishing:
            if tick is None or tick.id < context.first_tick_id:
                for channel in channels if tick is None else ():
                    channel.publishers.image.dropped += 1
                return
            transforms = []
            for camera, pose in {c.camera: pose for c, pose in zip(channels, poses, strict=True)}.items():
                camera.mount = frames.relative(carrier.pose_at(tick), pose)
                transforms += camera.transforms(tick.stamp_ns)
            context.tf.publish(tick.stamp, transforms)
        for channel, image in zip(channels, images, strict=True):
            with context.publishing:
                if tick.id >= context.first_tick_id:
                    channel.publish(tick.stamp, image)

    def _find_tick(self, camera: Camera, seen_from: Pose) -> AirTick | None:
        """The first tick since the request at which the camera was where the image says."""
        history = self._context.history
        _, after_tick_id, is_sure = self._asked
        ticks: list[AirTick] = []
        # A bridge that follows another's ticks may have been that far behind when it asked.
        for _ in range(1 if is_sure else MAX_WAITING_TICKS + 2):
            history.wait_for((ticks[-1].id if ticks else after_tick_id) + 1, TICK_WAIT_S)
            if len(known := history.after(after_tick_id)) == len(ticks):
                break
            ticks = known
            for tick in ticks:
                position = frames.compose(self.carrier.pose_at(tick), camera.mount).position
                if math.dist(position, seen_from.position) < MATCH_M:
                    self._misses = 0
                    return tick
        self._misses += 1
        is_moved = is_sure or self._misses >= MISSES_UNTIL_MOVED
        return ticks[0] if ticks and is_moved else None

    def aim(self, camera_name: str, orientation_in_body: Quaternion) -> None:
        camera = next((c for c in self._cameras if camera_name in (c.spec.name, c.token)), None)
        if camera is None:
            raise BadInput(f"AirSim's settings list no camera '{camera_name}' on {self.carrier.name}")
        if camera.spec.is_stabilized:
            self._unaimed[camera] = camera.stabilized(self.carrier.start, camera.spec.held_rad)
            body = self.carrier.pose_at(self._last) if self._last else self.carrier.start
            heading = frames.quaternion_from_rpy(0.0, 0.0, frames.yaw_of(body.orientation))
            self._aims[camera] = frames.multiply(heading, orientation_in_body)
            self._context.ros.warn(
                f"{camera.frame} has a Gimbal, so it now keeps its heading in map when the drone turns",
                key=camera.frame,
                period_s=1e9,
            )
        else:
            self._unaimed.setdefault(camera, camera.mount.orientation)
            self._aims[camera] = orientation_in_body
        self._send_aims()

    def _send_aims(self) -> None:
        """Each call blocks a server thread until the next tick, so only the latest of a camera's waits."""
        for camera in [c for c, call in self._aiming.items() if call.done()]:
            if error := self._aiming.pop(camera).exception():
                self._context.ros.warn(f"{camera.frame}: {error}", key="gimbal")
        for camera in [c for c in self._aims if c not in self._aiming]:
            pose = airsim_types.to_pose(camera.turn(self._aims.pop(camera)))
            call = ("simSetCameraPose", camera.spec.name, pose, *self.carrier.address)
            self._aiming[camera] = self._context.threads.submit(*call)

    def reset(self) -> None:
        self._aims = dict(self._unaimed)
        self._unaimed.clear()
        self._send_aims()

    def leave(self) -> None:
        """Ask for the fields of view that the bridge found. The server sets them at its next tick."""
        for camera in self._cameras:
            camera.fov.restore()

    def close(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.close()


def _pose_in_map(carrier: Carrier, image: Struct) -> Pose:
    pose_ned = Pose(
        airsim_types.vector_of(image["camera_position"]),
        airsim_types.quaternion_of(image["camera_orientation"]),
    )
    return frames.map_from_ned_pose(pose_ned, carrier.origin_in_map)
