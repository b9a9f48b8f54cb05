"""Sends a planner's drone to goals behind obstacles, and judges the flight by the town's true boxes.

Start `ros2 launch carla_air_ros ego_planner.launch.py` first. It fails at a missed goal or a collision.
"""

import argparse
import csv
import math
import os
import sys
import time
from pathlib import Path

import numpy as np
from rclpy.qos import QoSProfile
from scipy.spatial.transform import Rotation

from carla_air_ros.client import LATCHED, connect, stamp_ns
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import pose_of, vector_of

ARRIVED_M, ARRIVED_M_S, LONGEST_S = 0.3, 0.3, 90.0
LEG_M, GOAL_CLEARANCE_M, APART_M, FARTHEST_M = (12.0, 20.0), 1.5, 6.0, 45.0
NEAR_M = 5.0  # a box that is farther away may count as infinitely far
HIGH_M = 3.0  # an overhang so far above the drone is harmless but for the ground clamp
BUILDING_CLEARANCE_M = 1.0  # EGO-Planner searches 5 m around an obstacle, which is less than a building
BODY_M = 0.43  # from the drone's centre to its corners
POSE = "geometry_msgs/msg/PoseStamped"
FLAT = ("Lanes", "Roads", "RoadLines", "Sidewalks")


class Boxes:
    """The town's upright boxes, and its parked vehicles."""

    def __init__(self, markers):
        markers = [marker for marker in markers if marker.ns not in FLAT]
        poses = [pose_of(marker.pose) for marker in markers]
        self.classes = np.array([marker.ns for marker in markers])
        self.centres = np.array([pose.position for pose in poses])
        self.axes = Rotation.from_quat([pose.orientation for pose in poses]).as_matrix()
        self.halves = np.array([vector_of(marker.scale) for marker in markers]) / 2

    def gaps_m(self, points, from_above=False):
        """Each box's distance from the nearest point. `from_above` extends each box down to the ground."""
        points, gaps_m = np.asarray(points), np.full(len(self.centres), np.inf)
        reach_m = np.linalg.norm(self.halves, axis=1, keepdims=True) + NEAR_M
        is_near = (self.centres > points.min(axis=0) - reach_m) & (
            self.centres < points.max(axis=0) + reach_m
        )
        near = np.flatnonzero(is_near[:, :2].all(axis=1))
        local = (points - self.centres[near, None]) @ self.axes[near]
        if from_above:
            local[..., 2] = np.maximum(local[..., 2], 0)
        gaps_m[near] = np.linalg.norm(np.maximum(np.abs(local) - self.halves[near, None], 0), axis=2).min(
            axis=1
        )
        return gaps_m

    def on_line(self, start, end, from_above=False):
        return self.gaps_m(np.linspace(start, end, math.ceil(math.dist(start, end) / 0.05)), from_above)


def blocking(boxes, start, end, behind):
    """How many boxes a straight line goes through, or how many high overhangs it goes under."""
    if behind == "obstacles":
        return int((boxes.on_line(start, end) == 0).sum())
    is_high = boxes.centres[:, 2] - boxes.halves[:, 2] > start[2] + HIGH_M
    return int((is_high & (boxes.on_line(start, end, from_above=True) == 0)).sum())


def course(boxes, start, count, seed, behind):
    """Random goals in free space. The straight line to each is blocked, but not by a building."""
    random, goals = np.random.default_rng(seed), [np.array(start)]
    for attempt in range(1, 10_000 * count):
        if attempt % 1000 == 0:  # the last goal may be a dead end
            del goals[max(len(goals) - 2, 1) :]
        angle, length_m = random.uniform(0, math.tau), random.uniform(*LEG_M)
        goal = goals[-1] + (length_m * math.cos(angle), length_m * math.sin(angle), 0)
        if math.dist(goal, start) > FARTHEST_M or boxes.gaps_m([goal], True).min() < GOAL_CLEARANCE_M:
            continue
        if min(math.dist(goal, other) for other in goals) < APART_M:
            continue
        gaps_m = boxes.on_line(goals[-1], goal)[boxes.classes == "Buildings"]
        if (gaps_m > BUILDING_CLEARANCE_M).all() and blocking(boxes, goals[-1], goal, behind):
            goals.append(goal)
            if len(goals) > count:
                return goals
    sys.exit("there are too few obstacles around the drone")


