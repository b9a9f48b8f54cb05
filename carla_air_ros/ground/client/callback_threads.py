"""The threads on which the `carla` module calls Python."""

import ctypes
import threading

_local = threading.local()


def keep_thread_state() -> None:
    """Call this in a callback. Python would otherwise make and free a thread state and a stack for each."""
    if not hasattr(_local, "is_kept"):
        _local.is_kept = True
        ctypes.pythonapi.PyGILState_Ensure()  # never released, so the state lasts as long as the thread
