"""Both clients of one sandbox, with the few conveniences that the tests share."""

import itertools
import os
import queue
import socket
import subprocess
import sys
import time
from pathlib import Path

import carla
import msgpack
import numpy as np
from scipy.spatial.transform import Rotation

STEP_S, PATIENCE_S = 0.05, 30.0
ORIGIN = np.array([23.5, -17.25, 24.5])
FIELD = np.array([300.0, 200.0, 0.0])  # open, level ground, well outside the town
FREE_YAW = (0, {"is_rate": True, "yaw_or_rate": 0.0})


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)
    return result


def at(location, pitch=0.0, yaw=0.0, roll=0.0):
    return carla.Transform(carla.Location(*map(float, location)), carla.Rotation(pitch, yaw, roll))


def xyz(vector):
    """Of either simulator."""
    if isinstance(vector, dict):
        return np.array([vector[f"{axis}_val"] for axis in "xyz"])
    return np.array([vector.x, vector.y, vector.z])


def moved(points, matrix):
    matrix = np.array(matrix)
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def rotation(quaternion):
    return Rotation.from_quat([*xyz(quaternion), quaternion["w_val"]])


def ned_pose(position, roll=0.0, pitch=0.0, yaw=0.0):
    quaternion = Rotation.from_euler("ZYX", (yaw, pitch, roll), degrees=True).as_quat().tolist()
    keys = ("x_val", "y_val", "z_val", "w_val")
    return {
        "position": dict(zip(keys, map(float, position), strict=False)),
        "orientation": dict(zip(keys, quaternion, strict=True)),
    }


def image_request(image_type=0, as_float=False, compress=False, camera="front_center"):
    return {
        "camera_name": camera,
        "image_type": image_type,
        "pixels_as_float": as_float,
        "compress": compress,
    }


def bgra(image):
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4).copy()


def run_script(name, *arguments, python_path=None):
    """For clients that cannot share this process: they need other modules, or may abort."""
    command = [sys.executable, Path(__file__).with_name(name), *map(str, arguments)]
    environment = os.environ | ({"PYTHONPATH": python_path} if python_path else {})
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()[-1]


