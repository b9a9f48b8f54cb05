"""Loads a map, and prints its name and the number of drone actors. `load_world` can crash its process."""

import os
import sys

import carla

client = carla.Client("127.0.0.1", int(sys.argv[1]))
client.set_timeout(60)
world = client.load_world(sys.argv[2])
world.wait_for_tick()
print(world.get_map().name, len(world.get_actors().filter("airsim.drone")), flush=True)
os._exit(0)
