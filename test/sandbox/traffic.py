"""Runs CARLA's Traffic Manager, which can abort its process: `traffic.py PORT [ID OF A CAR TO ADOPT]`."""

import json
import os
import socket
import sys

import carla
from carla.command import FutureActor, SetAutopilot, SpawnActor


def adopt(car):
    start = car.get_location()
    manager.ignore_lights_percentage(car, 100)
    car.set_autopilot(True, manager.get_port())
    while car.get_location().distance(start) < 4:
        world.wait_for_tick()


def spawn(commands):
    responses = client.apply_batch_sync(commands, True)
    world.tick()
    return list(world.get_actors([response.actor_id for response in responses if not response.error]))


def off_lane_m(actor, lane_type):
    waypoint = roads.get_waypoint(actor.get_location(), lane_type=lane_type)
    return waypoint.transform.location.distance_2d(actor.get_location()), waypoint.lane_width / 2


def populate():
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    manager.set_synchronous_mode(True)
    manager.set_random_device_seed(1)
    world.set_pedestrians_seed(1)
    library = world.get_blueprint_library()
    car, walker = library.find("vehicle.tesla.model3"), library.find("walker.pedestrian.0002")
    autopilot = SetAutopilot(FutureActor, True, manager.get_port())
    cars = spawn([SpawnActor(car, place).then(autopilot) for place in roads.get_spawn_points()[::9][:8]])
    anywhere = world.get_random_location_from_navigation
    walkers = spawn([SpawnActor(walker, carla.Transform(anywhere())) for _ in range(4)])
    for brain in spawn([SpawnActor(library.find("controller.ai.walker"), ORIGIN, w.id) for w in walkers]):
        brain.start()
        brain.go_to_location(anywhere())
        brain.set_max_speed(1.4)
    crashes = []
    sensors = [world.spawn_actor(library.find("sensor.other.collision"), ORIGIN, car) for car in cars]
    for sensor in sensors:
        sensor.listen(crashes.append)

    actors, off_lane, off_pavement, waits = cars + walkers, 0.0, 0.0, 0
    metres = [0.0] * len(actors)
    for _ in range(80):
        before = [actor.get_location() for actor in actors]
        for _ in range(8):
            world.tick()
        for number, actor in enumerate(actors):
            metres[number] += actor.get_location().distance(before[number])
        for car in cars:
            off_lane = max(off_lane, off_lane_m(car, carla.LaneType.Driving)[0])
            waits += str(car.get_traffic_light_state()) == "Red" and car.get_velocity().length() < 0.01
        for walker in walkers:
            apart, half_width = off_lane_m(walker, carla.LaneType.Sidewalk)
            off_pavement = max(off_pavement, apart - half_width)
    report = {"driven_m": metres[: len(cars)], "off_lane_m": off_lane, "waits_at_red": waits}
    report |= {"crashes": len(crashes), "walked_m": metres[len(cars) :], "off_pavement_m": off_pavement}
    return report, sensors


ORIGIN = carla.Transform()
client = carla.Client("127.0.0.1", int(sys.argv[1]))
client.set_timeout(60)
world = client.get_world()
roads = world.get_map()
with socket.create_server(("127.0.0.1", 0)) as probe:
    free_port = probe.getsockname()[1]
manager = client.get_trafficmanager(free_port)
result, listening = (adopt(world.get_actor(int(sys.argv[2]))), []) if sys.argv[2:] else populate()
print("\n" + json.dumps(result), flush=True)
os._exit(0)
