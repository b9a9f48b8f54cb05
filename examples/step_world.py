"""Command, step and read: the loop of a controller or of a learning agent.

Run: scripts/env python examples/step_world.py
"""

import math

from carla_air_ros.client import connect

with connect(sandbox=True) as sim:  # leave out `sandbox` to use a bridge that is running
    car = sim.car(sensors=["rgb_front", "lidar"])  # without `sensors`, all of them run
    sim.pause()
    start = car.pose
    for _ in range(60):
        car.set_velocity(3.0, 0.1)  # m/s forward, and rad/s to the left
        sim.step()
        image, cloud = car.read("rgb_front"), car.read("lidar")

    print(f"The car drove {math.dist(start.position, car.pose.position):.1f} m.")
    print(f"The last image has the shape {image.shape}, and the last cloud has {len(cloud)} points.")
