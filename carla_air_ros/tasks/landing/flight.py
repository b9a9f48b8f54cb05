"""One landing, tick by tick."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from carla_air_ros import frames
from carla_air_ros.client.node import stamp_ns
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.ros.fields import pose_of, stamp_of, vector_of
from carla_air_ros.tasks.landing import scenario
from carla_air_ros.tasks.landing.guidance import Guidance, Phase
from carla_air_ros.tasks.pair import Pair
from carla_air_ros.tasks.roads import LATCHED, Pursuit, Roads
from carla_air_ros.tools.overhangs import overhangs_of

TOUCHDOWN_TOPIC = "land/touchdown"
PATIENCE_S = 60.0  # for the take-off, and again for the landing
SETTLING_S, RIDE_S = 1.0, 2.0
DRIVE_OFF_HEIGHT_M, ON_ROOF_M = 4.0, 0.5
_LANE_HALF_WIDTH_M, _GAP_M, _TALLEST_DRONE_M = 1.8, 7.0, 0.8


class Sample(NamedTuple):
    stamp_ns: int
    phase: Phase
    pad: Motion
    drone: Motion

    @property
    def in_pad(self) -> Pose:
        return frames.relative(self.pad.pose, self.drone.pose)

    @property
    def error_m(self) -> float:
        """From the pad's axis."""
        return math.hypot(*self.in_pad.position[:2])


@dataclasses.dataclass
class Outcome:
    """`start` is where the approach began. Without a `touchdown`, `failure` says why."""

    speed_m_s: float
    samples: list[Sample] = dataclasses.field(default_factory=list)
    start: Sample | None = None
    touchdown: Sample | None = None
    go_arounds: int = 0
    failure: str = ""


