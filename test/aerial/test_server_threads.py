"""The budget of AirSim's server threads, and the move calls that live within it."""

import itertools
import random

import pytest

from carla_air_ros.aerial import moves as moves_module
from carla_air_ros.aerial.moves import MoveSender
from carla_air_ros.aerial.server_threads import ServerThreads, Use


def reserve_all(threads, use):
    return list(itertools.islice(iter(lambda: threads.reserve(use), None), 100))


@pytest.mark.parametrize("vehicles", [1, 3])
@pytest.mark.parametrize("greedy", Use)
def test_one_use_leaves_a_thread_for_each_other_use_and_one_for_getters(server, vehicles, greedy):
    threads, server_has = ServerThreads(server.rpc, vehicles), vehicles + 4
    assert len(reserve_all(threads, greedy)) == server_has - 3
    assert [len(reserve_all(threads, use)) for use in Use if use is not greedy] == [1, 1]


def test_no_order_of_calls_takes_the_last_thread_or_starves_a_use(server):
    rng, threads, waiting = random.Random(4), ServerThreads(server.rpc, 2), []
    most = 0
    for _ in range(2000):
        use = rng.choice(list(Use))
        if reservation := threads.reserve(use):
            waiting.append((use, reservation))
        else:
            assert use in dict(waiting)
        most = max(most, len(waiting))
        if waiting and rng.random() < 0.4:
            waiting.pop(rng.randrange(len(waiting)))[1].set_result(None)
    assert most == 5


def test_a_step_leaves_threads_for_the_images_to_come(server):
    threads = ServerThreads(server.rpc, 2)
    threads.reserve(Use.STEP)
    assert threads.has_room(Use.STEP, renders_to_come=2)
    assert not threads.has_room(Use.STEP, renders_to_come=3)


def test_queued_calls_go_out_as_threads_become_free_and_urgent_ones_first(server):
    server.answers["listVehicles"] = lambda number: [f"drone{number}"]
    threads = ServerThreads(server.rpc, 1)
    answers = [threads.submit("listVehicles", number) for number in range(3)]
    threads.submit("simAddVehicle", is_urgent=True)
    assert server.take_calls() == []
    assert threads.send_queued(most=9) and not threads.send_queued(most=9)
    assert server.take_calls() == [("simAddVehicle",), ("listVehicles", 0)]
    server.tick()
    assert answers[0].result(0) == ["drone0"]
    threads.send_queued(most=1)
    assert server.take_calls() == [("listVehicles", 1)]
    threads.close()
    assert isinstance(answers[2].exception(0), ConnectionError)


def test_a_move_is_sent_only_after_the_drones_last_one_has_ended(server):
    moves = MoveSender(server.rpc, ServerThreads(server.rpc, 2), pytest.fail)
    moves.replace({"a": ("moveByVelocity", 1), "b": ("moveByVelocity", 2)})
    server.take_calls()
    moves.replace({"b": ("moveByVelocity", 3)})
    assert server.take_calls() == [("cancelLastTask", "b"), ("moveByVelocity", 3, "b")]


@pytest.fixture
def moves(server, monkeypatch):
    """The sender of two running moves, which take all the threads that moves may have."""
    monkeypatch.setattr(moves_module, "BEGUN_AFTER_S", 0.0)
    sender = MoveSender(server.rpc, ServerThreads(server.rpc, 1), pytest.fail)
    sender.replace(dict.fromkeys("ab", ("moveByVelocity", 1)), at_once=True)
    return sender


def test_a_move_that_has_begun_is_replaced_without_a_cancel_and_passes_on_its_thread(server, moves):
    server.take_calls()
    moves.replace(dict.fromkeys("ab", ("moveByVelocity", 2)), at_once=True)
    assert server.take_calls() == [("moveByVelocity", 2, "a"), ("moveByVelocity", 2, "b")]


def test_a_move_that_may_not_have_begun_is_cancelled_first(server, moves):
    moves.replace({"a": ("moveByVelocity", 2)}, at_once=True)
    assert server.take_calls()[2:] == [("cancelLastTask", "a"), ("moveByVelocity", 2, "a")]


def test_no_third_move_is_sent_while_a_replaced_one_is_unanswered(server, moves):
    for number in (2, 3):  # this server's moves do not end each other
        server.take_calls()
        moves.replace({"a": ("moveByVelocity", number)}, at_once=True)
    assert server.take_calls() == [("cancelLastTask", "a"), ("moveByVelocity", 3, "a")]
    moves.replace({"b": ("moveByVelocity", 4)}, at_once=True)
    moves.end_all()
    assert server.rpc.unanswered == 0


def test_with_more_drones_than_threads_the_oldest_move_gives_way(server):
    warnings = []
    moves = MoveSender(server.rpc, ServerThreads(server.rpc, 1), lambda text, _: warnings.append(text))
    moves.replace(dict.fromkeys("abc", ("moveByVelocity",)))
    assert server.take_calls()[2:] == [("cancelLastTask", "a"), ("moveByVelocity", "c")]
    assert "More drones fly than AirSim has threads" in warnings[0]
