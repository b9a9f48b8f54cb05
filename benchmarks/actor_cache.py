"""What the `carla` module alone keeps of the endurance run's actors, with no bridge and no ROS.

`scripts/isolated scripts/env python benchmarks/actor_cache.py`
"""

import carla
import psutil

from carla_air_ros.sandbox import Sandbox

CYCLES = 1000
SENSORS = ("sensor.camera.rgb", "sensor.lidar.ray_cast", "sensor.other.imu")


def main():
    with Sandbox() as sandbox:
        client = carla.Client("127.0.0.1", sandbox.carla_port, 1)
        client.set_timeout(30.0)
        world = client.get_world()
        library, sizes = world.get_blueprint_library(), []
        place = carla.Transform(carla.Location(400.0, 0.0, 0.2))
        for _ in range(CYCLES):
            car = world.spawn_actor(library.find("vehicle.audi.tt"), place)
            sensors = [world.spawn_actor(library.find(kind), carla.Transform(), car) for kind in SENSORS]
            client.apply_batch_sync([carla.command.DestroyActor(actor.id) for actor in (*sensors, car)])
            sizes.append(psutil.Process().memory_info().rss)
    settled = sizes[CYCLES // 10 :]
    print(f"{(settled[-1] - settled[0]) / (len(settled) - 1) / 1e3:.1f} kB per cycle")


if __name__ == "__main__":
    main()
