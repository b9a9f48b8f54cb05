"""Play, pause, step and reset: `carla/control` and the `simulation_interfaces` services share one state."""

from typing import Any

from carla_air_ros.frames import Motion
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Origin
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.ground.services import results
from carla_air_ros.ground.services.results import DONE, FAILED, UNSUPPORTED, Refused
from carla_air_ros.link.protocol import AerialUnavailable, Reset
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.timing.loop import TickLoop
from carla_air_ros.workers import then

_STOPPED, _PLAYING, _PAUSED = 0, 1, 2
_ALREADY_IN_STATE, _INCORRECT_TRANSITION = 101, 103
_SCOPE_STATE, _SCOPE_SPAWNED, _SCOPE_ALL = 2, 4, 255
_FEATURES = (
    *("SPAWNING", "DELETING", "ENTITY_CATEGORIES", "SPAWNING_RESOURCE_STRING", "ENTITY_STATE_GETTING"),
    *("ENTITY_STATE_SETTING", "SIMULATION_RESET", "SIMULATION_RESET_STATE", "SIMULATION_RESET_SPAWNED"),
    "SIMULATION_STATE_GETTING",
)
_TICKER_FEATURES = ("SIMULATION_STATE_SETTING", "SIMULATION_STATE_PAUSE")
_STEP_FEATURES = ("STEP_SIMULATION_SINGLE", "STEP_SIMULATION_MULTIPLE")


class SimulationControl:
    """Without a loop, another client or the server makes the ticks."""

    def __init__(self, context: GroundContext, actor_factory: ActorFactory, loop: TickLoop | None) -> None:
        self._context, self._actor_factory, self._own_loop = context, actor_factory, loop
        self._stopped_at_tick_id = -1
        group = context.ros.group()
        group.subscribe_command(
            "carla/control", "carla_msgs/msg/CarlaControl", self._control, is_request=True
        )
        results.serve(group, "get_simulator_features", self._features)
        results.serve(group, "get_simulation_state", lambda _: {**DONE, "state": (self._state,)})
        results.serve(group, "set_simulation_state", self._set_state)
        results.serve(group, "step_simulation", self._step)
        results.serve(group, "reset_simulation", lambda request: self.reset(request.scope))

    @property
    def _loop(self) -> TickLoop:
        if self._own_loop is None:
            raise Refused(UNSUPPORTED, "the bridge does not tick; use passive:=false synchronous_mode:=true")
        return self._own_loop

    @property
    def _state(self) -> int:
        if self._own_loop is None or not self._own_loop.paused:
            return _PLAYING
        return _STOPPED if self._stopped_at_tick_id == self._context.tick.id else _PAUSED

    def _control(self, message: Any) -> None:
        try:
            loop = self._loop
        except Refused as error:
            raise BadInput(str(error)) from None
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

    def _features(self, _: Any) -> dict:
        known = self._context.ros.types.find("simulation_interfaces/msg/SimulatorFeatures", "")
        steps = () if self._context.link.fleet_info.step_refusal else _STEP_FEATURES
        names = (*_FEATURES, *((*_TICKER_FEATURES, *steps) if self._own_loop else ()))
        info = "A uri is a CARLA blueprint or airsim.drone. A resource string is one object of a rig."
        return {"features": ([getattr(known, name) for name in names], ["carla_blueprint", "json"], info)}

    def _set_state(self, request: Any) -> dict:
        wanted, loop = request.state.state, self._loop
        if wanted not in (_STOPPED, _PLAYING, _PAUSED):
            raise Refused(UNSUPPORTED, "only stopped, playing and paused can be set")
        if wanted == self._state and wanted != _STOPPED and not loop.is_stepping:
            return {"result": (_ALREADY_IN_STATE, "the simulation is in that state already")}
        if (self._state, wanted) == (_STOPPED, _PAUSED):
            raise Refused(_INCORRECT_TRANSITION, "a stopped simulation can be played or stepped, not paused")
        loop.play() if wanted == _PLAYING else loop.pause()
        self._stopped_at_tick_id = self._context.tick.id if wanted == _STOPPED else -1
        return self.reset(_SCOPE_ALL) if wanted == _STOPPED else DONE

    def _step(self, request: Any) -> Any:
        if reason := self._context.link.fleet_info.step_refusal:
            raise Refused(UNSUPPORTED, reason)
        if not self._loop.paused:
            raise Refused(FAILED, "the simulation must be paused first, by set_simulation_state")
        return then(self._loop.step(request.steps), lambda _: DONE)

    def reset(self, scope: int) -> dict:
        """It makes no tick, so the next tick's data is the first to show it."""
        context = self._context
        if scope in (0, _SCOPE_ALL):
            scope = _SCOPE_STATE | _SCOPE_SPAWNED
        if scope & ~(_SCOPE_STATE | _SCOPE_SPAWNED):
            raise Refused(UNSUPPORTED, "the clock never runs backwards; reset the state or what was spawned")
        if self._own_loop is not None:
            self._own_loop.end_steps("the simulation was reset before the last step")
            self._own_loop.settle()
        for entity in context.entities if scope & _SCOPE_SPAWNED else ():
            if entity.origin is Origin.SERVICE and entity.id in context.entities.by_id:
                self._actor_factory.remove(entity)
        if scope & _SCOPE_STATE:
            self._restore_state()
        return DONE

    def _restore_state(self) -> None:
        context, world = self._context, self._context.connection.world
        context.traffic_manager.wait()
        drones = context.link.send(Reset())
        for entity in context.entities:
            if entity.origin is not Origin.FOREIGN or entity.is_ego:
                for plugin in entity.plugins:
                    plugin.reset()
                if entity.is_body:
                    entity.place(context.tick.id, Motion(entity.pose))
        context.announce_teleports(drone_too=True)
        world.get_settings()  # a round trip: the teleports have been done
        context.first_tick_id = world.get_snapshot().frame + 1
        for plugin in (plugin for entity in context.entities for plugin in entity.plugins):
            if isinstance(plugin, Sensor):
                plugin.flush()
        context.link.wait(drones, context.parameters.timeout)
        error = drones.exception() if drones.done() else AerialUnavailable("the aerial node has not replied")
        if error and context.link.connections:
            raise Refused(FAILED, f"the ground was reset, but {error}")
