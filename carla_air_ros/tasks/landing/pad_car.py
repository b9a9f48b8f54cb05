"""The car on which a drone lands."""

from typing import Any

from carla_air_ros import frames
from carla_air_ros.client import CarAndDrone, stamp_ns
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.ros.fields import pose_of, vector_of
from carla_air_ros.tools.lanes.route import RouteProgress

_LANE_HALF_WIDTH_M, _GAP_M, _TALLEST_DRONE_M = 1.8, 7.0, 0.8
_POLL_S = 0.002


class PadCar:
    """A car that drives a route, with a pad in the middle of its box's top. Creating it makes one tick."""

    def __init__(self, vehicles: CarAndDrone) -> None:
        simulation, car = vehicles.simulation, vehicles.car
        self._vehicles, self._simulation, self._car, self._car_id = vehicles, simulation, car, car.actor_id
        self._markers = simulation.world.require_sensor("sensor.pseudo.markers", "markers")
        self._markers.enable()
        car.set_autopilot(False)
        simulation.step()
        (box,) = (box for box in self._boxes() if box.id == self._car_id)
        self.size_m = vector_of(box.scale)
        top = frames.compose(pose_of(box.pose), Pose((0.0, 0.0, box.scale.z / 2)))
        self.pad_in_car = frames.relative(vehicles.car_motion.pose, top)

    def _boxes(self) -> list[Any]:
        """The markers of the last tick. A `MarkerArray` has no stamp of its own for `read` to check."""

        def of_last_tick() -> list[Any] | None:
            array = self._markers.read()
            is_new = array is not None and stamp_ns(array.markers[0]) >= self._simulation.time_ns
            return array.markers if is_new else None

        return self._simulation.node.wait(of_last_tick, "the markers", period_s=_POLL_S)

    def others(self) -> list[Vector]:
        """Where the other cars and the walkers are."""
        boxes = (box for box in self._boxes() if box.id != self._car_id and box.scale.z > _TALLEST_DRONE_M)
        return [vector_of(box.pose.position) for box in boxes]

    def pad(self) -> Motion:
        """In `map`, at the last tick."""
        car = self._vehicles.car_motion
        arm = frames.rotate(car.pose.orientation, self.pad_in_car.position)
        velocity = frames.add(car.velocity, frames.cross(car.angular_velocity, arm))
        return Motion(frames.compose(car.pose, self.pad_in_car), velocity, car.angular_velocity)

    def drive(self, progress: RouteProgress, speed_m_s: float) -> None:
        """Command the car along its route. It stops for obstacles, but not for traffic lights."""
        car = self._vehicles.car_motion.pose
        progress.update(car.position, frames.yaw_of(car.orientation))
        for other in self.others():
            ahead_m, left_m, _ = frames.relative(car, Pose(other)).position
            if 0 < ahead_m < _GAP_M + speed_m_s and abs(left_m) < _LANE_HALF_WIDTH_M:
                return self._car.set_velocity(0.0)
        self._car.set_velocity(*progress.velocity_command(car, speed_m_s))
