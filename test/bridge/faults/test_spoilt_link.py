"""Whatever another program publishes on the topics between the two nodes, the data stays valid."""

import json
import random
import signal

import pytest
from std_msgs.msg import String

from carla_air_ros.link import codec, protocol
from carla_air_ros.link.ends import PREFIX
from carla_air_ros.ros.publisher import latched_qos
from support.link import TICK, spoilt_messages
from support.ros import ns, xyz
from support.spoilt_system import ONLY_WITH_AN_AUTOPILOT, SEED, numbers_of, spoilt_from_the_start, vehicles
from support.system import System


def send_to_link(ros, topic, texts):
    publisher = ros.node.create_publisher(String, f"{PREFIX}/{topic}", latched_qos(len(texts)))
    ros.wait(publisher.get_subscription_count)
    for text in texts:
        publisher.publish(String(data=text))
    return publisher


def test_in_one_process_the_link_topics_have_no_effect():
    lies = [json.dumps(protocol.FleetInfo()), json.dumps(protocol.FleetInfo(True, step_refusal="a lie")), "{"]
    with System(rig="empty", settings={"Vehicles": vehicles(Beta="SimpleFlight")}) as system:
        publishers = [send_to_link(system.ros, topic, lies) for topic in ("fleet", "reply")]
        assert all(publisher.wait_for_all_acked() for publisher in publishers)
        system.pause()
        system.step(2)
        assert system.state("Beta") and PREFIX not in system.log


def test_apart_an_autopilots_state_and_the_link_topics_are_spoilt():
    settings = vehicles(Alpha="SimpleFlight", Px4="PX4Multirotor")
    with spoilt_from_the_start(settings, ONLY_WITH_AN_AUTOPILOT, apart=True) as system:
        ros, rng = system.ros, random.Random(SEED)
        odometry, tf = ros.listen("/airsim_node/Px4/odometry"), ros.listen("/tf")
        ros.wait(lambda: odometry and all(warning in system.log for warning in system.plan.warnings))
        requests = [protocol.PublishTick(TICK, protocol.TickMode.FREE), protocol.Spawn("a", TICK.drone_pose)]
        sound = {
            "request": [codec.encode_request(1, request) for request in requests],
            "reply": [json.dumps(codec.ReplyMessage(1, [True]))],
            "fleet": [json.dumps(protocol.FleetInfo(True, ("a",), "a", ("a/base_frd",)))],
        }
        for topic, texts in sound.items():
            spoilt = [bad for text in texts for way, bad in spoilt_messages(text, rng) if way != "nil"]
            publisher = send_to_link(ros, topic, rng.sample(spoilt, min(len(spoilt), 60)))
            assert publisher.wait_for_all_acked()
            ros.wait(lambda topic=topic: f"{PREFIX}/{topic}: dropped a message" in system.log)
        since_ns = system.now_ns()
        ros.wait(lambda: ns(odometry[-1]) > since_ns)
        assert xyz(system.state("Px4").pose.position)[:2] == pytest.approx((430, 306), abs=0.02)
        assert all(abs(number) < 1000 for message in tf for number in numbers_of(message))
        assert system.log.count("NED origin is at") == 1

        # Ctrl+C reaches the simulator and the node together.
        system.programs[1].process.send_signal(signal.SIGINT)
        system.proxy.close_airsim()
        assert system.programs[1].process.wait(40) == 0 and "lost AirSim" not in system.log
