"""Lets one client at a time hold the world to step it, and cleans up after a client that has died."""

import json
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.subscription import SubscriptionEventCallbacks

from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Origin
from carla_air_ros.ground.services import results
from carla_air_ros.link import lease
from carla_air_ros.link.lease import EXPIRY_S, FIRST_EXPIRY_S, Command, LeaseReply, LeaseRequest
from carla_air_ros.messages.commands import failure
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.ros.fields import BadInput, Fields, find_type
from carla_air_ros.timing.loop import TickLoop
from carla_air_ros.workers import failed, finished

MAX_LEASES, MAX_REQUEST_CHARACTERS = 200, 100_000
SILENCE_PERIOD_S = 0.25
_EXPIRED = (
    f"this client was suspended or cut off for over {EXPIRY_S:g} s, so the bridge has destroyed the objects "
    "that only this client used, and has ended its pause or hold"
)
_RESTARTED = (
    "the bridge has restarted, so the objects that this client spawned are gone. Start this client again"
)


class Lease:
    """What the ground node knows of one client. `on_silence` is called, on another thread, to check on it."""

    def __init__(self, ros: NodeInterface, request: LeaseRequest, on_silence: Callable[["Lease"], None]):
        self.token, self.client = request.token, request.client
        self.spawned_ids, self.required_paths = request.spawned_ids, request.required_paths
        self.is_protected = False
        self.has_paused = False  # a playing world, which therefore plays again when the lease ends
        self.is_alive, self.silent_s, self.expiry_s = False, 0.0, FIRST_EXPIRY_S
        self._ros, self._on_silence = ros, on_silence
        group = ReentrantCallbackGroup()  # the node's own group would never forget its members
        self._timer = ros.node.create_timer(
            SILENCE_PERIOD_S, self._count_silence, group, Clock(clock_type=ClockType.STEADY_TIME)
        )
        self._subscription = ros.node.create_subscription(
            find_type(lease.LIVELINESS_TYPE),
            lease.liveliness_topic(self.token),
            lambda _: None,
            lease.LIVELINESS_QOS,
            callback_group=group,
            event_callbacks=SubscriptionEventCallbacks(
                liveliness=self._on_liveliness, use_default_callbacks=False
            ),
        )

    def _on_liveliness(self, status: Any) -> None:
        self.silent_s, self.is_alive = 0.0, status.alive_count > 0
        if self.is_alive:
            self.expiry_s = EXPIRY_S
        self._timer.reset()

    def _count_silence(self) -> None:
        """A timer skips the periods that it has missed, so a stall of this process counts as one period."""
        if self.is_alive:
            return self._timer.cancel()
        self.silent_s += SILENCE_PERIOD_S
        if self.silent_s >= self.expiry_s:
            self._timer.cancel()
            self._on_silence(self)

    def keep_counting(self) -> None:
        self._ros.executor.post(self._timer.reset)

    def close(self) -> None:
        def destroy() -> None:
            self._ros.node.destroy_subscription(self._subscription)
            self._ros.node.destroy_timer(self._timer)

        self._ros.executor.post(destroy)


