"""Drives or flies a route for OpenVINS, and fails unless its estimate stays within 2% of the distance.

Start the bridge with an OpenVINS preset, and then OpenVINS, as docs/estimators.md shows. Then run

`scripts/env python benchmarks/openvins.py drone`
"""

import argparse
import math
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rclpy.serialization import deserialize_message
from scipy.spatial.transform import Rotation, Slerp

from carla_air_ros import frames
from carla_air_ros.client import Waypoint, connect, motion_of, required_type, stamp_ns
from carla_air_ros.frames import Pose
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import SPACING_M, Route, RouteProgress

MOST_ERROR, LEAST_DISTANCE_M = 0.02, 200.0
SPEED_M_S, ACCELERATION_M_S2, LEAST_TURNS_RAD = 6.0, 1.5, 2.5
CLEAR_HEIGHT_M, HEIGHT_M = 24.0, 13.0  # above the sandbox's buildings, and above its trees
ESTIMATE, ODOMETRY = "geometry_msgs/msg/PoseWithCovarianceStamped", "nav_msgs/msg/Odometry"


class Track(NamedTuple):
    """The poses of the IMU over time."""

    times_s: np.ndarray
    positions: np.ndarray
    rotations: Rotation


class Run:
    """The true and the estimated poses of a run. Waiting here costs less CPU than the client's `run_for`."""

    def __init__(self, sim, vehicle, topic):
        self.sim, self.estimates, self.truths = sim, [], []
        self._estimates = sim.node.queue(topic, ESTIMATE, 1000)
        self._truths = sim.node.queue(vehicle.sensor("odometry").topic, ODOMETRY, 1000)

    @property
    def pose(self):
        return motion_of(deserialize_message(self.truths[-1], required_type(ODOMETRY))).pose

    def wait(self, seconds):
        end_ns = self.sim.time_ns + seconds * 1e9

        def is_over():
            self.estimates += self._estimates.take()
            self.truths += self._truths.take()
            return self.sim.time_ns >= end_ns

        self.sim.node.wait(is_over, "the simulation's time to pass", 60 + 60 * seconds, period_s=0.02)


def track_of(serialized, type_name, mount):
    messages = [deserialize_message(raw, required_type(type_name)) for raw in serialized]
    if len(messages) < 2:
        sys.exit("OpenVINS has published no poses. Is it running, and has it initialized?")
    poses = [message.pose.pose for message in messages]
    rotations = Rotation.from_quat([[getattr(pose.orientation, axis) for axis in "xyzw"] for pose in poses])
    positions = np.array([[getattr(pose.position, axis) for axis in "xyz"] for pose in poses])
    return Track(
        np.array([stamp_ns(message) / 1e9 for message in messages]),
        positions + rotations.apply(mount.position),
        rotations * Rotation.from_quat(mount.orientation),
    )


def aligned(estimate, truth):
    """The estimated and the true positions, after the first estimate is given the true place and heading.

    An IMU and cameras cannot observe these four numbers. Nothing else is fitted: no tilt and no scale.
    """
    known = (estimate.times_s >= truth.times_s[0]) & (estimate.times_s <= truth.times_s[-1])
    times_s, positions = estimate.times_s[known], estimate.positions[known]
    true = np.stack([np.interp(times_s, truth.times_s, axis) for axis in truth.positions.T], axis=1)
    turn = Slerp(truth.times_s, truth.rotations)(times_s[0]) * estimate.rotations[known][0].inv()
    heading = Rotation.from_euler("z", turn.as_euler("ZYX")[0])
    return heading.apply(positions - positions[0]) + true[0], true


def route_with_turns(sim, pose, length_m, seed):
    network, rng = LaneNetwork(*sim.opendrive()), np.random.default_rng(seed)
    start = network.nearest(pose.position, frames.yaw_of(pose.orientation))
    routes = [Route(network, network.random_walk(start, length_m, rng)) for _ in range(20)]
    return next((r for r in routes if np.abs(np.diff(r.yaws_rad)).sum() > LEAST_TURNS_RAD), routes[0])


