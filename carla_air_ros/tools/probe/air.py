"""AirSim's side of the probes: its structs, and the few commands that they give."""

import time
from collections.abc import Callable
from typing import Any

from carla_air_ros.frames import ZERO, Pose, Vector
from carla_air_ros.geo import Fix
from carla_air_ros.rpc import Connection

Struct = dict[str, Any]
SCENE, DEPTH_PLANAR, DEPTH_PERSPECTIVE = 0, 1, 2
POLL_S = 0.002
_KEYS = ("x_val", "y_val", "z_val", "w_val")


def values_of(struct: Struct) -> Any:
    """A vector, or a quaternion."""
    return tuple(struct[key] for key in _KEYS if key in struct)


def pose_of(struct: Struct) -> Pose:
    return Pose(values_of(struct["position"]), values_of(struct["orientation"]))


def fix_of(struct: Struct) -> Fix:
    return Fix(struct["latitude"], struct["longitude"], struct["altitude"])


def _struct(values: tuple) -> Struct:
    return dict(zip(_KEYS, map(float, values), strict=False))


def image_request(camera: str, image_type: int, compress: bool = False) -> Struct:
    is_float = image_type != SCENE
    return {
        "camera_name": camera,
        "image_type": image_type,
        "pixels_as_float": is_float,
        "compress": compress,
    }


class Air(Connection):
    """Every call is about the default drone."""

    def __init__(self, host: str, port: int, timeout_s: float) -> None:
        super().__init__(host, port, timeout_s)
        self.address = (host, port)

    def now_s(self) -> float:
        return self.call("getMultirotorState", "")["timestamp"] / 1e9

    def physics(self) -> Struct:
        return self.call("simGetGroundTruthKinematics", "")

    def pawn_ned(self) -> Pose:
        return pose_of(self.call("simGetVehiclePose", ""))

    def place(self, pose_ned: Pose, velocity_ned: Vector = ZERO) -> None:
        state = dict.fromkeys(("angular_velocity", "linear_acceleration", "angular_acceleration"), ZERO)
        vectors = {**state, **pose_ned._asdict(), "linear_velocity": velocity_ned}
        self.call("simSetKinematics", {key: _struct(value) for key, value in vectors.items()}, True, "")

    def fly(self, velocity_ned: Vector = ZERO, yaw_rate_deg_s: float = 0.0) -> None:
        """Until the next command. The call holds one of the server's few threads for as long."""
        yaw = {"is_rate": True, "yaw_or_rate": yaw_rate_deg_s}
        self.send("moveByVelocity", *map(float, velocity_ned), 600.0, 0, yaw, "")

    def until(self, what: str, condition: Callable[[], bool], extra_s: float = 0.0) -> None:
        deadline = time.monotonic() + self.timeout_s + extra_s
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"{what} did not happen within {self.timeout_s + extra_s:g} s")
            time.sleep(POLL_S)

    def let_run(self, air_s: float) -> None:
        end_s = self.now_s() + air_s
        self.until(f"a run of {air_s:g} s on AirSim's clock", lambda: self.now_s() >= end_s)

    def answers(self, call: Any, within_s: float) -> bool:
        try:
            self.wait(call, within_s)
        except TimeoutError:
            return False
        return True
