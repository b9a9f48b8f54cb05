"""Flies one drone. It takes control at the first command, and the latest command wins."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from carla_air_ros import frames
from carla_air_ros.aerial import wire
from carla_air_ros.aerial.drone import Drone
from carla_air_ros.aerial.guidance import Setpoint, Trajectory, Waypoint
from carla_air_ros.aerial.seat import seat_ahead
from carla_air_ros.aerial.stage import Stage
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.workers import then

# A setpoint is renewed at each tick. If ticks cease it lapses, and AirSim holds the position.
SETPOINT_S = 0.5
# A setpoint outlasts its call by 60 ms. One that ends this much before its step frees its server thread.
EARLY_END_S = 0.03
STOPPING_S = 1.5
STILL_M_S = 0.05  # AirSim refuses to take off above this
TAKEOFF_M, TAKEOFF_TIMEOUT_S = 3.0, 20.0
# AirSim's own landing sinks at 0.2 m/s, so it only finishes what the pilot has begun.
DESCENT_M_S, DESCENT_TIMEOUT_S, TOUCHDOWN_S, LAND_TIMEOUT_S = 1.0, 600.0, 0.5, 20.0
ARRIVED_M = 0.2
_FREE_YAW = 0


@dataclass
class _Order:
    """A guide to follow until a time, or one call of AirSim's to make. `done` says whether it succeeded."""

    guide: Callable[[], Setpoint] | None = None
    call: tuple = ()
    until_s: float = math.inf
    then_stop: bool = False
    goal: Waypoint | None = None
    seat: Callable[[], Motion | None] | None = None  # where to teleport it for the coming tick
    done: Future = field(default_factory=Future)


