"""The CARLA-Air paper's table of call latencies: `scripts/env python benchmarks/calls.py [--host HOST]`.

Without `--host` it starts a sandbox. The world must run asynchronously, with no bridge on it.
"""

import argparse
import contextlib
import statistics
import time

import carla

from carla_air_ros import protocol_version
from carla_air_ros.aerial.sensors.image_connection import ImageConnection
from carla_air_ros.rpc import Connection
from carla_air_ros.sandbox import Sandbox

PAPER_US = {
    **{"snapshot": 320, "transform": 280, "spawn": 1850, "destroy": 920},
    **{"drone state": 410, "image": 3200, "velocity command": 490},
}
SCENE = {"camera_name": "front_center", "image_type": 0, "pixels_as_float": False, "compress": False}


def measure(host, carla_port, airsim_port, count):
    times_us = {name: [] for name in PAPER_US}

    def timed(name, call, *arguments):
        start = time.perf_counter()
        result = call(*arguments)
        times_us[name].append(1e6 * (time.perf_counter() - start))
        return result

    protocol_version.require_match(host, carla_port, 10.0)
    client = carla.Client(host, carla_port)
    client.set_timeout(10.0)
    world, air, images = (
        client.get_world(),
        Connection(host, airsim_port, 10.0),
        ImageConnection(host, airsim_port, 10.0),
    )
    if world.get_settings().synchronous_mode:
        raise SystemExit("the world is in synchronous mode; end the client that ticks it")
    spectator, blueprint = world.get_spectator(), world.get_blueprint_library().find("vehicle.tesla.model3")
    had_control = air.call("isApiControlEnabled", "")
    air.call("enableApiControl", True, "")
    try:
        for number in range(count + count // 10):
            timed("snapshot", world.get_snapshot)
            timed("transform", spectator.get_transform)
            # In the air, and apart, since a destroyed car can linger for a tick.
            place = carla.Transform(carla.Location(10.0 * (number % 40), 10.0 * (number // 40 % 40), 500.0))
            car = timed("spawn", world.spawn_actor, blueprint, place)
            # `car.destroy()` does nothing until a snapshot has held the car.
            if timed("destroy", client.apply_batch_sync, [carla.command.DestroyActor(car.id)])[0].error:
                raise SystemExit(f"could not destroy the car {car.id}")
            timed("drone state", air.call, "getMultirotorState", "")
            timed(
                "velocity command",
                air.call,
                "moveByVelocity",
                0.0,
                0.0,
                0.0,
                0.0,
                0,
                {"is_rate": True, "yaw_or_rate": 0.0},
                "",
            )
            if number % 50 == 0:  # each waits for a frame
                timed("image", lambda: (images.request([SCENE], ""), images.next_images()))
    finally:
        air.call("enableApiControl", had_control, "")
    return {name: statistics.median(found[len(found) // 11 :]) for name, found in times_us.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host")
    parser.add_argument("--carla-port", type=int, default=2000)
    parser.add_argument("--airsim-port", type=int, default=41451)
    parser.add_argument("--calls", type=int, default=5000, help="of each kind, after a tenth as many (5000)")
    options = parser.parse_args()
    with contextlib.ExitStack() as undo:
        ports = options if options.host else undo.enter_context(Sandbox(options=["--repeat-frames"]))
        medians = measure(options.host or "127.0.0.1", ports.carla_port, ports.airsim_port, options.calls)
    print("| call | median µs | in the paper |\n|---|---|---|")
    for name, median_us in medians.items():
        print(f"| {name} | {median_us:.0f} | {PAPER_US[name]} |")


if __name__ == "__main__":
    main()
