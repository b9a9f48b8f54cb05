"""The bare client for a step. It uses the `carla` module and AirSim's socket in one process, without ROS.

Its arguments are the two ports, and the parts of its world: `traffic`, `camera` and `drone`. For each number
on its input, it steps for that many seconds, and prints the number of steps.
"""

import math
import os
import queue
import random
import socket
import sys
import time

import carla
import msgpack
import numpy as np

STEP_S, CLOCK_SPEED, TRAFFIC, SIDE_PIXELS = 0.05, 100, 15, 84


class Drone:
    """AirSim's default drone, whose physics stands still between the steps."""

    def __init__(self, port):
        self._socket, self._unpacker = socket.create_connection(("127.0.0.1", port)), msgpack.Unpacker()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._count, self._replies = 0, {}
        self.call(("enableApiControl", True, ""), ("armDisarm", True, ""), ("simPause", True))

    def send(self, *calls):
        first, self._count = self._count, self._count + len(calls)
        self._socket.sendall(b"".join(msgpack.packb([0, n, c[0], c[1:]]) for n, c in enumerate(calls, first)))
        return range(first, self._count)

    def result(self, number):
        while number not in self._replies:
            self._unpacker.feed(self._socket.recv(1 << 16))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # or the next waits for 40 ms
            self._replies.update((reply[1], reply[3]) for reply in self._unpacker)
        return self._replies.pop(number)

    def call(self, *calls):
        return [self.result(number) for number in self.send(*calls)]

    def fly(self, velocity_ned):
        """Advance the physics by one step. The move ends by itself within the step, and its goal stays."""
        self._replies.clear()
        move = ("moveByVelocity", *velocity_ned, STEP_S / 2, 0, {"is_rate": True, "yaw_or_rate": 0.0}, "")
        _, self._span = self.send(move, ("simContinueForTime", STEP_S / CLOCK_SPEED))
        time.sleep(STEP_S / CLOCK_SPEED)
        while not self.call(("simIsPaused",))[0]:  # an earlier tick would show the drone in mid-step
            pass

    def observe(self):
        """The state and the collision after a tick. The game has paused again when this returns."""
        state, collision = self.call(("getMultirotorState", ""), ("simGetCollisionInfo", ""))
        self.result(self._span)
        return state, collision


def spawn_cars(world, traffic):
    library, rng = world.get_blueprint_library(), random.Random(0)
    kinds = [b for b in library.filter("vehicle.*") if b.get_attribute("base_type").as_str() == "car"]
    blueprints = [library.find("vehicle.tesla.model3"), *rng.choices(kinds, k=traffic)]
    places = rng.sample(world.get_map().get_spawn_points(), len(blueprints))
    return [world.spawn_actor(*pair) for pair in zip(blueprints, places, strict=True)]


def hand_to_traffic_manager(client, cars):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    manager = client.get_trafficmanager(port)
    manager.set_synchronous_mode(True)
    manager.set_osm_mode(False)
    manager.set_random_device_seed(0)
    for car in cars:
        car.set_autopilot(True, port)


def follow_steps(client, world, drone):
    """As `FollowCar-v0`: the drone follows a car on autopilot, and each car's motion is read."""
    cars = spawn_cars(world, TRAFFIC)
    hand_to_traffic_manager(client, cars)
    velocity_ned, pawn = (0.0, 0.0, 0.0), None
    while True:
        drone.fly(velocity_ned)
        world.tick()  # the only call that also steps the Traffic Manager
        snapshot, rows = world.get_snapshot(), []
        for car in cars:
            found = snapshot.find(car.id)
            place, velocity = found.get_transform().location, found.get_velocity()
            rows.append((place.x, place.y, velocity.x, velocity.y))
        drone.observe()
        pawn = pawn or world.get_actors().filter("airsim.drone")[0]
        place, (x, y, vx, vy) = snapshot.find(pawn.id).get_transform().location, rows[0]
        wanted = (vx + 1.5 * (x - place.x), vy + 1.5 * (y - place.y), 1.5 * (place.z - 30))
        velocity_ned = [min(max(value, -12.0), 12.0) for value in wanted]
        yield np.array(rows, np.float32)


def camera_steps(client, world, drone):
    """A car gets new pedals at each step, and its camera is read. A drone, if there is one, circles."""
    (car,), images = spawn_cars(world, 0), queue.SimpleQueue()
    blueprint = world.get_blueprint_library().find("sensor.camera.rgb")
    for name in ("image_size_x", "image_size_y"):
        blueprint.set_attribute(name, str(SIDE_PIXELS))
    camera = world.spawn_actor(blueprint, carla.Transform(carla.Location(2, 0, 2)), car)
    camera.listen(images.put)
    time.sleep(0.5)  # for the stream to open
    for number in range(sys.maxsize):
        turn = math.sin(number / 20)
        if drone:
            drone.fly((turn, math.cos(number / 20), -0.1))
        pedals = carla.command.ApplyVehicleControl(car.id, carla.VehicleControl(0.2, 0.8 + 0.1 * turn))
        client.apply_batch([pedals], True)  # a tick; `world.tick()` would spin while the server works
        image = images.get()
        if drone:
            drone.observe()
        yield np.frombuffer(image.raw_data, np.uint8).reshape(SIDE_PIXELS, SIDE_PIXELS, 4)


def main(carla_port, airsim_port, *parts):
    client = carla.Client("127.0.0.1", int(carla_port))
    client.set_timeout(30.0)
    world = client.get_world()
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=STEP_S))
    drone = Drone(int(airsim_port)) if "drone" in parts else None
    steps = (follow_steps if "traffic" in parts else camera_steps)(client, world, drone)
    for line in sys.stdin:
        count, end = 0, time.monotonic() + float(line)
        while time.monotonic() < end:
            next(steps)
            count += 1
        print("steps", count, flush=True)
    os._exit(0)  # the module's threads can abort an orderly exit


if __name__ == "__main__":
    main(*sys.argv[1:])