class Pilot:
    """While the physics is held, a call could not end and would block a server thread. So orders wait."""

    def __init__(self, drone: Drone, stage: Stage) -> None:
        self.drone, self._rpc, self._parameters, self._ledger = (
            drone,
            stage.rpc,
            stage.parameters,
            stage.ledger,
        )
        self._history = stage.history
        self._setpoint_s = SETPOINT_S * max(stage.settings.clock_speed, 1.0)
        self._order: _Order | None = None
        self._is_armed = False
        self.now_s = 0.0
        self.is_held = False

    def _take_control(self) -> None:
        name = self.drone.spec.name
        has_control = self._rpc.call("isApiControlEnabled", name)  # another client may have switched it off
        if not (has_control and self._is_armed):
            self._ledger.note(had_control={name: has_control, **self._ledger.entries.get("had_control", {})})
            self._rpc.call("enableApiControl", True, name)
            self._is_armed = self._rpc.call("armDisarm", True, name)

    def _give(self, order: _Order) -> Future:
        self._take_control()
        replaced, self._order = self._order, order
        if replaced is not None:
            replaced.done.set_result(False)
        if not self.is_held:
            self.act()
        return order.done

    def act(self, step_s: float | None = None) -> None:
        """Send what the physics is to do from now on, or during the coming step."""
        order = self._order
        seat = self.drone.carried = order.seat() if order and order.seat else None
        if seat is not None:
            self._teleport(Motion(seat.pose))
        elif order is not None and (order.seat or self.now_s > order.until_s - 1e-6):
            order.done.set_result(False)
            order = self._order = (
                _Order(Setpoint, until_s=self.now_s + STOPPING_S) if order.then_stop else None
            )
        if order is None:
            return
        setpoint = order.guide() if order.guide else Setpoint()
        if order.call:
            self._order = None
            then(self._rpc.send(*order.call, self.drone.spec.name), bool, order.done)
        else:
            air_s = self._setpoint_s if step_s is None else max(step_s - EARLY_END_S, 0.001)
            self._rpc.send(*_move(setpoint, air_s), self.drone.spec.name)

    def keep_velocity(self, guide: Callable[[], Setpoint]) -> None:
        """Until `command_timeout`; then it hovers."""
        self._give(_Order(guide, until_s=self.now_s + self._parameters.command_timeout, then_stop=True))

    def nudge(self, setpoint: Setpoint, span_s: float) -> None:
        if self.is_held:
            self._give(_Order(lambda: setpoint, until_s=self.now_s + span_s))
        else:
            self._give(_Order(call=_move(setpoint, span_s)))

    def follow(self, waypoints: list[Waypoint], is_goal: bool = True) -> None:
        path = Trajectory(waypoints, self._parameters.goal_speed)
        goal = waypoints[-1] if is_goal else None
        self._give(_Order(lambda: path.setpoint(self.now_s, self.drone.latest), goal=goal))

    def go_to(self, goal: Pose, is_goal: bool = True) -> None:
        self.follow([Waypoint(self.now_s, goal.position, frames.yaw_of(goal.orientation))], is_goal)

    @property
    def is_under_way(self) -> bool:
        goal = self._order.goal if self._order else None
        return goal is not None and math.dist(goal.position, self.drone.latest.pose.position) > ARRIVED_M

    def stop(self) -> None:
        self._give(_Order(Setpoint, until_s=self.now_s + STOPPING_S))

    def take_off(self) -> Future:
        """Climb 3 m. AirSim refuses that while the drone moves, as in its fall from the spawn point."""
        kinematics = self._rpc.call("simGetGroundTruthKinematics", self.drone.spec.name)
        if math.hypot(*wire.vector_of(kinematics["linear_velocity"])) < STILL_M_S:
            return self._give(_Order(call=("takeoff", TAKEOFF_TIMEOUT_S)))
        north, east, down = wire.vector_of(kinematics["position"])
        path = (north, east, down - TAKEOFF_M, 2.0, TAKEOFF_TIMEOUT_S)
        return self._give(_Order(call=("moveToPosition", *path, _FREE_YAW, _yaw_mode(Setpoint()), -1.0, 1.0)))

    def land(self) -> Future:
        moved_at_s = self.now_s

        def descend() -> Setpoint:
            nonlocal moved_at_s
            if abs(self.drone.latest.velocity[2]) > DESCENT_M_S / 10:
                moved_at_s = self.now_s
            if self.now_s >= moved_at_s + TOUCHDOWN_S:
                order.call = ("land", LAND_TIMEOUT_S)
            return Setpoint((0.0, 0.0, -DESCENT_M_S))

        order = _Order(descend, until_s=self.now_s + DESCENT_TIMEOUT_S, then_stop=True)
        return self._give(order)

    def ride(self, vehicle: str, seat_in_vehicle: Pose) -> None:
        """Until the next command. If the vehicle goes, it hovers."""

        def seat() -> Motion | None:
            ticks = self._history.after(-1)[-2:]
            return seat_ahead(vehicle, seat_in_vehicle, ticks[0], ticks[-1])

        self._give(_Order(seat=seat, then_stop=True))

    def get_off(self) -> None:
        if self._order is not None and self._order.seat:
            self.stop()

    def _teleport(self, motion: Motion) -> None:
        drone = self.drone
        body_rate = frames.unrotate(motion.pose.orientation, motion.angular_velocity)
        state = {
            **wire.to_pose(frames.ned_from_map_pose(motion.pose, drone.origin_in_map)),
            "linear_velocity": wire.to_struct(frames.ned_from_map_vector(motion.velocity)),
            "angular_velocity": wire.to_struct(frames.frd_from_flu_vector(body_rate)),
            **dict.fromkeys(("linear_acceleration", "angular_acceleration"), wire.to_struct(frames.ZERO)),
        }
        self._rpc.call("simSetKinematics", state, True, drone.spec.name)

    def place(self, motion: Motion) -> None:
        """Teleport it. It then holds that pose, or keeps the velocity as if that had been commanded."""
        drone, name = self.drone, self.drone.spec.name
        self._rpc.call("cancelLastTask", name)
        self._teleport(motion)
        drone.placed = motion
        drone.fresh_after_air_ns = self._rpc.call("getMultirotorState", name)["timestamp"]
        if any((*motion.velocity, *motion.angular_velocity)):
            self.keep_velocity(lambda: Setpoint(motion.velocity, motion.angular_velocity[2]))
        else:
            self.go_to(motion.pose, is_goal=False)

    def release(self) -> None:
        """Leave the drone to whoever had it before this run, and before any dead one that it followed."""
        name = self.drone.spec.name
        if (had_control := self._ledger.entries.get("had_control", {}).get(name)) is not None:
            self._rpc.call("cancelLastTask", name)
            self._rpc.call("enableApiControl", had_control, name)

    def close(self) -> None:
        order, self._order = self._order, None
        if order is not None:
            order.done.set_result(False)


def _yaw_mode(setpoint: Setpoint) -> dict[str, Any]:
    return {
        "is_rate": setpoint.yaw_is_rate,
        "yaw_or_rate": math.degrees(frames.ned_from_map_yaw(setpoint.yaw)),
    }


def _move(setpoint: Setpoint, air_s: float) -> tuple:
    velocity = map(float, frames.ned_from_map_vector(setpoint.velocity))
    return ("moveByVelocity", *velocity, air_s, _FREE_YAW, _yaw_mode(setpoint))
