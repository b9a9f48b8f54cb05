"""Tells which of many endpoints have received something, at a cost that does not grow with their number.

A wait set goes through all its endpoints at each wait. But rcl can also call a function at each arrival. That
function is libc's `eventfd_write` here, because a Python function would need the GIL inside DDS's locks.
"""

import contextlib
import ctypes
import enum
import os
import select
import threading
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from rclpy.exceptions import InvalidHandle

from carla_air_ros.ros import rcl_publish

MAX_FILES_PER_KIND = 96  # further endpoints share these files, and are reported together
POLL_PERIOD_S = 0.005  # for a middleware that has no such calls
# Its arguments are a file and a count, and rcl passes the user's pointer and a count.
_NOTIFY = ctypes.cast(ctypes.CDLL(None).eventfd_write, ctypes.c_void_p)

K = TypeVar("K", bound=Hashable)


class EndpointKind(enum.Enum):
    """A kind of endpoint, and rcl's function that sets what is called at an arrival."""

    SUBSCRIPTION = "rcl_subscription_set_on_new_message_callback"
    SERVICE = "rcl_service_set_on_new_request_callback"
    ACTION_GOALS = "rcl_action_server_set_goal_service_callback"
    ACTION_CANCELS = "rcl_action_server_set_cancel_service_callback"
    ACTION_RESULTS = "rcl_action_server_set_result_service_callback"


class Arrivals(Generic[K]):
    """The watch over a node's endpoints, each known by a key. One thread waits, and any may do the rest.

    An endpoint must be forgotten before it is destroyed.
    """

    def __init__(self, rcl: ctypes.CDLL | None = rcl_publish.RCL) -> None:
        self._rcl, self._lock = rcl, threading.Lock()
        self._files: dict[EndpointKind, list[int]] = {}
        self._keys: dict[int, list[K]] = {}  # by file
        self._watched: dict[K, tuple[Any, tuple[EndpointKind, ...], int]] = {}
        self._polled: list[K] = []
        self._events, self._wake_file = select.epoll(), os.eventfd(0)
        # A wait must not use the events up, since another thread may call `take` before the waiting one does.
        self._waiting = select.poll()
        self._waiting.register(self._events, select.POLLIN)
        self._waiting.register(self._wake_file, select.POLLIN)

    def _least_used_file(self, kind: EndpointKind) -> int:
        files = self._files.setdefault(kind, [])
        if len(files) < MAX_FILES_PER_KIND and all(self._keys[file] for file in files):
            files.append(file := os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))
            self._keys[file] = []
            self._events.register(file, select.EPOLLIN | select.EPOLLET)  # so the file is never read
        return min(files, key=lambda file: len(self._keys[file]))

    def _set_callbacks(self, handle: Any, kinds: tuple[EndpointKind, ...], file: int | None) -> bool:
        if self._rcl is None:
            return False
        arguments = (None, None) if file is None else (_NOTIFY, ctypes.c_void_p(file))
        with contextlib.suppress(InvalidHandle, AttributeError), handle:
            pointer = ctypes.c_void_p(handle.pointer)
            if not any(getattr(self._rcl, kind.value)(pointer, *arguments) for kind in kinds):
                return True
            self._rcl.rcutils_reset_error()
        return False

    def watch(self, key: K, handle: Any, *kinds: EndpointKind) -> None:
        """Watch the endpoint with this rclpy handle. What it has received already counts too."""
        with self._lock:
            if self._events.closed:
                return
            file = self._least_used_file(kinds[0])
            self._keys[file].append(key)
            self._watched[key] = handle, kinds, file
            if not self._set_callbacks(handle, kinds, file):
                self._polled.append(key)
        if self._polled:
            self.wake()

    def forget(self, key: K) -> None:
        with self._lock:
            self._forget(key)

    def _forget(self, key: K) -> None:
        if key in self._watched:
            handle, kinds, file = self._watched.pop(key)
            self._set_callbacks(handle, kinds, None)
            self._keys[file].remove(key)
            if key in self._polled:
                self._polled.remove(key)

    def take(self) -> list[K]:
        """The endpoints that may have received something since the last call."""
        with self._lock:
            events = [] if self._events.closed else self._events.poll(0)
            return [key for file, _ in events for key in self._keys[file]] + self._polled

    def wait(self, timeout_s: float) -> None:
        """Wait for an arrival or for `wake`."""
        for file, _ in self._waiting.poll(
            1000 * (min(timeout_s, POLL_PERIOD_S) if self._polled else timeout_s)
        ):
            if file == self._wake_file and not self._events.closed:
                os.eventfd_read(file)

    def wake(self) -> None:
        with self._lock:
            if not self._events.closed:
                os.eventfd_write(self._wake_file, 1)

    def close(self) -> None:
        """End the callbacks before their files, whose numbers other files will get."""
        with self._lock:
            if self._events.closed:
                return
            for key in list(self._watched):
                self._forget(key)
            self._events.close()
            for file in (*self._keys, self._wake_file):
                os.close(file)
