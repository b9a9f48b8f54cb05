"""A camera's field of view. The server ignores the one in its settings, and any client may change it."""

from concurrent.futures import Future

from carla_air_ros.aerial.connection import ATTEMPTS
from carla_air_ros.aerial.server_threads import ServerThreads, Use
from carla_air_ros.rig.cameras import CameraSpec
from carla_air_ros.rpc import Call, PendingCall

_SUBSCRIBED_PERIOD_NS, _IDLE_PERIOD_NS = 250_000_000, 2_000_000_000
_LONGEST_PERIOD_NS = 5_000_000_000  # after this, a call may cost an image
_INITIAL_DEG, _INITIAL_WITHIN_DEG = 90.0, 0.5  # a camera starts at 89.9
_SAME_DEG = 1e-3


class FieldOfView:
    """One camera's field of view, as the server last gave it. A call is answered at a tick, never awaited."""

    def __init__(self, threads: ServerThreads, spec: CameraSpec, address: tuple[str, bool]) -> None:
        self._threads, self._name, self._address = threads, spec.name, address
        self.degrees: float | None = None  # until it is known and set
        self.requested_ns = 0
        self._wanted_deg = spec.fov_deg
        self._original_deg: float | None = None  # what the bridge replaces with the wanted one
        self._call: Future | PendingCall | None = None
        self._failed_settings = 0

    def is_due(self, stamp_ns: int, has_subscribers: bool) -> bool:
        period_ns = _SUBSCRIBED_PERIOD_NS if has_subscribers else _IDLE_PERIOD_NS
        return self._call is None and (self.degrees is None or stamp_ns >= self.requested_ns + period_ns)

    @property
    def _is_to_be_set(self) -> bool:
        return self.degrees is None and self._original_deg is not None and self._failed_settings < ATTEMPTS

    def request(self, stamp_ns: int) -> None:
        """Read it, or set it. That takes a spare thread, and only queues for one if it cannot wait."""
        threads = self._threads
        call: Call = ("simGetCameraInfo", self._name, *self._address)
        if self._is_to_be_set:
            call = ("simSetCameraFov", self._name, self._wanted_deg, *self._address)
        self._call = threads.send(Use.RENDER, *call)
        is_urgent = self.degrees is None or stamp_ns >= self.requested_ns + _LONGEST_PERIOD_NS
        if self._call is None and is_urgent and not threads.has_queued:
            self._call = threads.submit(*call)
        if self._call is not None:
            self.requested_ns = stamp_ns

    def take_answer(self) -> None:
        if self._call is None or not self._call.done():
            return
        call, self._call = self._call, None
        if call.exception():
            self._failed_settings += self._is_to_be_set
        elif self._is_to_be_set:
            self.degrees = self._wanted_deg
        else:
            self._take_reading(call.result())

    def _take_reading(self, read_deg: float) -> None:
        """Take the server's value. A field of view that another client has chosen is left alone."""
        if self.degrees is not None:
            if abs(read_deg - self.degrees) > _SAME_DEG:
                self.degrees, self._original_deg = read_deg, None
        elif self._failed_settings:  # it may or may not have been set
            self.degrees = read_deg
        elif self._wanted_deg is not None and abs(read_deg - _INITIAL_DEG) < _INITIAL_WITHIN_DEG:
            self._original_deg = read_deg
        else:
            self.degrees = read_deg

    def restore(self) -> None:
        """Undo the bridge's change. No move or step follows, so their threads may be used too."""
        original_deg, self._original_deg = self._original_deg, None
        for use in Use if original_deg is not None else ():
            if self._threads.send(use, "simSetCameraFov", self._name, original_deg, *self._address):
                return
