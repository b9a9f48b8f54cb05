"""`external_state`: a model outside CARLA moves the car, and CARLA's physics is off meanwhile."""

import contextlib
import queue
import time
from typing import Any

from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.state_buffer import SAME_TICK_NS, ExternalMotion, ExternalStateBuffer, State
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.vehicles.commands import VehicleCommands
from carla_air_ros.ground.vehicles.controls import control_fields
from carla_air_ros.messages.commands import failure
from carla_air_ros.messages.motion import OdometryPublisher
from carla_air_ros.names import MAP
from carla_air_ros.rig import reserved_names
from carla_air_ros.ros.command_queue import CommandTopic
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import BadInput, Fields, stamp_of
from carla_air_ros.ros.odometry_reader import OdometryFields, read_odometry
from carla_air_ros.ros.publisher import latched_qos

MAX_WAITING_STATES = 1000
MAX_AHEAD_S = 60.0
_WAIT_SLICE_S = 0.02


class _Lockstep:
    """The topics that tell a model what to work out. They exist only while it is waited for."""

    def __init__(self, context: GroundContext, entity: Entity, had_publisher: bool) -> None:
        self.group = group = context.ros.group(f"carla/{entity.path}")
        self.start = OdometryPublisher(group, "external_start", MAP, entity.link_frame, latched_qos(1))
        self.control = group.create_publisher(
            "external_control", "carla_msgs/msg/CarlaEgoVehicleControl", latched_qos(1)
        )
        self.has_started, self.had_publisher = False, had_publisher


