"""Sends Nav2 to goals 100 m or more away, parks a car on each first plan, and scores the drives.

Start nav2.launch.py first. The scores come from the simulator's true poses and from a collision sensor.
"""

import argparse
import csv
import math
import random
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import carla
import numpy as np
from action_msgs.msg import GoalStatus

from carla_air_ros import frames
from carla_air_ros.client import LATCHED, connect
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import pose_of

CAR, MODEL, HALF_SIZE_M, REAR_AXLE_M = "ego_vehicle", "vehicle.tesla.model3", np.array([2.395, 1.08]), -1.5
LEAST_DISTANCE_M, ARRIVAL_M, TIMEOUT_S = 100.0, 1.0, 300.0
UNSEEN_M, CLEAR_OF_GOAL_M = 40.0, 25.0  # along the plan, before and after the parked car
ENDS = {GoalStatus.STATUS_SUCCEEDED: "succeeded", GoalStatus.STATUS_ABORTED: "aborted"}
ENDS[GoalStatus.STATUS_CANCELED] = "canceled"
_SIDE = np.linspace(-1, 1, 49)
OUTLINE = HALF_SIZE_M * [point for s in _SIDE for point in ((s, -1), (s, 1), (-1, s), (1, s))]


def planar(pose):
    return np.array([*pose.position[:2], frames.yaw_of(pose.orientation)])


def placed(place, points):
    """Points of a body in `map`, given the body's x, y and yaw."""
    cos, sin = math.cos(place[2]), math.sin(place[2])
    return np.asarray(points) @ [[cos, sin], [-sin, cos]] + place[:2]


def gap_m(place, other):
    """The distance between the boxes of two cars, or 0 if they overlap."""
    inside = placed((0, 0, -other[2]), placed(place, OUTLINE) - other[:2])
    return np.linalg.norm(np.maximum(np.abs(inside) - HALF_SIZE_M, 0), axis=1).min()


def lane_near(town, xy):
    return town.get_waypoint(carla.Location(float(xy[0]), -float(xy[1]), 0))


def lane_pose(waypoint, up_m=0.0):
    at, yaw_deg = waypoint.transform.location, waypoint.transform.rotation.yaw
    return Pose((at.x, -at.y, at.z + up_m), frames.quaternion_from_rpy(0, 0, -math.radians(yaw_deg)))


def off_lanes_m(town, xy):
    lane = lane_near(town, xy)
    return max(0.0, math.dist(xy, lane_pose(lane).position[:2]) - lane.lane_width / 2)


def choose_goal(town, start_xy, choice):
    """The first place outside a junction that is far enough, on a random way along the lanes."""
    lane = lane_near(town, start_xy)
    while lane.is_junction or math.dist(lane_pose(lane).position[:2], start_xy) < LEAST_DISTANCE_M + 3:
        lane = choice(sorted(lane.next(2.0), key=lambda each: (each.road_id, each.lane_id)))
    return lane_pose(lane)


def choose_parking(town, plan):
    """The middle of a lane that is nearest to the plan, outside junctions if the plan has such a part."""
    along_m = np.cumsum([0, *np.linalg.norm(np.diff(plan[:, :2], axis=0), axis=1)])
    points = plan[(along_m > UNSEEN_M) & (along_m < along_m[-1] - CLEAR_OF_GOAL_M), :2]

    def unfitness(pair):
        xy, lane = pair
        is_near_junction = any(each.is_junction for each in (lane, *lane.next(6.0), *lane.previous(6.0)))
        return is_near_junction, math.dist(xy, lane_pose(lane).position[:2])

    return lane_pose(min(((xy, lane_near(town, xy)) for xy in points), key=unfitness)[1], up_m=0.3)


