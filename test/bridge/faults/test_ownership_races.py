"""The agreement on one owner, with many contenders on real connections to one sandbox."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ground.client import owner_table
from carla_air_ros.ground.client.owner_table import Claim, OwnerTable, Record
from carla_air_ros.ground.client.ownership import Ownership
from carla_air_ros.ground.client.rpc_port import RpcPort
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.rpc import Connection
from carla_air_ros.sandbox import Sandbox
from carla_air_ros.workers import WorkQueue

PORTS = (*owner_table.CLAIM_PORTS, *owner_table.RECORD_PORTS)


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as running:
        yield running


@pytest.fixture
def server(sandbox):
    with contextlib.closing(Connection("127.0.0.1", sandbox.carla_port, 30.0)) as connection:
        for port in PORTS:
            connection.call("destroy_traffic_manager", [False], port)
        yield connection


@pytest.fixture
def contender(sandbox, server):
    with contextlib.ExitStack() as undo:

        def make():
            ros = SimpleNamespace(work_queue=WorkQueue(), log=SimpleNamespace(info=print))
            parameters = GroundParameters(port=sandbox.carla_port, timeout=30.0)
            port = undo.enter_context(contextlib.closing(RpcPort(ros, parameters)))
            ownership = Ownership(ros, parameters, port, lambda: None)
            ownership.port, ownership.work_queue = port, ros.work_queue
            return ownership

        yield make


def used_ports(server):
    return [port for port in PORTS if server.call("is_traffic_manager_running", [False], port)[0][1]]


@pytest.mark.parametrize("dead", [(), (1,), (2,), (1, 2)], ids=str)
def test_of_many_that_start_at_once_exactly_one_wins_and_inherits(server, contender, dead):
    table, contenders = OwnerTable(server.call), [contender() for _ in range(5)]
    for port in dead:
        table.add(port, Claim(f"dead{port}", "a dead run", 0.3))
        table.write(Record(6 + port, f"dead{port}", f"notes of {port}"))
    together = threading.Barrier(len(contenders))

    def wins(ownership):
        together.wait()
        with contextlib.suppress(BridgeError):
            ownership.acquire(set())
            return True
        return False

    with ThreadPoolExecutor(len(contenders)) as pool:
        (winner,) = [c for c, won in zip(contenders, list(pool.map(wins, contenders)), strict=True) if won]
    assert list(table.claims().values()) == [winner.claim]
    assert winner.inherited_text == (f"notes of {dead[-1]}" if dead else "")
    assert winner.release() and used_ports(server) == []


def test_a_living_owner_is_named_and_stays_the_owner(contender):
    owner = contender()
    owner.acquire(set())
    with pytest.raises(ConfigError, match=owner.claim.who):
        contender().acquire(set())
    owner.require(is_stored=True)


def test_an_owner_that_fell_silent_learns_of_its_successor_before_it_acts(server, contender):
    sleeper, successor = contender(), contender()
    sleeper.claim = sleeper.claim._replace(silence_s=0.5)
    sleeper.acquire(set())
    sleeper.store("the world as found")
    sleeper.require(is_stored=True)
    with sleeper.port.exclusive():  # which holds up its thread
        successor.acquire(set())
    assert successor.inherited_text == "the world as found"
    with pytest.raises(ConfigError, match="has taken over"):
        sleeper.require()
    assert sleeper.is_displaced and sleeper.release()
    successor.require(is_stored=True)
    assert successor.release() and used_ports(server) == []


@pytest.mark.parametrize("text", ["192.0.2.7", "[]", '{"a": 1}', json.dumps(["run", "who", float("inf")])])
def test_entries_that_no_bridge_wrote_are_replaced(server, contender, text):
    for port in PORTS:
        server.call("add_traffic_manager_running", [False], [text, port])
    ownership = contender()
    ownership.acquire({""})  # the run of every unreadable claim, so that the test need not wait
    assert ownership.inherited_text == "" and ownership.release() and used_ports(server) == []


def test_closing_the_node_ends_the_wait_and_leaves_the_claim(server, contender):
    OwnerTable(server.call).add(1, Claim("silent", "a suspended run", 30.0))
    ownership = contender()
    ownership.work_queue.post(ownership.work_queue.close)
    with pytest.raises(InterruptedError):
        ownership.acquire(set())
    assert ownership.release() and used_ports(server) == [1]
