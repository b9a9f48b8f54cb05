"""Delays Ctrl+C during the calls that rclpy does not recover from."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from rclpy.signals import SignalHandlerOptions, get_current_signal_handlers_options

from carla_air_ros.stop_signals import STOP_SIGNALS


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Run the Python handler of a stop signal after the block. A second signal ends the wait.

    An exception inside rclpy's executor loses the answer that it was taking, and locks the node's callback
    group for good. The clean-up after Ctrl+C would then get no answer to any request.
    """
    is_main = threading.current_thread() is threading.main_thread()
    # `signal.signal` would remove the handlers that the user's `rclpy.init()` has installed in C.
    can_defer = is_main and get_current_signal_handlers_options() == SignalHandlerOptions.NO
    found = {number: signal.getsignal(number) for number in STOP_SIGNALS if can_defer}
    # A handler from this module is an outer block's, which defers for this one too.
    handlers = {n: h for n, h in found.items() if callable(h) and getattr(h, "__module__", "") != __name__}
    pending: list[int] = []

    def defer(number: int, frame: Any) -> None:
        if can_defer and not pending:
            return pending.append(number)
        try:
            if pending:
                first = pending.pop()
                handlers[signal.Signals(first)](first, frame)
        finally:
            handlers[signal.Signals(number)](number, frame)

    try:
        for number in handlers:
            signal.signal(number, defer)
        yield
    finally:
        can_defer = False
        for number, handler in handlers.items():
            if signal.getsignal(number) is defer:  # else a callback has set a new one
                signal.signal(number, handler)
        if pending:
            defer(pending.pop(), None)
