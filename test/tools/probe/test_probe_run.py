"""A whole run: its report, its refusals, and the world that it leaves behind."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import carla
import pytest

from carla_air_ros.aerial.airsim_types import pose_of
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.sandbox import Sandbox
from carla_air_ros.tools.probe.airsim_client import AirSimClient
from carla_air_ros.tools.probe.main import probe_simulator, run_probes
from carla_air_ros.tools.probe.worker import PROBES
from support.proxy import HOST, Fault, Proxy


class Witness:
    """Another client, which has a car on the first spawn point and settings of its own."""

    def __init__(self, sandbox):
        self.address = (HOST, sandbox.carla_port, sandbox.airsim_port)
        self.air = AirSimClient(HOST, sandbox.airsim_port, 20)
        self.client = carla.Client(HOST, sandbox.carla_port, 1)
        self.client.set_timeout(20)
        self.world = self.client.get_world()
        self.configure(fixed_delta_seconds=0.025, max_substeps=4, no_rendering_mode=True)
        blueprint = self.world.get_blueprint_library().find("vehicle.audi.tt")
        self.world.spawn_actor(blueprint, self.world.get_map().get_spawn_points()[0])
        self.land()

    def configure(self, **values):
        settings = self.world.get_settings()
        for name, value in values.items():
            setattr(settings, name, value)
        self.world.apply_settings(settings)

    def land(self):
        self.air.call("enableApiControl", False, "")
        self.air.teleport(Pose((1.0, -2.0, 24.0), (0.0, 0.0, 0.6, 0.8)))
        # Not by landed_state, which does not follow a teleport.
        self.air.until("landing", lambda: self.drone()[2] > 24.2 and not any(self.air.velocity_ned()))

    def state(self):
        """Waiting for two frames also shows that the game runs."""
        self.world.wait_for_tick(20)
        actors = sorted(actor.id for actor in self.world.wait_for_tick(20))
        settings = self.world.get_settings()
        values = {name: getattr(settings, name) for name in dir(settings) if not name.startswith("_")}
        return values, actors, self.air.call("simIsPaused"), self.air.call("isApiControlEnabled", "")

    def has_all_threads(self):
        """Five calls that wait for a tick leave one of AirSim's six threads, unless a move holds it."""
        self.configure(synchronous_mode=True)
        try:
            self.world.tick()
            waiting = self.air.send_all([("listVehicles",)] * 5)
            answers = self.air.answers(self.air.send("ping"), 10)
        finally:
            self.configure(synchronous_mode=False)
        return answers and all(map(self.air.wait, waiting))

    def drone(self):
        position, orientation = pose_of(self.air.physics())
        return (*position, *orientation)

    @contextlib.contextmanager
    def expects_no_change(self):
        state, drone = self.state(), self.drone()
        yield
        assert self.state() == state
        assert self.has_all_threads()
        self.air.let_run(0.2)
        assert self.drone() == pytest.approx(drone, abs=0.1)


@pytest.fixture(scope="module")
def witness(sandbox):
    return Witness(sandbox)


@pytest.fixture
def proxy(sandbox):
    with contextlib.closing(Proxy(sandbox)) as running:
        yield running


@contextlib.contextmanager
def command(address, names, *, through):
    """A run in a process of its own, which has got as far as a call that the proxy sees."""
    code = f"from {run_probes.__module__} import *; exit(run_probes(*{address!r}, {names!r}).has_failed)"
    calls = []
    proxy, method = through
    proxy.fault = Fault(method, request=lambda arguments: calls.append(1) or [(method, arguments)])
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        while not calls and process.poll() is None:
            time.sleep(0.002)
        yield process