class Landing:
    """`show` gets each tick's sample."""

    def __init__(self, pair: Pair, show: Callable[[Sample], None]) -> None:
        self._pair, self._show = pair, show
        simulation, graph = pair.simulation, pair.simulation.graph
        self._step_s, self._pad_frame = simulation.step_s, f"{pair.car_frame}/pad"
        self._carry = simulation.commander(
            f"airsim_node/{pair.drone_name}/carry_by_teleport", "std_msgs/msg/String"
        )
        graph.publisher(TOUCHDOWN_TOPIC, "geometry_msgs/msg/PoseStamped", LATCHED)
        topic = pair.equipment.require(None, "sensor.pseudo.markers", "markers")
        self._markers = pair.follow(topic, "visualization_msgs/msg/MarkerArray")
        self._car_id = pair.equipment.actor_id(pair.car_name)
        pair.step()
        (box,) = (box for box in self._boxes() if box.id == self._car_id)
        self._car_size = vector_of(box.scale)
        top = frames.compose(pose_of(box.pose), Pose((0.0, 0.0, box.scale.z / 2)))
        self._pad_in_car = frames.relative(pair.car.pose, top)
        edge = ({"frame_id": pair.car_frame}, self._pad_frame, self._pad_in_car)
        graph.publish("tf_static", "tf2_msgs/msg/TFMessage", ([edge],), LATCHED)

    def _boxes(self) -> list[Any]:
        """Of the last tick."""
        simulation, last = self._pair.simulation, self._markers
        simulation.graph.wait(lambda: stamp_ns(last[0].markers[0]) >= simulation.now_ns, "the markers")
        return last[0].markers

    def _others(self) -> list[Vector]:
        """Where the other cars and the walkers are."""
        boxes = (box for box in self._boxes() if box.id != self._car_id and box.scale.z > _TALLEST_DRONE_M)
        return [vector_of(box.pose.position) for box in boxes]

    def _pad(self) -> Motion:
        car = self._pair.car
        arm = frames.rotate(car.pose.orientation, self._pad_in_car.position)
        velocity = frames.add(car.velocity, frames.cross(car.angular_velocity, arm))
        return Motion(frames.compose(car.pose, self._pad_in_car), velocity, car.angular_velocity)

    def _set_up(self, start: Pose) -> None:
        """The car stands at the start, with the drone just over its roof."""
        pair = self._pair
        pair.drive(0.0, 0.0)
        pair.simulation.place(pair.car_name, frames.compose(start, Pose((0.0, 0.0, 0.1))))
        over_pad = frames.compose(self._pad_in_car, Pose((0.0, 0.0, 0.25)))
        pair.simulation.place(pair.drone_name, frames.compose(start, over_pad))
        pair.step(math.ceil(SETTLING_S / self._step_s))

    def _drive(self, pursuit: Pursuit, speed_m_s: float) -> None:
        """It stops for what is in its way, but not for lights."""
        car = self._pair.car.pose
        for other in self._others():
            ahead_m, left_m, _ = frames.relative(car, Pose(other)).position
            if 0 < ahead_m < _GAP_M + speed_m_s and abs(left_m) < _LANE_HALF_WIDTH_M:
                return self._pair.drive(0.0, 0.0)
        self._pair.drive(*pursuit.twist(car, speed_m_s))

    def _step(self, outcome: Outcome, phase: Phase) -> Sample:
        self._pair.step()
        sample = Sample(self._pair.simulation.now_ns, phase, self._pad(), self._pair.drone)
        outcome.samples.append(sample)
        self._show(sample)
        return sample

    def run(self, seed: int, is_carried: bool) -> Outcome:
        pair = self._pair
        graph = pair.simulation.graph
        overhangs = overhangs_of(graph, pair.equipment)
        speed_m_s, route = scenario.draw(seed, Roads(graph).waypoints, self._others(), overhangs)
        self._set_up(route[0])
        outcome, pursuit = Outcome(speed_m_s), Pursuit(route)
        self._fly(outcome, pursuit)
        if (touchdown := outcome.touchdown) is None:
            return outcome
        event = ((stamp_of(touchdown.stamp_ns), self._pad_frame), touchdown.in_pad)
        pair.simulation.graph.publish(TOUCHDOWN_TOPIC, "geometry_msgs/msg/PoseStamped", event)
        if is_carried:  # the report of the contact came a tick late, so the car has moved on
            pair.simulation.place(pair.drone_name, frames.compose(self._pad().pose, touchdown.in_pad))
            self._carry((pair.car_frame,))
        for _ in range(math.ceil(RIDE_S / self._step_s)):
            if not is_carried:
                pair.fly((0.0, 0.0, -0.5))
            self._drive(pursuit, speed_m_s)
            self._step(outcome, Phase.LANDED)
        return outcome

    def _fly(self, outcome: Outcome, pursuit: Pursuit) -> None:
        """Until the drone touches something, or the time is up."""
        pair, guidance = self._pair, Guidance(self._step_s, 0.95 * outcome.speed_m_s)
        sample = self._step(outcome, guidance.phase)
        began_ns = low_ns = sample.stamp_ns
        while (hit_ns := pair.collision_after(low_ns)) is None:
            if sample.stamp_ns > (outcome.start.stamp_ns if outcome.start else began_ns) + PATIENCE_S * 1e9:
                outcome.failure = f"it was still in the {guidance.phase.value} after {PATIENCE_S:g} s"
                return
            pair.fly(guidance.velocity(sample.pad, sample.drone), pair.turn_to_car)
            outcome.go_arounds = guidance.go_arounds
            if outcome.start is None and guidance.phase is not Phase.TAKE_OFF:
                outcome.start = sample
            is_low = outcome.start is None and sample.in_pad.position[2] < DRIVE_OFF_HEIGHT_M
            self._drive(pursuit, 0.0 if is_low else outcome.speed_m_s)
            sample = self._step(outcome, guidance.phase)
            low_ns = sample.stamp_ns if is_low else low_ns  # leaving the roof is no collision
        hit = next(sample for sample in outcome.samples if sample.stamp_ns >= hit_ns)
        ahead_m, left_m, up_m = map(abs, hit.in_pad.position)
        length_m, width_m, _ = self._car_size
        if outcome.start and up_m < ON_ROOF_M and ahead_m < length_m / 2 and left_m < width_m / 2:
            outcome.touchdown = hit
        else:
            x, y, z = hit.drone.pose.position
            outcome.failure = (
                f"in the {hit.phase.value} it hit something at ({x:.1f}, {y:.1f}, {z:.1f}) in map"
            )
