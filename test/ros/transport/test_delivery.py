"""What the profile does to real Fast DDS processes, on one host and between two."""

import os
import signal
import threading

import pytest

from carla_air_ros.resources import config_file

TINY = ("--width", "16", "--height", "9")
LOCALHOST = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
SUBNET = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}
needs_range = pytest.mark.skipif(os.environ.get("ROS_DISTRO") == "humble", reason="Humble has no ranges")


def connect(publisher, *subscribers, cameras=1):
    """Wait until images flow. The first are lost while the two sides are still matching."""
    publisher.do(f"match {len(subscribers)}")
    for _ in range(40):
        tick = publisher.do("send 1")["tick"]
        if all(subscriber.gets(tick, cameras, patience_s=1) for subscriber in subscribers):
            return
    pytest.fail(f"no images arrive: {[peer.noise for peer in (publisher, *subscribers)]}")


def assert_all_arrive(publisher, subscriber, ticks, cameras=1):
    """One tick at a time, so that only the transport can lose an image, and not a busy machine."""
    for _ in range(ticks):
        assert subscriber.gets(publisher.do("send 1")["tick"], cameras)


@pytest.mark.parametrize(
    "variables",
    [
        LOCALHOST,
        pytest.param(SUBNET, marks=pytest.mark.long),
        pytest.param({"ROS_LOCALHOST_ONLY": "1"}, marks=pytest.mark.long),
    ],
    ids=str,
)
def test_a_default_best_effort_subscriber_gets_every_image_though_it_sleeps_through_a_tick(
    new_host, variables
):
    host = new_host()
    cameras = 3 if os.environ.get("ROS_DISTRO") == "kilted" else 8  # what its own queue holds
    publisher = host.peer("publish", "--large", "--cameras", str(cameras), **variables)
    subscriber = host.peer("subscribe", "--cameras", str(cameras), **variables)
    connect(publisher, subscriber, cameras=cameras)
    assert_all_arrive(publisher, subscriber, ticks=5, cameras=cameras)

    # Fast DDS's own segment keeps nothing for a subscriber that is off the CPU.
    subscriber.process.send_signal(signal.SIGSTOP)
    # Stopped in the middle of a take, it holds up the publisher, which would give up on it after 2 s.
    alarm = threading.Timer(0.5, subscriber.process.send_signal, [signal.SIGCONT])
    alarm.start()
    tick = publisher.do("send 1")["tick"]
    alarm.cancel()
    subscriber.process.send_signal(signal.SIGCONT)
    assert subscriber.gets(tick, cameras)
    assert not [line for line in publisher.noise if "Error" in line or "FASTRTPS" in line]


def test_processes_that_all_have_the_profile_hear_each_other(new_host):
    host = new_host()
    subscribers = [host.peer("subscribe", "--large", **LOCALHOST) for _ in range(2)]
    publisher = host.peer("publish", "--large", **LOCALHOST)
    connect(publisher, *subscribers)
    assert [peer.noise for peer in (publisher, *subscribers)] == [[], [], []]


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "killed"])
def test_others_get_every_image_when_a_reliable_subscriber_falls_silent(new_host, fate):
    host = new_host()
    silent, running = (host.peer("subscribe", "--reliable", **LOCALHOST) for _ in range(2))
    publisher = host.peer("publish", "--large", **LOCALHOST)
    connect(publisher, silent, running)
    silent.process.send_signal(fate)
    # More than the history and the segment hold, and past the 2 s after which its port counts as dead.
    assert_all_arrive(publisher, running, ticks=60)


def test_fast_dds_loads_the_users_profile_and_not_ours(new_host, tmp_path):
    profile = tmp_path / "my profile.xml"
    profile.write_text(config_file("fastdds.xml").read_text().replace(str(64 << 20), str(24 << 20)))
    host = new_host()
    host.peer("publish", "--large", FASTRTPS_DEFAULT_PROFILES_FILE=str(profile), **LOCALHOST)
    assert host.segments_mib() == [pytest.approx(24, abs=2)]  # Fast DDS adds its bookkeeping


def test_dockers_small_shm_gets_a_small_segment_and_a_hint(new_host):
    host = new_host(shm="64m")
    publisher = host.peer("publish", "--large", **LOCALHOST)
    subscriber = host.peer("subscribe", **LOCALHOST)
    connect(publisher, subscriber)
    assert_all_arrive(publisher, subscriber, ticks=10)
    assert host.segments_mib() == [16]
    assert "--shm-size" in "".join(publisher.noise)


def test_a_nearly_full_shm_keeps_the_defaults(new_host):
    host = new_host(shm="12m")
    publisher = host.peer("publish", "--large", *TINY, **LOCALHOST)
    connect(publisher, host.peer("subscribe", "--reliable", **LOCALHOST))
    assert host.segments_mib() == []


def test_a_start_frees_the_segment_of_a_crashed_process_but_not_of_a_live_one(new_host):
    host = new_host()
    live, crashed = (host.peer("publish", "--large", **LOCALHOST) for _ in range(2))
    assert len(host.segments_mib()) == 2
    crashed.process.kill()
    crashed.process.wait()
    subscriber = host.peer("subscribe", "--large", **LOCALHOST)
    assert len(host.segments_mib()) == 2
    connect(live, subscriber)


@pytest.mark.parametrize("variables", [{}, SUBNET], ids=str)
def test_another_host_is_reached(two_hosts, variables):
    near, far = two_hosts
    publisher = near.peer("publish", "--large", *TINY, **variables)
    connect(publisher, far.peer("subscribe", "--reliable", **variables))
    assert near.segments_mib() and near.sent_packets()


@needs_range
def test_a_static_peer_is_reached_despite_localhost(two_hosts):
    near, far = two_hosts
    subscriber = far.peer("subscribe", "--reliable", **LOCALHOST)
    publisher = near.peer("publish", "--large", *TINY, ROS_STATIC_PEERS="192.0.2.2", **LOCALHOST)
    connect(publisher, subscriber)


@pytest.mark.parametrize(
    "variables",
    [pytest.param(LOCALHOST, marks=needs_range), {"ROS_LOCALHOST_ONLY": "1", **SUBNET}],
    ids=["range", "localhost_only"],
)
def test_no_packet_leaves_a_host_that_is_told_to_keep_to_itself(two_hosts, variables):
    near, far = two_hosts
    stranger = far.peer("subscribe", "--reliable", **SUBNET)
    publisher = near.peer("publish", "--large", *TINY, **variables)
    connect(publisher, near.peer("subscribe", "--large", "--reliable", **variables))
    publisher.do("send 70")  # longer than the 3 s between announcements
    assert far.sent_packets() > 0
    assert near.sent_packets() == 0
    assert stranger.reports.empty()
