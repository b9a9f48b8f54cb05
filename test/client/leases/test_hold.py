"""One client at a time steps the world. The other clients are real processes, or plain ROS clients."""

import contextlib
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from carla_air_ros import BridgeError
from carla_air_ros.client import connect
from carla_air_ros.frames import Pose
from carla_air_ros.link import codec
from carla_air_ros.link.lease import EXPIRY_S, SERVICE, Command, LeaseReply, LeaseRequest
from support.client_script import SCRIPT, run, state
from support.ros import PAUSED, PLAYING
from support.verbs import started, started_python


def send_without_liveliness(system, token, command):
    request = LeaseRequest(token, "rival", "", False, (), (), command, 0)
    answer = system.ros.call(f"/{SERVICE[0]}", {"load_namespace": json.dumps(request)})
    return codec.decode(LeaseReply, answer.message)


def begin_long_step(system, script):
    assert run(script, "sim.step()") == "done"
    since_ns = system.now_ns()
    print("sim.step(100_000)", file=script.stdin, flush=True)
    system.ros.wait(lambda: system.now_ns() > since_ns + 500_000_000)


def test_each_stepping_tool_is_told_who_holds_the_world_and_changes_nothing(system, sim, tmp_path):
    import gymnasium

    now_ns, found = sim.step(), (sim.describe(), sim.car(sensors=()).pose)
    holder = f"first (pid {os.getpid()} on {socket.gethostname()}) holds the world"
    tools = (
        ("record", "--preset", "cross-view", "--output", tmp_path / "a.h5"),
        ("land",),
        ("drive", "--step", "--distance", 30),
        ("driving_benchmark", "--output", tmp_path / "a.json"),
    )
    with contextlib.ExitStack() as stack:
        for tool in [stack.enter_context(started(system, *each)) for each in tools]:
            output = tool.stdout.read()
            assert tool.wait() == 1 and holder in output, output
    env = gymnasium.make("carla_air_ros.tasks:CarlaAir/FollowCar-v0", domain_id=system.domain_id)
    with pytest.raises(BridgeError, match="first .* holds the world"):
        env.reset()
    assert (sim.describe(), sim.car().pose) == found and not list(tmp_path.glob("a.*"))
    assert state(system) == PAUSED and sim.step() == pytest.approx(now_ns + 50e6, abs=100)


def test_of_two_that_ask_at_once_one_wins_and_the_world_plays_when_both_have_left(system):
    def try_to_step(sim):
        with contextlib.suppress(BridgeError):
            return sim.step()

    with connect(domain_id=system.domain_id) as winner:
        with connect(domain_id=system.domain_id) as loser, ThreadPoolExecutor(2) as pool:
            for _ in range(3):
                assert sum(map(bool, pool.map(try_to_step, (winner, loser)))) == 1
                for sim in (winner, loser):
                    sim.play()
            loser.pause()  # which holds nothing
            winner.step()
            assert loser.other_holder and not winner.other_holder
        assert winner.step() and state(system) == PAUSED
    assert state(system) == PLAYING


def test_a_holder_is_told_once_what_a_plain_client_has_done(system, sim):
    ros, stamps = system.ros, []
    sim.step()
    assert ros.call("/set_simulation_state", {"state.state": PAUSED}).result.result == 101
    sim.request("step_simulation", {"steps": 2})
    sim.reset()
    sim.spawn_drone("second", Pose((5.0, 7.0, 30.0)), sensors=())
    sim.step()  # none of these was an interference

    def control(command, condition):
        ros.send("/carla/control", {"command": command})
        ros.wait(condition)

    for text, interfere in {
        "stepped the world": lambda: system.step(2),
        "has stepped": lambda: control(2, lambda: system.now_ns() > stamps[-1]),
        "set the world to play": system.play,
        "to play": lambda: control(0, lambda: state(system) == PLAYING),
        "has reset the world": lambda: ros.do("/reset_simulation"),
        "stopped and reset": lambda: ros.do("/set_simulation_state", {"state.state": 0}),
    }.items():
        stamps.append(sim.time_ns)
        interfere()
        with pytest.raises(BridgeError, match=f"another ROS client.*{text}.* while this client held"):
            sim.step()
        sim.step()


def test_a_busy_holder_keeps_the_world_and_a_killed_one_leaves_it_as_found(system, sim):
    with started_python(system, "-c", SCRIPT) as script:
        assert run(script, "sim.step(); sim.car().add_sensor('sensor.other.gnss', 'left_behind')") == "done"
        # A PyDLL call keeps Python's global interpreter lock, so no Python thread could speak for the holder.
        assert run(script, f"ctypes.PyDLL(None).sleep({round(EXPIRY_S) + 2}); sim.step()") == "done"
        with pytest.raises(BridgeError, match=f"my_script .pid {script.pid} on .* holds the world"):
            sim.pause()
        assert "ego_vehicle/left_behind" in sim.describe()["objects"]
        script.kill()
        system.ros.wait(lambda: state(system) == PLAYING, 15)  # DDS alone would take 20 s
    assert "ego_vehicle/left_behind" not in sim.describe()["objects"] and sim.step()
    assert f"my_script (pid {script.pid}" in system.log


