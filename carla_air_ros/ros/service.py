"""A node's services: those that its work queue answers, and rclpy's own."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.exceptions import InvalidHandle
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.serialization import serialize_message

from carla_air_ros.ros.executor_calls import NotForExecutor
from carla_air_ros.ros.fields import BadInput, Fields, check_numbers, fill
from carla_air_ros.workers import failed

if TYPE_CHECKING:
    from carla_air_ros.ros.endpoints import NodeInterface

MAX_OPEN_REQUESTS = 100
MAX_REQUEST_BYTES = 1024 * 1024


def _ignore_lost_responses(service: Any) -> None:
    """rclpy raises out of the executor if the client has gone."""
    send_response = service.send_response

    def send_if_possible(response: Any, header: Any) -> None:
        with contextlib.suppress(InvalidHandle, rclpy_implementation.RCLError):
            send_response(response, header)

    service.send_response = send_if_possible


def survive_bad_requests(service: Any, warn: Callable[[str, str], None]) -> None:
    """Keep an error in one of rclpy's parameter services from ending the node."""
    callback = service.callback

    def respond(request: Any, response: Any) -> Any:
        try:
            return callback(request, response)
        except Exception as error:
            warn(f"{service.srv_name}: refused a request: {error}", service.srv_name)
            refusal = SetParametersResult(successful=False, reason=str(error))
            if hasattr(response, "results"):  # those before the invalid parameter have their results
                missing = len(request.parameters) - len(response.results)
                response.results += [refusal] * missing
            elif isinstance(getattr(response, "result", None), SetParametersResult):
                response.result = refusal
            return response

    service.callback = respond
    _ignore_lost_responses(service)


class QueuedService:
    """A service that blocks no thread, and that refuses requests while too many are open.

    The node's `CommandReader` takes the requests, and the thread that ends one sends its response. Through
    the executor, a request would cost four turns, each of which goes through all of the node's endpoints.
    """

    def __init__(
        self,
        ros: "NodeInterface",
        name: str,
        service_type: Any,
        answer: Callable[[Any], Fields | Future],
        refusal: Callable[[Exception], Fields],
    ) -> None:
        self._ros, self._name, self._answer, self._refusal = ros, name, answer, refusal
        self._open: set[Future] = set()  # the outcomes of the requests that have no response yet
        self._is_closed = False
        self._service = ros.node.create_service(
            service_type, name, lambda _, response: response, callback_group=NotForExecutor()
        )
        _ignore_lost_responses(self._service)
        self.handle, self._type = self._service.handle, service_type
        ros.commands.add_service(self)

    def take(self) -> list[tuple[int, Callable[[], None]]]:
        """For each request that has arrived, the time of its sending and a function that queues it."""
        requests: list[tuple[int, Callable[[], None]]] = []
        with contextlib.suppress(InvalidHandle), self.handle:
            while len(requests) < MAX_OPEN_REQUESTS:
                request, header = self.handle.service_take_request(self._type.Request) or (None, None)
                if header is None:
                    break
                requests.append((header.source_timestamp, functools.partial(self._queue, request, header)))
        return requests

    def _queue(self, request: Any, header: Any) -> None:
        if len(self._open) >= MAX_OPEN_REQUESTS:
            cause = f"{MAX_OPEN_REQUESTS} requests are open already. Wait for their responses, and call again"
            outcome = failed(BadInput(cause))
        else:
            self._open.add(outcome := self._ros.work_queue.submit(self._run, request))
        outcome.add_done_callback(functools.partial(self._respond, header))

    def _respond(self, header: Any, outcome: Future) -> None:
        try:
            self._service.send_response(self._response(outcome), header)
        except Exception as error:  # a future would only log it
            self._ros.executor.fail(error)
        self._open.discard(outcome)
        if self._is_closed:
            self._ros.executor.post(self._destroy_if_unused)

    def _run(self, request: Any) -> Any:
        if self._is_closed:
            raise BadInput(
                "the service was removed, with its vehicle or its simulator, before it could answer"
            )
        if (size := len(serialize_message(request))) > MAX_REQUEST_BYTES:  # rclpy gives no request as bytes
            raise BadInput(f"the request's size is {size} bytes, and the limit is {MAX_REQUEST_BYTES} bytes")
        check_numbers(request)
        return self._answer(request)

    def _response(self, outcome: Future) -> Any:
        if isinstance(error := outcome.exception(), Exception):
            is_unexpected = isinstance(error, LookupError | TypeError | AttributeError | ArithmeticError)
            self._ros.log.warn(f"{self._name}: {repr(error) if is_unexpected else error}", key=self._name)
            return fill(self._type.Response(), self._refusal(error))
        return fill(self._type.Response(), outcome.result())

    def close(self) -> None:
        """Refuse all further requests. The service is destroyed once the open ones have their responses."""
        self._is_closed = True
        self._ros.executor.post(self._destroy_if_unused)

    def _destroy_if_unused(self) -> None:
        if not self._open:
            self._ros.commands.discard_service(self)
            self._ros.node.destroy_service(self._service)
