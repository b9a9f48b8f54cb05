"""Runs one seed's episode ten times, with other things in between, and fails unless the episodes are alike.

`scripts/isolated scripts/env python benchmarks/repeatability.py`
"""

import argparse
import math
import random
import sys
from typing import NamedTuple

import numpy as np
from table import show

from carla_air_ros.client import SandboxConfig, connect, weather_presets

MOST_GROUND_M, MOST_DRONE_M, LEAST_OTHER_SEED_M = 0.05, 0.10, 1.0
SEED, OTHER_SEED = 7, 8
LIGHTS = "traffic_lights/status"
RIG = {
    "objects": [
        {"type": "sensor.pseudo.objects", "id": "objects"},
        {"type": "sensor.pseudo.traffic_lights", "id": "traffic_lights"},
        {"type": "vehicle.tesla.model3", "id": "ego_vehicle"},
    ]
}


class Episode(NamedTuple):
    """What was seen, with one row for each tick."""

    ground_m: np.ndarray
    is_walker: np.ndarray
    drone_m: np.ndarray
    lights: np.ndarray
    weather: dict


def run_episode(sim, seed, ticks):
    """The car is on autopilot, and the drone flies a climbing, turning figure by velocity commands."""
    car, drone, ground, flight, lights = sim.car(), sim.drone(), [], [], []
    sim.reset(seed)
    car.set_autopilot(True)
    for tick in range(ticks):
        t = tick * sim.step_s
        drone.set_velocity(3.0 * math.cos(0.4 * t), 2.0 * math.sin(0.7 * t), 0.5 + math.sin(t), 0.3)
        sim.step()
        ground.append((objects := sim.objects()).positions)
        flight.append(drone.pose.position)
        lights.append([light.state for light in sim.world.read(LIGHTS).traffic_lights])
    return Episode(np.array(ground), objects.is_walker, np.array(flight), np.array(lights), sim.weather)


def disturb(sim, rng):
    """Leave the world in a state that no earlier episode has ended in."""
    car, drone = sim.car(), sim.drone()
    sim.reset(rng.randrange(1000, 2**31))
    sim.set_weather(rng.choice(weather_presets()))
    sim.set_traffic_lights(
        rng.choice(["red", "green"]), rng.sample(lights := sim.traffic_lights(), len(lights) // 2)
    )
    traffic = sim.entity_names("^(traffic|walker)_")
    for name in rng.sample(traffic, len(traffic) // 4):
        sim.entity(name).follow_route([(rng.uniform(-100, 100), rng.uniform(-100, 100))], rng.uniform(1, 9))
    for name in rng.sample(traffic, len(traffic) // 4):
        sim.entity(name).set_speed(rng.uniform(0.0, 5.0))
    car.set_pedals(throttle=rng.uniform(0.3, 1.0), steer=rng.uniform(-1.0, 1.0))
    velocity = rng.uniform(-8, 8), rng.uniform(-8, 8), rng.uniform(-2, 4), rng.uniform(-1, 1)
    for _ in range(rng.randrange(15, 60)):
        drone.set_velocity(*velocity)
        sim.step()


def compare(episode, first):
    """The greatest distances of a car, a walker and the drone, and how many ticks had other lights."""
    ground_m = np.linalg.norm(episode.ground_m - first.ground_m, axis=-1)
    return (
        float(ground_m[:, ~first.is_walker].max()),
        float(ground_m[:, first.is_walker].max(initial=0.0)),
        float(np.linalg.norm(episode.drone_m - first.drone_m, axis=-1).max()),
        int((episode.lights != first.lights).any(axis=1).sum()),
    )


def report(label, episode, first):
    *distances_m, light_ticks = row = compare(episode, first)
    weather = "same" if episode.weather == first.weather else "other"
    show(label, *(f"{distance_m:.4f}" for distance_m in distances_m), light_ticks, weather)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resets", type=int, default=10, help="how many episodes of the one seed (10)")
    parser.add_argument("--seconds", type=float, default=30.0, help="of simulated time, for each (30)")
    parser.add_argument("--cars", type=int, default=30, help="besides the ego vehicle (30)")
    parser.add_argument("--walkers", type=int, default=10, help="(10)")
    parser.add_argument("--clock-speed", type=float, default=10.0, help="AirSim's ClockSpeed (10)")
    parser.add_argument("--map", help="an OpenDRIVE file (the sandbox's town)")
    options = parser.parse_args()
    config = SandboxConfig(
        map=options.map,
        rig=RIG,
        airsim_settings={"SimMode": "Multirotor", "ClockSpeed": options.clock_speed},
        parameters={"traffic_vehicles": options.cars, "traffic_walkers": options.walkers},
    )
    with connect(sandbox=config) as sim:
        sim.car(sensors=()), sim.drone(sensors=())
        sim.hold()
        sim.objects(), sim.world.read(LIGHTS)  # the first read of a sensor makes a tick
        rng, ticks = random.Random(1), round(options.seconds / sim.step_s)
        first = run_episode(sim, SEED, ticks)
        walkers = int(first.is_walker.sum())
        travelled_m = np.linalg.norm(np.diff(first.ground_m, axis=0), axis=-1).sum(axis=0)
        flown_m = np.linalg.norm(np.diff(first.drone_m, axis=0), axis=-1).sum()
        print(
            f"{len(first.is_walker) - walkers} cars and {walkers} walkers cover {travelled_m.sum():.0f} m, "
            f"the drone flies {flown_m:.0f} m, and {first.lights.shape[1]} lights change "
            f"{np.count_nonzero(np.diff(first.lights, axis=0))} times in {ticks} ticks."
        )
        columns = "cars (m)", "walkers (m)", "drone (m)", "ticks with other lights", "weather"
        show("against episode 1", *columns, heading=True)
        is_alike = True
        for number in range(2, options.resets + 1):
            disturb(sim, rng)
            episode = run_episode(sim, SEED, ticks)
            cars_m, walkers_m, drone_m, light_ticks = report(f"episode {number}", episode, first)
            is_alike &= max(cars_m, walkers_m) <= MOST_GROUND_M and drone_m <= MOST_DRONE_M
            is_alike &= not light_ticks and episode.weather == first.weather
        cars_m, walkers_m, _, _ = report("another seed", run_episode(sim, OTHER_SEED, ticks), first)
    differs = max(cars_m, walkers_m) > LEAST_OTHER_SEED_M
    print(f"\nOne seed repeats: {is_alike}. Another seed differs: {differs}.")
    return 0 if is_alike and differs else 1


if __name__ == "__main__":
    sys.exit(main())
