"""A car, and a drone that works with it."""

import math

from carla_air_ros import frames
from carla_air_ros.client.decoding import stamp_ns
from carla_air_ros.client.sensor import Sensor, required_motion
from carla_air_ros.client.simulation import Simulation
from carla_air_ros.frames import Motion, Pose

BEHIND_M, LEAST_HEIGHT_M = 8.0, 9.0
GAIN_PER_S, TOP_SPEED_M_S = 1.2, 15.0
# The drone reaches a horizontal velocity with a lag of 0.9 s, and would swing about its station.
DAMPING = 0.9


def station_of(car_pose: Pose, height_m: float) -> Pose:
    """The drone's place above and behind a car. It is level, or a braking car would swing it by metres."""
    heading = frames.quaternion_from_rpy(0.0, 0.0, frames.yaw_of(car_pose.orientation))
    return frames.compose(Pose(car_pose.position, heading), Pose((-BEHIND_M, 0.0, height_m)))


class CarAndDrone:
    """A car and a drone that a task borrows. Only their odometry and the drone's collisions are switched on.

    When the connection ends, both are put back where they were, at rest, and the autopilot is as it was.
    """

    def __init__(
        self, simulation: Simulation, car_name: str | None = None, drone_name: str | None = None
    ) -> None:
        self.simulation = simulation
        self.car = car = simulation.car(car_name, sensors=())
        self.drone = drone = simulation.drone(drone_name, sensors=("odometry", "collision"))
        self._car_odometry = car.require_sensor("sensor.pseudo.odom", "odometry")
        self._car_odometry.enable()
        self._motions: dict[Sensor, tuple[int | None, Motion]] = {}
        self._collision_ns = 0
        if simulation.has_simulation_interfaces:
            found = (car.pose, drone.pose, car.has_autopilot)
            simulation.on_exit(lambda: self._put_back(*found))

    def _put_back(self, car_pose: Pose, drone_pose: Pose, had_autopilot: bool) -> None:
        self.car.set_autopilot(False)
        self.car.set_velocity(0.0)
        self.car.teleport(car_pose)
        self.drone.teleport(drone_pose)
        self.car.set_autopilot(had_autopilot)

    def _motion(self, odometry: Sensor) -> Motion:
        if odometry not in self._motions or self._motions[odometry][0] != self.simulation.time_ns:
            motion = required_motion(odometry)
            self._motions[odometry] = odometry.stamp_ns, motion
        return self._motions[odometry][1]

    @property
    def car_motion(self) -> Motion:
        """In `map`, from the last tick's odometry."""
        return self._motion(self._car_odometry)

    @property
    def drone_motion(self) -> Motion:
        """In `map`, from the last tick's odometry."""
        return self._motion(self.drone.sensor("odometry"))

    def collision_after(self, since_ns: int) -> int | None:
        """The stamp of the drone's last collision, if that is later than `since_ns`."""
        self._collision_ns = max([self._collision_ns, *map(stamp_ns, self.drone.read("collision"))])
        return self._collision_ns if self._collision_ns > since_ns else None

    @property
    def turn_to_car(self) -> float:
        """The yaw rate in rad/s that brings the drone to the car's heading, and keeps it there."""
        car = self.car_motion
        apart_rad = frames.yaw_of(frames.relative(self.drone_motion.pose, car.pose).orientation)
        return car.angular_velocity[2] + 2.0 * apart_rad

    def place_drone_at_station(self, height_m: float, car: Motion | None = None) -> None:
        """Teleport the drone to its place behind the car. The way there might lead through houses."""
        self.drone.teleport(station_of((car or self.car_motion).pose, height_m))

    def escort(
        self, height_m: float, car: Motion | None = None, drone: Motion | None = None
    ) -> tuple[float, float, float, float]:
        """Command the drone towards its place behind the car. Return that velocity in `map`, and yaw rate."""
        car, drone = car or self.car_motion, drone or self.drone_motion
        station = station_of(car.pose, height_m)
        error = frames.subtract(station.position, drone.pose.position)
        gain_per_s = GAIN_PER_S * TOP_SPEED_M_S / max(GAIN_PER_S * math.hypot(*error), TOP_SPEED_M_S)
        east, north, _ = frames.subtract(car.velocity, drone.velocity)
        x, y, z = frames.add(frames.add(car.velocity, error, gain_per_s), (east, north, 0.0), DAMPING)
        turn_rad = frames.yaw_of(station.orientation) - frames.yaw_of(drone.pose.orientation)
        command = (x, y, z, GAIN_PER_S * math.remainder(turn_rad, math.tau))
        self.drone.set_velocity(*command)
        return command
