"""The process behind one environment. It holds the ROS node, and the sandbox and bridge if they are its own.

So the user's process may fork, use threads or have a ROS context of its own. SIGTERM ends this one in order,
and so does the end of the user's process.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

from carla_air_ros.client.local_sandbox import LocalSandbox
from carla_air_ros.client.simulation import connect
from carla_air_ros.errors import BridgeError
from carla_air_ros.tasks.follow_car.episodes import Episodes
from carla_air_ros.tasks.follow_car.rules import Setup
from carla_air_ros.tasks.pair import BARE_RIG, QUICK_SETTINGS

OWNER_CHECK_S = 0.2
# Those whose ports lie outside Linux's ephemeral range, the least used first.
DOMAIN_IDS = (*range(215, 233), *range(101, 0, -1))


@contextlib.contextmanager
def _own_domain() -> Iterator[int]:
    """One that no ROS node and no other environment of this host has. The claim ends with the process."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"  # other hosts pick the same ids
    os.environ.pop("ROS_STATIC_PEERS", None)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    for domain_id in DOMAIN_IDS:
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0carla_air_ros/domain/{domain_id}")
                for participant in range(4):  # DDS gives the first nodes of a domain these ports
                    with socket.socket(type=socket.SOCK_DGRAM) as probe:
                        probe.bind(("127.0.0.1", 7410 + 250 * domain_id + 2 * participant))
            except OSError:
                continue
            yield domain_id
            return
    raise BridgeError(f"all {len(DOMAIN_IDS)} ROS domains of this host are in use")


def _start(setup: Setup, undo: contextlib.ExitStack) -> tuple[Episodes, int]:
    domain_id, own = setup.domain_id, None
    if domain_id is None:
        domain_id, traffic = undo.enter_context(_own_domain()), {"traffic_vehicles": setup.traffic}
        own = LocalSandbox(setup.map, QUICK_SETTINGS, BARE_RIG, parameters=traffic, simulator=setup.simulator)
    simulation = undo.enter_context(connect("follow_car", own, setup.namespace, domain_id))
    return Episodes(simulation, setup), domain_id


def _end_with(owner_pid: int) -> None:
    """The connection would not tell, since the owner's forks hold it open."""
    while os.getppid() == owner_pid:
        time.sleep(OWNER_CHECK_S)
    os.kill(os.getpid(), signal.SIGTERM)


def _leave(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise SystemExit(0)


def serve(owner: Connection, owner_pid: int) -> None:
    """A request is a number, a method and its argument. An answer is that number, and a value or an error."""
    signal.signal(signal.SIGTERM, _leave)
    threading.Thread(target=_end_with, args=(owner_pid,), daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as undo:
        try:
            while True:
                while not owner.poll(OWNER_CHECK_S):  # a signal that another thread took shows on waking
                    pass
                number, method, argument = owner.recv()
                try:
                    if method == "start":
                        episodes, domain_id = _start(argument, undo)
                        owner.send((number, domain_id))
                    else:
                        owner.send((number, getattr(episodes, method)(argument)))
                except BridgeError as error:
                    owner.send((number, error))
        finally:
            signal.signal(signal.SIGTERM, lambda *_: None)  # nothing may cut the cleaning up short


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
