"""The truck and the drone of the landing environments, as a ROS client of the bridge."""

import math

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import CarAndDrone, Sensor, Simulation, mount, required_rgb, stamp_ns
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.tasks.environments import Evaluation
from carla_air_ros.tasks.landing import referee, scenario
from carla_air_ros.tasks.landing.pad_car import PadCar
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import RouteProgress
from carla_air_ros.tools.overhangs import overhangs_of

START_IN_PAD = Pose((-6.0, 0.0, 8.0))
_CAMERAS = {
    "forward": mount(0.4, 0.0, -0.1, referee.FORWARD_CAMERA_DOWN_DEG),
    "downward": mount(0, 0, -0.1, 90),
}
_TRIES = 10
_STRAIGHTENING_S = 0.25  # a reset leaves the front wheels as they were


class Episodes:
    """The vehicles and sensors of the episodes: their starts, their commands and their score."""

    def __init__(
        self, simulation: Simulation, car: str | None, drone: str | None, camera: tuple[int, int] | None
    ) -> None:
        self._simulation = simulation
        vehicles = self._vehicles = CarAndDrone(simulation, car, drone)
        self._pad_car, self._drone_id = PadCar(vehicles), vehicles.drone.actor_id
        self._crashes = vehicles.car.require_sensor("sensor.other.collision", "collision")
        self._cameras = {name: self._mount_camera(name, *camera) for name in _CAMERAS} if camera else {}
        for sensor in (self._crashes, *self._cameras.values()):
            sensor.enable()
        self._network, self._overhangs = LaneNetwork(*simulation.opendrive()), overhangs_of(simulation)

    def _mount_camera(self, name: str, width: int, height: int) -> Sensor:
        lens = {"fov": referee.CAMERA_FOV_DEG, "image_size_x": width, "image_size_y": height}
        sensor_id = f"land_{name}_{width}x{height}"
        return self._vehicles.drone.require_sensor("sensor.camera.rgb", sensor_id, _CAMERAS[name], **lens)

    def place_vehicles(self, rng: np.random.Generator, speed_m_s: float) -> None:
        car, drone = self._vehicles.car, self._vehicles.drone
        car.set_velocity(0.0)
        self._simulation.step(math.ceil(_STRAIGHTENING_S / self._simulation.step_s))
        others = self._pad_car.others()
        for seed in rng.integers(2**31, size=_TRIES).tolist():
            route = scenario.draw(seed, self._network, others, self._overhangs, speed_m_s).route
            # The drone starts behind the route, where the sky must be open too.
            behind = [
                frames.compose(route.pose_at(0), Pose((-float(m), 0.0, 0.0))).position for m in range(8)
            ]
            if not self._overhangs.heights_m(np.array(behind), scenario.OPEN_SKY_M).any():
                break
        self._progress = RouteProgress(route)
        car.teleport(frames.compose(route.start_on_road, Pose((0.0, 0.0, 0.01))))
        over_pad = Pose(frames.add(self._pad_car.pad_in_car.position, START_IN_PAD.position))
        drone.teleport(frames.compose(route.pose_at(0), over_pad))

    def begin(self) -> None:
        """Start the clock, at the first tick after `place_vehicles`."""
        if any(
            camera.read() is None for camera in self._cameras.values()
        ):  # CARLA-Air drops an image at times
            self._simulation.step()
        self._began_ns, self._is_riding = self._simulation.time_ns, False
        self.referee = referee.Referee(*self.motions())

    def motions(self) -> tuple[Motion, Motion]:
        """The pad's and the drone's."""
        return self._pad_car.pad(), self._vehicles.drone_motion

    def route_ahead(self, distances_m: tuple[float, ...]) -> np.ndarray:
        """A row for each distance along the route: that point's x and y in the car's frame."""
        car = self._vehicles.car_motion.pose
        points = (self._progress.point_ahead(np.array(car.position), ahead_m) for ahead_m in distances_m)
        return np.array([frames.relative(car, Pose((x, y, car.position[2]))).position[:2] for x, y in points])

    def images(self) -> dict[str, np.ndarray]:
        return {name: required_rgb(camera) for name, camera in self._cameras.items()}

    def command(self, drone_velocity_in_map: Vector, car_speed_m_s: float) -> None:
        if not self._is_riding:  # a command would end the ride
            self._vehicles.drone.set_velocity(*drone_velocity_in_map, self._vehicles.turn_to_car)
        self._pad_car.drive(self._progress, car_speed_m_s)

    def _seconds(self, time_ns: int) -> float:
        return (time_ns - self._began_ns) / 1e9

    def evaluate(self) -> Evaluation:
        vehicles, judge, (pad, drone) = self._vehicles, self.referee, self.motions()
        before_m = judge.distance_m
        judge.see(self._seconds(self._simulation.time_ns), pad, drone)
        events = (event for event in self._crashes.read() if stamp_ns(event) > self._began_ns)
        judge.has_collided |= any(event.other_actor_id != self._drone_id for event in events)
        hit_ns = None if self._is_riding else vehicles.collision_after(self._began_ns)
        if hit_ns is not None and (at_rest := judge.touch(self._seconds(hit_ns))) is not None:
            vehicles.drone.teleport(frames.compose(pad.pose, Pose(at_rest)))
            vehicles.drone.ride_on(vehicles.car)
            self._is_riding = True
        return Evaluation(*judge.verdict(before_m))
