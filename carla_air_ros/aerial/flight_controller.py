"""Turns one drone's commands into a setpoint for each tick."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from carla_air_ros import frames
from carla_air_ros.aerial import guidance
from carla_air_ros.aerial.carry import carried_motion
from carla_air_ros.aerial.drone_client import DroneClient, check_state, move_call, with_height_goal
from carla_air_ros.aerial.drone_state import DroneState
from carla_air_ros.aerial.flight_state import FlightState, FlightStateEstimator
from carla_air_ros.aerial.guidance import AttitudeSetpoint, HeightHold, Setpoint, Trajectory, Waypoint
from carla_air_ros.aerial.hold import HoldState
from carla_air_ros.aerial.orders import ARRIVED_M, ARRIVED_M_S, ArrivalJudge, Order, OrderKind, Outcome
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.parameters import AerialParameters
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.rpc import Call, PendingCall
from carla_air_ros.timing.history import History

# A setpoint is renewed at each tick. If the ticks stop, it expires and AirSim holds the position.
SETPOINT_S = 0.5
# A setpoint outlasts its call by 60 ms. One that ends this much before its step frees its server thread.
EARLY_END_S = 0.03
# Between ticks, a new command is sent at once unless one was sent this recently. It then waits for the tick.
COMMAND_GAP_S = 0.04
TICK_WAIT_S = 0.1  # an order that was left to the tick is sent anyway if none comes
STOPPING_S = 3.0
# AirSim's own take-off stops short and reports failure, and its landing can end in the air.
TAKEOFF_M, TAKEOFF_TIMEOUT_S, SLOW_CLIMB_M_S = 3.0, 20.0, 2.0
DESCENT_M_S, DESCENT_TIMEOUT_S, STANDING_S, STANDING_M = 1.0, 600.0, 0.5, 0.1


class FlightListener:
    """What a controller tells whoever gives it its commands."""

    def on_tick(self, now_s: float, state: FlightState | None) -> None:
        """A tick has passed."""

    def on_new_order(self) -> None:
        """An order should be sent without waiting for a tick, with `first_move`."""

    def on_commands_ended(self) -> None:
        """The drone was teleported, or the controller was closed."""


class FlightController:
    """Flies one drone. It takes API control at the first command, and the latest command wins.

    While the physics is held, a command waits for the next step.
    """

    def __init__(
        self,
        drone: DroneState,
        client: DroneClient,
        hold: HoldState,
        history: History[AirTick],
        parameters: AerialParameters,
        clock_speed: float,
    ) -> None:
        self.drone, self._client, self._hold, self._history = drone, client, hold, history
        self._parameters = parameters
        self._setpoint_s = SETPOINT_S * max(clock_speed, 1.0)
        self._order: Order | None = None
        self._height = HeightHold()
        self._estimator = FlightStateEstimator(drone)
        self.listener = FlightListener()
        self._may_send_at = -math.inf
        self._teleport_after_step: Motion | None = None
        self._clears_integral = self._has_cleared_integral = False
        # A drone that was just spawned can get a command before its first tick.
        self.now_s = max((tick.stamp_ns / 1e9 for tick in self._last_two_ticks()), default=0.0)
        self._step_s = 0.05
        self.order_count = 0  # of commands and teleports

    @property
    def refusal(self) -> str:
        """Why the drone takes no commands, if so."""
        if not (spec := self.drone.spec).has_external_autopilot:
            return ""
        return f"{self.drone.name}'s VehicleType is {spec.vehicle_type}, so only its autopilot may command it"

    @property
    def command(self) -> OrderKind | None:
        """What the drone is doing for the bridge. After an order has ended, it only holds its position."""
        if (order := self._order) is None:
            return None
        return OrderKind.HOVER if order.done.done() else order.kind

    def _refuse_if_external_autopilot(self) -> None:
        if reason := self.refusal:
            raise BadInput(reason)

    def _start(self, order: Order, keeps_height: bool = False) -> Future[Outcome]:
        self._refuse_if_external_autopilot()
        replaced, self._order, self.order_count = self._order, order, self.order_count + 1
        if replaced is not None:
            replaced.end("a newer command replaced this command")
        if not keeps_height:
            self._height.release()
        if self.is_order_due:
            self.listener.on_new_order()
        return order.done

    @property
    def has_new_order(self) -> bool:
        return self._order is not None and not self._order.is_sent

    @property
    def is_order_due(self) -> bool:
        """Whether to send a new order without waiting for a tick. It waits if one was sent only just now."""
        return self.has_new_order and not self._hold.is_held and time.monotonic() > self._may_send_at

    def first_move(self, control_query: PendingCall | None = None) -> Call | None:
        """The move of the order that is due."""
        self._may_send_at = time.monotonic() + COMMAND_GAP_S
        return self.next_move(None, control_query)

    def leave_sending_to_tick(self) -> None:
        """Let the coming tick send the next order, which it does for all drones in one batch."""
        self._may_send_at = time.monotonic() + TICK_WAIT_S

    def on_tick(self, now_s: float, step_s: float) -> None:
        self.now_s, self._step_s = now_s, step_s or self._step_s
        self._clears_integral &= not self._has_cleared_integral
        self._estimator.update(now_s, is_commanded=self._order is not None)
        if (order := self._order) and order.check_done and not order.done.done():
            order.check_done()
        self.listener.on_tick(now_s, self._estimator.state)

    def next_move(self, span_s: float | None = None, control_query: PendingCall | None = None) -> Call | None:
        """The move from now on, or for a step of `span_s`. None if no new move is needed."""
        order, drone = self._order, self.drone
        drone.carried = order.carried() if order and order.carried else None
        if drone.carried is not None:
            self._client.teleport(Motion(drone.carried.pose))
        elif order is not None and (order.carried or (order.is_sent and self.now_s > order.until_s - 1e-6)):
            order.end(
                "the vehicle is no longer in the world"
                if order.carried
                else "the command's time limit has passed"
            )
            order = self._order = self._stop_order() if order.then_stop else None
        if order is None:
            return None
        if not order.is_sent:
            self._client.take_control(control_query)
        was_sent, order.is_sent = order.is_sent, True
        setpoint, air_s = order.setpoint(), order.once_s or self._setpoint_s
        if order.once_s is not None and was_sent and span_s is None:
            return None
        if order.once_s is None and drone.is_locked:
            setpoint = guidance.lift_off(setpoint)
        elif order.once_s is None and isinstance(setpoint, Setpoint):
            setpoint = guidance.without_climb(setpoint, drone.latest_physics, self._step_s)
        move = move_call(setpoint, air_s if span_s is None else max(span_s - EARLY_END_S, 0.001))
        self._has_cleared_integral = True
        is_renewed = order.once_s is None or span_s is not None
        if self._clears_integral and is_renewed and isinstance(setpoint, Setpoint):
            in_ned = frames.ned_from_map_pose(drone.latest_physics.pose, drone.origin_in_map)
            return with_height_goal(move, float(in_ned.position[2]))
        return move

    def after_step(self) -> None:
        """Repeat a teleport that the physics step has disturbed, before the tick shows it."""
        pending, self._teleport_after_step = self._teleport_after_step, None
        if motion := Motion(self.drone.carried.pose) if self.drone.carried else pending:
            self._client.teleport(motion)

    def keep_velocity(self, wanted: Callable[[], Setpoint], turns_with_body: bool = False) -> None:
        """Fly at a velocity until `command_timeout`, and then hover."""

        def corrected() -> Setpoint:
            now = self.drone.latest_physics
            setpoint = self._height.apply(wanted(), now)
            if not turns_with_body:
                return setpoint
            velocity = guidance.into_turn(setpoint.velocity, now.angular_velocity[2], self._step_s)
            return Setpoint(velocity, setpoint.yaw, setpoint.yaw_is_rate)

        until_s = self.now_s + self._parameters.command_timeout
        self._start(Order(OrderKind.VELOCITY, corrected, until_s, then_stop=True), keeps_height=True)

    def keep_attitude(self, setpoint: AttitudeSetpoint) -> None:
        """Fly with an attitude or body rates until `command_timeout`, and then hover."""
        until_s = self.now_s + self._parameters.command_timeout
        self._start(Order(OrderKind.ATTITUDE, lambda: setpoint, until_s, then_stop=True))

    def send_velocity_once(self, setpoint: Setpoint, span_s: float) -> None:
        """Pass a setpoint on to AirSim as it is, for `span_s`."""
        self._start(Order(OrderKind.VELOCITY, lambda: setpoint, self.now_s + span_s, once_s=span_s))

    def _path_order(self, kind: OrderKind, waypoints: Sequence[Waypoint], tolerance_m: float | None) -> Order:
        """With a tolerance, `ArrivalJudge` ends the order. Without one, the drone never gives up."""
        path = Trajectory(waypoints, self._parameters.goal_speed)

        def setpoint() -> Setpoint:
            path.correction_m_s = self._parameters.goal_speed
            return path.setpoint(self.now_s, self.drone.latest_physics, self._step_s)

        order = Order(kind, setpoint, goal=None if kind is OrderKind.HOVER else waypoints[-1])
        if tolerance_m is not None:
            check_state(Motion(Pose(waypoints[-1].position)))
            judge = ArrivalJudge(path, self.now_s, self.drone.latest_physics, tolerance_m)

            def check_done() -> None:
                if outcome := judge.outcome(self.now_s, self.drone.motion):
                    order.end(outcome.message)
                    self._order = order if outcome.success else self._stop_order()

            order.check_done = check_done
        return order

    def follow(self, waypoints: Sequence[Waypoint], tolerance_m: float | None = None) -> Future[Outcome]:
        return self._start(self._path_order(OrderKind.TRAJECTORY, waypoints, tolerance_m))

    def go_to(self, goal: Pose, is_judged: bool = False, kind: OrderKind = OrderKind.GOAL) -> Future[Outcome]:
        waypoint = Waypoint(self.now_s, goal.position, frames.yaw_of(goal.orientation))
        return self._start(self._path_order(kind, [waypoint], 0.0 if is_judged else None))

    def cancel(self, flight: Future[Outcome]) -> None:
        """Stop the drone, if that flight is still under way."""
        if self._order is not None and self._order.done is flight and not flight.done():
            self._order.end("the goal was canceled")
            self.stop()

    @property
    def distance_to_goal_m(self) -> float | None:
        goal = self._order.goal if self._order else None
        return None if goal is None else math.dist(goal.position, self.drone.latest_visible.pose.position)

    @property
    def has_unreached_goal(self) -> bool:
        if (order := self._order) is None or order.goal is None or order.kind is OrderKind.TAKE_OFF:
            return False
        return math.dist(order.goal.position, self.drone.latest_physics.pose.position) > ARRIVED_M

    def _stop_order(self) -> Order:
        until_s = self.now_s + STOPPING_S
        return Order(
            OrderKind.HOVER, lambda: self._height.apply(Setpoint(), self.drone.latest_physics), until_s
        )

    def stop(self) -> None:
        self._start(self._stop_order())

    def take_off(self, climb_m: float = TAKEOFF_M) -> Future[Outcome]:
        """Climb and stay there. It has succeeded once the visible drone hovers at that height.

        A drone that still falls counts the climb from its spawn point, so as not to end lower than it began.
        """
        start = self.drone.latest_visible.pose
        is_falling = self._estimator.state is FlightState.FALLING and self._order is None
        fallen_m = max(self.drone.start.position[2] - start.position[2], 0.0) if is_falling else 0.0
        top: Vector = frames.add(start.position, (0.0, 0.0, fallen_m + climb_m))
        timeout_s = TAKEOFF_TIMEOUT_S + 2 * fallen_m / self._parameters.goal_speed
        timeout_s += 2 * max(climb_m - TAKEOFF_M, 0.0) / min(self._parameters.goal_speed, SLOW_CLIMB_M_S)
        deadline_s = self.now_s + timeout_s
        goal = Waypoint(self.now_s, top, frames.yaw_of(start.orientation))
        order = self._path_order(OrderKind.TAKE_OFF, [goal], None)

        def check_done() -> None:
            now = self.drone.motion
            height_m = now.pose.position[2]
            if abs(height_m - top[2]) < ARRIVED_M / 2 and abs(now.velocity[2]) < ARRIVED_M_S:
                order.end()
            elif self.now_s > deadline_s:
                blocked = "; something blocks the drone" if self.drone.is_blocked else ""
                order.end(
                    f"after {timeout_s:.0f} s the drone does not hover at z = {top[2]:.2f} m in map, but "
                    f"is at z = {height_m:.2f} m{blocked}"
                )

        order.check_done = check_done
        return self._start(order)

    def land(self) -> Future[Outcome]:
        """Descend until the visible drone has touched something, and has not moved for a while."""
        drone = self.drone
        height_m, since_s, has_touched = math.inf, self.now_s, False

        def check_done() -> None:
            nonlocal height_m, since_s, has_touched
            if abs(drone.motion.pose.position[2] - height_m) > STANDING_M:
                height_m, since_s, has_touched = drone.motion.pose.position[2], self.now_s, False
            has_touched |= drone.is_blocked or drone.is_locked
            if has_touched and order.is_sent and self.now_s >= since_s + STANDING_S:
                self._order = None
                order.end()

        descent = Setpoint((0.0, 0.0, -DESCENT_M_S))
        order = Order(
            OrderKind.LAND,
            lambda: descent,
            self.now_s + DESCENT_TIMEOUT_S,
            then_stop=True,
            check_done=check_done,
        )
        return self._start(order)

    def attach_to(self, vehicle: str, pose_in_vehicle: Pose) -> None:
        """Teleport the drone along with a vehicle until the next command. It hovers if the vehicle goes."""

        def carried() -> Motion | None:
            ticks = self._last_two_ticks()
            return carried_motion(vehicle, pose_in_vehicle, ticks[0], ticks[-1])

        self._start(Order(OrderKind.CARRY, Setpoint, carried=carried, then_stop=True))

    def detach(self) -> None:
        if self._order is not None and self._order.carried:
            self.stop()

    def _last_two_ticks(self) -> list[AirTick]:
        return self._history.after(-1)[-2:]

    def place(self, motion: Motion) -> None:
        """Teleport the drone. It then holds that pose, or keeps the velocity as if that were commanded."""
        self._refuse_if_external_autopilot()
        if self._order is not None:
            self._order.end("the drone was reset or teleported")
        self.listener.on_commands_ended()
        self._client.cancel_moves()
        # The physics responds to a collision by moving back to it. A collision of the tick before cannot be
        # cleared any more, and the next physics step uses it up. So the teleport is repeated after that step.
        contact_air_ns, recent = self._client.clear_collision(), self._last_two_ticks()
        is_contact_pending = self._hold.is_held and bool(recent) and contact_air_ns >= recent[0].air_ns
        self._teleport_after_step = motion if is_contact_pending else None
        self._client.teleport(motion)
        self.drone.placed = motion
        self.drone.fresh_after_air_ns = self._client.now_air_ns()
        self._height.release()
        self._may_send_at = -math.inf
        if any((*motion.velocity, *motion.angular_velocity)):
            self.keep_velocity(lambda: Setpoint(motion.velocity, motion.angular_velocity[2]))
        else:
            self.go_to(motion.pose, kind=OrderKind.HOVER)

    def reset(self) -> None:
        """Put the drone at its start, and have SimpleFlight forget the flight before.

        Its climb loop has an integral, which only a change of mode clears. So one tick has another mode.
        """
        self._clears_integral, self._has_cleared_integral = True, False
        self.place(Motion(self.drone.start))

    def close(self) -> None:
        self.listener.on_commands_ended()
        order, self._order = self._order, None
        if order is not None:
            order.end("the connection to AirSim has ended")
