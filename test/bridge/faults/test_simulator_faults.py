"""The simulator is late, hangs, dies, restarts or changes its map."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from support.proxy import Fault, Proxy
from support.ros import ns, xyz
from support.system import CAR, DRONE, System, matrix, true_matrix

GNSS_TYPE = 4  # in the header of CARLA's stream messages


def rises(heard):
    return all(ns(before) < ns(after) for before, after in itertools.pairwise(heard))


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_the_ground_runs_while_airsims_port_is_still_closed():
    with (
        System(rig="nav2", start=False) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
    ):
        proxy.close_airsim()
        system.launch(host_port=proxy.airsim_port)
        car = system.ros.listen(f"{CAR}/odometry")
        system.ros.wait(
            lambda: len(car) > 20 and f"waiting for AirSim at localhost:{proxy.airsim_port}" in system.log
        )
        health = system.ros.listen("/diagnostics")
        status = system.ros.wait(
            lambda: next((s for m in health for s in m.status if s.name == "airsim_node: connection"), None)
        )
        assert status.level == status.ERROR and "refused" in status.message
        proxy.open_airsim()
        assert ns(system.ros.one(f"{DRONE}/odometry")) > ns(car[20])


@pytest.mark.parametrize(
    "options",
    [{}, {"lockstep": True, "timeout": 2, "apart": True}],
    ids=["free", "lockstep"],
)
def test_airsim_alone_goes_away_and_comes_back(options):
    with (
        System(rig="nav2", start=False, **options) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
    ):
        system.start(host_port=proxy.airsim_port)
        ros, car, drone = (
            system.ros,
            system.ros.listen(f"{CAR}/odometry"),
            system.ros.listen(f"{DRONE}/odometry"),
        )
        ros.listen(f"{DRONE}/front_center/Scene", keep=ns)
        ros.wait(lambda: car and len(drone) > 5)
        proxy.close_airsim()
        ros.wait(lambda: f"lost AirSim at localhost:{proxy.airsim_port}" in system.log)
        if options:  # the pause of the last step freezes CARLA too
            ros.wait(lambda: "makes no tick" in system.log or ns(car[-1]) > ns(drone[-1]) + 1e9)
        else:
            ros.wait(lambda: ns(car[-1]) > ns(drone[-1]) + 1e9)
        count = len(drone)
        proxy.open_airsim()
        ros.wait(lambda: len(drone) > count + 10 and system.log.count("NED origin is at") == 2)
        system.pause()
        (odometry,) = system.capture(drone)
        assert rises(drone) and matrix(odometry.pose.pose) == pytest.approx(
            true_matrix(system.actor("airsim.drone")), abs=1e-3
        )


def test_a_short_hang_is_outlived_and_a_long_one_ends_in_an_exit_that_the_next_start_cleans_up():
    with System(rig="nav2", timeout=3, traffic_vehicles=2, start=False) as system:
        system.actor("airsim.drone")
        found = system.fingerprint()
        system.start()
        ros, car, health = system.ros, system.ros.listen(f"{CAR}/odometry"), system.ros.listen("/diagnostics")
        ros.wait(lambda: car)
        with stopped(system.sandbox.pid):
            health.clear()
            ros.wait(lambda: len(health) >= 3)  # about a second
        system.run(0.5)
        with stopped(system.sandbox.pid):
            assert f"lost CARLA at localhost:{system.sandbox.carla_port}" in system.exits(1)
        assert rises(car)
        system.start()
        assert "removed its 6 actors" in system.log
        system.stop()
        assert system.fingerprint() == found


def test_a_signal_while_carla_hangs_says_that_the_world_is_not_restored():
    with System(rig="empty", timeout=2) as system:
        system.pause()
        with stopped(system.sandbox.pid):
            assert system.stop(signal.SIGTERM) == [1]
        assert "is silent, so the world is not restored" in system.last_log


def test_death_in_mid_tick_with_the_traffic_manager_on_and_a_restart():
    with System(rig="nav2", traffic_vehicles=3, real_time_factor=0) as system:
        children = psutil.Process(system.programs[0].process.pid).children()
        assert any("traffic_manager_process" in " ".join(child.cmdline()) for child in children)
        system.run(2.0)
        os.kill(system.sandbox.pid, signal.SIGKILL)
        assert f"lost CARLA at localhost:{system.sandbox.carla_port}" in system.exits(1)
        system.ros.wait(lambda: not any(c.is_running() and c.status() != "zombie" for c in children))
        system.sandbox.stop()
        system.sandbox.start()
        system.start()
        assert "without cleaning up" not in system.log  # its actors died with it


@pytest.mark.parametrize("fault", ["restart", "map"])
def test_a_new_episode_ends_the_bridge_before_it_publishes_any_of_it(fault):
    with System(rig="nav2", timeout=5) as system:
        clock = system.ros.listen("/clock")
        system.run(3.0)
        if fault == "restart":
            system.sandbox.stop()
            system.sandbox.start()
        else:
            system.reload_map()
        log = system.exits(1)
        assert f"localhost:{system.sandbox.carla_port}" in log and "failed to destroy" not in log
        assert fault == "restart" or (
            "new episode" in log and not system.world.get_settings().synchronous_mode
        )
        system.ros.wait(lambda: ns(clock[-1]) > 2.9e9)
        assert rises(clock)
        system.start()
        assert system.ros.one(f"{CAR}/odometry") and system.ros.one(f"{DRONE}/odometry")


def test_another_clients_pause_of_airsim_is_named_and_outlived():
    with System(rig="nav2", timeout=1) as system:
        system.air("simPause", True)
        system.ros.wait(lambda: "other client that has paused AirSim" in system.log)
        system.air("simPause", False)
        system.run(0.5)
        assert system.stop() == [0]


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_camera_frames_that_never_come_are_counted_and_hold_nothing_up(share):
    eye = {"type": "sensor.camera.rgb", "id": "eye", "image_size_x": 32, "image_size_y": 24}
    rig = [{"type": "vehicle.audi.tt", "id": "ego_vehicle", "sensors": [eye]}]
    with System(rig=rig, sandbox={"options": ["--drop-frames", share]}) as system:
        images, health = system.ros.listen(f"{CAR}/eye/image"), system.ros.listen("/diagnostics")
        system.run(2.0)
        system.pause()
        last_ns = system.step(4)
        health.clear()
        rates = system.ros.wait(
            lambda: [
                v.value for m in health[1:] for s in m.status for v in s.values if v.key == f"{CAR}/eye/image"
            ]
        )
        dropped = int(rates[0].split()[2])
        assert dropped >= 5 and rises(images) and (not images) == (share == 1)
        if images:
            assert dropped + len(images) == pytest.approx(round((last_ns - ns(images[0])) / 50e6) + 1, abs=4)


def test_another_client_destroys_our_car():
    with System(rig="nav2") as system:
        drone, others = system.ros.listen(f"{DRONE}/odometry"), system.actor("laser")
        system.actor().destroy()
        system.ros.wait(lambda: "another client has destroyed ego_vehicle" in system.log)
        system.ros.wait(lambda: not system.ros.node.count_publishers(f"{CAR}/odometry"))
        system.ros.wait(
            lambda: (
                ns(drone[-1]) > system.now_ns() - 1e8 and not system.world.get_snapshot().has_actor(others.id)
            )
        )
        system.ros.do(
            "/spawn_entity",
            {"name": "ego_vehicle", "uri": "vehicle.audi.tt", "initial_pose.pose.position": (400, 300, 1)},
        )
        assert system.stop() == [0]


def test_the_traffic_manager_dies_and_is_started_again():
    with System(rig="empty", traffic_vehicles=1, real_time_factor=0) as system:
        bridge = psutil.Process(system.programs[0].process.pid)
        next(
            child for child in bridge.children() if "traffic_manager_process" in " ".join(child.cmdline())
        ).kill()
        system.ros.wait(lambda: "the Traffic Manager has ended" in system.log)
        system.ros.do("/reset_simulation")
        car, lanes = system.actor("traffic_1"), system.world.get_map()
        system.ros.wait(lambda: system.log.count("InMemoryMap") == 2)
        system.ros.do("/reset_simulation")
        system.run(20.0)
        assert lanes.get_waypoint(car.get_location(), project_to_road=False) is not None
        system.ros.wait(lambda: car.get_velocity().length() > 3)


def test_beside_carla_airs_own_traffic_script_and_the_airsim_packages_old_msgpack():
    if "AIRSIM_CLIENT_PATH" not in os.environ:
        pytest.skip("the official airsim client is absent (use scripts/test)")
    script = """
