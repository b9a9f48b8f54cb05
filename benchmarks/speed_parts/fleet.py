"""The CPU time of a fleet of flying drones without cameras, beside the floor."""

import contextlib

import loads
import measure
from table import show

DRONES, BRIEF_DRONES, TARGET = 25, 2, 3
LEAST_WAY_M, LEAST_SPEED_M_S = 0.5, 1.0
ODOMETRY = "/(clock|tf|airsim_node/.*/odometry)"
SENSORS = "/(clock|tf|airsim_node/.*/(odom.*|.*gps|environment|barometer|magnetometer))"
ROWS = ("velocities, odometry read", "velocities, sensors read too", "one goal each, odometry read")


def fleet(count):
    """Drones on open ground, so far apart that their circles never meet."""
    load = loads.drones(count, bare_client="fleet.py")
    for number, vehicle in enumerate(load.settings["Vehicles"].values()):
        vehicle.update(X=300 + 20 * (number % 5), Y=20 * (number // 5))
    return load


def fly(count, way, options):
    """The run of median cost for each row. The bare client flies its last row as its first."""
    with measure.running(fleet(count), floor=way) as (world, pids, sandbox), contextlib.ExitStack() as undo:

        def watch(topics, rounds):
            runs = [measure.watch(world, pids, topics, options.seconds, sandbox) for _ in range(rounds)]
            return sorted(runs, key=lambda result: result.cpu_ms)[len(runs) // 2]

        pilot = measure.start_client(undo, "fleet_pilot.py", count)
        results = [watch(ODOMETRY, options.rounds)]
        if not options.brief:
            results.append(watch(SENSORS, 1))
            print("goals", file=pilot.stdin, flush=True)
            results.append(results[0] if way else watch(ODOMETRY, options.rounds))
        way_m, speed_m_s = measure.client_result(pilot)
    if way_m < LEAST_WAY_M or speed_m_s < LEAST_SPEED_M_S:
        raise SystemExit(f"not all drones fly: the least way is {way_m:.1f} m, at {speed_m_s:.1f} m/s")
    return results


def run(options):
    count = BRIEF_DRONES if options.brief else DRONES
    ways = measure.WAYS[: 1 if options.brief else None]
    heads = (
        "CPU ms per tick",
        "the floor's",
        "ratio to the floor",
        "target",
        "ticks/s",
        "the floor's",
        "lost",
    )
    show(f"{count} flying drones", *heads, "sandbox's CPU ms", "delay ms, median", "99th", heading=True)
    for name, own, *floors in zip(ROWS, *(fly(count, way, options) for way in ("", *ways)), strict=False):
        floor = min(floors, key=lambda result: result.cpu_ms)
        costs = own.cpu_ms, floor.cpu_ms, own.cpu_ms / floor.cpu_ms, str(TARGET)
        delays = (own.delay_ms(percentile, "odometry") for percentile in (50, 99))
        show(name, *costs, own.ticks_per_s, floor.ticks_per_s, f"{own.lost:.1%}", own.sandbox_cpu_ms, *delays)