@dataclass
class Drive:
    """What happened on the way to one goal. A place is x, y and yaw in `map`."""

    goal: np.ndarray
    first_plan: np.ndarray  # the places of the rear axle
    parked: np.ndarray
    result: str
    collisions: int
    track: np.ndarray = field(repr=False)  # the time and the place of the car's centre, at each tick

    def __post_init__(self):
        places = self.track[:, 1:]
        self.distance_m = math.dist(places[0, :2], self.goal[:2])
        self.driven_m = np.linalg.norm(np.diff(places[:, :2], axis=0), axis=1).sum()
        self.error_m = math.dist(placed(places[-1], (REAR_AXLE_M, 0)), self.goal[:2])
        self.gap_m = min(gap_m(place, self.parked) for place in places)
        planned = (np.array([*placed(axle, (-REAR_AXLE_M, 0)), axle[2]]) for axle in self.first_plan)
        self.was_blocked = min(gap_m(place, self.parked) for place in planned) == 0
        is_unhurt = self.collisions == 0 and self.gap_m > 0
        self.is_reached = self.result == "succeeded" and self.error_m <= ARRIVAL_M and is_unhurt


class Driver:
    """Gives goals to Nav2 as rviz2 does, and follows the car."""

    def __init__(self, simulation):
        self._simulation, self._node = simulation, simulation.node
        self.town = carla.Map(*simulation.opendrive())
        simulation.car(CAR, sensors=()).require_sensor("sensor.other.collision", "collision")
        self._track, self._plans, self._collisions, self._statuses = [], [], [], {}
        subscribe, prefix = self._node.subscribe, f"carla/{CAR}"
        subscribe(f"{prefix}/odometry", "nav_msgs/msg/Odometry", self._on_odometry, 1000)
        subscribe(f"{prefix}/collision", "carla_msgs/msg/CarlaCollisionEvent", self._collisions.append, 1000)
        subscribe("plan", "nav_msgs/msg/Path", self._plans.append)
        subscribe(
            "navigate_to_pose/_action/status", "action_msgs/msg/GoalStatusArray", self._on_status, LATCHED
        )
        self._goals = self._node.publisher("goal_pose", "geometry_msgs/msg/PoseStamped")
        self._node.wait(lambda: self._track and self._goals.get_subscription_count(), "Nav2", TIMEOUT_S)
        # Nav2 drops a goal that comes before its last server is active.
        state = ("bt_navigator/get_state", "lifecycle_msgs/srv/GetState", None, TIMEOUT_S)
        while self._node.call(*state).current_state.label != "active":
            self._node.spin_until(lambda: False, 1.0)

    def _on_odometry(self, message):
        stamp = message.header.stamp
        self._track.append((stamp.sec + stamp.nanosec / 1e9, *planar(pose_of(message.pose.pose))))

    def _on_status(self, message):
        self._statuses |= {bytes(each.goal_info.goal_id.uuid): each.status for each in message.status_list}

    def drive(self, choice):
        del self._track[:-1], self._plans[:], self._collisions[:]
        goal, earlier = choose_goal(self.town, self._track[0][1:3], choice), set(self._statuses)
        header = {"frame_id": self._simulation.map_frame}
        self._node.publish("goal_pose", "geometry_msgs/msg/PoseStamped", {"header": header, "pose": goal})

        def result():
            return next((ENDS.get(code) for key, code in self._statuses.items() if key not in earlier), None)

        if not self._node.wait(lambda: self._plans or result(), "a plan", TIMEOUT_S) or not self._plans:
            sys.exit(f"Nav2 has found no path to {planar(goal).round(1)}")
        plan = np.array([planar(pose_of(each.pose)) for each in self._plans[0].poses])
        parked = self._simulation.spawn(MODEL, "parked", choose_parking(self.town, plan), role_name="parked")
        ended = self._node.wait(result, "the end of the drive", TIMEOUT_S)
        rest_s = self._track[-1][0] + 1.0
        self._node.wait(lambda: self._track[-1][0] > rest_s, "the car to stop")
        drive = Drive(
            planar(goal), plan, planar(parked.pose), ended, len(self._collisions), np.array(self._track)
        )
        parked.destroy()
        return drive


