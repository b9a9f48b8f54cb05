"""Runs the physics of all drones: freely, or held and advanced one step at a time."""

import contextlib
import time
from collections.abc import Callable

from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.drone import Drone
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.parking import Parking
from carla_air_ros.aerial.reply_checker import ReplyError
from carla_air_ros.aerial.sensors.image_scheduler import ImageScheduler
from carla_air_ros.aerial.stepper import Stepper
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.rpc import Call, PendingCall
from carla_air_ros.timing.time_map import Anchor

# AirSim does not confirm that an image request has reached the game thread. A whole step gives it that time.
IMAGE_QUEUEING_S = 0.01


class PhysicsControl:
    """Orders the pauses, the steps and the drones' move calls, which all wait for each other in AirSim."""

    def __init__(
        self, context: AerialContext, fleet: Fleet, images: ImageScheduler, parking: Parking
    ) -> None:
        self._log, self._parking = context.ros.log, parking
        self._rpc, self._moves, self._hold = context.rpc, context.moves, context.hold
        self._fleet, self._images, journal = fleet, images, context.journal
        self._stepper = Stepper(
            context.rpc,
            context.threads,
            context.hold,
            context.airsim_settings.clock_speed,
            lambda paused: journal.note(paused=paused),
            lambda text: self._log.warn(text, key="step"),
        )
        # The commands that arrive together are all handled first, and then share their writes.
        fleet.on_new_order = lambda: context.ros.work_queue.post_once(self.send_new_orders)
        if journal.entries.get("paused"):
            self._stepper.expect_old_pause()

    @property
    def lost_s(self) -> float:
        """The time that the physics has lost in steps, and will never make up."""
        return self._stepper.lost_ns / 1e9

    def hold(self, held: bool) -> None:
        if held and self._hold.refusal:
            self._log.warn(
                f"The drones keep flying during a pause, because {self._hold.refusal}.", key="pause"
            )
        if self._stepper.hold(held):
            self._parking.end()
            self.restart_moves()

    def restart_moves(self) -> None:
        """Send each drone's move anew, or end all moves if the physics is held."""
        if self._hold.is_held:
            self._moves.end_all()  # a move cannot end by itself while the physics is held
        else:
            self._send_moves()

    def _on_failure(self, drone: Drone, error: Exception) -> None:
        """One drone's failed call must not stop the others. A `ReplyError` has had its warning."""
        if isinstance(error, BadInput):
            name = drone.state.name
            self._log.warn(f"{name} cannot follow the vehicle that carries it: {error}", key=f"{name} carry")

    def _send_moves(self, span_s: float | None = None) -> None:
        for drone in self._fleet:
            drone.client.repeat_failed_take_control()
        # A setpoint from an old position would fly a drone away, so it hovers.
        drones = [drone for drone in self._fleet if not drone.state.is_outdated]
        if moves := self._moves_of(drones, lambda drone, query: drone.controller.next_move(span_s, query)):
            self._moves.replace(moves, at_once=span_s is None)
            if span_s is not None:
                self._rpc.ping()  # the moves have begun before the physics does

    def send_new_orders(self) -> None:
        """Send the orders that need not wait for a tick."""
        drones = [drone for drone in self._fleet if drone.controller.is_order_due]
        if moves := self._moves_of(drones, lambda drone, query: drone.controller.first_move(query)):
            self._moves.replace(moves, at_once=True)

    def _moves_of(
        self, drones: list[Drone], move_of: Callable[[Drone, PendingCall | None], Call | None]
    ) -> dict[str, Call]:
        """These drones' moves. A new order first asks for API control, which takes one round trip for all."""
        new = [drone for drone in drones if drone.controller.has_new_order]
        queries = dict(zip(new, self._rpc.send_all([d.client.control_query for d in new]), strict=True))
        moves = {}
        for drone in drones:
            try:
                if (move := move_of(drone, queries.get(drone))) is not None:
                    moves[drone.state.spec.name] = move
            except (ReplyError, BadInput) as error:
                self._on_failure(drone, error)
        return moves

    def step(self, last: AirTick | None, step_s: float) -> None:
        """Advance the physics to the time of the coming tick, unless the drones are parked."""
        self.hold(True)
        stepper, step_ns = self._stepper, round(step_s * 1e9)
        if stepper.can_run_freely and self._parking.skips_step(step_ns, stepper.run_during_tick):
            if last is not None:
                self._images.request_early(last)
            if any(cameras.is_busy for cameras in self._fleet.camera_sets()):
                time.sleep(min(IMAGE_QUEUEING_S, step_s))
            return
        anchor = Anchor(last.air_ns, last.stamp_ns) if last else None
        air_ns, target_ns = stepper.plan(anchor, step_ns)
        self._send_moves((target_ns - air_ns) / 1e9)
        renders = self._images.renders_to_come()
        if last is not None:
            self._images.request_early(last)
        stepper.advance(air_ns, target_ns, renders)
        if renders > 1:  # one thread is always kept for rendering, so otherwise the tick need not wait
            self._moves.end_all()
        for drone in self._fleet:
            try:
                drone.controller.after_step()
            except (ReplyError, BadInput) as error:
                self._on_failure(drone, error)

    def before_reading(self) -> None:
        """Note that a tick has passed. The reading of the state need not wait for the end of its step."""
        self._stepper.on_tick()
        self._stepper.end_old_pause(ticks_passed=1)

    def finish_step(self) -> None:
        """Wait for the calls of the step that this tick has ended, if there was one."""
        self._stepper.finish()
        if self._hold.is_held:
            self._moves.end_all()

    def on_tick(self, now_s: float, step_s: float) -> None:
        """Give the controllers the new state, and renew the moves unless they wait for a step."""
        for drone in self._fleet:
            drone.controller.on_tick(now_s, step_s)
        if not self._hold.is_held:
            self._send_moves()

    def idle(self, has_ground_node: bool) -> None:
        self._stepper.repeat_failed_pause()
        self._stepper.end_old_pause(ticks_passed=0)
        if self._hold.is_held and not has_ground_node:
            self.hold(False)
        self.send_new_orders()

    def end_old_pause(self) -> None:
        """End a pause of a dead run that the ground node found. It may have used another AirSim address."""
        self._stepper.expect_old_pause()
        self.hold(False)
        self._stepper.end_old_pause(ticks_passed=0)

    def restore(self) -> None:
        """Let the physics run freely, with no move of the bridge's."""
        with contextlib.suppress(TimeoutError):
            self._stepper.finish(timeout_s=1.0)
        self._stepper.hold(False)
        self._stepper.repeat_failed_pause()
        self._moves.end_all()