import carla, os, sys
client = carla.Client("127.0.0.1", int(sys.argv[1]))
world = client.get_world()
world.apply_settings(carla.WorldSettings(synchronous_mode=False, fixed_delta_seconds=0.0))
manager = client.get_trafficmanager(8000)
place = world.get_map().get_spawn_points()[9]
car = world.spawn_actor(world.get_blueprint_library().find("vehicle.audi.a2"), place)
world.wait_for_tick()
car.set_autopilot(True, 8000)
sys.stdin.read()
os._exit(0)
"""
    environment = {
        "PYTHONPATH": os.pathsep.join(
            [os.environ["AIRSIM_CLIENT_PATH"], *filter(None, [os.environ.get("PYTHONPATH")])]
        )
    }
    version = subprocess.check_output(
        [sys.executable, "-c", "import msgpack; print(msgpack.version)"], env=os.environ | environment
    )
    assert version.startswith(b"(0, 5")
    with System(start=False) as system:
        system.start(environment=environment)
        with subprocess.Popen(
            [sys.executable, "-c", script, str(system.sandbox.carla_port)], stdin=subprocess.PIPE
        ):
            system.ros.wait(lambda: "switched synchronous mode off" in system.log)
            system.ros.send(f"{CAR}/enable_autopilot", {"data": True})
            theirs, ours = system.actor("vehicle.audi.a2"), system.actor()
            system.ros.wait(lambda: theirs.get_velocity().length() > 2)
            system.ros.wait(lambda: ours.get_velocity().length() > 2)
            assert system.world.get_settings().synchronous_mode
            assert np.std(system.ros.one(f"{DRONE}/front_center/Scene").data[::1001]) > 5
            assert (
                np.linalg.norm(xyz(system.ros.one(f"{DRONE}/magnetometer/magnetometer").magnetic_field))
                > 1e-5
            )


def test_a_stream_that_opens_late_is_told_from_a_sample_that_stays_away():
    with (
        System(rig="nav2", start=False, lockstep=True) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
    ):
        system.start(port=proxy.carla_port)
        health = system.ros.listen("/diagnostics")
        system.ros.wait(lambda: health)
        system.ros.one(f"{CAR}/imu")
        proxy.may_open_streams.clear()
        fixes = system.ros.listen(f"{CAR}/gnss")
        late = "/gnss, because the sensor had just been switched on"
        system.ros.wait(lambda: any(late in status.message for m in health for status in m.status))
        proxy.may_open_streams.set()
        system.ros.wait(lambda: fixes)
        assert "while the tick waited" not in system.log
        may_pass = threading.Event()
        proxy.fault = Fault(sensor_type=GNSS_TYPE, sample=lambda *_: may_pass.wait())
        system.ros.wait(lambda: "/gnss, because CARLA's sample did not arrive while the tick" in system.log)
        may_pass.set()


def test_lockstep_keeps_the_first_sample_although_the_server_stalls_while_the_stream_opens():
    with (
        System(rig="nav2", start=False, lockstep=True) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
    ):
        system.start(port=proxy.carla_port)
        health, since_tick = system.ros.listen("/diagnostics"), []
        system.ros.wait(lambda: health)
        system.ros.one(f"{CAR}/imu")

        def stall_at_third_question(method, arguments):
            since_tick[:] = [] if method == "tick_cue" else [*since_tick, method]
            if since_tick.count("get_episode_settings") == 3 and not proxy.may_open_streams.is_set():
                proxy.may_open_streams.set()
                time.sleep(0.5)
            return [(method, arguments)]

        proxy.may_open_streams.clear()
        proxy.change_calls = stall_at_third_question
        system.ros.one(f"{CAR}/gnss")
        count = len(health)
        system.ros.wait(lambda: len(health) > count + 4)
        assert not any("dropped" in status.message for m in health for status in m.status)