def test_a_suspended_holder_loses_the_world_and_is_told(system, sim):
    with started_python(system, "-c", SCRIPT) as script:
        assert run(script, "sim.step()") == "done"
        script.send_signal(signal.SIGSTOP)
        system.ros.wait(lambda: not sim.other_holder)
        sim.step()
        script.send_signal(signal.SIGCONT)
        assert "this client was suspended" in run(script, "sim.step()")
        assert "first (pid" in run(script, "sim.step()")
    assert sim.step()


def test_a_holder_that_is_suspended_within_a_long_step_is_told_so(system, sim):
    with started_python(system, "-c", SCRIPT) as script:
        begin_long_step(system, script)
        script.send_signal(signal.SIGSTOP)
        system.ros.wait(lambda: not sim.other_holder)
        script.send_signal(signal.SIGCONT)
        assert "this client was suspended" in script.stdout.readline()


def test_ctrl_c_ends_a_long_step_and_a_script_that_catches_it_can_step_again(system):
    with started_python(system, "-c", SCRIPT) as script:
        begin_long_step(system, script)
        script.send_signal(signal.SIGINT)
        assert script.stdout.readline() == "interrupted\n"
        assert run(script, "first_ns = sim.step()") == "done"
        assert run(script, "assert round((sim.step(3) - first_ns) / 1e6) == 150") == "done"
        assert state(system) == PAUSED
        script.stdin.close()
        assert script.wait() == 0
    assert state(system) == PLAYING


def stall_holder_and_bridge(system):
    """Return whether the holder can step after the stall, and the seconds that it took to find that out."""

    def is_holder_silent():
        return send_without_liveliness(system, "ab", Command.HOLD).should_retry

    bridge = system.programs[0].process
    with started_python(system, "-c", SCRIPT) as script:
        assert run(script, "sim.step()") == "done"
        system.ros.wait(lambda: not is_holder_silent())  # a new lease is silent until its first sign of life
        script.send_signal(signal.SIGSTOP)
        system.ros.wait(is_holder_silent)
        bridge.send_signal(signal.SIGSTOP)
        time.sleep(EXPIRY_S + 0.5)
        bridge.send_signal(signal.SIGCONT)
        resumed_at, is_kept = time.monotonic(), is_holder_silent()
        script.send_signal(signal.SIGCONT)
        return is_kept and run(script, "sim.step(); sim.play()") == "done", time.monotonic() - resumed_at


def test_a_stall_of_the_whole_computer_does_not_count_as_a_clients_silence(system):
    # After a stall, Fast DDS can need seconds to deliver again. A lease that ends meanwhile shows nothing.
    for _ in range(3):
        can_step, took_s = stall_holder_and_bridge(system)
        if can_step:
            return
        system.stop()  # which also ends the rival's hold
        system.start()
        assert took_s > EXPIRY_S - 1, "the lease ended too soon after the stall"
    pytest.fail("the holder could not step after any of three stalls")


def test_a_client_whose_first_sign_of_life_is_late_keeps_its_hold_but_not_for_ever(system):
    assert send_without_liveliness(system, "cd", Command.HOLD).is_holder
    time.sleep(EXPIRY_S + 1)
    assert send_without_liveliness(system, "cd", Command.ASK).is_holder
    system.ros.wait(lambda: state(system) == PLAYING)


def test_a_reader_waits_for_the_holders_tick_and_does_not_step(system, sim):
    sim.car().add_sensor("sensor.pseudo.speedometer", "speed")
    sim.step()
    with connect(domain_id=system.domain_id) as reader, ThreadPoolExecutor(1) as pool:
        speed = pool.submit(reader.car(sensors=()).read, "speed")
        sim.step_until(speed.done, "the reader's sample")
        assert isinstance(speed.result(), float)
    sim.car().remove_sensor("speed")
    assert "speed" not in sim.car().sensor_names()


def test_bad_requests_are_refused(system, sim):
    step = ["ab", "x", "", False, [], [], "step_simulation", -1]
    for text in ("", "{", "[]", "[" * 5000, "x" * 200_000, json.dumps(["a b", *step[1:]]), json.dumps(step)):
        assert not sim.node.call(*SERVICE, {"load_namespace": text}).success
    assert sim.step()


def test_steps_from_the_topic_wait_in_a_bounded_queue(system):
    system.pause()
    start_ns, stepping = system.now_ns(), system.ros.begin("/step_simulation", {"steps": 10**6})
    system.ros.wait(lambda: system.now_ns() > start_ns)

    def is_full():
        for _ in range(50):
            system.ros.send("/carla/control", {"command": 2})
        return "steps wait already" in system.log

    system.ros.wait(is_full)
    system.pause()
    system.ros.wait(stepping.done)


def test_stopping_a_stopped_world_answers_that_it_is_stopped_already(system):
    system.ros.do("/set_simulation_state", {"state.state": 0})
    assert system.ros.call("/set_simulation_state", {"state.state": 0}).result.result == 101


def test_a_long_step_ends_when_the_bridge_ends(system):
    with started_python(system, "-c", SCRIPT) as script:
        begin_long_step(system, script)
        system.stop()
        output, _ = script.communicate("", 60)
    system.start()
    assert "the bridge has gone" in output
