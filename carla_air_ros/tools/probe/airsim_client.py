"""AirSim's side of the probes: the few commands that they give.

The bridge's `airsim_types` only names the fields of AirSim's structs. It converts no axes or units, so
using it assumes nothing that a probe tests.
"""

import time
from collections.abc import Callable

from carla_air_ros.aerial.airsim_types import Struct, pose_of, to_kinematics, vector_of
from carla_air_ros.frames import ZERO, Pose, Vector
from carla_air_ros.rpc import Connection, PendingCall

SCENE, DEPTH_PLANAR, DEPTH_PERSPECTIVE = 0, 1, 2
# The kinds of sensors that are probed. The probes leave out any other kind of `AIRSIM_KINDS`.
SENSOR_GETTERS = {
    **{kind: f"get{kind.capitalize()}Data" for kind in ("imu", "gps", "magnetometer", "barometer", "lidar")},
    "distance": "getDistanceSensorData",
}
POLL_S = 0.002


def image_request(camera: str, image_type: int, compress: bool = False) -> Struct:
    is_float = image_type in (DEPTH_PLANAR, DEPTH_PERSPECTIVE)
    return {
        "camera_name": camera,
        "image_type": image_type,
        "pixels_as_float": is_float,
        "compress": compress,
    }


IMAGE_CALL = ("simGetImages", [image_request("back_center", SCENE)], "", False)


class AirSimClient(Connection):
    """A connection to AirSim, on which every call is about the default drone."""

    def __init__(self, host: str, port: int, timeout_s: float) -> None:
        super().__init__(host, port, timeout_s)
        self.address = (host, port)
        self._moves: list[PendingCall] = []

    def now_s(self) -> float:
        return self.call("getMultirotorState", "")["timestamp"] / 1e9

    def physics(self) -> Struct:
        return self.call("simGetGroundTruthKinematics", "")

    def velocity_ned(self) -> Vector:
        return vector_of(self.physics()["linear_velocity"])

    def pawn_ned(self) -> Pose:
        return pose_of(self.call("simGetVehiclePose", ""))

    def place(self, pose_ned: Pose, velocity_ned: Vector = ZERO) -> None:
        self.call("simSetKinematics", to_kinematics(pose_ned, velocity_ned), True, "")

    def teleport(self, pose_ned: Pose, velocity_ned: Vector = ZERO) -> None:
        """Place the drone while the physics runs. A pending collision would put it back, so this retries."""
        for _ in range(3):
            self.place(pose_ned, velocity_ned)
            if not self.call("simGetCollisionInfo", "")["has_collided"]:
                return
            self.let_run(0.01)

    def take_control(self, is_taken: bool = True) -> None:
        """Switch API control on or off. Switching it on a second time would idle the motors."""
        if self.call("isApiControlEnabled", "") != is_taken:
            self.call("enableApiControl", is_taken, "")

    def send_move(self, velocity_ned: Vector = ZERO, yaw_rate_deg_s: float = 0.0) -> PendingCall:
        """Start a move. The call holds one of the server's few threads until it is cancelled."""
        yaw = {"is_rate": True, "yaw_or_rate": float(yaw_rate_deg_s)}
        self._moves.append(self.send("moveByVelocity", *map(float, velocity_ned), 600.0, 0, yaw, ""))
        return self._moves[-1]

    def end_moves(self) -> None:
        """End all moves; the drone then hovers. A cancel is repeated, as it misses a move yet to begin."""

        def have_ended() -> bool:
            if not all(move.done() for move in self._moves):
                self.call("cancelLastTask", "")
            return all(move.done() for move in self._moves)

        self.until("the end of a cancelled move", have_ended)
        self._moves.clear()

    def fly(self, velocity_ned: Vector = ZERO, yaw_rate_deg_s: float = 0.0) -> PendingCall:
        """Fly until the next command. Moves that overlap can queue on a lock, and take every thread."""
        self.end_moves()
        return self.send_move(velocity_ned, yaw_rate_deg_s)

    def until(self, what: str, condition: Callable[[], bool], extra_s: float = 0.0) -> None:
        deadline = time.monotonic() + self.timeout_s + extra_s
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"{what} did not happen within {self.timeout_s + extra_s:g} s")
            time.sleep(POLL_S)

    def let_run(self, air_s: float) -> None:
        end_s = self.now_s() + air_s
        self.until(f"a run of {air_s:g} s on AirSim's clock", lambda: self.now_s() >= end_s)

    def send_fov(self, camera: str, fov_deg: float) -> PendingCall:
        return self.send("simSetCameraFov", camera, float(fov_deg), "", False)

    def answers(self, call: PendingCall, within_s: float) -> bool:
        try:
            self.wait(call, within_s)
        except TimeoutError:
            return False
        return True
