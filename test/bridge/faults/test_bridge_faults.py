"""The bridge itself is killed, or one of its subscribers stalls."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.domains import new_domain
from support.ros import Ros, ns
from support.system import CAR, DRONE, Program, System


@pytest.fixture(scope="module")
def idle_system():
    with System(start=False) as system:
        system.actor("airsim.drone")
        yield system


@pytest.fixture
def shared(idle_system):
    """The module's one sandbox, with new parameters. Each test leaves the world as it found it."""

    @contextlib.contextmanager
    def configure(rig, apart=False, **parameters):
        idle_system.parameters = {"use_sim_time": True, "objects_definition_file": rig, **parameters}
        idle_system.verbs = ("carla_node", "airsim_node") if apart else ("bridge",)
        idle_system.domain_id = new_domain()  # a killed bridge's services would linger in the old one
        with contextlib.closing(Ros(idle_system.domain_id, idle_system._check)) as idle_system.ros:
            try:
                yield idle_system
            finally:
                idle_system.stop()
        assert "Traceback" not in idle_system.last_log

    return configure


@pytest.mark.parametrize(
    "paused, options",
    [(False, {}), (True, {}), (False, {"lockstep": True, "apart": True})],
    ids=["playing", "paused", "lockstep"],
)
def test_after_a_kill_the_next_start_removes_its_leftovers_and_nobody_elses(request, shared, paused, options):
    place = {"spawn_point_ego_vehicle": "400,310,0.2,0,0,0", "weather": "HardRainNoon", "traffic_walkers": 2}
    with shared("nav2", **place, **options) as system:
        theirs = system.spawn("vehicle.tesla.model3", (400, 300, 0.1), role_name="ego_vehicle")  # like ours
        request.addfinalizer(theirs.destroy)
        system.ros.wait(lambda: system.world.get_snapshot().has_actor(theirs.id))
        found = system.fingerprint()
        system.start()
        system.run(0.3, lambda: system.ros.send(f"{DRONE}/cmd_vel", {"linear.z": 1}))
        if paused:
            system.pause()
        for program in system.programs:
            program.process.kill()
        system.stop(signal.SIGKILL)
        system.start(**({"host": "127.0.0.1", "host_ip": "127.0.0.1"} if paused else {}))
        assert "removed its 6 actors" in system.log and "taking over after" not in system.log
        system.run(0.5)
        assert len(system.world.get_actors()) == len(found[0]) + 6
        assert set(system.stop()) == {0}
        assert system.fingerprint() == found
        assert not system.air("simIsPaused") and not system.air("isApiControlEnabled", "")


def test_settings_that_a_killed_run_left_are_restored_though_the_map_was_changed_since(shared):
    with shared("empty", fixed_delta_seconds=0.04) as system:
        system.start()
        system.stop(signal.SIGKILL)
        system.reload_map()
        assert system.world.get_settings().synchronous_mode
        system.start()
        assert system.stop() == [0] and not system.world.get_settings().synchronous_mode


def test_of_two_bridges_on_two_hosts_that_start_at_once_one_ticks(shared, tmp_path):
    with shared("empty") as system, contextlib.ExitStack() as undo:
        parameters = {"port": system.sandbox.carla_port, "timeout": 30, **system.parameters}
        sandbox = psutil.Process(system.sandbox.pid)
        sandbox.suspend()
        undo.callback(sandbox.resume)
        homes = [{"XDG_STATE_HOME": str(tmp_path / host)} for host in "ab"]
        both = [Program("carla_node", new_domain(), parameters, (), home) for home in homes]
        for program in both:
            undo.callback(program.process.kill)
            process = psutil.Process(program.process.pid)
            system.ros.wait(lambda p=process: p.net_connections("tcp"))
        sandbox.resume()
        system.ros.wait(lambda: any(program.process.poll() for program in both))
        system.ros.wait(lambda: any("connected to CARLA" in program.log for program in both))
        assert sorted(program.end() for program in both) == [0, 2]
        assert not system.world.get_settings().synchronous_mode


def test_the_aerial_node_is_killed_in_lockstep_and_started_again(shared):
    with shared("empty", apart=True, lockstep=True, timeout=3) as system:
        system.start()
        system.programs.pop().end(signal.SIGKILL)
        system.verbs = ("airsim_node",)
        system.launch()
        times = system.ros.listen("/airsim_node/time_reference")
        system.ros.wait(lambda: len(times) > 30)
        assert ns(times[-1].time_ref) - ns(times[-20].time_ref) == pytest.approx(19 * 50e6, abs=10e6)


def test_ctrl_c_that_ends_the_simulator_during_a_call_ends_the_bridge_without_waiting_for_the_timeout():
    with System(rig="empty", timeout=600, real_time_factor=0) as system:
        sandbox, bridge = psutil.Process(system.sandbox.pid), system.programs[0].process
        sandbox.suspend()  # so that a call is under way
        bridge.send_signal(signal.SIGINT)
        sandbox.kill()
        assert system.stop() == [0] and "lost CARLA" not in system.last_log


def test_a_stalled_reliable_subscriber_holds_up_neither_the_clock_nor_other_readers():
    """How much it slows the clock is measured in benchmarks/speed.py."""
    eye = {"type": "sensor.camera.rgb", "spawn_point": {"z": 2}, "image_size_x": 1280, "image_size_y": 720}
    rig = [
        {
            "type": "vehicle.audi.tt",
            "id": "ego_vehicle",
            "sensors": [{**eye, "id": f"eye{n}"} for n in range(6)],
        }
    ]
    program = """
import rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("stalled")
for n in range(6):
    topic = f"/carla/ego_vehicle/eye{n}/image"
    node.create_subscription(Image, topic, lambda _: print(flush=True), 5, raw=True)
rclpy.spin(node)
"""
    with System(rig=rig, sandbox={"options": ["--repeat-frames"]}) as system:
        environment = {**os.environ, "ROS_DOMAIN_ID": str(system.domain_id)}
        bridge = psutil.Process(system.programs[0].process.pid)
        with subprocess.Popen(
            [sys.executable, "-c", program], stdout=subprocess.PIPE, env=environment
        ) as reader:
            try:
                reader.stdout.read(60)
                reader.send_signal(signal.SIGSTOP)
                before = bridge.memory_info().rss
                clock, stamps = system.ros.listen("/clock"), system.ros.listen(f"{CAR}/eye0/image", keep=ns)
                system.ros.wait(lambda: "Samples were dropped on" in system.log)
                system.run(5.0)
                system.ros.wait(lambda: stamps[-1] > ns(clock[-1]) - 1e9)
                # Each camera's queue and history hold 14 images at most, where 5 s bring 100.
                assert bridge.memory_info().rss - before < 6 * 16 * 3.7e6
            finally:
                reader.kill()
