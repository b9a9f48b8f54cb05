"""However a client leaves, the objects that only it used are destroyed, and no others."""

import pytest

from carla_air_ros import BridgeError
from carla_air_ros.client import connect
from support.client_script import SCRIPT, run, state
from support.ros import PLAYING
from support.verbs import started_python

# Ctrl+C comes when one of rclpy's functions has sent the request to spawn, or has taken the answer.
INTERRUPTED_SCRIPT = """
import signal, sys
from carla_air_ros.client import connect
def interrupt(frame, event, _):
    if event == "return" and frame.f_code.co_name == sys.argv[1]:
        if any("spawn" in getattr(value, "srv_name", "") for value in frame.f_locals.values()):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
with connect() as sim:
    sim.pause()
    sys.setprofile(interrupt)
    sim.car().add_sensor("sensor.other.gnss", "left_behind")
"""
# The default handler of `rclpy.init()` shuts down every context, which includes the client's.
RCLPY_SCRIPT = """
import rclpy, signal, time
from carla_air_ros.client import connect
signal.signal(signal.SIGINT, signal.default_int_handler)
rclpy.init()
with connect() as sim:
    sim.pause()
    sim.car().add_sensor("sensor.other.gnss", "left_behind")
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        while sim.node.node.context.ok():
            time.sleep(0.01)
"""


def test_what_a_leaving_client_fails_to_destroy_is_destroyed_by_the_bridge(system, sim):
    with connect(domain_id=system.domain_id) as leaving:
        leaving.car().add_sensor("sensor.other.gnss", "left_behind")

        def lose_request(*_):
            raise BridgeError("no answer")

        leaving._lease.abandon = lose_request
        assert "ego_vehicle/left_behind" in sim.describe()["objects"]
    assert "ego_vehicle/left_behind" not in sim.describe()["objects"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_required_sensor_lasts_until_the_last_client_that_requires_it_has_left(system, sim, is_killed):
    def sensors():
        return {path.partition("/")[2] for path in sim.describe()["objects"]} & {"shared", "private"}

    with started_python(system, "-c", SCRIPT) as script, connect(domain_id=system.domain_id) as last:
        add = "[sim.car().require_sensor('sensor.other.gnss', name) for name in ('shared', 'private')]"
        assert run(script, f"sim.protect_spawned(); {add}") == "done"
        last.protect_spawned()
        shared = last.car(sensors=()).require_sensor("sensor.other.gnss", "shared")
        with connect(domain_id=system.domain_id) as second:
            second.protect_spawned()
            second.car(sensors=()).require_sensor("sensor.other.gnss", "shared")
            script.kill() if is_killed else script.stdin.close()
            system.ros.wait(lambda: script.poll() is not None and "private" not in sensors())
        system.ros.do("/reset_simulation")
        last.reset()
        assert sensors() == {"shared"} and shared.read().header.frame_id == "ego_vehicle/shared"
    assert not sensors()


def test_a_reset_removes_the_clients_own_sensor_although_another_requires_it(system, sim):
    sim.car().add_sensor("sensor.other.gnss", "shared")
    with connect(domain_id=system.domain_id) as other:
        other.protect_spawned()
        with pytest.raises(BridgeError, match="characters long"):
            other.world.require_sensor("sensor.pseudo.objects", "x" * 200_000)
        other.car(sensors=()).require_sensor("sensor.other.gnss", "shared")
        sim.reset()
        assert "ego_vehicle/shared" not in sim.describe()["objects"]


@pytest.mark.parametrize("function", ["call_async", "_take_client"])
def test_ctrl_c_inside_rclpy_leaves_the_world_as_found(system, sim, function):
    with started_python(system, "-c", INTERRUPTED_SCRIPT, function) as script:
        output = script.stdout.read()
    assert output.endswith("KeyboardInterrupt\n"), output
    assert "ego_vehicle/left_behind" not in sim.describe()["objects"] and state(system) == PLAYING


def test_ctrl_c_stays_a_keyboard_interrupt_in_a_script_with_rclpys_signal_handlers(system, sim):
    with started_python(system, "-c", RCLPY_SCRIPT) as script:
        output = script.stdout.read()
    assert output.endswith("KeyboardInterrupt\n"), output
    system.ros.wait(lambda: state(system) == PLAYING)
    assert "ego_vehicle/left_behind" not in sim.describe()["objects"]


def test_a_script_that_outlives_the_bridge_leaves_the_next_bridges_objects_alone(system):
    add = "sim.car().add_sensor('sensor.pseudo.speedometer', '{}')"
    system.stop()
    system.start()  # so that both sensors get the same id
    with started_python(system, "-c", SCRIPT) as old:
        assert run(old, add.format("old")) == "done"
        system.stop()
        system.start()
        with connect(domain_id=system.domain_id) as sim:
            exec(add.format("new"))
            assert old.communicate("", 60) == ("", None)
            (own_id,) = sim._lease.spawned
            assert system.ros.call("/carla/destroy_object", {"id": own_id}).success
