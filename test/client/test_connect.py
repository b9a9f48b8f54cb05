"""Starting and ending a connection."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from carla_air_ros import ConfigError
from carla_air_ros.client import SandboxConfig, connect
from carla_air_ros.client.domains import free_domain

CAMERA = {"type": "sensor.camera.rgb", "id": "eye", "image_size_x": 32, "image_size_y": 24}
RIG = {"objects": [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": [CAMERA]}]}


def test_a_passive_bridge_from_a_thread_that_ends_is_read_and_an_exception_ends_it():
    before, environment = set(psutil.Process().children()), os.environ.get("ROS_DOMAIN_ID")
    connection = connect(SandboxConfig(parameters={"passive": True, "lockstep": False}), RIG)
    with ThreadPoolExecutor(1) as pool:
        sim = pool.submit(connection.__enter__).result()
    try:
        children = set(psutil.Process().children()) - before
        car, start = sim.car(), sim.car().pose.position
        assert car.read("eye").shape == (24, 32, 4) and not sim.can_step
        assert sim.run_until(lambda: car.set_velocity(3.0) or abs(complex(*car.motion.velocity[:2])) > 1)
        assert sim.transform("map", "ego_vehicle").position[:2] == pytest.approx(start[:2], abs=5)
        with pytest.raises(ConfigError, match="does not tick"):
            sim.step()
        with free_domain() as other:
            assert len({other, sim.domain_id, int(environment)}) == 3
        assert os.environ["ROS_DOMAIN_ID"] == environment
    finally:
        error = ZeroDivisionError()
        assert not connection.__exit__(ZeroDivisionError, error, None)
    assert len(children) == 2 and not any(child.is_running() for child in children)


def test_no_process_outlives_a_killed_script(tmp_path):
    code = (
        "from carla_air_ros.client import connect\n"
        "with connect(sandbox=True, rig='empty') as sim:\n"
        "    sim.step()\n"
        "    print('stepped', flush=True)\n"
        "    input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], env=variables, **pipes) as script:
        assert script.stdout.readline() == b"stepped\n"
        children = psutil.Process(script.pid).children(recursive=True)
        script.kill()

    def is_alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    for _ in range(120):
        if not (alive := list(filter(is_alive, children))):
            break
        psutil.wait_procs(alive, 0.5)
    assert len(children) >= 2 and not alive


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"rig": "default"}, "rig needs sandbox=True"),
        ({"sandbox": "yes"}, "must be True, False or a SandboxConfig"),
        ({"domain_id": 233}, "from 0 to 232"),
        ({"namespace": "1-2"}, "not a ROS namespace"),
        ({"sandbox": SandboxConfig(map="no.xodr")}, "cannot read no.xodr"),
        ({"sandbox": True, "rig": "no_such.json"}, "no_such.json"),
    ],
)
def test_bad_options_are_named(options, cause):
    before = psutil.Process().children()
    with pytest.raises(ConfigError, match=cause), connect(**options):
        pass
    assert psutil.Process().children() == before


def test_a_rigs_error_is_raised_and_not_printed_too():
    lines = []
    config = SandboxConfig(rig={"objects": [{"id": "typeless"}]}, show_log=lines.append)
    with pytest.raises(ConfigError, match="its 'type'"), connect(config):
        pass
    assert not [line for line in lines if "'type'" in line]


def test_loading_the_pytest_plugin_imports_no_ros():
    code = "import sys, carla_air_ros.pytest_plugin; print({'rclpy', 'carla', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
