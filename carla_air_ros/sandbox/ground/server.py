"""CARLA's RPC port. Calls run between ticks, one at a time, and each connection's in order."""

import socket
from typing import Any

import msgpack

from .. import rpc
from ..engine import Engine
from ..options import Refusal
from . import carla_types
from .actor_calls import ActorCalls, LightCalls, VehicleCalls
from .world_calls import WorldCalls

_WITHOUT_GAME_THREAD = ("version", "get_available_maps")


class CarlaServer:
    """The server of CARLA's RPC port."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._calls = rpc.calls_of(
            *(kind(engine) for kind in (WorldCalls, ActorCalls, VehicleCalls, LightCalls))
        )
        for method in engine.dialect.missing_calls:
            del self._calls[method]

    def serve(self, listener: socket.socket) -> None:
        rpc.accept(listener, self._serve_client)

    def _serve_client(self, connection: rpc.Connection) -> None:
        self._engine.sync_clients.on_connect()
        try:
            self._answer_all(connection)
        finally:
            self._engine.client_left()

    def _answer_all(self, connection: rpc.Connection) -> None:
        for request_id, method, arguments in connection.requests():
            error = result = None
            self._engine.sync_clients.on_call()
            if method in _WITHOUT_GAME_THREAD:
                result = self._answer(method, arguments[1:])
            elif method == "apply_batch" or method in self._calls:
                self._engine.is_loaded.wait()
                with self._engine.lock:
                    result = self._answer(method, arguments[1:])
            else:
                error = f"the sandbox does not serve '{method}'"
                # The client drops the text of an error.
                if method not in self._engine.dialect.missing_calls:  # those are how clients tell the dialect
                    print(f"sandbox: CARLA's call {method[:80]!a} is not served", flush=True)
            # Also to a call that nobody waits for, as CARLA does: the client holds on to it until then.
            connection.send([msgpack.packb([1, request_id, error, result])])

    def _answer(self, method: str, arguments: list[Any]) -> list[Any]:
        call = self._calls.get(method, self._apply_batch)
        try:
            result = call(*arguments)
        except Exception as error:
            return carla_types.failure(rpc.explain(method, error), call.__annotations__["return"] is None)
        return result if method == "apply_batch" else carla_types.value(result)

    def _apply_batch(self, commands: list[Any], do_tick: bool) -> list[Any]:
        responses = [self._command(*command[0]) for command in commands]
        if do_tick:
            self._engine.cue()
        return responses

    def _command(self, index: int, fields: list[Any]) -> list[Any]:
        method = carla_types.BATCH_CALLS.get(index, "spawn_actor")
        try:
            if index == 0:
                return carla_types.value(self._spawn(*fields))
            if method not in self._calls:
                raise Refusal(f"the sandbox does not serve '{method}'")
            self._calls[method](*fields)
            return carla_types.value(fields[0])
        except Exception as error:
            return carla_types.failure(rpc.explain(method, error), void=False)

    def _spawn(self, description: list[Any], transform: list[Any], parent: list[Any], *rest: Any) -> int:
        if parent[0]:
            actor_id = self._calls["spawn_actor_with_parent"](description, transform, parent[1])[0]
        else:
            actor_id = self._calls["spawn_actor"](description, transform)[0]
        for ((index, fields),) in rest[-1]:
            self._command(index, [actor_id, *fields[1:]] if index else fields)
        return actor_id
