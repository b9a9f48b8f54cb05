"""The processes that run the nodes."""

import contextlib
import dataclasses
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args

from carla_air_ros.allocator import keep_freed_memory
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.parameters import AerialParameters, GroundParameters
from carla_air_ros.ros.action import deliver_results
from carla_air_ros.ros.fastdds_profile import use_large_shared_memory
from carla_air_ros.stop_signals import STOP_SIGNALS
from carla_air_ros.watchdog import Watchdog, Watched


def _ground() -> Iterator[Any]:
    from carla_air_ros.ground.node import CarlaNode  # here, so that the aerial node runs without `carla`

    yield CarlaNode()


def _aerial(ground: Any = None) -> Iterator[Any]:
    from carla_air_ros.aerial.node import AirSimNode

    yield AirSimNode(ground=ground)


def _both() -> Iterator[Any]:
    ground = next(_ground())
    yield ground
    yield from _aerial(ground)


def _usage(verb: str, kinds: list[type]) -> str:
    fields = {field.name: field for kind in kinds for field in dataclasses.fields(kind)}
    lines = [f"  {name} ({f.default!r})\n      {f.metadata['meaning']}" for name, f in fields.items()]
    return "\n".join([f"usage: python -m carla_air_ros {verb} [--ros-args -p NAME:=VALUE ...]", "", *lines])


def _init(verb: str, arguments: list[str]) -> None:
    use_large_shared_memory()
    keep_freed_memory()
    try:
        rclpy.init(args=[verb, *arguments], signal_handler_options=SignalHandlerOptions.NO)
    except (rclpy_implementation.RCLError, rclpy_implementation.UnknownROSArgsError) as error:
        raise ConfigError(f"ROS cannot use the arguments: {error}") from None
    if stray := remove_ros_args([verb, *arguments])[1:]:
        raise ConfigError(f"unknown argument '{stray[0]}'; give parameters as --ros-args -p NAME:=VALUE")


def _watchdog(verb: str, p: GroundParameters | AerialParameters) -> Watchdog:
    timeout_s = 2 * p.timeout + 5
    if isinstance(p, GroundParameters):
        call = ("get_episode_info", [False])  # only the game thread answers it
        return Watchdog(Watched(verb, "CARLA", p.host, p.port, call, timeout_s))
    return Watchdog(Watched(verb, "AirSim", p.host_ip, p.host_port, ("ping",), timeout_s))


def _run(verb: str, arguments: list[str], kinds: list[type], make: Callable[[], Iterator[Any]]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(_usage(verb, kinds))
        return 0
    signals: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: signals.append(received))
    _init(verb, arguments)
    executor, nodes, code, watchdog = SingleThreadedExecutor(), [], 0, None
    try:
        for node in make():
            nodes.append(node)
            executor.add_node(node)
        gc.freeze()  # a full collection of the imported modules' objects would stop the ticks for 60 ms
        watchdog = _watchdog(verb, nodes[0]._params)
        while not signals:
            watchdog.feed()
            executor.spin_once(0.25)
    except ModuleNotFoundError:
        raise
    except BridgeError as error:
        if isinstance(error, ConfigError) or not signals:  # Ctrl+C may have reached the simulator first
            print(f"{verb}: {error}", file=sys.stderr, flush=True)
            code = error.exit_code
    except Exception:
        traceback.print_exc()
        code = 1
    finally:
        if watchdog is not None:
            watchdog.allow_slow_exit()
        with contextlib.suppress(BridgeError):  # that of a second thread which has lost the simulator
            actions = [action for node in nodes for action in list(node._ros.actions.values())]
            deliver_results(actions, "the bridge is ending", executor.spin_once)
        for node in nodes:  # the ground node first: it needs the aerial one to end a pause
            node.destroy_node()
            if not code and (undone := node._left_undone()):
                print(f"{verb}: {undone}", file=sys.stderr, flush=True)
                code = 1
        executor.shutdown(timeout_sec=0)
        rclpy.shutdown()
    sys.stdout.flush()
    os._exit(code)  # the carla module aborts if Python winds down during one of its callbacks


def bridge(arguments: list[str]) -> int:
    return _run("bridge", arguments, [GroundParameters, AerialParameters], _both)


def carla_node(arguments: list[str]) -> int:
    return _run("carla_node", arguments, [GroundParameters], _ground)


def airsim_node(arguments: list[str]) -> int:
    return _run("airsim_node", arguments, [AerialParameters], _aerial)
