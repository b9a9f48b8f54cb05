"""The Traffic Manager's own process. It aborts when its server goes away, and must not take the bridge along.

Each line of input is a `TrafficOrder` as JSON. Each is answered by an empty line, as is the start. The
process ends with its input.
"""

import json
import os
import socket
import sys
import time

import carla

from carla_air_ros.ground.client.traffic_order import TrafficOrder
from carla_air_ros.rpc import Connection


def serve(host: str, port: int, timeout_s: float) -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(
        os.open(os.devnull, os.O_WRONLY), 1
    )  # it prints a line per tick near a dead end; errors use stderr
    client = carla.Client(host, port, 1)
    client.set_timeout(timeout_s)
    world = client.get_world()
    with socket.create_server(("127.0.0.1", 0)) as probe:  # 8000 is often another client's
        own_port = probe.getsockname()[1]
    manager = client.get_trafficmanager(own_port)
    manager.set_synchronous_mode(True)
    manager.set_osm_mode(False)  # in that mode it destroys each car that nears a dead end
    # Python can step it only by ticking the world, which is not ours to do. Its RPC server can.
    stepper = Connection("127.0.0.1", own_port, timeout_s)
    answers.write(b"\n")
    for line in sys.stdin:
        order = TrafficOrder(*json.loads(line))
        deadline = time.monotonic() + timeout_s
        while world.get_snapshot().frame < order.tick_id and time.monotonic() < deadline:
            time.sleep(0.0005)
        if order.seed is not None:
            manager.set_random_device_seed(order.seed)
        for actor_ids, enabled in (([*order.release, *order.brake], False), (order.take, True)):
            for vehicle in world.get_actors(actor_ids) if actor_ids else ():
                vehicle.set_autopilot(enabled, own_port)
        for actor_id, speed_m_s in order.speeds_m_s:
            for vehicle in world.get_actors([actor_id]):
                if speed_m_s is None:
                    manager.vehicle_percentage_speed_difference(vehicle, 0.0)
                else:
                    manager.set_desired_speed(vehicle, 3.6 * speed_m_s)  # km/h
        controls = dict.fromkeys(order.release, carla.VehicleControl())
        controls |= dict.fromkeys(order.brake, carla.VehicleControl(brake=1.0))
        if controls:  # not by `apply_control`, which sends nothing that equals its own last control
            client.apply_batch_sync([carla.command.ApplyVehicleControl(*item) for item in controls.items()])
        if order.step:
            stepper.call("synchronous_tick")
        answers.write(b"\n")
    manager.shut_down()


if __name__ == "__main__":
    try:
        serve(*json.loads(sys.argv[1]))
    except (RuntimeError, OSError) as error:
        print(f"Traffic Manager: {error}", file=sys.stderr, flush=True)
    os._exit(0)  # the module's threads can abort an orderly exit
