"""Script a cut-in, a crossing walker, a gust and a loss of GPS, and print what happened.

Run: scripts/env python examples/scripted_episode.py
"""

import math

from carla_air_ros.client import SandboxConfig, connect
from carla_air_ros.frames import Pose

LANE_Y, LEFT_Y = -6.75, -3.25  # the two lanes of a street in the sandbox's town
STATION = (0.0, -5.0, 30.0)
config = SandboxConfig(rig="empty", airsim_settings={"SimMode": "Multirotor", "ClockSpeed": 3})

with connect(config) as sim:
    sim.pause()
    sim.reset(seed=1)
    car = sim.spawn_car("vehicle.tesla.model3", "ego", Pose((-25.0, LANE_Y, 0.3)))
    other = sim.spawn("vehicle.audi.tt", "other", Pose((-30.0, LEFT_Y, 0.3)), role_name="background")
    walker = sim.spawn("walker.pedestrian.0001", "ann", Pose((22.0, -10.0, 1.2)), role_name="background")
    drone = sim.drone(sensors=["gps"])
    drone.teleport(Pose(STATION))
    gps = drone.sensor("gps")
    sim.run_for(1.5)  # the bodies settle, and the GPS starts

    start_ns, log = sim.time_ns, []
    other.follow_route([(-5, LEFT_Y), (5, LANE_Y), (36, LANE_Y)], speed_m_s=9.0)
    sim.set_wind(0, 15, start_s=2.0, duration_s=2.0)
    gps.add_dropout(start_s=5.0, duration_s=3.0)
    for step in range(130):
        if step == 80:
            walker.follow_route([(22, 0)], speed_m_s=1.4)
        at = {body.name: body.pose.position for body in (car, other, walker, drone)}
        in_lane = {n: x - at["ego"][0] for n, (x, y, z) in at.items() if abs(y - LANE_Y) < 2 and z < 3}
        car.set_velocity(0.0 if 0 < in_lane.get("ann", 0) < 12 else 5.0)
        gps.read()
        time_s, age_s = (sim.time_ns - start_ns) / 1e9, (sim.time_ns - gps.stamp_ns) / 1e9
        log.append({"time_s": time_s, "at": at, "in_lane": in_lane, "fix_age_s": age_s})
        sim.step(2)

cut_in = next(row for row in log if "other" in row["in_lane"])
print(f"At {cut_in['time_s']:.1f} s, a car cut in {cut_in['in_lane']['other']:.1f} m ahead.")
gaps_m = [row["in_lane"]["ann"] for row in log if "ann" in row["in_lane"]]
print(f"A walker crossed the lane, and the car stopped {min(gaps_m):.1f} m short, from centre to centre.")
drift_m = max(math.dist(row["at"][drone.name], STATION) for row in log)
print(f"A gust pushed the drone {drift_m:.2f} m off its station.")
print(f"The drone's newest GPS fix was up to {max(row['fix_age_s'] for row in log):.1f} s old.")