class ExternalState(ActorPlugin):
    """The plugin that moves a car to the states on `external_state`.

    A state's stamp is the time at which the car has it, so it is applied before the tick of that time.
    """

    def __init__(
        self, context: GroundContext, entity: Entity, group: EndpointGroup, commands: VehicleCommands
    ) -> None:
        self._context, self._entity, self._commands = context, entity, commands
        # Not in the work queue, whose other jobs must not run while a tick waits for its state.
        self._arrived: queue.SimpleQueue[OdometryFields] = queue.SimpleQueue()
        self._topic = group.subscribe_serialized(
            "external_state", "nav_msgs/msg/Odometry", self._arrive, decode=read_odometry
        )
        self._resolved_topic = context.ros.node.resolve_topic_name(self._topic.name)
        group.create_service("external_lockstep", "std_srvs/srv/SetBool", self._set_lockstep, failure)
        self._buffer = ExternalStateBuffer()
        self._lockstep: _Lockstep | None = None
        self._motion: ExternalMotion | None = None  # for the coming tick; set while the physics is off
        self._tick_ns = 0  # the coming one's
        self._is_active = False  # whether the coming tick has anything to do with external states

    def _arrive(self, topic: CommandTopic, data: bytes) -> None:
        if self._arrived.qsize() >= MAX_WAITING_STATES:
            raise BadInput(f"{MAX_WAITING_STATES} states wait for a tick already")
        self._arrived.put(topic.decode(data))

    def _accept(self, message: OdometryFields) -> None:
        try:
            self._buffer.add(self._state_of(message))
        except BadInput as error:
            self._topic.drop(error)

    def _state_of(self, message: OdometryFields) -> State:
        names, name = self._context.ros.frame_names, self._entity.name
        if names.own(message.frame_id) not in ("", MAP):
            raise BadInput(f"its frame is '{message.frame_id}', not '{names.public(MAP)}'")
        if names.own(message.child_frame_id) not in ("", name):
            raise BadInput(f"its child frame is '{message.child_frame_id}', not '{names.public(name)}'")
        stamp_ns = message.stamp_ns or self._tick_ns
        if self._is_stale(stamp_ns) or stamp_ns > self._tick_ns + MAX_AHEAD_S * 1e9:
            raise BadInput(
                f"its stamp is {stamp_ns / 1e9:.3f} s, but the time is {self._context.tick.seconds:.3f} s. "
                "Stamp it by /clock, or with 0 for the next tick"
            )
        if len(self._buffer.coming) >= MAX_WAITING_STATES:
            raise BadInput(f"{MAX_WAITING_STATES} states wait for their ticks already")
        return State(stamp_ns, message.pose, message.linear, message.angular)

    def _is_stale(self, stamp_ns: int) -> bool:
        age_ns = self._context.tick.stamp_ns - stamp_ns
        return age_ns > self._context.parameters.command_timeout * 1e9 - SAME_TICK_NS

    def _set_lockstep(self, request: Any) -> Fields:
        if not request.data:
            self.close()
        elif not self._context.parameters.ticks:
            setting = "passive:=true" if self._context.parameters.passive else "synchronous_mode:=false"
            return failure(f"the bridge does not tick, because it runs with {setting}")
        elif self._lockstep is not None:
            return failure(f"another model moves {self._entity.name}")
        elif taken := [name for name in reserved_names.LOCKSTEP_TOPICS if self._is_topic_of_sensor(name)]:
            return failure(f"{self._entity.name} has a sensor called {taken[0]}; give that sensor another id")
        else:
            self._forget()
            self._lockstep = _Lockstep(self._context, self._entity, self._has_publisher())
        return {"success": True}

    def _is_topic_of_sensor(self, name: str) -> bool:
        return self._context.entities.names.has_topic(f"{self._entity.path}/{name}")

    def request_state(self, last: Tick) -> None:
        """All cars ask before any of them waits, because one model may move several."""
        self._is_active = bool(self._motion or self._lockstep or self._buffer.coming or self._arrived.qsize())
        parameters = self._context.parameters
        step_s = parameters.fixed_delta_seconds if parameters.ticks else last.step_s
        self._tick_ns = last.stamp_ns + round(step_s * 1e9)
        if (lockstep := self._lockstep) is None:
            return
        self._commands.forbid_autopilot(True)
        deadline = time.monotonic() + self._context.parameters.timeout
        while not (lockstep.has_started or lockstep.control.has_subscribers or self._is_over(deadline)):
            time.sleep(_WAIT_SLICE_S)  # a reader that is not latched would miss the first
        if not lockstep.has_started or self._entity.placed:
            lockstep.has_started, self._buffer = True, ExternalStateBuffer()
            lockstep.start.publish(last.stamp, self._entity.motion(last))
        pedals = control_fields(self._commands.controls.current)
        lockstep.control.publish_packed({"header": {"stamp": stamp_of(self._tick_ns)}, **pedals})

    def _is_over(self, deadline: float) -> bool:
        return self._context.ros.work_queue.closed or time.monotonic() > deadline

    def _has_publisher(self) -> bool:
        return self._context.ros.node.count_publishers(self._resolved_topic) > 0

    def _await_answer(self, lockstep: _Lockstep) -> bool:
        """Wait for the model's state. Return False if the model has gone, or takes too long."""
        timeout_s = self._context.parameters.timeout
        deadline = time.monotonic() + timeout_s
        while not self._buffer.reaches(self._tick_ns):
            if self._is_over(deadline):
                self._context.ros.log.warn(
                    f"{self._topic.name}: no state came in {timeout_s:g} s, "
                    "so CARLA's physics moves the car again"
                )
                return False
            self._context.ros.commands.end_gap(self._topic)
            try:
                self._accept(self._arrived.get(timeout=_WAIT_SLICE_S))
                lockstep.had_publisher = True
            except queue.Empty:
                if self._context.ros.work_queue.closed or (
                    lockstep.had_publisher and not self._has_publisher()
                ):
                    return False
        return True

    def apply_state(self, last: Tick) -> None:
        if not self._is_active:
            return
        context, entity = self._context, self._entity
        for _ in range(self._arrived.qsize()):
            self._accept(self._arrived.get())
        if self._lockstep is not None and not self._await_answer(self._lockstep):
            return self.close()
        external_motion, state = self._buffer.advance(self._tick_ns), self._buffer.current
        if external_motion is None or state is None or self._is_stale(state.stamp_ns):
            self._buffer.forget_past()
            return self._hand_back()
        if self._motion is None:
            self._commands.forbid_autopilot(True)
            self._commands.controls.switch_physics(False)
            entity.note_teleport(last)
        self._motion = external_motion
        entity.set_motion(external_motion.motion)
        if context.parameters.ticks:
            context.connection.world.get_settings()  # a round trip, so that the tick cannot overtake them

    def amend_tick(self, tick: Tick, last: Tick) -> None:
        """CARLA reports no rates of a car without physics, so the tick is told them."""
        if self._motion is not None:
            tick.set_rates(self._entity.id, self._motion)

    def _hand_back(self) -> None:
        context, entity = self._context, self._entity
        self._commands.forbid_autopilot(False)
        if self._motion is not None:
            self._motion = None
            self._commands.controls.switch_physics(True)
            entity.place(context.tick, entity.motion(context.tick))

    def _forget(self) -> None:
        self._buffer = ExternalStateBuffer()
        with contextlib.suppress(queue.Empty):
            while True:
                self._arrived.get_nowait()

    def reset(self) -> None:
        """A model in lockstep stays, and is told to start anew."""
        if self._lockstep is None:
            self.close()

    def close(self) -> None:
        lockstep, self._lockstep = self._lockstep, None
        if lockstep is not None:
            lockstep.group.close()
        self._forget()
        self._hand_back()
