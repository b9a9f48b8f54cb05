"""Both nodes with the default rig and the default drone, while everything is read."""

import loads
import measure
from table import show

NODES = {"together": "bridge", "apart": "carla_node airsim_node"}
FRAMES = {"repeated": ("--repeat-frames",), "rendered": ()}
ODOMETRIES = ("ego_vehicle/odometry", "SimpleFlight/odometry")
DRONE_TOPICS = ("/airsim_node/SimpleFlight/front_center/Scene", "/airsim_node/SimpleFlight/imu/imu")


def run(options):
    heads = ("nodes", "frames", "ticks/s", "CPU ms per tick: bridge", "sandbox", "reader")
    delays = ("car's odometry ms, median", "99th", "drone's odometry ms, median", "99th")
    show(*heads, *delays, "drone images Hz", "IMU Hz", "peak MB", heading=True)
    cases = [(nodes, frames) for nodes in NODES for frames in FRAMES]
    for nodes, frames in cases[: 1 if options.brief else None]:
        load = loads.default_rig(verb=NODES[nodes], sandbox_options=FRAMES[frames])
        # One long run, since a 99th percentile needs hundreds of ticks.
        result = measure.run(load, 2 * options.rounds * options.seconds)
        costs = result.cpu_ms, result.sandbox_cpu_ms, result.reader_cpu_ms
        delays = (result.delay_ms(percentile, topic) for topic in ODOMETRIES for percentile in (50, 99))
        rates = (result.rates_hz[topic] for topic in DRONE_TOPICS)
        show(nodes, frames, result.ticks_per_s, *costs, *delays, *rates, round(result.peak_mb))
    result = measure.run(loads.default_rig(verb="bridge", commander="car"), options.rounds * options.seconds)
    print(f"\nCommands that acted on the next tick: {result.commands:.1%}.")
