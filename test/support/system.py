"""A sandbox, a bridge and a ROS client, as separate processes, with the simulator's own clients for truth."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import carla
import numpy as np
from scipy.spatial.transform import Rotation

from carla_air_ros.rpc import Connection
from carla_air_ros.sandbox import Sandbox
from support.domains import new_domain
from support.ros import PAUSED, PLAYING, Ros, ns

CAR, DRONE = "/carla/ego_vehicle", "/airsim_node/SimpleFlight"
MIRROR = np.diag([1.0, -1.0, 1.0, 1.0])


def matrix(pose):
    """The 4x4 matrix of a Pose or a Transform message."""
    p, q = (
        (pose.position, pose.orientation) if hasattr(pose, "position") else (pose.translation, pose.rotation)
    )
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_quat([q.x, q.y, q.z, q.w]).as_matrix(), (p.x, p.y, p.z)
    return result


def true_matrix(actor):
    """An actor's pose in `map`, from CARLA's own matrix."""
    return MIRROR @ np.array(actor.get_transform().get_matrix()) @ MIRROR


def yaw(pose_matrix):
    return np.arctan2(pose_matrix[1, 0], pose_matrix[0, 0])


def turned(yaw_deg, pitch_deg=0.0, roll_deg=0.0):
    return tuple(Rotation.from_euler("ZYX", [yaw_deg, pitch_deg, roll_deg], degrees=True).as_quat())


def moved(pose_matrix, points):
    return points @ pose_matrix[:3, :3].T + pose_matrix[:3, 3]


class Program:
    """One of the package's verbs, with its output in a file."""

    def __init__(self, verb, domain_id, parameters, arguments=(), environment=None):
        settings = [text for name, value in parameters.items() for text in ("-p", f"{name}:={value}")]
        self._log = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "carla_air_ros", verb, "--ros-args", *settings, *arguments],
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env={**os.environ, "ROS_DOMAIN_ID": str(domain_id), **(environment or {})},
            cwd=Path(__file__).parents[2],
        )

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def end(self, number=signal.SIGINT):
        self.process.send_signal(number)
        try:
            return self.process.wait(40)
        finally:
            self.process.kill()


