"""What the sandbox's pictures and scans cost in CPU time: `scripts/env python benchmarks/renderers.py`.

First the rasteriser against Embree on one view, then the whole process under the upstream default rig.
"""

import argparse
import os
import socket
import statistics
import time

import carla
import msgpack
import numpy as np
import psutil

from carla_air_ros.sandbox import Sandbox
from carla_air_ros.sandbox.air.settings import load_settings
from carla_air_ros.sandbox.engine import Engine
from carla_air_ros.sandbox.options import Options
from carla_air_ros.sandbox.pose import make_pose
from carla_air_ros.sandbox.scene.camera import View

TICKS, STEP_S = 200, 0.05
STRIP = {"image_size_x": 400, "image_size_y": 70}
LIDAR = {"range": 50, "points_per_second": 320000, "upper_fov": 2, "lower_fov": -26.8}
LIDAR |= {"rotation_frequency": 20}
RIG = [  # kind, x, z, pitch, attributes
    ("camera.rgb", 2, 2, 0, {}),
    ("camera.rgb", -4.5, 2.8, -20, {}),
    *((f"camera.{kind}", 2, 2, 0, STRIP) for kind in ("semantic_segmentation", "depth", "dvs")),
    *((f"lidar.{kind}", 0, 2.4, 0, LIDAR) for kind in ("ray_cast", "ray_cast_semantic")),
    ("other.radar", 2, 2, 0, {"vertical_fov": 10}),
    *((f"other.{kind}", 1, 2, 0, {}) for kind in ("gnss", "imu", "collision", "lane_invasion")),
]


def median_ms(work):
    times = []
    for _ in range(9):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def compare(width, height):
    scene = Engine(Options(), load_settings(None)).scene
    pose = scene.level.roads.spawn_points[0] @ make_pose((0, 0, 2))
    right, up = np.broadcast_arrays(*View(scene, pose, width, height, 90).slopes())
    rays = np.stack([np.ones_like(up), right, up], axis=-1).reshape(-1, 3) @ pose[:3, :3].T
    rays = rays.astype(np.float32)  # not of unit length, so that their ranges are planar depths

    def rasterise():
        scene.memo.clear()
        return View(scene, pose, width, height, 90).depth(1000).ravel()

    def cast():
        return scene.level.rays.cast(pose[:3, 3], rays)[0]

    agree = np.isclose(rasterise(), np.minimum(cast(), 1000), rtol=1e-3).mean()
    print(
        f"{width}x{height} depth: rasteriser {median_ms(rasterise):.1f} ms, Embree {median_ms(cast):.0f} ms, "
        f"{agree:.2%} of pixels agree to 0.1%"
    )


def whole_rig(sandbox, traffic):
    client = carla.Client("127.0.0.1", sandbox.carla_port)
    world = client.get_world()
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=STEP_S))
    library, places = world.get_blueprint_library(), world.get_map().get_spawn_points()
    cars = [world.spawn_actor(library.find("vehicle.tesla.model3"), at) for at in places[::3][: traffic + 1]]
    sensors = []
    for kind, x, z, pitch, attributes in RIG:
        blueprint = library.find(f"sensor.{kind}")
        for name, value in attributes.items():
            blueprint.set_attribute(name, str(value))
        mount = carla.Transform(carla.Location(x, 0, z), carla.Rotation(pitch=pitch))
        sensors.append(world.spawn_actor(blueprint, mount, cars[0]))
        sensors[-1].listen(lambda _: None)
    for car in cars:
        car.apply_control(carla.VehicleControl(throttle=0.2))

    airsim = socket.create_connection(("127.0.0.1", sandbox.airsim_port))
    replies = msgpack.Unpacker(airsim.makefile("rb", buffering=0), read_size=1 << 22)
    scene = {"camera_name": "front_center", "image_type": 0, "pixels_as_float": False, "compress": False}
    requests = ([0, 1, "simGetImages", [[scene], "", False]], [0, 2, "ping", []])
    process = psutil.Process(sandbox.pid)
    before_s, start = sum(process.cpu_times()[:2]), time.monotonic()
    for tick in range(TICKS):
        time.sleep(max(0.0, start + tick * STEP_S - time.monotonic()))
        airsim.sendall(b"".join(map(msgpack.packb, requests)))
        next(replies)  # the ping: the request for the image is now waiting
        world.tick()
        assert next(replies)[3][0]["width"] == 1280
    cpu_ms = 1000 * (sum(process.cpu_times()[:2]) - before_s) / TICKS
    rate = TICKS / (time.monotonic() - start)
    print(
        f"default rig, drone camera, {traffic} other cars: {cpu_ms:.1f} CPU ms per tick, {rate:.1f} ticks/s"
    )
    return sensors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--map", help="an OpenDRIVE file for the run of the whole rig")
    parser.add_argument("--traffic", type=int, default=10, help="other cars (10)")
    arguments = parser.parse_args()
    compare(800, 600)
    compare(1280, 960)
    with Sandbox(map=arguments.map) as running:
        listening = whole_rig(running, arguments.traffic)
        print(end="", flush=True)
    os._exit(0)  # the carla module aborts if the interpreter ends during a callback
