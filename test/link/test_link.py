"""The link between the nodes gives the same results by direct call and over its topics."""

import json
import random
from concurrent.futures import Future

import pytest
from std_msgs.msg import String

from carla_air_ros.frames import Pose
from carla_air_ros.geo import Fix, Reference
from carla_air_ros.link import codec, protocol
from carla_air_ros.link.ends import PREFIX
from carla_air_ros.link.protocol import AerialApi, AerialUnavailable, FleetInfo, TickMode, TickReply
from support.link import MOTION, POSE, TICK, linked, spoilt_messages

FLEET = FleetInfo(True, ("Drone1", "Drone2"), "Drone1", ("Drone1/base_frd",), "its clock runs on")
EXCHANGES = [  # a request, the call that it makes, and its reply
    (protocol.Hold(True), ("hold", True), None),
    (protocol.EndOldPause(("Drone 1",)), ("end_old_pause", ("Drone 1",)), None),
    (protocol.Prepare(0.05), ("prepare", 0.05), None),
    (protocol.Prepare(None), ("prepare", None), None),
    (protocol.PublishTick(TICK, TickMode.STEPPED), ("aerial tick", TICK, TickMode.STEPPED), TickReply(False)),
    (protocol.PredictMotions(("Drone2",), 0.03), ("predict_motions", ("Drone2",), 0.03), {"Drone2": MOTION}),
    (protocol.Reset(), ("reset",), None),
    (protocol.PlaceBodies({"car": POSE}), ("place_bodies", {"car": POSE}), None),
    (protocol.GetState("Drone1"), ("get_state", "Drone1"), MOTION),
    (protocol.SetState("Drone2", MOTION), ("set_state", "Drone2", MOTION), None),
    (protocol.Spawn("Drone3", POSE), ("spawn", "Drone3", POSE), None),
]


@pytest.fixture(params=[False, True], ids=["together", "apart"])
def link(request):
    with linked(apart=request.param) as made:
        yield made


def connect(link, *handler):
    end = link.start_aerial(*handler)
    end.announce(FLEET)
    link.ros.wait(lambda: link.ground_end.fleet_info == FLEET and end.has_ground)
    return end


def outcome(link, reply):
    link.ros.wait(reply.done)
    return reply.result()


def test_every_request_arrives_in_order_with_its_types(link):
    connect(link)
    replies = [link.ground_end.send(request) for request, _, _ in EXCHANGES]
    # By repr, since a named tuple equals a plain one.
    assert repr([outcome(link, reply) for reply in replies]) == repr([reply for _, _, reply in EXCHANGES])
    assert repr(link.calls) == repr([call for _, call, _ in EXCHANGES])


def test_every_method_of_the_interface_has_a_request():
    kinds = {type(request) for request, _, _ in EXCHANGES}
    assert kinds == set(protocol.Request.__subclasses__())
    assert len(kinds) == len([name for name in vars(AerialApi) if not name.startswith("_")])


def test_an_error_reaches_the_sender_with_its_text(link):
    connect(link)
    with pytest.raises(Exception, match="there is no drone 'Dorne'") as raised:
        outcome(link, link.ground_end.send(protocol.GetState("Dorne")))
    assert raised.type is not AerialUnavailable


def test_a_request_that_nobody_handles_says_why(link):
    with pytest.raises(AerialUnavailable, match="is not running"):
        link.ground_end.send(protocol.Reset()).result(0)
    connect(link).announce(FleetInfo())
    link.ros.wait(lambda: not link.ground_end.fleet_info.connected)
    with pytest.raises(AerialUnavailable, match="is not connected to AirSim"):
        link.ground_end.send(protocol.Reset()).result(0)
    assert not link.calls


def test_a_request_under_way_fails_when_airsim_is_lost():
    with linked(apart=True) as link:
        end = connect(link, lambda _: Future())
        reply = link.ground_end.send(protocol.Reset())
        end.announce(FleetInfo(end_reason="it has answered neither simSetKinematics nor ping"))
        with pytest.raises(AerialUnavailable, match="neither simSetKinematics nor ping"):
            outcome(link, reply)


MALFORMED = [
    *("", "{", "[]", "[" * 100_000, '[1, "close", []]', '[1, "Request", []]', '[1, "Hold", []]'),
    *('[1, "Hold", [true, true]]', '[1, "Hold", ["yes"]]', '[1, "Spawn", ["a", [[1, 2], [0, 0, 0, 1]]]]'),
]


@pytest.mark.parametrize("text", MALFORMED, ids=lambda text: text[:30])
def test_text_that_is_no_request_is_refused(text):
    with pytest.raises(ValueError):
        codec.decode_request(text)


def test_a_request_with_any_spoilt_part_is_refused_with_text_that_can_be_logged():
    rng, accepted = random.Random(3), set()
    for request, _, _ in EXCHANGES:
        for way, text in spoilt_messages(codec.encode_request(1, request), rng):
            try:
                accepted.add((way, type(codec.decode_request(text)[1])))
            except ValueError as error:
                assert len(str(error).encode()) < 500
    assert accepted == {("nil", protocol.Prepare), ("nil", protocol.PublishTick)}  # each has an optional part


@pytest.mark.parametrize(
    "request_",
    [
        *(protocol.Prepare(step_s) for step_s in (0.0, -0.05, 3600.0)),
        protocol.Spawn("a|.*", POSE),
        protocol.GetState("\ud800"),
        protocol.SetState("a", MOTION._replace(pose=Pose(orientation=(0.0, 0.0, 0.0, 0.0)))),
        *(
            protocol.PublishTick(TICK._replace(**change), TickMode.FREE)
            for change in (
                *({"stamp_ns": -1}, {"stamp_ns": 2**31 * 10**9}, {"step_ns": -1}, {"id": 10**30}),
                *({"origin": Fix(91.0, 0.0, 0.0)}, {"georeference": Reference("+proj=nothing")}),
            )
        ),
    ],
)
def test_a_request_with_an_impossible_value_is_refused(request_):
    with pytest.raises(ValueError):
        codec.decode_request(codec.encode_request(1, request_))


@pytest.mark.parametrize(
    "change", [{"drones": ("Drone1", "a b")}, {"default": "Other"}, {"frames": ("a//b",)}]
)
def test_an_announcement_with_an_impossible_name_is_refused(change):
    with pytest.raises(ValueError, match="valid names"):
        codec.decode(FleetInfo, json.dumps(FLEET._replace(**change)))


def test_the_link_outlives_a_malformed_message():
    with linked(apart=True) as link:
        connect(link)
        for topic in ("request", "reply"):
            stray = link.ros.node.create_publisher(String, f"{PREFIX}/{topic}", 10)
            link.ros.wait(stray.get_subscription_count)
            stray.publish(String(data='[1, "close"'))
        assert outcome(link, link.ground_end.send(protocol.GetState("Drone1"))) == MOTION
        assert link.calls == [("get_state", "Drone1")]
