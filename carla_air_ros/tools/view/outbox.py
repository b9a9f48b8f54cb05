"""Sends messages and service requests without ever blocking the view."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from carla_air_ros.client.node import TIMEOUT_S, ClientNode
from carla_air_ros.ros.fields import Fields, fill

MOST_WAITING = 100


@dataclass
class _Job:
    """A message or a request on its way."""

    name: str
    is_ready: Callable[[], object]
    send: Callable[[], Any]  # gives the future of a request, and None for a message
    on_answer: Callable[[Any], object]
    on_failure: Callable[[str], object]
    deadline: float
    answer: Any = None


class Outbox:
    """The commands that wait for their receiver to be discovered, and the requests that wait for an answer.

    A publisher is made at its first message, because other nodes look at who publishes commands.
    """

    def __init__(self, node: ClientNode, on_failure: Callable[[str], object]) -> None:
        self._node, self._on_failure = node, on_failure
        self._jobs: list[_Job] = []

    def publish(self, topic: str, type_name: str, fields: Fields) -> None:
        is_matched = self._node.publisher(topic, type_name).get_subscription_count
        self._add(topic, is_matched, lambda: self._node.publish(topic, type_name, fields), lambda _: None)

    def call(
        self,
        service: str,
        type_name: str,
        fields: Fields,
        on_answer: Callable[[Any], object],
        on_failure: Callable[[str], object] | None = None,
    ) -> None:
        client = self._node.client(service, type_name)
        request = fill(client.srv_type.Request(), fields)
        self._add(service, client.service_is_ready, lambda: client.call_async(request), on_answer, on_failure)

    def _add(
        self,
        name: str,
        is_ready: Callable[[], object],
        send: Callable[[], Any],
        on_answer: Callable[[Any], object],
        on_failure: Callable[[str], object] | None = None,
    ) -> None:
        on_failure = on_failure or self._on_failure
        if len(self._jobs) >= MOST_WAITING:
            on_failure(f"Nothing was sent to {name}, because {MOST_WAITING} commands wait already.")
        else:
            self._jobs.append(_Job(name, is_ready, send, on_answer, on_failure, time.monotonic() + TIMEOUT_S))

    def update(self) -> None:
        for job in [*self._jobs]:  # an answer may add a job
            if self._is_finished(job):
                self._jobs.remove(job)

    def _is_finished(self, job: _Job) -> bool:
        if job.answer is None and job.is_ready():
            job.answer = job.send()
            return job.answer is None
        if job.answer is None:
            if is_late := time.monotonic() > job.deadline:
                job.on_failure(f"The command was not sent, because no node listens to {job.name}.")
            return is_late
        if job.answer.done():
            job.on_answer(job.answer.result())
        elif not job.is_ready():
            job.answer.cancel()
            job.on_failure(f"The bridge has gone before {job.name} answered.")
        else:
            return False  # there is no time-out: a take-off lasts as long as a pause does
        return True
