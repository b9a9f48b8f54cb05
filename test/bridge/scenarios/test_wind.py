"""The wind, with both nodes in one process. The tests share one bridge and run in order; the last ends it."""

import contextlib
import json
import math
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from carla_air_ros import ConfigError
from carla_air_ros.client import connect
from carla_air_ros.frames import Pose
from carla_air_ros.rig import settings
from support.proxy import Fault, Proxy
from support.ros import xyz
from support.system import System

AIRLIB = np.genfromtxt(
    Path(__file__).parents[2] / "data/airlib_wind.csv", delimiter=",", names=True, deletechars=""
)
START_NED, START = [1.0, 0.5, 0.0], (1.0, -0.5, 0.0)


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    airsim = {"ClockSpeed": 10, "Wind": dict(zip("XYZ", START_NED, strict=True))}
    with (
        System("empty", airsim, {"ned_origin": (300, 200, 28)}, start=False, lockstep=True) as running,
        contextlib.closing(Proxy(running.sandbox)) as running.proxy,
    ):
        running.winds_ned = []  # of all calls of simSetWind

        def note(arguments):
            running.winds_ned.append(list(arguments[0].values()))
            return [("simSetWind", arguments)]

        running.proxy.fault = Fault("simSetWind", request=note)
        state = {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("state"))}
        running.options = {"host_port": running.proxy.airsim_port, "environment": state}
        running.start(**running.options)
        with contextlib.ExitStack() as running.connection:
            running.sim = running.connection.enter_context(connect(domain_id=running.domain_id))
            running.sim.pause()
            yield running


@pytest.fixture
def sim(system):
    return system.sim


def test_airsims_wind_is_left_alone_until_one_is_asked_for(system, sim):
    sim.reset()
    sim.step(2)
    assert (sim.wind, system.winds_ned) == (START, [])
    assert tuple(xyz(system.ros.one("/airsim_node/wind"))) == START


def test_a_drone_drifts_as_on_airlib_and_one_with_a_goal_stays_near_it(sim):
    drone, goal = sim.drone(sensors=[]), Pose((300.0, -200.0, 28.0))
    drone.teleport(goal)
    sim.set_wind(-6, -9)  # AirLib's second wind, in `map`
    sim.step(100)
    on_airlib_m = (-0.097, -0.235, -0.003)
    assert np.subtract(drone.pose.position, goal.position) == pytest.approx(on_airlib_m, abs=0.02)
    for _ in range(16):
        drone.set_velocity(0, 0, 0)
        sim.step(5)
    real = AIRLIB[AIRLIB["t_s"] == 12][0]
    assert drone.motion.velocity[:2] == pytest.approx((real["still.vx"], -real["still.vy"]), abs=0.02)


def test_a_gust_from_ros_blows_for_its_ticks_and_a_reset_restores_the_start(system, sim):
    winds = system.ros.listen("/airsim_node/wind")
    assert winds[0].x == -6
    gust = {"velocity_m_s": [14, -8, 2], "start_s": 0.1, "duration_s": 0.15}
    system.ros.send("/airsim_node/set_wind", {"data": json.dumps(gust)})
    system.ros.do("/step_simulation", {"steps": 0})  # it waits for the new publisher's handshake
    del system.winds_ned[:]
    seen = [sim.step() and sim.wind for _ in range(6)]
    assert seen == [(-6, -9, 0), *[(14, -8, 2)] * 3, *[(-6, -9, 0)] * 2]
    assert [tuple(xyz(winds[index])) for index in (1, 2)] == [(14, -8, 2), (-6, -9, 0)]
    sim.set_wind(20, 0, start_s=0.1)
    sim.reset()
    sim.step(4)
    assert (sim.wind, system.winds_ned) == (START, [[14, 8, -2], [-6, 9, 0], START_NED])


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((101, 0), {}, "'velocity_m_s' is 101, but it must be from -100 to 100"),
        ((1, math.inf), {}, "Infinity, which is not a number"),
        ((1, None), {}, "'velocity_m_s' is missing"),
        ((1, 2), {"duration_s": -3}, "'duration_s' is -3"),
    ],
)
def test_a_bad_wind_raises_and_changes_nothing(sim, arguments, options, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)):
        sim.set_wind(*arguments, **options)
    assert sim.wind == START


def test_there_is_no_wind_without_airsims_own_physics():
    assert "only FastPhysicsEngine" in settings.parse('{"PhysicsEngineName": "Fast"}', "test").wind_refusal
    assert not settings.parse('{"PhysicsEngineName": "FastPhysicsEngine"}', "test").wind_refusal


def test_winds_and_faults_go_on_after_a_reconnection(system, sim):
    sim.set_wind(3, 4, 1)
    sim.set_wind(7, 0, start_s=1.0)
    magnetometer = sim.drone().sensor("magnetometer")
    magnetometer.add_bias(magnetic_field_tesla=(0, 2, 0))
    system.proxy.close_airsim()
    system.ros.wait(lambda: "lost AirSim" in system.log)
    del system.winds_ned[:]
    system.proxy.open_airsim()
    system.ros.wait(lambda: system.log.count("connected to AirSim") == 2)
    sim.step(21)
    assert system.winds_ned == [[3, -4, -1], [7, 0, 0]]
    assert magnetometer.read().magnetic_field.y == pytest.approx(2, abs=0.001)


def test_the_start_is_restored_after_a_kill_and_at_the_end(system):
    system.connection.close()
    system.stop(signal.SIGKILL)
    del system.winds_ned[:]
    system.start(**system.options)
    assert system.winds_ned == [START_NED]
    system.ros.wait(
        lambda: (
            system.ros.send("/airsim_node/set_wind", {"data": '{"velocity_m_s": [2, 3, 0]}'})
            or len(system.winds_ned) > 1
        )
    )
    assert system.stop() == [0] and system.winds_ned == [START_NED, [2, -3, 0], START_NED]
