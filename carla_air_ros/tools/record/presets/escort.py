"""The car, and the drone that follows it, during a recording."""

from typing import Any

from carla_air_ros.client import CarAndDrone, motion_of
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.tools.record.recorder import Recorder, RecordingHook
from carla_air_ros.tools.record.rows import Row

# A teleported car drops onto its wheels, and CARLA's IMU is silent meanwhile.
SETTLING_TICKS = 6


def recorded_motion(recorder: Recorder, topic: str) -> Motion:
    """The motion at the row's tick. In a world that does not wait, the client's own would be newer."""
    if (odometry := recorder.aligner.latest(topic)) is None:
        raise BridgeError(f"no message has come on {topic}")
    return motion_of(odometry)


class EscortHook(RecordingHook):
    """Puts the car on autopilot, and keeps the drone above and behind the car."""

    def __init__(self, vehicles: CarAndDrone, height_m: float) -> None:
        self.vehicles, self.height_m = vehicles, height_m
        self._is_under_way = False

    def place_vehicles(self, recorder: Recorder, car_start: Pose) -> None:
        """Put the car at a pose, at rest, and the drone at its station."""
        car, drone = self.vehicles.car, self.vehicles.drone
        car.set_autopilot(False)
        car.teleport(car_start)
        car.set_velocity(0.0)
        drone.set_velocity(0.0, 0.0, 0.0)  # a first command waits for discovery, which must not delay a row
        recorder.catch_up(SETTLING_TICKS)
        self.vehicles.place_drone_at_station(self.height_m, self.car_motion(recorder))
        recorder.catch_up(SETTLING_TICKS)

    def prepare(self, recorder: Recorder) -> dict[str, Any]:
        self.place_vehicles(recorder, self.vehicles.car.pose)
        return {}

    def car_motion(self, recorder: Recorder) -> Motion:
        return recorded_motion(recorder, f"carla/{self.vehicles.car.name}/odometry")

    def drone_motion(self, recorder: Recorder) -> Motion:
        return recorded_motion(recorder, f"airsim_node/{self.vehicles.drone.name}/odometry")

    def on_row(self, row: Row, recorder: Recorder) -> None:
        if not self._is_under_way:
            self._is_under_way = True
            self.vehicles.car.set_autopilot(True)
        self.vehicles.escort(self.height_m, self.car_motion(recorder), self.drone_motion(recorder))
