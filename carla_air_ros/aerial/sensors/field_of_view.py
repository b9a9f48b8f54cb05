"""A camera's field of view. The server ignores the one in its settings, and any client may change it."""

import math
from concurrent.futures import Future

from carla_air_ros.aerial.stage import Stage
from carla_air_ros.aerial.wire import Struct
from carla_air_ros.rig.cameras import CameraSpec

WATCHED_PERIOD_NS, IDLE_PERIOD_NS = 250_000_000, 2_000_000_000
_UNTOUCHED_DEG, _UNTOUCHED_WITHIN_DEG = 90.0, 0.5  # a camera starts at 89.9
_SAME_DEG = 1e-3


def degrees_of(info: Struct) -> float:
    """From the projection, which belongs to the images. `fov` belongs to the simulator's window."""
    matrix = info["proj_mat"]["matrix"]
    if not matrix[3][0]:  # orthographic
        return float(info["fov"])
    return math.degrees(2 * math.atan(1 / min(abs(matrix[0][1]), abs(matrix[1][2]))))


class FieldOfView:
    """What the server last said of one camera. Each call is answered at a tick, so none is awaited."""

    def __init__(self, stage: Stage, spec: CameraSpec, address: tuple[str, bool]) -> None:
        self._stage, self._name, self._address = stage, spec.name, address
        self.degrees: float | None = None  # until it is known and set
        self.asked_ns = 0
        self._wanted_deg = spec.fov_deg
        self._changed: tuple[float, float] | None = None  # by the bridge, from and to
        self._call: Future | None = None

    @property
    def is_asking(self) -> bool:
        return self._call is not None

    def ask(self, stamp_ns: int) -> None:
        self.asked_ns = stamp_ns
        self._call = self._stage.rpc.send("simGetCameraInfo", self._name, *self._address)

    def _set(self, degrees: float) -> Future:
        return self._stage.rpc.send("simSetCameraFov", self._name, degrees, *self._address)

    def take_answer(self) -> None:
        if self._call is None or not self._call.done():
            return
        call, self._call = self._call, None
        if error := call.exception():
            self._stage.hub.warn(f"camera {self._name}: {error}", key="field of view")
        elif call.result() is not None:
            self._take_reading(degrees_of(call.result()))
        elif self._changed is not None:
            self.degrees, self.asked_ns = self._changed[1], 0  # to be read back at once

    def _take_reading(self, read_deg: float) -> None:
        """A field of view that another client has chosen is left alone."""
        wanted_deg, self._wanted_deg = self._wanted_deg, None
        is_untouched = abs(read_deg - _UNTOUCHED_DEG) < _UNTOUCHED_WITHIN_DEG
        if wanted_deg is not None and is_untouched and abs(read_deg - wanted_deg) > _SAME_DEG:
            self._changed, self._call = (read_deg, wanted_deg), self._set(wanted_deg)
        elif self.degrees is None or abs(read_deg - self.degrees) > _SAME_DEG:
            self.degrees = read_deg

    def restore(self) -> None:
        """Undo the bridge's change, unless another client has made one since."""
        if self._changed is not None and self.degrees in (None, self._changed[1]):
            self._set(self._changed[0])
        self._changed = None
