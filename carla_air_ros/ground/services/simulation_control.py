"""Play, pause, step and reset: `carla/control` and the `simulation_interfaces` services share one state."""

import time
from concurrent.futures import Future
from typing import Any

from carla_air_ros.frames import Motion
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.background_traffic import BackgroundTraffic
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Origin
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.services import results
from carla_air_ros.ground.services.leases import Lease, Leases
from carla_air_ros.ground.services.results import Refused, Result, success
from carla_air_ros.ground.services.teleports import announce_teleports
from carla_air_ros.ground.services.traffic_lights import TrafficLightControl
from carla_air_ros.link.lease import Command
from carla_air_ros.link.protocol import Reset
from carla_air_ros.parameters import MAX_SEED
from carla_air_ros.ros.action import ActionGoal
from carla_air_ros.ros.command_queue import MAX_WAITING
from carla_air_ros.ros.fields import BadInput, Fields, find_type
from carla_air_ros.timing.loop import TickLoop
from carla_air_ros.workers import then

# These are None without the package. No service is offered then.
SimulationState = find_type("simulation_interfaces/msg/SimulationState")
SimulatorFeatures = find_type("simulation_interfaces/msg/SimulatorFeatures")
SetSimulationState = find_type("simulation_interfaces/srv/SetSimulationState")
ResetSimulation = find_type("simulation_interfaces/srv/ResetSimulation")

_FEATURES = (
    *("SPAWNING", "DELETING", "ENTITY_CATEGORIES", "SPAWNING_RESOURCE_STRING", "ENTITY_STATE_GETTING"),
    *("ENTITY_STATE_SETTING", "SIMULATION_RESET", "SIMULATION_RESET_STATE", "SIMULATION_RESET_SPAWNED"),
    *("SIMULATION_STATE_GETTING", "NAMED_POSES", "ENTITY_TAGS", "ENTITY_BOUNDS", "ENTITY_BOUNDS_BOX"),
    *("ENTITY_INFO_GETTING", "ENTITY_INFO_SETTING", "SPAWNABLES", "WORLD_INFO_GETTING", "AVAILABLE_WORLDS"),
    "SPAWNING_ENTITIES",  # an older version of the package lacks the last three, and their services
)
_TICKER_FEATURES = ("SIMULATION_STATE_SETTING", "SIMULATION_STATE_PAUSE")
_STEP_FEATURES = ("STEP_SIMULATION_SINGLE", "STEP_SIMULATION_MULTIPLE", "STEP_SIMULATION_ACTION")