class Flight:
    """The drone's true track, as rows of wall time, simulation time, x, y, z, speed and the goal's number."""

    def __init__(self, sim, drone, prefix):
        self.sim, self.rows, self.collisions, self.number = sim, [], [], 0
        self._goal_topic, node = f"{prefix}/goal_pose", sim.node
        node.subscribe(f"airsim_node/{drone}/odometry", "nav_msgs/msg/Odometry", self._on_odometry, 100)
        node.subscribe(f"airsim_node/{drone}/collision", "geometry_msgs/msg/PointStamped", self._on_collision)
        self._state = node.follow(f"airsim_node/{drone}/flight_state", "std_msgs/msg/String", LATCHED)
        self.statuses = []
        history = QoSProfile(depth=100, durability=LATCHED.durability)
        node.subscribe(f"{prefix}/status", "std_msgs/msg/String", self._on_status, history)
        goals = node.publisher(self._goal_topic, POSE)
        node.wait(
            lambda: self.statuses and self.rows and goals.get_subscription_count(), "planner_adapter", 180
        )
        node.wait(lambda: self._state, "the flight state")
        self.is_landed = self._state[0].data == "landed"

    def _on_odometry(self, odometry):
        speed_m_s = math.hypot(*vector_of(odometry.twist.twist.linear))
        position = vector_of(odometry.pose.pose.position)
        self.rows.append((time.time(), stamp_ns(odometry) / 1e9, *position, speed_m_s, self.number))

    def _on_status(self, message):
        self.statuses.append((self.number, message.data))

    def stops(self, number):
        """How often the adapter stopped the drone, where the planner would have gone on."""
        return sum(goal == number and text.startswith("The drone stops") for goal, text in self.statuses)

    def _on_collision(self, message):
        """The ground under a drone that has not yet taken off does not count."""
        first = next((row for row in self.rows if row[6]), None)
        if first and math.dist(vector_of(message.point), first[2:5]) > 2 * BODY_M:
            self.collisions.append(self.number)

    def fly_to(self, goal):
        self.number += 1
        self.sim.node.publish(self._goal_topic, POSE, {"pose": {"position": tuple(goal)}})

        def has_arrived():
            return (
                self.rows[-1][6] == self.number
                and math.dist(self.rows[-1][2:5], goal) < ARRIVED_M
                and self.rows[-1][5] < ARRIVED_M_S
            )

        self.sim.node.spin_until(lambda: has_arrived() or self.number in self.collisions, LONGEST_S)
        is_reached = has_arrived()
        return is_reached, np.array([row for row in self.rows if row[6] == self.number])


def plot(path, boxes, goals, rows):
    import matplotlib

    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 6.4), dpi=100, layout="constrained")
    goals, corners = np.array(goals), np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])
    for centre, turn, half in zip(boxes.centres, boxes.axes, boxes.halves, strict=True):
        is_overhang = centre[2] - half[2] > goals[0, 2]
        outline = (centre + (corners * half) @ turn.T)[:, :2].T
        axes.fill(*outline, color="#b5d9a8" if is_overhang else "#444444", lw=0.5, zorder=2 - is_overhang)
    axes.plot(*goals[:, :2].T, ":", color="#c03030", lw=1, label="straight lines")
    track = axes.scatter(rows[:, 2], rows[:, 3], c=rows[:, 4], s=4, cmap="plasma", zorder=3, label="flight")
    for number, goal in enumerate(goals):
        box = {"boxstyle": "circle,pad=0.15", "fc": "white"}
        axes.text(*goal[:2], number or "S", ha="center", va="center", bbox=box, zorder=4, fontsize=9)
    axes.fill([], [], color="#444444", label="obstacles")
    axes.fill([], [], color="#b5d9a8", label="overhangs")
    shown = np.vstack([rows[:, 2:4], goals[:, :2]])
    low, high = shown.min(axis=0) - 5, shown.max(axis=0) + 5
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect=1, xlabel="x (m)", ylabel="y (m)")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.colorbar(track, label="z (m)", shrink=0.7)
    figure.savefig(path)


