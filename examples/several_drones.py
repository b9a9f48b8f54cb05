"""Add two drones, and fly all three into a triangle.

Run: scripts/env python examples/several_drones.py
"""

import math

from carla_air_ros import frames
from carla_air_ros.client import SandboxConfig, connect
from carla_air_ros.frames import Pose

# A step waits for the drones' physics, which a higher ClockSpeed makes faster.
config = SandboxConfig(rig="empty", airsim_settings={"SimMode": "Multirotor", "ClockSpeed": 20})

with connect(config) as sim:
    sim.pause()
    home = sim.drone(sensors=[]).pose.position
    for number in (1, 2):
        sim.spawn_drone(f"uav{number}", Pose(frames.add(home, (3.0 * number, 0.0, 0.0))), sensors=[])

    corners = [(0.0, 0.0, 6.0), (3.0, 5.0, 7.0), (6.0, 0.0, 8.0)]
    goals = {sim.drone(name): frames.add(home, c) for name, c in zip(sim.drone_names(), corners, strict=True)}
    for drone, goal in goals.items():
        drone.go_to(Pose(goal), wait=False)  # so that they fly at the same time
    sim.run_until(lambda: all(math.dist(drone.pose.position, goal) < 0.2 for drone, goal in goals.items()))

    for drone, goal in goals.items():
        print(f"{drone.name} is {math.dist(drone.pose.position, goal):.2f} m from its goal.")
