"""Calls that AirSim refuses, spoils or never answers, and what that means for its few server threads."""

import contextlib
import random
import socket

import msgpack
import numpy as np
import pytest

from carla_air_ros.aerial import replies
from carla_air_ros.aerial.moves import MoveSender
from carla_air_ros.aerial.reply_checker import ReplyError
from carla_air_ros.aerial.sensors.image_connection import ImageConnection
from carla_air_ros.aerial.server_threads import ServerThreads, Use
from support import spoiling

GETTER = ("isApiControlEnabled", "a")
MOVE = {"a": ("moveByVelocity",)}


@pytest.fixture
def server(server):
    server.rpc.checker.patience_s = 0.02
    return server


def test_a_getter_that_stays_unanswered_is_held_back_so_that_it_cannot_take_every_thread(server):
    server.errors[GETTER[0]] = None
    with pytest.raises(ReplyError, match=r"not answered isApiControlEnabled\(a\)"):
        server.rpc.call(*GETTER)
    again = server.rpc.send(*GETTER)
    server.rpc.checker.patience_s = 1000.0
    server.rpc.give_up(again, 0.0)
    with pytest.raises(ReplyError, match="the last 2 calls"):
        server.rpc.call(*GETTER)
    del server.errors[GETTER[0]]
    assert server.rpc.call(GETTER[0], "b") and server.take_calls().count(GETTER) == 2


def test_a_server_that_answers_nothing_is_lost(server):
    server.errors, server.rpc.timeout_s = {GETTER[0]: None, "ping": None}, 0.1
    with pytest.raises(TimeoutError, match="neither isApiControlEnabled nor ping"):
        server.rpc.call(*GETTER)


def test_a_call_that_ticks_do_not_answer_is_given_up_but_keeps_its_thread_until_a_late_reply(server):
    threads, server.rpc.timeout_s = ServerThreads(server.rpc, 1), 1e-9
    listing = threads.send(Use.RENDER, "listVehicles")
    for _ in range(3):
        threads.on_tick(is_own_tick=True)
    assert not listing.done()
    for _ in range(4):
        threads.on_tick(is_own_tick=True)
    assert "not answered listVehicles()" in str(listing.exception())
    assert threads.reserve(Use.RENDER) and not threads.has_room(Use.RENDER)
    server.rpc.timeout_s = 10.0
    server.tick()
    assert threads.has_room(Use.RENDER)


def test_a_spawn_in_a_paused_world_is_given_up_without_further_ticks(server):
    threads, server.rpc.timeout_s = ServerThreads(server.rpc, 1), 0.0
    added = threads.submit("simAddVehicle", "a", is_urgent=True)
    threads.send_queued(most=1)
    threads.idle()
    assert not added.done()
    server.rpc.timeout_s = 10.0
    threads.on_tick(is_own_tick=True)
    server.rpc.timeout_s = 0.0
    threads.idle()
    assert isinstance(added.exception(0), ReplyError)


@pytest.mark.parametrize(
    "error, words", [("no", "answered moveByVelocity(a) with an error: no"), (None, "not ans")]
)
def test_after_a_failed_move_a_warning_names_it_and_the_next_is_sent(server, error, words):
    moves = MoveSender(server.rpc, ServerThreads(server.rpc, 1), pytest.fail)
    server.errors["moveByVelocity"] = error
    moves.replace(MOVE)
    moves.replace(MOVE)
    assert server.take_methods().count("moveByVelocity") == 2 and words in server.warnings[0]


def test_no_move_is_sent_behind_one_that_cannot_be_cancelled(server):
    moves = MoveSender(server.rpc, ServerThreads(server.rpc, 1), pytest.fail)
    server.errors["cancelLastTask"] = "no"
    for _ in range(3):
        moves.replace(MOVE)
    assert server.take_methods().count("moveByVelocity") == 1
    del server.errors["cancelLastTask"]
    server.rpc.call("cancelLastTask", "a")  # as if it had run out
    moves.replace(MOVE)
    assert server.take_methods().count("moveByVelocity") == 1


def read_images(result):
    """Send a result through a socket to an `ImageConnection`, and decode its two images."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connection = ImageConnection(*listener.getsockname(), 10.0)
        with contextlib.closing(connection), listener.accept()[0] as peer:
            peer.sendall(msgpack.packb([1, 1, None, result], use_single_float=True))
            peer.sendall(bytes(64))  # the reply to the next ping, for a reader that a short pixel has misled
            sent = connection.next_images()
    return [replies.image(image, 3, 2, is_float) for image, is_float in zip(sent, (False, True), strict=True)]


def test_an_image_reply_with_any_spoilt_part_is_refused_or_gives_the_true_pose_and_size():
    rng, refusals = random.Random(8), 0
    both = {
        "camera_position": {"x_val": 1.0, "y_val": 2.0, "z_val": -3.0},
        "camera_orientation": {"x_val": 0.0, "y_val": 1.0, "z_val": 0.0, "w_val": 0.0},
        **{"width": 3, "height": 2, "time_stamp": 5, "message": ""},
    }
    sound = [
        {"image_data_uint8": bytes(range(18)), "image_data_float": [], **both},
        {"image_data_uint8": b"", "image_data_float": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5], **both},
    ]
    assert np.array_equal(read_images(sound)[1].pixels, sound[1]["image_data_float"])
    for way in spoiling.WAYS[2:]:
        for path in spoiling.places(way, sound):
            try:
                images = read_images(spoiling.spoilt(way, sound, path, rng))
            except replies.InvalidValue:
                refusals += 1
            else:
                assert [len(image.pixels) for image in images] == [18, 6], (way, path)
                assert {image.camera_pose for image in images} == {((1, 2, -3), (0, 1, 0, 0))}, (way, path)
    assert refusals > 100