class Rpc:
    """msgpack-rpc, with calls that can be left waiting."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._unpacker, self._ids, self.replies = msgpack.Unpacker(), itertools.count(), {}

    def send(self, method, *arguments):
        number = next(self._ids)
        self.socket.sendall(msgpack.packb([0, number, method, arguments]))
        return number

    def receive(self, number):
        while number not in self.replies:
            if not (data := self.socket.recv(1 << 22)):
                raise ConnectionError("the server hung up")
            self._unpacker.feed(data)
            self.replies |= {reply[1]: reply[2:] for reply in self._unpacker}
        error, result = self.replies.pop(number)
        if error:
            raise RuntimeError(error)
        return result

    def __call__(self, method, *arguments):
        return self.receive(self.send(method, *arguments))


def load_map(sandbox, name, opendrive=None):
    """Make the calls of `load_world` or `generate_opendrive_world`, and return the reply as text.

    Those functions destroy the client's episode while its stream's thread may use it, and sometimes crash.
    """
    rpc = Rpc(sandbox.carla_port)
    with rpc.socket:
        if opendrive is not None:
            rpc("copy_opendrive_to_file", [False], opendrive, [])
        return str(rpc("load_new_episode", [False], name, True, 0))


class Session:
    """A synchronous CARLA client, and a connection to AirSim."""

    def __init__(self, sandbox):
        self.sandbox, self.air = sandbox, Rpc(sandbox.airsim_port)
        self.client = carla.Client("127.0.0.1", sandbox.carla_port, 2)
        self.client.set_timeout(PATIENCE_S)
        self.world = self.client.get_world()
        self.world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=STEP_S))
        self.tick()
        # `tick` returns before its frame ends, and `simContinueForTime` would count that frame.
        self.world.get_settings()  # served between frames
        self._spawned, self._inboxes = [], {}

    def close(self):
        for actor in reversed(self._spawned):
            if actor.id in self._inboxes:
                actor.stop()
            # `actor.destroy()` may do nothing until a tick has shown the actor.
            self.client.apply_batch_sync([carla.command.DestroyActor(actor.id)])
        self.air.socket.close()
        vars(self).clear()  # a client that outlives its server keeps trying to reconnect

    def tick(self, count=1):
        return [self.world.tick() for _ in range(count)][-1]

    def spawn(self, name, transform, parent=None, **attributes):
        blueprint = self.world.get_blueprint_library().find(name)
        for key, value in attributes.items():
            blueprint.set_attribute(key, str(value))
        self._spawned.append(self.world.spawn_actor(blueprint, transform, parent))
        return self._spawned[-1]

    def car(self, offset=(0, 0, 0), yaw=0.0, name="vehicle.tesla.model3"):
        car = self.spawn(name, at(FIELD + offset, yaw=yaw))
        self.tick(2)
        return car

    def sensor(self, kind, transform, parent=None, **attributes):
        sensor = self.spawn(f"sensor.{kind}", transform, parent, **attributes)
        self._inboxes[sensor.id] = queue.SimpleQueue()
        sensor.listen(self._inboxes[sensor.id].put)
        return sensor

    def inbox(self, sensor):
        return self._inboxes[sensor.id]

    def first(self, sensor):
        """Tick until a sensor says something: `listen` returns before its connection stands."""
        until(lambda: self.tick() and not self.inbox(sensor).empty())
        return self.inbox(sensor).get()

    def read(self, *sensors):
        """One more tick's data."""
        for sensor in sensors:
            if not getattr(sensor, "heard", False):
                sensor.heard = bool(self.first(sensor).frame)
        frame, found = self.tick(), []
        for sensor in sensors:
            while (data := self.inbox(sensor).get(timeout=PATIENCE_S)).frame < frame:
                pass
            found.append(data)
        return found if len(found) > 1 else found[0]

    def drone_actor(self):
        (actor,) = self.world.get_actors().filter("airsim.drone")
        return actor

    def begin(self, method, *arguments):
        """Start an AirSim call, and return once the server has taken it up."""
        number = self.air.send(method, *arguments)
        self.air("ping")
        return number

    def over_a_tick(self, method, *arguments):
        number = self.begin(method, *arguments)
        self.tick()
        return self.air.receive(number)

    def state(self, vehicle=""):
        return self.air("getMultirotorState", vehicle)

    def kinematics(self, field, vehicle=""):
        return xyz(self.air("simGetGroundTruthKinematics", vehicle)[field])

    def fly_for(self, seconds):
        """On AirSim's clock."""
        end_ns = self.state()["timestamp"] + seconds * 1e9
        until(lambda: self.state()["timestamp"] >= end_ns)

    def tick_until(self, condition):
        """The drone meets the world only at ticks."""
        return until(lambda: self.tick() and not self.fly_for(STEP_S) and condition())

    def hover_at(self, location, yaw=0.0, origin=ORIGIN):
        """Put the default drone at rest at a point of CARLA's world."""
        pose = ned_pose((np.array(location) - origin) * (1, 1, -1), yaw=yaw)
        still = ned_pose((0, 0, 0))["position"]
        self.air("enableApiControl", True, "")
        self.begin("moveByVelocity", 0, 0, 0, 1e6, *FREE_YAW, "")
        until(
            lambda: (
                np.abs([self.kinematics(f"linear_{n}") for n in ("velocity", "acceleration")]).max() < 0.01
            )
        )
        self.air("simGetCollisionInfo", "")  # or the physics would go back to where it last hit the ground
        self.air("simSetKinematics", pose | {"linear_velocity": still, "angular_velocity": still}, True, "")
        self.tick()
