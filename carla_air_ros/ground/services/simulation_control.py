"""Play, pause, step and reset: `carla/control` and the `simulation_interfaces` services share one state."""

from typing import Any

from carla_air_ros.frames import Motion
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Origin
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.services import results
from carla_air_ros.ground.services.results import Refused, Result, success
from carla_air_ros.ground.services.teleports import announce_teleports
from carla_air_ros.link.protocol import AerialUnavailable, Reset
from carla_air_ros.ros.fields import BadInput, Fields, find_type
from carla_air_ros.timing.loop import TickLoop
from carla_air_ros.workers import then

# These are None without the package. No service is offered then.
SimulationState = find_type("simulation_interfaces/msg/SimulationState")
SimulatorFeatures = find_type("simulation_interfaces/msg/SimulatorFeatures")
SetSimulationState = find_type("simulation_interfaces/srv/SetSimulationState")
ResetSimulation = find_type("simulation_interfaces/srv/ResetSimulation")

_NOT_TICKING = "the bridge does not tick; use passive:=false synchronous_mode:=true"
_FEATURES = (
    *("SPAWNING", "DELETING", "ENTITY_CATEGORIES", "SPAWNING_RESOURCE_STRING", "ENTITY_STATE_GETTING"),
    *("ENTITY_STATE_SETTING", "SIMULATION_RESET", "SIMULATION_RESET_STATE", "SIMULATION_RESET_SPAWNED"),
    "SIMULATION_STATE_GETTING",
)
_TICKER_FEATURES = ("SIMULATION_STATE_SETTING", "SIMULATION_STATE_PAUSE")
_STEP_FEATURES = ("STEP_SIMULATION_SINGLE", "STEP_SIMULATION_MULTIPLE")


class SimulationControl:
    """The server of play, pause, step and reset. Without a loop, the bridge does not make the ticks."""

    def __init__(self, context: GroundContext, actor_factory: ActorFactory, loop: TickLoop | None) -> None:
        self._context, self._actor_factory, self._own_loop = context, actor_factory, loop
        self._stopped_at_tick_id = -1
        group = context.ros.group()
        group.subscribe_command(
            "carla/control", "carla_msgs/msg/CarlaControl", self._control, is_request=True
        )
        results.create_service(group, "get_simulator_features", self._features)
        results.create_service(group, "get_simulation_state", lambda _: success(state={"state": self._state}))
        results.create_service(group, "set_simulation_state", self._set_state)
        results.create_service(group, "step_simulation", self._step)
        results.create_service(group, "reset_simulation", lambda request: self.reset(request.scope))

    @property
    def _loop(self) -> TickLoop:
        if self._own_loop is None:
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, _NOT_TICKING)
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
            raise BadInput(_NOT_TICKING)
        if message.command not in (message.PLAY, message.PAUSE, message.STEP_ONCE):
            raise BadInput(f"there is no command {message.command}")
        if message.command == message.STEP_ONCE and (reason := self._context.link.fleet_info.step_refusal):
            raise BadInput(reason)
        if message.command == message.PLAY:
            loop.play()
        elif message.command == message.PAUSE or not loop.paused:
            loop.pause()
        if message.command == message.STEP_ONCE:
            loop.step(1)

    def _features(self, _: Any) -> Fields:
        steps = () if self._context.link.fleet_info.step_refusal else _STEP_FEATURES
        names = (*_FEATURES, *((*_TICKER_FEATURES, *steps) if self._own_loop else ()))
        info = "A uri is a CARLA blueprint or airsim.drone. A resource string is one object of a rig."
        features = [getattr(SimulatorFeatures, name) for name in names]
        return {
            "features": {
                "features": features,
                "spawn_formats": ["carla_blueprint", "json"],
                "custom_info": info,
            }
        }

    def _set_state(self, request: Any) -> Fields:
        wanted, loop, codes = request.state.state, self._loop, SetSimulationState.Response
        stops = wanted == SimulationState.STATE_STOPPED
        if wanted not in (
            SimulationState.STATE_STOPPED,
            SimulationState.STATE_PLAYING,
            SimulationState.STATE_PAUSED,
        ):
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, "only stopped, playing and paused can be set")
        if wanted == self._state and not stops and not loop.is_stepping:
            return results.result(codes.ALREADY_IN_TARGET_STATE, "the simulation is in that state already")
        if self._state == SimulationState.STATE_STOPPED and wanted == SimulationState.STATE_PAUSED:
            raise Refused(
                codes.INCORRECT_TRANSITION, "a stopped simulation can be played or stepped, not paused"
            )
        loop.play() if wanted == SimulationState.STATE_PLAYING else loop.pause()
        self._stopped_at_tick_id = self._context.tick.id if stops else -1
        return self.reset(ResetSimulation.Request.SCOPE_ALL) if stops else success()

    def _step(self, request: Any) -> Any:
        if reason := self._context.link.fleet_info.step_refusal:
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, reason)
        if not self._loop.paused:
            raise Refused(
                Result.RESULT_OPERATION_FAILED, "the simulation must be paused first, by set_simulation_state"
            )
        return then(self._loop.step(request.steps), lambda _: success())

    def reset(self, scope: int) -> Fields:
        """Reset the world. No tick is made, so the next tick's data is the first to show the reset."""
        context, scopes = self._context, ResetSimulation.Request
        if scope in (scopes.SCOPE_DEFAULT, scopes.SCOPE_ALL):
            scope = scopes.SCOPE_STATE | scopes.SCOPE_SPAWNED
        if scope & ~(scopes.SCOPE_STATE | scopes.SCOPE_SPAWNED):
            raise Refused(
                Result.RESULT_FEATURE_UNSUPPORTED,
                "the clock never runs backwards; reset the state or what was spawned",
            )
        if self._own_loop is not None:
            self._own_loop.end_steps("the simulation was reset before the last step")
            self._own_loop.settle()
        for entity in context.entities if scope & scopes.SCOPE_SPAWNED else ():
            if entity.origin is Origin.SERVICE and entity.id in context.entities.by_id:
                self._actor_factory.remove(entity)
        if scope & scopes.SCOPE_STATE:
            self._restore_state()
        return success()

    def _restore_state(self) -> None:
        context, world = self._context, self._context.connection.world
        context.traffic_manager.wait()
        drones = context.link.send(Reset())
        for entity in context.entities:
            if entity.origin is not Origin.FOREIGN or entity.is_ego:
                for plugin in entity.plugins:
                    plugin.reset()
                if entity.is_body:
                    entity.place(context.tick, Motion(entity.pose))
        announce_teleports(context, default_drone_too=True)
        world.get_settings()  # a round trip: the teleports have been done
        context.samples.discard_before(world.get_snapshot().frame + 1)
        for plugin in context.entities.plugins_with(ActorPlugin.flush):
            plugin.flush()
        context.link.wait(drones, context.parameters.timeout)
        error = drones.exception() if drones.done() else AerialUnavailable("the aerial node has not replied")
        if error and context.link.connections:
            raise Refused(Result.RESULT_OPERATION_FAILED, f"the ground was reset, but {error}")
