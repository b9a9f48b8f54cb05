"""`python -m carla_air_ros sandbox`: start the engine and both servers, and wait for a signal."""

import ctypes
import gc
import os
import signal
import sys
import threading
import time
import traceback
from typing import NoReturn

from .options import Options, Refusal, parse

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def main(argv: list[str]) -> int:
    # Nothing needs saving, and an orderly interpreter exit would race the threads that are in native code.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    threading.excepthook = _exit_on_thread_error
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its workers spin, and our matrices are small
    sys.setswitchinterval(0.001)  # getters must not queue behind a tick
    # Let malloc keep the images' memory: faulting it in anew costs over 1 ms a tick.
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    try:
        _serve(parse(argv))
    except Refusal as refusal:
        print(f"sandbox: {refusal}", file=sys.stderr)
        return 2


def _exit_on_thread_error(failure: threading.ExceptHookArgs) -> None:
    """End the process, since a simulator that has lost a thread would make its clients hang."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.2)
    os._exit(0)


def _serve(options: Options) -> NoReturn:
    from . import rpc
    from .air.settings import load_settings

    if options.parent_pid is not None:
        rpc.spawn(_exit_with_parent, options.parent_pid)
    settings = load_settings(options.settings, options.airsim_port)
    carla_socket, stream_socket = rpc.bind_pair(options.host, options.carla_port)
    airsim_socket = rpc.bind(options.host, options.airsim_port)

    # Make every import of SciPy fail, or numba would load its BLAS. So no kernel can use `@` or `np.dot`.
    sys.modules["scipy"] = None  # type: ignore[assignment]
    gc.disable()  # the start makes many objects and little garbage

    # These take a second, so they come after the checks.
    from .air.server import AirSimServer
    from .engine import Engine
    from .ground.server import CarlaServer

    engine = Engine(options, settings)
    engine.warm_up()
    gc.freeze()  # a full collection of numba's objects would stop the world for 0.1 s
    gc.enable()
    engine.streams.serve(stream_socket)
    CarlaServer(engine).serve(carla_socket)
    airsim = AirSimServer(engine)
    if options.airsim_delay:
        threading.Timer(options.airsim_delay, airsim.serve, [airsim_socket]).start()
    else:
        airsim.serve(airsim_socket)
    signal.signal(signal.SIGUSR1, lambda *_: airsim.toggle())
    signal.signal(signal.SIGUSR2, lambda *_: engine.is_loaded.set())
    engine.start()
    origin = " ".join(f"{value:g}" for value in engine.fleet.ned_origin)
    print(
        f"sandbox ready: CARLA on {options.host}:{carla_socket.getsockname()[1]}, "
        f"AirSim on {options.host}:{airsim_socket.getsockname()[1]}, "
        f"map {engine.world.level.name}, NED origin {origin}",
        flush=True,
    )
    while True:
        time.sleep(0.2)  # a signal that lands on another thread is handled only when this one wakes