class System:
    """A running sandbox and bridge with a ROS client, as a context manager.

    `rig` and `settings` may be paths or plain data. Other keywords are the bridge's parameters.
    """

    def __init__(self, rig=None, settings=None, sandbox=None, apart=False, start=True, **parameters):
        self._undo = contextlib.ExitStack()
        self._folder = Path(self._undo.enter_context(tempfile.TemporaryDirectory()))
        if isinstance(rig, list):
            rig = self._saved("objects.json", {"objects": rig})
        if isinstance(settings, dict):
            settings = self._saved("settings.json", {"SimMode": "Multirotor", **settings})
        self.sandbox = Sandbox(settings=settings, **(sandbox or {}))
        self.parameters = {
            "use_sim_time": True,
            **parameters,
            **({"objects_definition_file": rig} if rig else {}),
        }
        self.verbs = ("carla_node", "airsim_node") if apart else ("bridge",)
        self.domain_id, self.programs, self._start = new_domain(), [], start

    def _saved(self, name, content):
        (self._folder / name).write_text(json.dumps(content))
        return self._folder / name

    def __enter__(self):
        with self._undo:
            self._undo.enter_context(self.sandbox)
            self._connect()
            self.ros = Ros(self.domain_id, self._check)
            self._undo.callback(self.ros.close)
            self._undo.callback(self._end)
            if self._start:
                self.start()
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()
        self.client = self.world = None

    def _connect(self):
        self.client = carla.Client("127.0.0.1", self.sandbox.carla_port, 1)
        self.client.set_timeout(30.0)
        self.world = self.client.get_world()

    def reload_map(self):
        """Reload the map and keep the settings, from another process, since the carla module may abort."""
        episode = self.world.id
        self.client = self.world = None
        call = f"import carla; carla.Client('127.0.0.1', {self.sandbox.carla_port}).reload_world(False)"
        loader = subprocess.run([sys.executable, "-c", call], capture_output=True, timeout=120)
        self._connect()
        assert self.world.id != episode, loader.stderr

    def launch(self, arguments=(), environment=None, **more):
        ports = {"port": self.sandbox.carla_port, "host_port": self.sandbox.airsim_port}
        parameters = {**ports, **self.parameters, **more}
        started = [Program(verb, self.domain_id, parameters, arguments, environment) for verb in self.verbs]
        self.programs += started
        return started

    def start(self, **options):
        self.launch(**options)
        self.ros.wait(lambda: "NED origin is at" in self.log)
        self.air = self._undo.enter_context(
            contextlib.closing(Connection("127.0.0.1", self.sandbox.airsim_port, 30.0))
        ).call

    def stop(self, number=signal.SIGINT):
        """End the bridge, and give the exit codes."""
        programs, self.programs = self.programs, []
        codes = [program.end(number) for program in programs]
        self.last_log = "".join(program.log for program in programs)
        print(self.last_log)
        return codes

    def _end(self):
        self.stop()
        assert "Traceback" not in self.last_log

    @property
    def log(self):
        return "".join(program.log for program in self.programs)

    def exits(self, code):
        """Wait for the ground node's own end, which must come within 30 s, and give its log."""
        program = self.programs.pop(0)
        try:
            assert program.process.wait(30) == code and "Traceback" not in program.log, program.log
        finally:
            program.process.kill()
        return program.log

    def fingerprint(self):
        """The actors, timing and weather of a world that runs by itself."""
        self.world.wait_for_tick()
        self.world.wait_for_tick()
        settings = self.world.get_settings()
        timing = ("synchronous_mode", "fixed_delta_seconds", "max_substep_delta_time", "max_substeps")
        actors = {actor.id for actor in self.world.get_actors()}
        return actors, [getattr(settings, name) for name in timing], str(self.world.get_weather())

    def _check(self):
        assert all(program.process.poll() is None for program in self.programs), self.log

    def pause(self):
        self.ros.call("/set_simulation_state", {"state.state": PAUSED})

    def play(self):
        self.ros.call("/set_simulation_state", {"state.state": PLAYING})

    def now_ns(self):
        return round(self.world.get_snapshot().timestamp.elapsed_seconds * 1e9)

    def step(self, ticks=1):
        """Step the world, and return the last tick's stamp once the test's CARLA client has that tick."""
        self.ros.do("/step_simulation", {"steps": ticks}, timeout_s=60 + ticks)
        stamp_ns = ns(self.ros.do("/get_simulation_state") and self._entity_stamp())
        self.ros.wait(lambda: self.now_ns() == stamp_ns)
        return stamp_ns

    def catch_up(self):
        """Wait until the test's CARLA client has the bridge's newest tick, and return that tick's stamp.

        The client answers from its last snapshot, which can arrive later than a ROS message of the same tick.
        """
        stamp_ns = ns(self._entity_stamp())
        self.ros.wait(lambda: self.now_ns() >= stamp_ns)
        return stamp_ns

    def _entity_stamp(self):
        return self.state(self.ros.do("/get_entities").entities[0]).header.stamp

    def step_until(self, condition, most_ticks=200):
        for _ in range(most_ticks):
            stamp_ns = self.step()
            if condition():
                return stamp_ns
        raise AssertionError(f"not within {most_ticks} ticks: {condition}")

    def run(self, seconds, each_tick=lambda: None):
        """Let a playing world go on for some of its own time."""
        end_ns = self.now_ns() + round(seconds * 1e9)
        while (last_ns := self.now_ns()) < end_ns:
            each_tick()
            self.ros.wait(lambda: self.now_ns() > last_ns)

    def capture(self, *heard):
        """Step until all these topics have a message of one tick, and return those."""
        stamps = []

        def complete():
            stamps.append(self.now_ns())
            return all(heard)

        self.step_until(complete)
        stamp_ns = self.step()
        return [self.ros.wait(lambda messages=messages: messages.at(stamp_ns)) for messages in heard]

    def state(self, entity):
        return self.ros.do("/get_entity_state", {"entity": entity}).state

    def place(self, entity, position, yaw_deg=0.0, velocity=(0, 0, 0)):
        pose = {"state.pose.position": tuple(position), "state.pose.orientation": turned(yaw_deg)}
        self.ros.do("/set_entity_state", {"entity": entity, **pose, "state.twist.linear": tuple(velocity)})

    def actor(self, role="ego_vehicle"):
        """Wait for a CARLA actor with this role, or else of this type, and return it."""

        def find():
            actors = self.world.get_actors()
            return next((a for a in actors if role in (a.attributes.get("role_name"), a.type_id)), None)

        return self.ros.wait(find)

    def spawn(self, type_id, position, yaw_deg=0.0, parent=None, **attributes):
        """Spawn an actor as another client would. The position and yaw are in ROS axes."""
        blueprint = self.world.get_blueprint_library().find(type_id)
        for key, value in attributes.items():
            blueprint.set_attribute(key, str(value))
        x, y, z = map(float, position)
        transform = carla.Transform(carla.Location(x, -y, z), carla.Rotation(yaw=-float(yaw_deg)))
        return self.world.spawn_actor(blueprint, transform, parent)