def new_file(text):
    if Path(text).exists() or not Path(text).absolute().parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} exists already, or its folder does not")
    return text


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--goals", type=int, default=10, help="how many (10)")
    parser.add_argument("--seed", type=int, default=0, help="of the goals (0)")
    parser.add_argument("--behind", choices=("obstacles", "overhangs"), default="obstacles")
    parser.add_argument("--start", type=float, nargs=2, metavar=("X", "Y"), help="teleport there first")
    parser.add_argument("--height", type=float, default=1.5, help="as in the launch file (1.5)")
    parser.add_argument("--namespace", default="", help="the bridge's")
    parser.add_argument("--drone", default="SimpleFlight")
    parser.add_argument("--prefix", default="planner", help="of the adapter's topics")
    parser.add_argument("--track", type=new_file, metavar="FILE.csv", help="save the true track")
    parser.add_argument("--plot", type=new_file, metavar="FILE.png", help="draw the flight from above")
    options = parser.parse_args()
    if options.goals < 1:
        parser.error("--goals must be at least 1")
    return options


def town_of(sim):
    prefix = sim.world.require_sensor("sensor.pseudo.markers", "markers").prefix
    kind = "visualization_msgs/msg/MarkerArray"
    parts = [sim.node.follow(f"{prefix}/{name}", kind, LATCHED) for name in ("static", "parked")]
    sim.node.wait(lambda: all(parts), "the town's boxes", 120)
    return Boxes([marker for part in parts for marker in part[0].markers])


def main():
    options, good = parse(), 0
    with connect(namespace=options.namespace, node_name="drone_planner") as sim:
        boxes, flight = town_of(sim), Flight(sim, options.drone, options.prefix)
        start = np.add(flight.rows[-1][2:5], (0, 0, options.height * flight.is_landed))
        if options.start:
            start[:2] = options.start
            sim.drone(options.drone, sensors=()).teleport(Pose(tuple(start)))
            sim.node.wait(lambda: math.dist(flight.rows[-1][2:5], start) < ARRIVED_M, "the teleport")
        goals = course(boxes, start, options.goals, options.seed, options.behind)
        sim.node.spin_until(lambda: False, 1.0)  # old odometry has queued up meanwhile
        results = []
        for goal in goals[1:]:
            results.append(flight.fly_to(goal))
            print(f"goal {flight.number}: {'reached' if results[-1][0] else 'not reached'}", flush=True)
            if flight.collisions:  # the drone may be stuck
                break
    print("\n| goal | reached | line (m) | boxes in the way | flown (m) | time (s) | error (m) ", end="")
    print(f"| least gap (m) | least gap, with overhangs (m) | collisions | stops |\n{'|---' * 11}|")
    for number, (is_reached, rows) in enumerate(results, 1):
        track, goal, hits = rows[:, 2:5], goals[number], flight.collisions.count(number)
        in_the_way = blocking(boxes, goals[number - 1], goal, options.behind)
        gap_m, roofed_gap_m = (boxes.gaps_m(track, from_above).min() for from_above in (False, True))
        flown_m = np.linalg.norm(np.diff(track, axis=0), axis=1).sum()
        is_lifted = np.diff(track[:, 2]).max() > 1.0  # by the ground clamp, in one tick
        good += is_reached and not hits and not is_lifted and roofed_gap_m > 0
        print(
            f"| {number} | {'lifted' if is_lifted else 'yes' if is_reached else 'no'} "
            f"| {math.dist(goals[number - 1], goal):.1f} | {in_the_way} | {flown_m:.1f} "
            f"| {rows[-1, 1] - rows[0, 1]:.1f} | {math.dist(track[-1], goal):.2f} | {gap_m:.2f} "
            f"| {roofed_gap_m:.2f} | {hits} | {flight.stops(number)} |"
        )
    rows = np.concatenate([rows for _, rows in results])
    wall_s, simulated_s = rows[-1, :2] - rows[0, :2]
    print(f"\n{good} of {options.goals} goals, {len(flight.collisions)} collisions, in {simulated_s:.0f} s")
    print(f"real-time factor {simulated_s / wall_s:.3f}, load average {os.getloadavg()[0]:.1f}")
    if options.track:
        with open(options.track, "x", newline="") as file:
            names = ("wall_s", "time_s", "x_m", "y_m", "z_m", "speed_m_s", "goal")
            csv.writer(file).writerows([names, *rows.tolist()])
    if options.plot:
        plot(options.plot, boxes, goals, rows)
    return 0 if good == options.goals else 1


if __name__ == "__main__":
    sys.exit(main())
