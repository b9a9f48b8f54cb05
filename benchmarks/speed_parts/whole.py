"""Both nodes with the default rig and the default drone: their cost, and the odometry's latency."""

import loads
import measure
import numpy as np
from table import show

TOGETHER, APART = "bridge", "carla_node airsim_node"
STATES = "/(clock|tf|.*/odometry)"
CASES = {
    "together, everything read": loads.default_rig(verb=TOGETHER),
    "apart, everything read": loads.default_rig(verb=APART),
    "together, odometry read": loads.default_rig(verb=TOGETHER, topics=STATES),
    "apart, odometry read": loads.default_rig(verb=APART, topics=STATES),
    "together, everything read and rendered": loads.default_rig(verb=TOGETHER, sandbox_options=()),
}
ODOMETRIES = ("ego_vehicle/odometry", "SimpleFlight/odometry")
DRONE_TOPICS = ("/airsim_node/SimpleFlight/front_center/Scene", "/airsim_node/SimpleFlight/imu/imu")


def run(options):
    heads = ("nodes", "ticks/s", "CPU ms per tick: bridge", "sandbox", "reader")
    delays = ("car's odometry ms, median", "99th", "drone's, median", "99th", "a bare snapshot's, 99th")
    show(*heads, *delays, "drone images Hz", "IMU Hz", "peak MB", heading=True)
    seconds = options.rounds * options.seconds
    for name, load in list(CASES.items())[: 1 if options.brief else None]:
        result = measure.run(load, 2 * seconds)  # a 99th percentile needs hundreds of ticks
        costs = result.cpu_ms, result.sandbox_cpu_ms, result.reader_cpu_ms
        delays = [result.delay_ms(percentile, topic) for topic in ODOMETRIES for percentile in (50, 99)]
        delays.append(np.percentile(result.snapshot_delays_ms, 99))
        rates = (result.rates_hz.get(topic, "-") for topic in DRONE_TOPICS)
        show(name, result.ticks_per_s, *costs, *delays, *rates, round(result.peak_mb))
    result = measure.run(loads.default_rig(verb=TOGETHER, commander="car"), seconds)
    print(f"\nCommands that acted on the next tick: {result.commands:.1%}.")