class Leases:
    """The server of the clients' hidden service. `commands` carry out what the standard services also do."""

    def __init__(
        self,
        context: GroundContext,
        actor_factory: ActorFactory,
        loop: TickLoop | None,
        commands: Mapping[Command, Callable[[LeaseRequest, Lease], Fields | Future]],
    ) -> None:
        self._context, self._actor_factory, self._loop = context, actor_factory, loop
        self._commands = commands
        self._run = secrets.token_hex(8)
        self._leases: dict[str, Lease] = {}
        self._abandoned_ids: set[int] = set()  # of sensors that are kept for the clients that require them
        self.holder: Lease | None = None
        self.holders_ticks = 0  # of the holder's step that is under way
        self._tick_id = 0  # the last one that the holder knows of
        self._interference = ""  # the first thing that another client did since the holder was last told
        context.ros.group().create_service(*lease.SERVICE, self._answer, failure)

    def note(self, action: str, by: Lease | None) -> None:
        """Remember, for the holder, what a client has done. `by` is None for a plain ROS client."""
        if self.holder not in (None, by) and not self._interference:
            self._interference = f"{by.client if by else 'another ROS client'} has {action}"

    def on_play(self, by: Lease | None) -> None:
        """Nobody steps a playing world, so a holder that plays lets go."""
        self.note("set the world to play", by)
        if by is not None:
            by.has_paused = False
            self._release(by)

    def protected_ids(self, against: Lease | None) -> set[int]:
        others = [each for each in self._leases.values() if each.is_protected and each is not against]
        inherited_ids = self._abandoned_ids & self._required_ids(self._leases.values())
        return {object_id for each in others for object_id in each.spawned_ids} | inherited_ids

    def _required_ids(self, leases: Iterable[Lease]) -> set[int]:
        paths = {path for each in leases for path in each.required_paths}
        return {entity.id for entity in self._context.entities if entity.path in paths}

    def _answer(self, message: Any) -> Fields | Future:
        if len(message.load_namespace) > MAX_REQUEST_CHARACTERS:
            raise BadInput(f"the request is over {MAX_REQUEST_CHARACTERS} characters long")
        request = lease.decode_request(message.load_namespace)
        own, command = self._leases.get(request.token), request.command
        if request.run != self._run:
            request = request._replace(spawned_ids=())
        if command is Command.LEAVE:
            self._abandon(request.spawned_ids, own)  # the client's own requests for these have failed
        elif command is Command.ABANDON:
            self._abandon({request.value} & set(request.spawned_ids), own)
        if own is None:
            if request.has_lease and command is not Command.LEAVE:
                return self._reply(None, error=_EXPIRED if request.run == self._run else _RESTARTED)
            if command in (Command.ASK, Command.ABANDON, Command.LEAVE):
                return self._reply(None)
            own = self._open(request)
        own.spawned_ids, own.required_paths, own.silent_s = request.spawned_ids, request.required_paths, 0.0
        if command in (Command.PAUSE, Command.HOLD, Command.STEP) and self.holder not in (None, own):
            assert self.holder is not None
            refusal = f"{self.holder.client} holds the world and steps it. Let that client end, or stop it."
            return self._reply(own, error=refusal, should_retry=not self.holder.is_alive)
        if command in (Command.HOLD, Command.STEP) and (interference := self._take_interference()):
            return self._reply(own, error=interference)
        if command in self._commands:
            return self._forward(own, request)
        if command is Command.PROTECT:
            own.is_protected = True
        elif command is Command.ACCEPT_TICKS and own is self.holder:
            self._tick_id = self._context.tick.id
        elif command is Command.RELEASE:
            self._release(own)
        elif command is Command.LEAVE:
            self._end(own)
        return self._reply(own)

    def _reply(self, own: Lease | None, **outcome: Any) -> Fields:
        has_lease, holder = own in self._leases.values(), self.holder
        other = holder.client if holder is not None and holder is not own else ""
        reply = LeaseReply(self._run, has_lease, has_lease and holder is own, other, **outcome)
        return {"success": True, "message": json.dumps(reply)}

    def _open(self, request: LeaseRequest) -> Lease:
        if not re.fullmatch(r"[0-9a-f]{1,32}", request.token):
            raise BadInput("the token is not a hexadecimal number of at most 32 digits")
        if len(self._leases) >= MAX_LEASES:
            raise BadInput(f"{MAX_LEASES} clients have a lease already")
        ros = self._context.ros
        opened = Lease(ros, request, lambda silent: ros.work_queue.post(self._expire, silent))
        self._leases[request.token] = opened
        return opened

    def _forward(self, own: Lease, request: LeaseRequest) -> Future:
        """Carry out a command. A step or a hold that is not refused makes the client the holder."""
        takes = request.command in (Command.HOLD, Command.STEP)
        try:
            outcome = self._commands[request.command](request, own)
        except results.Refused as error:
            outcome, takes = failed(error), False
        if takes:
            self.holder, self.holders_ticks = own, request.value
        answer: Future = Future()

        def reply(done: Future) -> None:
            if self._leases.get(own.token) is not own:
                return answer.set_result(self._reply(None, error=_EXPIRED))
            error, interference = done.exception(), ""
            if takes and self.holder is own:
                self._tick_id, self.holders_ticks = self._context.tick.id, 0
                interference = self._take_interference()
            result = (results.refusal(error) if error else done.result())["result"]
            answer.set_result(
                self._reply(own, error=interference, code=result["result"], message=result["error_message"])
            )

        (outcome if isinstance(outcome, Future) else finished(outcome)).add_done_callback(reply)
        return answer

    def _take_interference(self) -> str:
        """What the holder has yet to be told. Each thing is told once, so that the holder may carry on."""
        if self.holder is None:
            return ""
        ticks, self._tick_id = self._context.tick.id - self._tick_id, self._context.tick.id
        if ticks:
            self.note(f"advanced the world by {ticks} tick{'s' * (ticks != 1)}", None)
        interference, self._interference = self._interference, ""
        if self._loop is not None and not self._loop.paused:  # its further ticks are no news to the holder
            self._release(self.holder)
        return interference and f"{interference} while this client held the world"

    def _release(self, own: Lease) -> None:
        if self.holder is own:
            was_stepping, self.holder = self.holders_ticks, None
            self.holders_ticks, self._interference = 0, ""
            if was_stepping and self._loop is not None:
                self._loop.end_steps("the client that asked for the steps has left")

    def _end(self, own: Lease) -> None:
        del self._leases[own.token]
        own.close()
        self._abandon(tuple(self._abandoned_ids), own)
        self._release(own)
        if own.has_paused and self.holder is not None:
            self.holder.has_paused = True  # the pause lasts for as long as the holder needs it
        elif own.has_paused and self._loop is not None:
            self._loop.play()

    def _abandon(self, object_ids: Iterable[int], by: Lease | None) -> int:
        """Destroy the objects that no other client requires, and return their number."""
        by_id, removed = self._context.entities.by_id, 0
        required_ids = self._required_ids(each for each in self._leases.values() if each is not by)
        for object_id in object_ids:
            if object_id in required_ids:
                self._abandoned_ids.add(object_id)
                continue
            self._abandoned_ids.discard(object_id)
            if object_id in by_id and by_id[object_id].origin is Origin.SERVICE:
                self._actor_factory.remove(by_id[object_id])
                removed += 1
        return removed

    def _expire(self, silent: Lease) -> None:
        if self._leases.get(silent.token) is not silent or silent.is_alive:
            return
        if silent.silent_s < silent.expiry_s:  # a request has come meanwhile
            return silent.keep_counting()
        removed = self._abandon((*silent.spawned_ids, *self._abandoned_ids), silent)
        undone = [
            *["its hold on the world has ended"] * (self.holder is silent),
            *["its pause has ended"] * (silent.has_paused and self.holder in (None, silent)),
            *[f"the objects that only it used ({removed}) are destroyed"] * bool(removed),
        ]
        self._end(silent)
        if undone:
            self._context.ros.log.warn(
                f"{silent.client} has been killed, suspended or cut off for {silent.expiry_s:g} s, "
                f"so {', and '.join(undone)}"
            )
