"""Two bridges want one world. Those on "other hosts" share neither a state folder nor a ROS domain."""

import contextlib
import json
import os
import signal
import time

import pytest

from carla_air_ros.rpc import Connection
from support.domains import new_domain
from support.system import DRONE, Program, System

CAR_WITH_IMU = [
    {
        "type": "vehicle.audi.tt",
        "id": "ego_vehicle",
        "spawn_point": {"x": 400, "y": 310, "z": 0.2},
        "sensors": [{"type": "sensor.other.imu", "id": "imu"}],
    }
]


@pytest.fixture
def elsewhere(tmp_path):
    """Start a bridge on the host of this name."""
    started = []

    def start(system, host, **parameters):
        ports = {"port": system.sandbox.carla_port, "host_port": system.sandbox.airsim_port}
        parameters = {**ports, **system.parameters, **parameters}
        started.append(
            Program("bridge", new_domain(), parameters, (), {"XDG_STATE_HOME": str(tmp_path / host)})
        )
        return started[-1]

    yield start
    for program in started:
        program.process.kill()
        program.process.wait()
        print(program.log)
        assert "Traceback" not in program.log


def await_text(system, program, *texts):
    system.ros.wait(lambda: program.process.poll() is not None or any(text in program.log for text in texts))
    assert any(text in program.log for text in texts), program.log


def kept_in_server(system):
    with contextlib.closing(Connection("127.0.0.1", system.sandbox.carla_port, 30.0)) as server:
        return [port for port in range(10) if server.call("is_traffic_manager_running", [False], port)[0][1]]


def write_files(folder, **texts):
    (folder / "carla_air_ros").mkdir(parents=True)
    for name, text in texts.items():
        (folder / "carla_air_ros" / f"{name.replace('_', '-')}.json").write_text(text)


def test_a_paused_owner_is_respected_and_when_killed_is_succeeded_from_another_host(elsewhere, tmp_path):
    with System(rig=CAR_WITH_IMU, start=False, timeout=4) as system:
        system.actor("airsim.drone")
        found = system.fingerprint()
        system.start(lockstep=True, weather="HardRainNoon", fixed_delta_seconds=0.04)
        system.run(0.3, lambda: system.ros.send(f"{DRONE}/cmd_vel", {"linear.z": 1}))
        system.ros.wait(lambda: system.air("isApiControlEnabled", ""))
        system.run(0.3)
        system.pause()
        paused_ns, owner = system.step(), system.programs[0].process

        # The rival's host still has the file of a run that the owner has long replaced.
        stale = {"version": 1, "address": f"localhost:{system.sandbox.airsim_port}", "paused": True}
        write_files(
            tmp_path / "rival", airsim_old=json.dumps({**stale, "had_control": {"SimpleFlight": False}})
        )
        rival = elsewhere(system, "rival")
        passive = elsewhere(system, "passive", passive=True, objects_definition_file="empty")
        assert rival.process.wait(60) == 2
        assert f"process {owner.pid} of user" in rival.log and f"on host {os.uname().nodename}" in rival.log
        assert "another bridge owns the world" in rival.log and "passive:=true" in rival.log
        await_text(system, passive, "connected to CARLA")
        assert passive.end() == 0
        assert system.now_ns() == paused_ns
        assert system.air("simIsPaused") and system.air("isApiControlEnabled", "")

        system.stop(signal.SIGKILL)
        damaged = {
            "carla_a": "[]",
            "carla_b": '{"version": 1}',
            "airsim_a": "[]",
            "airsim_b": '{"version": 1}',
        }
        write_files(tmp_path / "successor", **damaged)
        successor = elsewhere(system, "successor")  # its car needs the place of the dead run's
        await_text(system, successor, "NED origin is at")
        assert "removed its 2 actors" in successor.log
        assert all(successor.log.count(f"{name.replace('_', '-')}.json") == 1 for name in damaged)
        assert successor.end() == 0
        assert system.fingerprint() == found and kept_in_server(system) == []
        assert not system.air("simIsPaused") and not system.air("isApiControlEnabled", "")

        # The first host's file is out of date now, and must not undo what has happened since.
        weather = system.world.get_weather()
        weather.cloudiness = 37.0
        system.world.set_weather(weather)
        system.start(objects_definition_file="empty")
        assert system.world.get_weather().cloudiness == 37.0 and "without cleaning up" not in system.log


@pytest.mark.parametrize("is_in_call", [False, True])
def test_an_owner_that_was_suspended_neither_ticks_nor_restores_beside_its_successor(elsewhere, is_in_call):
    with System(rig=CAR_WITH_IMU, start=False) as system:
        system.actor("airsim.drone")
        found = system.fingerprint()
        sleeper = elsewhere(system, "sleeper", timeout=4, real_time_factor=0.2, weather="WetSunset")
        await_text(system, sleeper, "connected to CARLA")
        system.run(0.05)
        if is_in_call:  # whose timeout is over when the bridge continues
            os.kill(system.sandbox.pid, signal.SIGSTOP)
            time.sleep(0.5)
        sleeper.process.send_signal(signal.SIGSTOP)
        os.kill(system.sandbox.pid, signal.SIGCONT)
        (successor,) = system.launch(fixed_delta_seconds=0.1, timeout=4)
        await_text(system, successor, "NED origin is at", "CARLA-Air waits for each client")
        if can_tick := "NED origin is at" in successor.log:
            system.pause()
            paused_ns = system.step()
        sleeper.process.send_signal(signal.SIGCONT)
        if sleeper.process.wait(60) == 2:
            assert (
                "has taken over the world" in sleeper.log
                and f"process {successor.process.pid} " in sleeper.log
            )
        else:  # on a slow machine, its watchdog is first
            assert "the process was suspended" in sleeper.log
        if can_tick:
            assert system.step() - paused_ns == pytest.approx(100e6, abs=10)
        await_text(system, successor, "NED origin is at")
        assert system.world.get_settings().synchronous_mode and "another client" not in successor.log
        assert system.stop() == [0]
        assert system.fingerprint() == found and kept_in_server(system) == []
