"""Shares AirSim's few server threads among the cameras of all drones."""

from collections.abc import Callable

from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.aerial.sensors.camera_set import CameraSet
from carla_air_ros.aerial.server_threads import ServerThreads, Use
from carla_air_ros.aerial.tick import AirTick


class ImageScheduler:
    """Decides the order of the calls that AirSim answers at a tick: images, and the other queued calls."""

    def __init__(
        self, rpc: AirSimConnection, threads: ServerThreads, camera_sets: Callable[[], list[CameraSet]]
    ) -> None:
        self._rpc, self._threads, self._camera_sets = rpc, threads, camera_sets

    def has_calls(self, tick: AirTick) -> bool:
        """Whether anything should be sent before the next tick."""
        return self._threads.has_queued or any(cameras.has_calls(tick) for cameras in self._camera_sets())

    def renders_to_come(self) -> int:
        """How many server threads the images and the queued calls of the next tick need."""
        subscribed = sum(bool(cameras.subscribed_streams()) for cameras in self._camera_sets())
        return self._threads.has_queued + subscribed

    def request_early(self, last: AirTick) -> None:
        """Request images before a step, as threads allow. AirSim does not confirm that one is queued."""
        for cameras in self._camera_sets():
            if not cameras.is_busy and self._threads.has_room(Use.RENDER):
                cameras.request(last, before_next_tick=True)

    def request(self, last: AirTick, before_next_tick: bool) -> None:
        """Request images, the longest wait first. Calls about fields of view get the threads left over."""
        if self._threads.send_queued(most=1):
            self._rpc.ping()  # the server has that call before the tick
        for cameras in sorted(self._camera_sets(), key=lambda c: c.requested_after_tick_id):
            cameras.request(last, before_next_tick)
        for cameras in self._camera_sets():
            cameras.request_fovs(last.stamp_ns)

    def await_acknowledgements(self) -> None:
        for cameras in self._camera_sets():
            cameras.await_acknowledgement()

    def await_images(self) -> None:
        for cameras in self._camera_sets():
            cameras.await_images()