def row(number, drive, town):
    corners = HALF_SIZE_M * [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    off_m = max(off_lanes_m(town, xy) for place in drive.track[::4, 1:] for xy in placed(place, corners))
    return (
        f"| {number} | {drive.result} | {drive.distance_m:.0f} | {drive.driven_m:.0f} "
        f"| {np.ptp(drive.track[:, 0]):.0f} | {drive.error_m:.2f} | {'yes' if drive.was_blocked else 'no'} "
        f"| {drive.gap_m:.2f} | {off_m:.2f} | {drive.collisions} |"
    )


def write_track(path, drives):
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(
            ["goal", "time_s", "x_m", "y_m", "yaw_rad", "goal_x_m", "goal_y_m", "parked_x_m", "parked_y_m"]
        )
        for number, drive in enumerate(drives, 1):
            table.writerows(
                [number, *np.round([*at, *drive.goal[:2], *drive.parked[:2]], 3)] for at in drive.track
            )


def plot(path, drives, lanes):
    from matplotlib.figure import Figure

    info, figure = lanes.info, Figure(figsize=(11, 6.4), layout="constrained")
    west, south = info.origin.position.x, info.origin.position.y
    extent = (west, west + info.width * info.resolution, south, south + info.height * info.resolution)
    whole, near = figure.subplots(1, 2, width_ratios=(5, 3))
    closest = min(drives, key=lambda drive: drive.gap_m)
    for axes, shown in ((whole, drives), (near, [closest])):
        cells = np.reshape(lanes.data, (info.height, info.width))
        axes.imshow(cells, "Greys", vmin=0, vmax=400, origin="lower", extent=extent)
        axes.set(xlabel="x in map (m)", ylabel="y in map (m)")
        for drive in shown:
            axes.plot(*drive.track[:, 1:3].T, color="tab:blue", linewidth=1.2)
            axes.fill(*placed(drive.parked, HALF_SIZE_M * [(1, 1), (1, -1), (-1, -1), (-1, 1)]).T, "tab:red")
    for number, drive in enumerate(drives, 1):
        whole.text(*drive.goal[:2], number, ha="center", va="center", bbox={"boxstyle": "circle", "fc": "w"})
    whole.set_title("The track (blue), the goals and the parked cars (red)")
    near.plot(*closest.first_plan[:, :2].T, "k--", linewidth=1)
    for place in closest.track[::25, 1:]:
        outline = placed(place, HALF_SIZE_M * [(1, 1), (1, -1), (-1, -1), (-1, 1)])
        near.fill(*outline.T, fill=False, edgecolor="tab:blue")
    x, y, _ = closest.parked
    near.set(xlim=(x - 18, x + 18), ylim=(y - 22, y + 22), title="Closest pass; first plan dashed")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--goals", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="of the way from each goal to the next")
    parser.add_argument("--namespace", default="")
    parser.add_argument("--track", type=Path, metavar="FILE.csv", help="write the car's pose at each tick")
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    options = parser.parse_args()
    with connect(namespace=options.namespace, node_name="nav2_goals") as simulation:
        driver, drives, choice = Driver(simulation), [], random.Random(options.seed).choice
        print(
            "| goal | result | distance (m) | driven (m) | time (s) | error (m) | first plan blocked "
            f"| gap to the parked car (m) | off the lanes (m) | collisions |\n{'|---' * 10}|"
        )
        began_s = time.monotonic()
        for number in range(1, options.goals + 1):
            drives.append(driver.drive(choice))
            print(row(number, drives[-1], driver.town), flush=True)
            if options.track:
                write_track(options.track, drives)
        factor = (drives[-1].track[-1, 0] - drives[0].track[0, 0]) / (time.monotonic() - began_s)
        if options.plot:
            lanes = simulation.node.follow("carla/occupancy/lanes", "nav_msgs/msg/OccupancyGrid", LATCHED)
            plot(options.plot, drives, simulation.node.wait(lambda: lanes, "the lanes")[0])
    reached = sum(drive.is_reached for drive in drives)
    print(f"reached {reached} of {len(drives)} goals without a collision; real-time factor {factor:.2f}")
    return int(reached < len(drives))


if __name__ == "__main__":
    sys.exit(main())