def child_of(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def test_every_assumption_holds_in_the_sandbox_and_the_world_is_left_as_found(witness, tmp_path, capsys):
    report = tmp_path / "my report.md"
    with witness.expects_no_change():
        code = probe_simulator(*witness.address, report)
    printed, text = capsys.readouterr().out, report.read_text()
    assert code == 0, printed
    for probe in PROBES:
        assert f"PASS  {probe.name}:" in printed
        assert f"| pass | {probe.name} |" in text
    assert (
        "origin_x_m 25.5, origin_y_m 20.25, origin_z_m 24.5" in text
    )  # the player start, and Alpha's offset
    for fact in ("Report format 1", "SandboxTown", "dialect carla", "1 vehicles", '````json\n{"SimMode"'):
        assert fact in text


def test_a_paused_world_with_a_flying_drone_stays_so(witness):
    air = witness.air
    air.call("enableApiControl", True, "")
    air.fly()
    air.let_run(0.5)
    air.teleport(Pose((3.0, 1.0, 12.0), (0.0, 0.0, 0.6, 0.8)))
    air.call("simPause", True)
    drone = witness.drone()
    try:
        assert run_probes(*witness.address, ["teleport"]).summary == "1 passed, 0 failed, 0 skipped"
        assert (air.call("simIsPaused"), air.call("isApiControlEnabled", "")) == (True, True)
    finally:
        air.call("simPause", False)
    air.let_run(0.5)
    assert witness.drone() == pytest.approx(drone, abs=0.3)
    witness.land()


def test_ctrl_c_in_the_middle_of_a_lockstep_step_restores_the_world(witness, proxy):
    address = (*witness.address[:2], proxy.airsim_port)
    with (
        witness.expects_no_change(),
        command(address, ["lockstep", "steering"], through=(proxy, "simContinueForTime")) as process,
    ):
        for _ in range(3):  # an impatient user
            process.send_signal(signal.SIGINT)
            time.sleep(0.05)
        printed = process.communicate(timeout=60)[0]
    assert process.returncode == 1
    assert "Interrupted" in printed and "SKIP  steering" in printed


def test_the_child_restores_the_world_if_its_parent_is_killed(witness, proxy):
    address = (*witness.address[:2], proxy.airsim_port)
    with (
        witness.expects_no_change(),
        command(address, ["teleport", "lockstep"], through=(proxy, "simSetKinematics")) as process,
        open(os.pidfd_open(child_of(process))) as child,
    ):
        process.kill()
        assert select.select([child], [], [], 60)[0]


@pytest.mark.parametrize(("ending", "words"), [(signal.SIGABRT, "died (Aborted)"), (signal.SIGALRM, "froze")])
def test_a_lost_child_fails_one_probe_and_its_actors_are_removed(witness, proxy, ending, words):
    address = (HOST, proxy.carla_port, witness.address[2])
    with (
        witness.expects_no_change(),
        command(
            address, ["relative_mount", "wheel_positions"], through=(proxy, "spawn_actor_with_parent")
        ) as process,
    ):
        os.kill(child_of(process), ending)
        printed = process.communicate(timeout=60)[0]
    assert process.returncode == 1
    assert "FAIL  relative_mount" in printed and words in printed
    assert "PASS  wheel_positions" in printed


def test_without_the_drones_actor_its_probe_fails_and_those_that_need_it_are_skipped(witness, proxy):
    def renamed(value):
        if isinstance(value, list):
            return [renamed(item) for item in value]
        return "static.drone" if value == "airsim.drone" else value

    proxy.fault = Fault("get_actors_by_id", reply=renamed)
    report = run_probes(HOST, proxy.carla_port, witness.address[2], ["drone_actor", "calibration"])
    assert [result.status for result in report.results] == ["fail", "skip"]
    assert "**drone_actor**: The bridge then places" in report.markdown()


def test_a_simulator_that_hangs_ends_the_run():
    with Sandbox() as sandbox, contextlib.closing(Proxy(sandbox)) as proxy:
        proxy.fault = Fault("apply_batch", request=lambda _: os.kill(sandbox.pid, signal.SIGSTOP) or [])
        try:
            report = run_probes(HOST, proxy.carla_port, sandbox.airsim_port, ["tick_cue", "pause"], 1.0)
        finally:
            os.kill(sandbox.pid, signal.SIGCONT)
    assert [result.status for result in report.results] == ["fail", "skip"]
    assert "could not be restored" in report.troubles[0]


def test_a_world_that_another_client_ticks_is_refused_untouched(witness, tmp_path):
    witness.configure(synchronous_mode=True)
    try:
        witness.world.tick()  # the first cue can make two frames
        frame = witness.world.tick()
        with pytest.raises(ConfigError, match="synchronous mode, and the probes must tick it"):
            probe_simulator(*witness.address, tmp_path / "report.md")
        assert witness.world.tick() == frame + 1
    finally:
        witness.configure(synchronous_mode=False)
    assert not list(tmp_path.iterdir())


def test_a_wrong_port_is_named(witness):
    _, carla_port, airsim_port = witness.address
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        with pytest.raises(ConfigError, match=f"no AirSim answers at {HOST}:{closed.getsockname()[1]}"):
            run_probes(HOST, carla_port, closed.getsockname()[1])
    with pytest.raises(ConfigError, match=f"no CARLA answers at {HOST}:{airsim_port}"):
        run_probes(HOST, airsim_port, carla_port)
    with pytest.raises(ConfigError, match="from 1 to 65535"):
        run_probes(HOST, 70000, airsim_port)


def test_a_report_is_never_overwritten_and_a_bad_path_is_refused_first(witness, tmp_path):
    (tmp_path / "old.md").write_text("mine")
    with pytest.raises(ConfigError, match="exists already"):
        probe_simulator(*witness.address, tmp_path / "old.md")
    assert (tmp_path / "old.md").read_text() == "mine"
    with pytest.raises(ConfigError, match="cannot be written"):
        probe_simulator(*witness.address, tmp_path / "absent" / "new.md")


@pytest.mark.long
def test_a_px4_drone_is_never_commanded_moved_or_stepped(tmp_path):
    settings = tmp_path / "settings.json"
    vehicles = {"PX4": {"VehicleType": "PX4Multirotor"}}
    settings.write_text(json.dumps({"SimMode": "Multirotor", "Vehicles": vehicles}))
    with Sandbox(settings=settings) as sandbox, contextlib.closing(Proxy(sandbox)) as proxy:
        proxy.fault = Fault("simIsPaused", reply=lambda _: True)  # as while the physics waits for PX4
        report = run_probes(HOST, sandbox.carla_port, proxy.airsim_port)
    statuses = {result.name: result.status for result in report.results}
    assert not report.has_failed, report.markdown()
    assert [statuses[name] for name in ("lockstep", "teleport", "free_calls")] == ["skip", "skip", "pass"]
    assert {method for method in proxy.methods if not re.match("get|simGet|is|simIs", method)} == {
        "ping",
        "listVehicles",
    }


def test_a_server_that_mistakes_its_clients_is_ticked_and_left_running():
    with Sandbox(options=["--stale-sessions"]) as sandbox:
        for _ in range(2):
            report = run_probes(HOST, sandbox.carla_port, sandbox.airsim_port, ["tick_cue", "own_clock"], 5.0)
            assert (report.summary, report.troubles) == ("2 passed, 0 failed, 0 skipped", [])


TRAFFIC = """
import sys, carla
client = carla.Client(sys.argv[1], int(sys.argv[2]), 1)
world, manager = client.get_world(), client.get_trafficmanager(int(sys.argv[3]))
for point in world.get_map().get_spawn_points()[1::3][:20]:
    if car := world.try_spawn_actor(world.get_blueprint_library().find("vehicle.audi.a2"), point):
        car.set_autopilot(True, manager.get_port())
print("driving", flush=True)
sys.stdin.read()
"""


def test_another_clients_traffic_manager_outlives_the_probes_cars(witness):
    """Last, since its cars stay."""
    with socket.create_server((HOST, 0)) as free:
        arguments = [HOST, str(witness.address[1]), str(free.getsockname()[1])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", TRAFFIC, *arguments], **pipes) as traffic:
        try:
            assert "driving\n" in traffic.stdout
            report = run_probes(*witness.address, ["relative_mount", "wheel_positions", "steering"])
            assert (report.summary, traffic.poll()) == ("3 passed, 0 failed, 0 skipped", None)
        finally:
            traffic.kill()
