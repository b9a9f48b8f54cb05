"""The bare client for a rig: it ticks, and publishes each sensor's buffer once, unconverted.

It publishes no clock, TF, odometry or objects, so the bridge pays for all of those on top.
"""

import queue
import time

import carla
from publishing import publish, run
from sensor_msgs.msg import Image

from carla_air_ros.ground.client import convert
from carla_air_ros.rig import objects

EVENTS = ("dvs", "collision", "lane_invasion")


def main(node, carla_port, airsim_port, rig, ticks_per_s):
    client = carla.Client("127.0.0.1", int(carla_port))
    client.set_timeout(30.0)
    world, samples, periodic, actors = client.get_world(), queue.SimpleQueue(), 0, []
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    car = next(spec for spec in objects.load(rig).objects if spec.children)
    for spec in (car, *(child for child in car.children if "pseudo" not in child.type_id)):
        blueprint = world.get_blueprint_library().find(spec.type_id)
        for key, text in {"role_name": spec.name, **spec.attributes}.items():
            blueprint.set_attribute(key, text)
        place = convert.to_transform(spec.pose) if spec.pose else carla.Transform()
        actors.append(world.spawn_actor(blueprint, place, actors[0] if actors else None))
        if spec is not car:
            publisher = node.create_publisher(Image, f"/carla/{car.name}/{spec.name}", 10)
            is_periodic = not spec.type_id.endswith(EVENTS)
            actors[-1].listen(lambda data, p=publisher, counts=is_periodic: samples.put((p, counts, data)))
            periodic += is_periodic
    time.sleep(0.5)  # for the streams to open
    due = time.monotonic()
    while True:
        due = max(due + 1 / float(ticks_per_s), time.monotonic() - 0.25)
        time.sleep(max(0.0, due - time.monotonic()))
        client.apply_batch([], True)  # a tick; `world.tick()` would spin while the server works
        owed = periodic
        while owed:
            publisher, counts, data = samples.get()
            publish(publisher, data.timestamp, getattr(data, "raw_data", bytes(28)))
            owed -= counts


if __name__ == "__main__":
    run(main)
