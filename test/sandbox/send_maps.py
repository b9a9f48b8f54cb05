"""Sends a valid map and then an invalid one. The carla module may abort after a load, so this is a script."""

import json
import os
import sys

import carla


def fingerprint():
    world = client.get_world()
    world.tick()
    actors = sorted(actor.id for actor in world.get_actors())
    return world.id, actors, str(world.get_settings()), world.get_map().to_opendrive()


port, valid, invalid = sys.argv[1:]
client = carla.Client("127.0.0.1", int(port))
client.set_timeout(100.0)
world = client.generate_opendrive_world(valid)
world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
world.spawn_actor(
    world.get_blueprint_library().find("vehicle.audi.tt"), world.get_map().get_spawn_points()[0]
)
answers = {"before": fingerprint()}
try:
    client.generate_opendrive_world(invalid)
except RuntimeError as error:
    answers["error"] = str(error)
answers["after"] = fingerprint()
answers["reloaded"] = client.reload_world().get_map().to_opendrive()
print(json.dumps(answers), flush=True)
os._exit(0)
