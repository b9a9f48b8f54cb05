"""The process behind one environment. It holds the ROS node, and the sandbox and bridge if they are its own.

So the user's process may fork, use threads or have a ROS context of its own. SIGTERM ends this one in order,
and so does the end of the user's process.
"""

import contextlib
import select
import signal
import sys
from multiprocessing.connection import Connection

from carla_air_ros.client import SandboxConfig, Simulation, connect
from carla_air_ros.errors import BridgeError
from carla_air_ros.tasks.follow_car.episodes import Episodes
from carla_air_ros.tasks.follow_car.rules import Setup, pack
from carla_air_ros.tools.sandbox_setup import BARE_RIG, QUICK_SETTINGS

SIGNAL_CHECK_MS = 200


def _connect(setup: Setup) -> contextlib.AbstractContextManager[Simulation]:
    if setup.domain_id is not None:
        return connect(namespace=setup.namespace, domain_id=setup.domain_id, node_name="follow_car")
    sandbox = SandboxConfig(
        map=setup.map,
        airsim_settings=QUICK_SETTINGS,
        rig=BARE_RIG,
        real_time_factor=0.0,
        parameters={"traffic_vehicles": setup.traffic},
        simulator=setup.simulator,
    )
    return connect(sandbox, node_name="follow_car")


def _leave(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise SystemExit(0)


def serve(owner: Connection) -> None:
    """Answer the environment's requests until it ends.

    A request is a number, a method and its argument. An answer is that number, and a value or an error.
    """
    signal.signal(signal.SIGTERM, _leave)
    requests = select.poll()  # `owner.poll` would make a selector for each step
    requests.register(owner, select.POLLIN)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as exit_stack:
        try:
            while True:
                while not requests.poll(SIGNAL_CHECK_MS):  # a signal that another thread took shows on waking
                    pass
                number, method, argument = owner.recv()
                try:
                    if method == "start":
                        simulation = exit_stack.enter_context(_connect(argument))
                        episodes = Episodes(simulation, argument)
                        owner.send((number, simulation.domain_id))
                    else:
                        act = episodes.reset if method == "reset" else episodes.step
                        observation, *others = act(argument)
                        owner.send((number, (pack(observation), *others)))
                except BridgeError as error:
                    owner.send((number, error))
        finally:
            signal.signal(signal.SIGTERM, lambda *_: None)  # nothing may cut the cleaning up short


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
