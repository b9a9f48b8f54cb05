"""A command that is sent before a step acts on that step, also a new publisher's first one.

The truth comes from outside the client and the bridge: CARLA's own module reads the car's pedals, and a proxy
in front of AirSim sees which velocity the drone was given for the step.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading

import carla
import psutil
import pytest

from carla_air_ros.client import SandboxConfig, connect
from carla_air_ros.sandbox import Sandbox
from support.proxy import HOST, Fault, Proxy

RIG = {"objects": [{"type": "vehicle.tesla.model3", "id": "ego_vehicle"}]}
# It ends by itself when the test's process does.
BURN = "import os; parent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"


@contextlib.contextmanager
def cpu_load(processes):
    burners = [subprocess.Popen([sys.executable, "-c", BURN]) for _ in range(processes)]
    try:
        yield
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()


class Truth:
    """What the simulator was told."""

    def __init__(self, sandbox, proxy):
        self._client = carla.Client(HOST, sandbox.carla_port, 1)
        self._client.set_timeout(30.0)
        self._world, self.move = self._client.get_world(), None
        proxy.fault = Fault("moveByVelocity", request=self._note)

    def _note(self, arguments):
        self.move = arguments
        return [("moveByVelocity", arguments)]

    def steer_at(self, sim):
        sim.node.wait(
            lambda: round(self._world.get_snapshot().timestamp.elapsed_seconds * 1e9) == sim.time_ns,
            "the tick to reach the carla module",
            period_s=0.001,
        )
        return self._world.get_actors().filter("vehicle.*")[0].get_control().steer


def stall(process, duration_s=0.02):
    """As a busy machine does at times. The news of a publisher and its first message then arrive together."""
    process.suspend()
    threading.Timer(duration_s, process.resume).start()


def forget_publishers(sim, *vehicles):
    """So that the next command is the first of a publisher that the bridge has never seen."""
    for vehicle in vehicles:
        vehicle._publishers.clear()
    while sim.node._publishers:
        sim.node.node.destroy_publisher(sim.node._publishers.popitem()[1])


def late_commands(tmp_path, connections, steps_each, fresh_every):
    """The number of steps, and the commands that missed theirs."""
    (settings := tmp_path / "settings.json").write_text(
        json.dumps({"SimMode": "Multirotor", "ClockSpeed": 100})
    )
    late, count = [], 0
    with Sandbox(settings=settings) as sandbox, contextlib.closing(Proxy(sandbox)) as proxy:
        config = SandboxConfig(rig=RIG, simulator=(HOST, sandbox.carla_port, proxy.airsim_port))
        with connect(config) as owner:
            truth, drone = Truth(sandbox, proxy), owner.drone(sensors=())
            (bridge,) = (
                p for p in psutil.Process().children() if f"port:={sandbox.carla_port}" in p.cmdline()
            )
            owner.pause()
            drone.teleport(drone.pose._replace(position=(*drone.pose.position[:2], 40.0)))
            with cpu_load(len(os.sched_getaffinity(0))):
                for _ in range(connections):
                    with connect(domain_id=owner.domain_id) as sim:
                        car, drone = sim.car(sensors=()), sim.drone(sensors=())
                        for number in range(steps_each):
                            count += 1
                            steer, east_m_s = (count % 97 + 1) / 100, (count % 89 + 1) / 100 * (-1) ** count
                            if number % fresh_every == 0:
                                forget_publishers(sim, car, drone)
                                stall(bridge)
                            commands = [
                                lambda: car.set_pedals(brake=1.0, steer=steer),  # noqa: B023
                                lambda: drone.set_velocity(east_m_s, 0.0, 0.0),  # noqa: B023
                            ]
                            # The one that is sent last has the least time, so they take turns.
                            for command in commands[:: (-1) ** (number // fresh_every)]:
                                command()
                            sim.step()
                            if not truth.move or truth.move[0] != pytest.approx(east_m_s, abs=1e-6):
                                late.append(("drone", count))
                            if truth.steer_at(sim) != pytest.approx(steer, abs=1e-6):
                                late.append(("car", count))
    return count, late


def test_first_commands_act_on_their_step_under_load(tmp_path):
    assert late_commands(tmp_path, connections=1, steps_each=12, fresh_every=1) == (12, [])


@pytest.mark.long
def test_1000_of_1000_commands_act_on_their_step_under_load(tmp_path):
    """Each step has a command to the car and one to the drone. In 500 steps, both publishers are new."""
    assert late_commands(tmp_path, connections=10, steps_each=100, fresh_every=2) == (1000, [])
