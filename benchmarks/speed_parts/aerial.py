"""What a drone's image costs, and that slow images delay nothing else."""

import loads
import measure
from table import show


def read(image_type, topics, **changes):
    return loads.drones(1, image_type, topics=topics, bare_client="drone_image.py", **changes)


def image_ms(result, idle_ms=0.0):
    images_hz = next(rate for topic, rate in result.rates_hz.items() if "front_center" in topic)
    return (result.cpu_ms - idle_ms) * result.ticks_per_s / images_hz


def run(options):
    idle, colour, depth, *floors = measure.in_turn(
        options,
        (read(0, "/clock"), ""),
        (read(0, "/clock|.*Scene"), ""),
        (read(1, "/clock|.*DepthPlanar"), ""),
        *((read(0, ".*Scene"), way) for way in measure.WAYS),
    )
    floor_ms = min(map(image_ms, floors))
    show("a drone's image at 720p", "CPU ms per image", "ratio to the floor", heading=True)
    costs = {
        "floor": floor_ms,
        "colour": image_ms(colour, idle.cpu_ms),
        "depth": image_ms(depth, idle.cpu_ms),
    }
    for name, cost_ms in costs.items():
        show(name, cost_ms, cost_ms / floor_ms)
    heads = ("images delayed by", "images Hz", "odometry Hz", "IMU Hz", "lowest share of commanded speed")
    show(*heads, heading=True)
    for delay_s in (0.5,) if options.brief else (0, 0.5):
        flags = ("--repeat-frames", "--image-delay", delay_s)
        load = read(0, loads.EVERYTHING, sandbox_options=flags, commander="drone")
        result = measure.run(load, options.seconds)
        topics = ("front_center/Scene", "odometry", "imu/imu")
        rates = (result.rates_hz[f"/airsim_node/SimpleFlight/{topic}"] for topic in topics)
        show(f"{delay_s} s", *rates, result.commands)
