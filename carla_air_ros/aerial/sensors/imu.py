"""The drones' IMUs. AirSim keeps only the latest sample, so a thread of their own polls for each."""

import collections
import math
import threading
import time

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.aerial.drone_state import Drone
from carla_air_ros.aerial.stepper import PHYSICS_STEP_NS
from carla_air_ros.messages.motion import imu_publisher
from carla_air_ros.names import as_token
from carla_air_ros.rig.settings import SensorSpec
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.rpc import Connection
from carla_air_ros.timing.time_map import Stamper, TimeMap

MAX_WAITING_SAMPLES = 1000
# Samples that were missed while the thread could not run are made up for, as far back as this.
CATCH_UP_NS = 200_000_000
IDLE_S = 0.05
_STANDARD_GRAVITY = 9.80665


class Imu:
    def __init__(self, drone: Drone, spec: SensorSpec, time_map: TimeMap) -> None:
        self.drone, self.call = drone, ("getImuData", spec.name, drone.spec.name)
        # The settings give random walks, in degrees per root hour and in thousandths of g.
        gyro = math.radians(spec.settings.number("AngularRandomWalk", 0.3)) / 60
        accel = spec.settings.number("VelocityRandomWalk", 0.24) * _STANDARD_GRAVITY / 1000
        variances = ([walk**2 / (PHYSICS_STEP_NS / 1e9)] * 3 for walk in (gyro, accel))
        self.publisher = imu_publisher(
            drone.group, f"imu/{as_token(spec.name, 'imu')}", drone.name, *variances
        )
        self._stamper = Stamper(time_map)
        self._waiting: collections.deque[Struct] = collections.deque(maxlen=MAX_WAITING_SAMPLES)
        self._last_air_ns = 0

    def take(self, sample: Struct) -> None:
        if sample["time_stamp"] > self._last_air_ns:
            self._last_air_ns = sample["time_stamp"]
            self.publisher.dropped += len(self._waiting) == MAX_WAITING_SAMPLES
            self._waiting.append(sample)

    def flush(self) -> None:
        """Publish the samples that can be stamped by now."""
        while self._waiting:
            sample = self._waiting[0]
            if sample["time_stamp"] > self.drone.fresh_after_air_ns:
                if (stamp_ns := self._stamper.stamp_ns(sample["time_stamp"])) is None:
                    return
                attitude = frames.Pose(orientation=airsim_types.quaternion_of(sample["orientation"]))
                self.publisher.publish_values(
                    *stamp_of(stamp_ns),
                    *frames.flu_from_frd_pose(attitude).orientation,
                    *frames.flu_from_frd_vector(airsim_types.vector_of(sample["angular_velocity"])),
                    *frames.flu_from_frd_vector(airsim_types.vector_of(sample["linear_acceleration"])),
                )
            self._waiting.popleft()


class ImuPoller:
    """`lock` guards the IMUs. While the physics is stepped, samples wait for their tick."""

    def __init__(self, rpc: Connection, rate_hz: float, clock_speed: float) -> None:
        self._rpc, self._period_ns, self._clock_speed = rpc, round(1e9 / rate_hz), clock_speed
        self.imus: list[Imu] = []
        self.lock = threading.Lock()
        self.physics_runs = threading.Event()
        self.physics_runs.set()
        self.is_stepped = False
        self._is_closed = False

    def run(self) -> None:
        due_air_ns = last_air_ns = 0
        while not self._is_closed:
            wanted = [imu for imu in self.imus if imu.publisher.has_subscribers]
            if not wanted:
                time.sleep(IDLE_S)
            if not wanted or not self.physics_runs.wait(IDLE_S):
                continue
            polled_at = time.monotonic()
            samples = [self._rpc.wait(call) for call in self._rpc.send_all([imu.call for imu in wanted])]
            air_ns = samples[0]["time_stamp"]
            if air_ns > last_air_ns and air_ns > due_air_ns - PHYSICS_STEP_NS:
                last_air_ns, due_air_ns = air_ns, max(due_air_ns + self._period_ns, air_ns - CATCH_UP_NS)
                with self.lock:
                    for imu, sample in zip(wanted, samples, strict=True):
                        imu.take(sample)
                        if not self.is_stepped:
                            imu.flush()
            ahead_ns = max(due_air_ns - air_ns, PHYSICS_STEP_NS)
            time.sleep(max(0.0, polled_at + ahead_ns / 1e9 / self._clock_speed - time.monotonic()))

    def flush(self) -> None:
        with self.lock:
            for imu in self.imus:
                imu.flush()

    def close(self) -> None:
        self._is_closed = True
        self._rpc.close()
