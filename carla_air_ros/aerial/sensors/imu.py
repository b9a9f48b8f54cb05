"""The drones' IMUs. AirSim keeps only the latest sample, so a thread of their own polls for each."""

import collections
import math
import threading
import time

from carla_air_ros import frames
from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.aerial.hold import HoldState
from carla_air_ros.aerial.samples import ImuSample
from carla_air_ros.aerial.sensors.base import DroneSensor
from carla_air_ros.aerial.step_planner import PHYSICS_STEP_NS
from carla_air_ros.messages.motion import ImuPublisher
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.timing.time_map import Stamper

MAX_WAITING_SAMPLES = 1000
# Samples that were missed while the thread could not run are made up for, as far back as this.
CATCH_UP_NS = 200_000_000
IDLE_S = 0.05
_STANDARD_GRAVITY = 9.80665


class Imu(DroneSensor):
    """An IMU. Its samples come from the `ImuPoller`, and wait here until they can be stamped."""

    def set_up(self) -> None:
        self.call = ("getImuData", self.spec.name, self.drone.spec.name)
        # The settings give random walks, in degrees per root hour and in thousandths of g.
        gyro = math.radians(self.spec.section.number("AngularRandomWalk", 0.3)) / 60
        accel = self.spec.section.number("VelocityRandomWalk", 0.24) * _STANDARD_GRAVITY / 1000
        gyro_variances, self._accel_variances = (
            [walk**2 / (PHYSICS_STEP_NS / 1e9)] * 3 for walk in (gyro, accel)
        )
        self._imu = ImuPublisher(self.group, self.topic, self.frame, gyro_variances)
        self.publisher = self._imu.publisher
        self._stamper = Stamper(self.time_map)
        self._waiting: collections.deque[ImuSample] = collections.deque(maxlen=MAX_WAITING_SAMPLES)
        self._last_air_ns = 0

    def on_sample(self, sample: ImuSample) -> None:
        if sample.air_ns > self._last_air_ns:
            self._last_air_ns = sample.air_ns
            self._waiting.append(sample)  # this overflows only in a pause, whose samples have no time

    def flush(self) -> None:
        """Publish the samples that can be stamped by now."""
        while self._waiting:
            sample = self._waiting[0]
            if sample.air_ns > self.drone.fresh_after_air_ns:
                if (stamp_ns := self._stamper.stamp_ns(sample.air_ns)) is None:
                    return
                attitude = frames.Pose(orientation=sample.orientation)
                self._imu.publish(
                    stamp_of(stamp_ns),
                    frames.flu_from_frd_pose(attitude).orientation,
                    frames.flu_from_frd_vector(sample.angular_velocity),
                    frames.flu_from_frd_vector(sample.specific_force),
                    self._accel_variances,
                )
            self._waiting.popleft()


class ImuPoller:
    """The loop that polls all IMUs, on its own connection and thread.

    While the physics is held, samples wait for their tick. No sample is published while `lock` is taken.
    """

    def __init__(self, rpc: AirSimConnection, hold: HoldState, rate_hz: float, clock_speed: float) -> None:
        self._rpc, self._period_ns, self._clock_speed = rpc, round(1e9 / rate_hz), clock_speed
        self._hold = hold
        self._imus: list[Imu] = []
        self.lock = threading.Lock()
        self._is_closed = False

    def set_imus(self, imus: list[Imu]) -> None:
        self._imus = imus

    def run(self) -> None:
        due_air_ns = last_air_ns = 0
        while not self._is_closed:
            subscribed = [imu for imu in self._imus if imu.publisher.has_subscribers]
            if not subscribed:
                time.sleep(IDLE_S)
            if not subscribed or not self._hold.wait_until_running(IDLE_S):
                continue
            polled_at = time.monotonic()
            calls = zip(subscribed, self._rpc.send_all([imu.call for imu in subscribed]), strict=True)
            samples = [(imu, sample) for imu, call in calls if (sample := self._rpc.result_or_none(call))]
            air_ns = samples[0][1].air_ns if samples else last_air_ns
            if air_ns > last_air_ns and air_ns > due_air_ns - PHYSICS_STEP_NS:
                last_air_ns, due_air_ns = air_ns, max(due_air_ns + self._period_ns, air_ns - CATCH_UP_NS)
                with self.lock:
                    for imu, sample in samples:
                        imu.on_sample(sample)
                        if not self._hold.is_held:
                            imu.flush()
            ahead_ns = max(due_air_ns - air_ns, PHYSICS_STEP_NS)
            time.sleep(max(0.0, polled_at + ahead_ns / 1e9 / self._clock_speed - time.monotonic()))

    def flush(self) -> None:
        with self.lock:
            for imu in self._imus:
                imu.flush()

    def close(self) -> None:
        self._is_closed = True
        self._rpc.close()