class SimulationControl:
    """The server of play, pause, step and reset. Without a loop, the bridge does not make the ticks.

    The argument `by` is the lease of the Python client that asks, or None for a plain ROS client.
    """

    def __init__(
        self,
        context: GroundContext,
        actor_factory: ActorFactory,
        loop: TickLoop | None,
        traffic: BackgroundTraffic,
        lights: TrafficLightControl,
    ) -> None:
        self._context, self._actor_factory, self._own_loop = context, actor_factory, loop
        self._traffic, self._lights = traffic, lights
        self._stopped_at_tick_id = -1
        group = context.ros.group()
        group.subscribe_event("carla/control", "carla_msgs/msg/CarlaControl", self._control, is_request=True)
        results.create_service(group, "get_simulator_features", self._features)
        results.create_service(group, "get_simulation_state", lambda _: success(state={"state": self._state}))
        results.create_service(group, "set_simulation_state", lambda r: self._set_state(r.state.state))
        results.create_service(group, "step_simulation", lambda request: self._step(request.steps))
        results.create_service(group, "reset_simulation", lambda request: self.reset(request.scope))
        group.create_action(
            "simulate_steps",
            "simulation_interfaces/action/SimulateSteps",
            self._simulate_steps,
            results.refusal,
        )
        self._leases = Leases(
            context,
            actor_factory,
            loop,
            {
                Command.PAUSE: lambda _, by: self._pause_for(by),
                Command.HOLD: lambda _, by: self._hold_for(by),
                Command.SET_STATE: lambda request, by: self._set_state(request.value, by),
                Command.STEP: lambda request, by: self._step(request.value, by),
                Command.RESET: lambda request, by: self.reset(request.value, by, request.seed),
            },
        )

    @property
    def _why_not_ticking(self) -> str:
        p = self._context.parameters
        remedy = ["passive:=false"] * p.passive + ["synchronous_mode:=true"] * (not p.synchronous_mode)
        return f"the bridge does not tick the world; start the bridge with {' '.join(remedy)}"

    @property
    def _loop(self) -> TickLoop:
        if self._own_loop is None:
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, self._why_not_ticking)
        return self._own_loop

    @property
    def _state(self) -> int:
        if self._own_loop is None or not self._own_loop.paused:
            return SimulationState.STATE_PLAYING
        return (
            SimulationState.STATE_STOPPED
            if self._stopped_at_tick_id == self._context.tick.id
            else SimulationState.STATE_PAUSED
        )

    def _control(self, message: Any) -> None:
        if (loop := self._own_loop) is None:
            raise BadInput(self._why_not_ticking)
        if message.command not in (message.PLAY, message.PAUSE, message.STEP_ONCE):
            raise BadInput(f"there is no command {message.command}")
        if message.command == message.STEP_ONCE and (reason := self._context.link.fleet_info.step_refusal):
            raise BadInput(reason)
        if message.command == message.STEP_ONCE and loop.waiting_steps >= MAX_WAITING:
            raise BadInput(f"{MAX_WAITING} steps wait already. Publish less often")
        if message.command == message.PLAY:
            self._play(loop, None)
        elif message.command == message.PAUSE or not loop.paused:
            self._pause(loop, None)
        if message.command == message.STEP_ONCE:
            self._leases.note("stepped the world", None)
            loop.step(1)

    def _play(self, loop: TickLoop, by: Lease | None) -> None:
        self._leases.on_play(by)
        if loop.paused:
            loop.play()

    def _pause(self, loop: TickLoop, by: Lease | None) -> None:
        if loop.paused and self._leases.holders_ticks == 1:
            return  # the world stands still after this tick anyway, so the holder need not fail
        if self._leases.holders_ticks:
            self._leases.note("paused the world in the middle of a step", by)
        loop.pause()

    def _pause_for(self, by: Lease) -> Fields:
        if not self._loop.paused:
            by.has_paused, self._stopped_at_tick_id = True, -1
            self._loop.pause()
        return success()

    def _hold_for(self, by: Lease) -> Fields:
        self._require_steps()
        if self._loop.is_stepping:
            raise Refused(Result.RESULT_OPERATION_FAILED, "another ROS client is stepping the world")
        return self._pause_for(by)

    def _require_steps(self) -> None:
        if reason := self._context.link.fleet_info.step_refusal:
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, reason)

    def _features(self, _: Any) -> Fields:
        steps = () if self._context.link.fleet_info.step_refusal else _STEP_FEATURES
        names = (*_FEATURES, *((*_TICKER_FEATURES, *steps) if self._own_loop else ()))
        info = "A uri is a CARLA blueprint or airsim.drone. A resource string is one object of a rig."
        features = [getattr(SimulatorFeatures, name) for name in names if hasattr(SimulatorFeatures, name)]
        return {
            "features": {
                "features": features,
                "spawn_formats": ["carla_blueprint", "json"],
                "custom_info": info,
            }
        }

    def _set_state(self, wanted: int, by: Lease | None = None) -> Fields:
        loop, codes = self._loop, SetSimulationState.Response
        stops = wanted == SimulationState.STATE_STOPPED
        if wanted not in (
            SimulationState.STATE_STOPPED,
            SimulationState.STATE_PLAYING,
            SimulationState.STATE_PAUSED,
        ):
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, "only stopped, playing and paused can be set")
        if wanted == self._state and not loop.is_stepping:
            return results.result(codes.ALREADY_IN_TARGET_STATE, "the simulation is in that state already")
        if self._state == SimulationState.STATE_STOPPED and wanted == SimulationState.STATE_PAUSED:
            raise Refused(
                codes.INCORRECT_TRANSITION, "a stopped simulation can be played or stepped, not paused"
            )
        if wanted == SimulationState.STATE_PLAYING:
            self._play(loop, by)
        else:
            if stops:
                self._leases.note("stopped and reset the world", by)
            self._pause(loop, by)
        self._stopped_at_tick_id = -1
        if stops:  # after a reset that fails, the world is only paused, so another stop tries again
            self.reset(ResetSimulation.Request.SCOPE_ALL, by)
            self._stopped_at_tick_id = self._context.tick.id
        return success()

    def _step(self, ticks: int, by: Lease | None = None) -> Future:
        self._note_steps(ticks, by)
        return then(self._loop.step(ticks), lambda _: success())

    def _simulate_steps(self, goal: ActionGoal) -> None:
        ticks = goal.request.steps
        self._note_steps(ticks, None)
        steps = self._loop.step(
            ticks,
            lambda left: goal.publish_feedback({"completed_steps": ticks - left, "remaining_steps": left}),
        )
        steps.add_done_callback(
            lambda _: (
                goal.fail(results.refusal(error)) if (error := steps.exception()) else goal.succeed(success())
            )
        )
        self._context.ros.on_cancel(goal, lambda: self._loop.cancel_steps(steps))

    def _note_steps(self, ticks: int, by: Lease | None) -> None:
        """Refuse steps that cannot be made. Otherwise, tell the client that holds the world of them."""
        self._require_steps()
        if ticks < 0:
            raise BadInput(f"{ticks} is not a number of steps")
        if not self._loop.paused:
            raise Refused(
                Result.RESULT_OPERATION_FAILED, "the simulation must be paused first, by set_simulation_state"
            )
        if ticks:
            self._leases.note("stepped the world", by)

    def reset(self, scope: int, by: Lease | None = None, seed: int | None = None) -> Fields:
        """Reset the world. No tick is made, so the next tick's data is the first to show the reset."""
        context, scopes = self._context, ResetSimulation.Request
        if scope in (scopes.SCOPE_DEFAULT, scopes.SCOPE_ALL):
            scope = scopes.SCOPE_STATE | scopes.SCOPE_SPAWNED
        if scope & ~(scopes.SCOPE_STATE | scopes.SCOPE_SPAWNED):
            raise Refused(
                Result.RESULT_FEATURE_UNSUPPORTED,
                "the clock never runs backwards; reset the state or what was spawned",
            )
        if seed is not None and not 0 <= seed <= MAX_SEED:
            raise Refused(Result.RESULT_OPERATION_FAILED, f"the seed must be from 0 to {MAX_SEED}")
        self._leases.note("reset the world", by)
        if self._own_loop is not None:
            self._own_loop.end_steps("the simulation was reset before the last step")
            self._own_loop.settle()
        protected_ids = self._leases.protected_ids(against=by)
        for entity in context.entities if scope & scopes.SCOPE_SPAWNED else ():
            is_removable = entity.origin is Origin.SERVICE and entity.id not in protected_ids
            if is_removable and entity.id in context.entities.by_id:
                self._actor_factory.remove(entity)
        if scope & scopes.SCOPE_STATE:
            self._restore_state(context.parameters.seed if seed is None else seed)
        return success()

    def _restore_state(self, seed: int) -> None:
        context, world = self._context, self._context.connection.world
        context.seed = seed
        context.traffic_manager.reset(seed, context.tick)
        timeout_s = context.parameters.timeout
        deadline, drones = time.monotonic() + timeout_s, context.link.send(Reset())
        self._traffic.remove_spoilt()
        context.samples.discard_before(context.tick.id + 1)  # they would draw from the new episode's noise
        for entity in context.entities:
            if entity.origin is not Origin.FOREIGN or entity.is_ego:
                for plugin in entity.plugins:
                    plugin.reset()
                if entity.is_body:
                    entity.is_start_final = True
                    entity.place(context.tick, Motion(entity.pose))
        self._traffic.respawn_missing()
        self._actor_factory.rng.seed(seed)
        context.connection.restore_weather()
        self._lights.reset()
        announce_teleports(context, context.link.fleet_info.drones)
        world.get_settings()  # a round trip: the teleports have been done
        context.samples.discard_before(world.get_snapshot().frame + 1)
        for plugin in context.entities.plugins_with(ActorPlugin.flush):
            plugin.flush()
        context.ros.faults.clear()
        context.link.wait(drones, timeout_s)
        if (drones.done() and drones.exception() is None) or not context.link.connections:
            return
        if time.monotonic() >= deadline:
            cause = f"the reset timed out after {timeout_s:g} s"
        else:
            cause = str(drones.exception()) if drones.done() else "the aerial node was disconnected meanwhile"
        raise Refused(
            Result.RESULT_OPERATION_FAILED, f"the ground vehicles were reset, but not the drones: {cause}"
        )
