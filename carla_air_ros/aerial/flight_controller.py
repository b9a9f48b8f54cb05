"""Flies one drone. It takes control at the first command, and the latest command wins."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types, guidance
from carla_air_ros.aerial.carry import seat_ahead
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.drone_state import Drone
from carla_air_ros.aerial.guidance import HeightHold, Setpoint, Trajectory, Waypoint
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.ros.fields import BadInput

# A setpoint is renewed at each tick. If ticks cease it lapses, and AirSim holds the position.
SETPOINT_S = 0.5
# A setpoint outlasts its call by 60 ms. One that ends this much before its step frees its server thread.
EARLY_END_S = 0.03
# Between ticks, a new command is sent at once unless one was sent this recently. It then waits for the tick.
COMMAND_GAP_S = 0.04
STOPPING_S = 3.0
# AirSim's own take-off stops short and reports failure, and its landing can end in the air.
TAKEOFF_M, TAKEOFF_TIMEOUT_S = 3.0, 20.0
DESCENT_M_S, DESCENT_TIMEOUT_S, STANDING_S, STANDING_M = 1.0, 600.0, 0.5, 0.1
ARRIVED_M, ARRIVED_M_S = 0.2, 0.15
_FREE_YAW = 0


@dataclass
class _Order:
    """What to fly until a time. `done` says whether it succeeded."""

    guide: Callable[[], Setpoint]
    until_s: float = math.inf
    then_stop: bool = False
    raw_s: float | None = None  # it is sent once, as it is and for this long
    goal: Waypoint | None = None
    judge: Callable[[], None] | None = None  # called at each tick until it is done
    seat: Callable[[], Motion | None] | None = None  # where to teleport it for the coming tick
    done: Future = field(default_factory=Future)
    is_sent: bool = False

    def end(self, succeeded: bool) -> None:
        if not self.done.done():
            self.done.set_result(succeeded)


class Pilot:
    """One drone's commands. While the physics is held they wait for the next step."""

    def __init__(self, drone: Drone, context: AerialContext) -> None:
        self.drone, self._context, self._rpc = drone, context, context.rpc
        self._setpoint_s = SETPOINT_S * max(context.airsim_settings.clock_speed, 1.0)
        self._order: _Order | None = None
        self._height = HeightHold()
        self._is_armed = False
        self._hurried_at = -math.inf
        self._placing_again: Motion | None = None
        self.now_s, self._step_s = 0.0, 0.05
        self.is_held = False

    def _check_is_ours(self) -> None:
        if self.drone.spec.has_external_autopilot:
            kind = self.drone.spec.vehicle_type
            raise BadInput(f"{self.drone.name}'s VehicleType is {kind}, so only its autopilot may command it")

    def _take_control(self) -> None:
        name, journal = self.drone.spec.name, self._context.journal
        has_control = self._rpc.call("isApiControlEnabled", name)  # another client may have switched it off
        if not (has_control and self._is_armed):
            journal.note(had_control={name: has_control, **journal.entries.get("had_control", {})})
            if not has_control:  # asking again would cut the throttle
                self._rpc.call("enableApiControl", True, name)
            self._is_armed = self._rpc.call("armDisarm", True, name)

    def _give(self, order: _Order, keeps_height: bool = False) -> Future:
        self._check_is_ours()
        replaced, self._order = self._order, order
        if replaced is not None:
            replaced.end(False)
        if not keeps_height:
            self._height.release()
        self.send_new_order()
        return order.done

    def send_new_order(self) -> None:
        """Between ticks, unless that would be too many moves."""
        is_new = self._order is not None and not self._order.is_sent
        if is_new and not self.is_held and time.monotonic() > self._hurried_at + COMMAND_GAP_S:
            self._hurried_at = time.monotonic()
            self._context.moves.replace(self.next_move())

    def on_tick(self, now_s: float, step_s: float) -> None:
        self.now_s, self._step_s = now_s, step_s or self._step_s
        if (order := self._order) and order.judge and not order.done.done():
            order.judge()

    def next_move(self, span_s: float | None = None) -> dict[str, tuple]:
        """The call for what the physics is to do from now on, or during the coming span, by drone."""
        order, drone = self._order, self.drone
        seat = drone.carried = order.seat() if order and order.seat else None
        if seat is not None:
            self._teleport(Motion(seat.pose))
        elif order is not None and (order.seat or order.is_sent and self.now_s > order.until_s - 1e-6):
            order.end(False)
            order = self._order = self._stopping() if order.then_stop else None
        if order is None:
            return {}
        if not order.is_sent:
            self._take_control()
        was_sent, order.is_sent = order.is_sent, True
        setpoint, air_s = order.guide(), order.raw_s or self._setpoint_s
        if order.raw_s is None:
            setpoint = guidance.without_climb(setpoint, drone.latest, self._step_s)
        elif was_sent and span_s is None:
            return {}
        return {
            drone.spec.name: _move(setpoint, air_s if span_s is None else max(span_s - EARLY_END_S, 0.001))
        }

    def after_span(self) -> None:
        """The physics has been stepped, and the tick is still to come."""
        again, self._placing_again = self._placing_again, None
        if motion := Motion(self.drone.carried.pose) if self.drone.carried else again:
            self._teleport(motion)

    def keep_velocity(self, guide: Callable[[], Setpoint], turns_with_body: bool = False) -> None:
        """Until `command_timeout`; then it hovers."""

        def track() -> Setpoint:
            now = self.drone.latest
            setpoint = self._height.apply(guide(), now)
            if not turns_with_body:
                return setpoint
            velocity = guidance.into_turn(setpoint.velocity, now.angular_velocity[2], self._step_s)
            return setpoint._replace(velocity=velocity)

        until_s = self.now_s + self._context.parameters.command_timeout
        self._give(_Order(track, until_s, then_stop=True), keeps_height=True)

    def nudge(self, setpoint: Setpoint, span_s: float) -> None:
        self._give(_Order(lambda: setpoint, self.now_s + span_s, raw_s=span_s))

    def _following(self, waypoints: list[Waypoint]) -> _Order:
        path = Trajectory(waypoints, self._context.parameters.goal_speed)
        return _Order(lambda: path.setpoint(self.now_s, self.drone.latest, self._step_s))

    def follow(self, waypoints: list[Waypoint], is_goal: bool = True) -> None:
        order = self._following(waypoints)
        order.goal = waypoints[-1] if is_goal else None
        self._give(order)

    def go_to(self, goal: Pose, is_goal: bool = True) -> None:
        self.follow([Waypoint(self.now_s, goal.position, frames.yaw_of(goal.orientation))], is_goal)

    @property
    def is_under_way(self) -> bool:
        goal = self._order.goal if self._order else None
        return goal is not None and math.dist(goal.position, self.drone.latest.pose.position) > ARRIVED_M

    def _stopping(self) -> _Order:
        return _Order(lambda: self._height.apply(Setpoint(), self.drone.latest), self.now_s + STOPPING_S)

    def stop(self) -> None:
        self._give(self._stopping())

    def take_off(self) -> Future:
        """Climb 3 m and stay there. It has succeeded once the visible drone hovers at that height."""
        start, deadline_s = (self.drone.placed or self.drone.motion).pose, self.now_s + TAKEOFF_TIMEOUT_S
        top: Vector = frames.add(start.position, (0.0, 0.0, TAKEOFF_M))
        order = self._following([Waypoint(self.now_s, top, frames.yaw_of(start.orientation))])

        def judge() -> None:
            now = self.drone.motion
            if abs(now.pose.position[2] - top[2]) < ARRIVED_M / 2 and abs(now.velocity[2]) < ARRIVED_M_S:
                order.end(True)
            elif self.now_s > deadline_s:
                order.end(False)

        order.judge = judge
        return self._give(order)

    def land(self) -> Future:
        """Sink until the visible drone has touched something, and has not moved for a while."""
        drone = self.drone
        height_m, since_s, has_touched = math.inf, self.now_s, False

        def judge() -> None:
            nonlocal height_m, since_s, has_touched
            if abs(drone.motion.pose.position[2] - height_m) > STANDING_M:
                height_m, since_s, has_touched = drone.motion.pose.position[2], self.now_s, False
            has_touched |= drone.is_blocked or not any(drone.physics.velocity)  # AirSim locks a landed drone
            if has_touched and order.is_sent and self.now_s >= since_s + STANDING_S:
                self._order = None
                order.end(True)

        sink = Setpoint((0.0, 0.0, -DESCENT_M_S))
        order = _Order(lambda: sink, self.now_s + DESCENT_TIMEOUT_S, then_stop=True, judge=judge)
        return self._give(order)

    def ride(self, vehicle: str, seat_in_vehicle: Pose) -> None:
        """Until the next command. If the vehicle goes, it hovers."""

        def seat() -> Motion | None:
            ticks = self._context.history.after(-1)[-2:]
            return seat_ahead(vehicle, seat_in_vehicle, ticks[0], ticks[-1])

        self._give(_Order(Setpoint, seat=seat, then_stop=True))

    def get_off(self) -> None:
        if self._order is not None and self._order.seat:
            self.stop()

    def _teleport(self, motion: Motion) -> None:
        drone = self.drone
        body_rate = frames.unrotate(motion.pose.orientation, motion.angular_velocity)
        state = {
            **airsim_types.to_pose(frames.ned_from_map_pose(motion.pose, drone.origin_in_map)),
            "linear_velocity": airsim_types.to_struct(frames.ned_from_map_vector(motion.velocity)),
            "angular_velocity": airsim_types.to_struct(frames.frd_from_flu_vector(body_rate)),
            **dict.fromkeys(
                ("linear_acceleration", "angular_acceleration"), airsim_types.to_struct(frames.ZERO)
            ),
        }
        self._rpc.call("simSetKinematics", state, True, drone.spec.name)

    def place(self, motion: Motion) -> None:
        """Teleport it. It then holds that pose, or keeps the velocity as if that had been commanded."""
        self._check_is_ours()
        drone, name = self.drone, self.drone.spec.name
        self._context.moves.end([name])
        self._rpc.call("cancelLastTask", name)
        # The physics answers a collision by going back to it. Asking clears one that it has not been told of.
        # One of the tick before has been handed over, and the next physics step uses that up.
        contact_ns = self._rpc.call("simGetCollisionInfo", name)["time_stamp"]
        recent = self._context.history.after(-1)[-2:]
        self._placing_again = motion if self.is_held and recent and contact_ns >= recent[0].air_ns else None
        self._teleport(motion)
        drone.placed = motion
        drone.fresh_after_air_ns = self._rpc.call("getMultirotorState", name)["timestamp"]
        self._height.release()
        self._hurried_at = -math.inf
        if any((*motion.velocity, *motion.angular_velocity)):
            self.keep_velocity(lambda: Setpoint(motion.velocity, motion.angular_velocity[2]))
        else:
            self.go_to(motion.pose, is_goal=False)

    def release(self) -> None:
        """Leave the drone to whoever had it before this run, and before any dead one that it followed."""
        name = self.drone.spec.name
        if (had_control := self._context.journal.entries.get("had_control", {}).get(name)) is not None:
            self._rpc.call("cancelLastTask", name)
            if not had_control:  # enabling it again would end AirSim's position hold
                self._rpc.call("enableApiControl", False, name)

    def close(self) -> None:
        order, self._order = self._order, None
        if order is not None:
            order.end(False)


def _move(setpoint: Setpoint, air_s: float) -> tuple:
    velocity = map(float, frames.ned_from_map_vector(setpoint.velocity))
    yaw_deg = math.degrees(frames.ned_from_map_yaw(setpoint.yaw))
    yaw_mode = {"is_rate": setpoint.yaw_is_rate, "yaw_or_rate": yaw_deg}
    return ("moveByVelocity", *velocity, air_s, _FREE_YAW, yaw_mode)