def drive(run, car, route):
    progress, start_ns = RouteProgress(route), run.sim.time_ns
    limits_m_s = route.speed_limits_m_s(SPEED_M_S, ACCELERATION_M_S2, ACCELERATION_M_S2)
    while progress.left_m > 7 and not progress.is_lost:
        pose = run.pose
        progress.update(np.array(pose.position), frames.yaw_of(pose.orientation))
        speed_m_s = min(limits_m_s[progress.index], ACCELERATION_M_S2 * (run.sim.time_ns - start_ns) / 1e9)
        car.set_velocity(*progress.velocity_command(pose, speed_m_s))
        run.wait(0.05)


def raised(pose, height_m):
    return Pose(frames.add(pose.position, (0, 0, height_m)), pose.orientation)


def fly(run, drone, route):
    """Climb over the buildings to the road, and follow the road between the buildings."""
    first = route.pose_at(0)
    for below, height_m in ((run.pose, CLEAR_HEIGHT_M), (first, CLEAR_HEIGHT_M), (first, HEIGHT_M)):
        drone.go_to(goal := raised(below, height_m), wait=False)
        while math.dist(run.pose.position, goal.position) > 1:
            run.wait(0.1)
    speeds_m_s = route.speed_limits_m_s(SPEED_M_S, ACCELERATION_M_S2, ACCELERATION_M_S2)
    speeds_m_s = np.minimum(
        speeds_m_s, np.sqrt(2 * ACCELERATION_M_S2 * SPACING_M * np.arange(len(speeds_m_s)))
    )
    times_s = np.cumsum(2 * SPACING_M / (speeds_m_s[1:] + speeds_m_s[:-1]))
    poses = (raised(route.pose_at(index), HEIGHT_M) for index in range(1, len(route.points)))
    drone.follow([Waypoint(float(time_s), pose) for time_s, pose in zip(times_s, poses, strict=True)])
    run.wait(float(times_s[-1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vehicle", choices=("car", "drone"))
    parser.add_argument("--topic", default="poseimu", help="OpenVINS's poses (poseimu)")
    parser.add_argument("--length", type=float, default=220.0, help="of the route, in metres (220)")
    parser.add_argument("--seed", type=int, default=0, help="of the route's turns (0)")
    parser.add_argument("--save", type=Path, help="a new .npz file for the estimated and true positions")
    options = parser.parse_args()
    if options.save and options.save.exists():
        parser.error(f"{options.save} exists")
    with connect() as sim:
        is_car = options.vehicle == "car"
        vehicle = sim.car(sensors=()) if is_car else sim.drone(sensors=())
        mount = sim.transform(vehicle.frame, vehicle.read("imu").header.frame_id)
        vehicle.sensor("imu").disable()
        route = route_with_turns(sim, vehicle.pose, options.length, options.seed)
        run = Run(sim, vehicle, options.topic)
        run.wait(2.0)
        (drive if is_car else fly)(run, vehicle, route)
    estimate, truth = track_of(run.estimates, ESTIMATE, Pose()), track_of(run.truths, ODOMETRY, mount)
    estimated, true = aligned(estimate, truth)
    if options.save:
        np.savez(options.save, estimated=estimated, true=true)
    distance_m = np.linalg.norm(np.diff(true, axis=0), axis=1).sum()
    errors_m = np.linalg.norm(estimated - true, axis=1)
    figures = {"final error": errors_m[-1], "RMSE": np.sqrt(np.mean(errors_m**2)), "worst": errors_m.max()}
    print(f"{distance_m:.0f} m, {len(true)} poses")
    for name, error_m in figures.items():
        print(f"{name}: {error_m:.2f} m ({error_m / distance_m:.2%})")
    return 0 if distance_m >= LEAST_DISTANCE_M and errors_m.max() <= MOST_ERROR * distance_m else 1


if __name__ == "__main__":
    sys.exit(main())
