"""One landing, tick by tick."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.client import LATCHED, CarAndDrone
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.tasks.landing import scenario
from carla_air_ros.tasks.landing.guidance import Guidance, Phase
from carla_air_ros.tasks.landing.pad_car import PadCar
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import RouteProgress
from carla_air_ros.tools.overhangs import overhangs_of

TOUCHDOWN_TOPIC, TOUCHDOWN_TYPE = "land/touchdown", "geometry_msgs/msg/PoseStamped"
TIMEOUT_S = 60.0  # for the take-off, and again for the landing
SETTLING_S, RIDE_S = 1.0, 2.0
DRIVE_OFF_HEIGHT_M, ON_ROOF_M = 4.0, 0.5


class Sample(NamedTuple):
    """The pad and the drone at one tick, in `map`."""

    stamp_ns: int
    phase: Phase
    pad: Motion
    drone: Motion

    @property
    def in_pad(self) -> Pose:
        return frames.relative(self.pad.pose, self.drone.pose)

    @property
    def error_m(self) -> float:
        """The drone's distance from the pad's axis."""
        return math.hypot(*self.in_pad.position[:2])


@dataclasses.dataclass
class Outcome:
    """How a landing went. `start` is where the approach began; `failure` is empty if all went well."""

    speed_m_s: float
    samples: list[Sample] = dataclasses.field(default_factory=list)
    start: Sample | None = None
    touchdown: Sample | None = None
    go_arounds: int = 0
    failure: str = ""


class Landing:
    """Drives the car and lands the drone on it, in a paused world. `show` gets each tick's sample."""

    def __init__(self, vehicles: CarAndDrone, show: Callable[[Sample], None]) -> None:
        self._vehicles, self._show = vehicles, show
        self._simulation, self._car, self._drone = vehicles.simulation, vehicles.car, vehicles.drone
        simulation, car = self._simulation, self._car
        self._step_s, self._pad_frame = simulation.step_s, f"{car.frame}/pad"
        simulation.node.publisher(TOUCHDOWN_TOPIC, TOUCHDOWN_TYPE, LATCHED)
        self._pad_car = PadCar(vehicles)
        transform = {
            "header": {"frame_id": car.frame},
            "child_frame_id": self._pad_frame,
            "transform": self._pad_car.pad_in_car,
        }
        simulation.node.publish("tf_static", "tf2_msgs/msg/TFMessage", {"transforms": [transform]}, LATCHED)

    def _set_up(self, start: Pose) -> None:
        """Put the car at the start, and the drone just over its roof."""
        self._car.set_velocity(0.0)
        self._car.teleport(frames.compose(start, Pose((0.0, 0.0, 0.1))))
        over_pad = frames.compose(self._pad_car.pad_in_car, Pose((0.0, 0.0, 0.25)))
        self._drone.teleport(frames.compose(start, over_pad))
        self._simulation.step(math.ceil(SETTLING_S / self._step_s))

    def _step(self, outcome: Outcome, phase: Phase) -> Sample:
        sample = Sample(self._simulation.step(), phase, self._pad_car.pad(), self._vehicles.drone_motion)
        outcome.samples.append(sample)
        self._show(sample)
        return sample

    def run(self, seed: int, is_carried: bool) -> Outcome:
        network, overhangs = LaneNetwork(*self._simulation.opendrive()), overhangs_of(self._simulation)
        speed_m_s, route = scenario.draw(seed, network, self._pad_car.others(), overhangs)
        self._set_up(route.start_on_road)
        outcome, progress = Outcome(speed_m_s), RouteProgress(route)
        self._fly(outcome, progress)
        if (touchdown := outcome.touchdown) is None:
            return outcome
        header = {"stamp": stamp_of(touchdown.stamp_ns), "frame_id": self._pad_frame}
        event = {"header": header, "pose": touchdown.in_pad}
        self._simulation.node.publish(TOUCHDOWN_TOPIC, TOUCHDOWN_TYPE, event)
        if is_carried:  # the report of the contact came a tick late, so the car has moved on
            self._drone.teleport(frames.compose(self._pad_car.pad().pose, touchdown.in_pad))
            self._drone.ride_on(self._car)
        for _ in range(math.ceil(RIDE_S / self._step_s)):
            if not is_carried:
                self._drone.set_velocity(0.0, 0.0, -0.5)
            self._pad_car.drive(progress, speed_m_s)
            self._step(outcome, Phase.LANDED)
        if is_carried and not self._is_on_roof(outcome.samples[-1]):
            outcome.failure = f"the drone was no longer on the roof {RIDE_S:g} s after its touchdown"
        return outcome

    def _is_on_roof(self, sample: Sample) -> bool:
        ahead_m, left_m, up_m = map(abs, sample.in_pad.position)
        length_m, width_m, _ = self._pad_car.size_m
        return up_m < ON_ROOF_M and ahead_m < length_m / 2 and left_m < width_m / 2

    def _fly(self, outcome: Outcome, progress: RouteProgress) -> None:
        """Fly until the drone touches something, or the time is up."""
        vehicles, guidance = self._vehicles, Guidance(self._step_s, 0.95 * outcome.speed_m_s)
        sample = self._step(outcome, guidance.phase)
        began_ns = low_ns = sample.stamp_ns
        while (hit_ns := vehicles.collision_after(low_ns)) is None:
            if sample.stamp_ns > (outcome.start.stamp_ns if outcome.start else began_ns) + TIMEOUT_S * 1e9:
                outcome.failure = (
                    f"the drone was still in the phase '{guidance.phase.value}' after {TIMEOUT_S:g} s"
                )
                return
            self._drone.set_velocity(*guidance.velocity(sample.pad, sample.drone), vehicles.turn_to_car)
            outcome.go_arounds = guidance.go_arounds
            if outcome.start is None and guidance.phase is not Phase.TAKE_OFF:
                outcome.start = sample
            is_low = outcome.start is None and sample.in_pad.position[2] < DRIVE_OFF_HEIGHT_M
            self._pad_car.drive(progress, 0.0 if is_low else outcome.speed_m_s)
            sample = self._step(outcome, guidance.phase)
            low_ns = sample.stamp_ns if is_low else low_ns  # leaving the roof is no collision
        hit = next(sample for sample in outcome.samples if sample.stamp_ns >= hit_ns)
        if outcome.start and self._is_on_roof(hit):
            outcome.touchdown = hit
        else:
            x, y, z = hit.drone.pose.position
            outcome.failure = (
                f"in the phase '{hit.phase.value}', the drone hit something "
                f"at ({x:.1f}, {y:.1f}, {z:.1f}) in map"
            )
