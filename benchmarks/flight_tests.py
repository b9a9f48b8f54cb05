"""The flights of `flight.py`. Each gives rows of a name, its figures, and whether they meet the target."""

import math
import time

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import stamp_ns
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import pose_of, stamp_of, vector_of
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.overhangs import overhangs_of

HIGH_M = 150.0  # over the road, and so over every house
TWIST = "geometry_msgs/msg/Twist"


class Flight:
    """The default drone of a bridge, its odometry so far, and a place on a road under open sky."""

    def __init__(self, simulation):
        self.simulation, self.node, self.drone = simulation, simulation.node, simulation.drone(sensors=())
        self.prefix, self.track = f"airsim_node/{self.drone.name}", []
        self.node.subscribe(f"{self.prefix}/odometry", "nav_msgs/msg/Odometry", self.track.append, 2000)
        self.command = simulation.command_publisher(f"{self.prefix}/cmd_vel", TWIST)
        points = np.array(
            [point.pose.position for point in LaneNetwork(*simulation.opendrive()).start_points]
        )
        points = points[overhangs_of(simulation).heights_m(points) == 0]
        car = simulation.car(sensors=()).pose.position
        self.road = max(points, key=lambda point: math.dist(point, car))
        self.node.wait(lambda: self.track, "the drone's odometry")

    @property
    def now_s(self):
        return stamp_ns(self.track[-1]) / 1e9

    def positions(self, first):
        return np.array([vector_of(message.pose.pose.position) for message in self.track[first:]])

    def fly(self, seconds, twist=None, rate_hz=20):
        """For a span of simulated time, sending a command by the wall clock."""
        end_s, due, deadline = self.now_s + seconds, time.monotonic(), time.monotonic() + 10 * seconds + 10
        while self.now_s < end_s and due < deadline:
            if twist:
                self.command(twist)
            due += 1 / rate_hz
            self.node.spin_until(lambda: False, max(due - time.monotonic(), 1e-4))

    def hover(self, height_m=HIGH_M):
        """Gives where, and the index of the first odometry to come."""
        start = self.road + (0, 0, height_m)
        self.drone.teleport(Pose(tuple(start)))
        self.fly(3.0)
        return start, len(self.track)

    def trigger(self, name):
        """The answer, and the height by then."""
        answer = self.node.call(f"{self.prefix}/{name}_trigger", "std_srvs/srv/Trigger", timeout_s=60)
        self.fly(0.05)
        return answer.success, self.track[-1].pose.pose.position.z


def takeoffs(flight, options):
    flight.hover(1.0)
    _, ground_m = flight.trigger("land")
    true_answers, errors_m = 0, []
    for _ in range(options.takeoffs):
        (rose, top_m), (landed, end_m) = flight.trigger("takeoff"), flight.trigger("land")
        errors_m.append(abs(top_m - ground_m - 3))
        true_answers += rose and errors_m[-1] < 0.2 and landed and abs(end_m - flight.road[2]) < 0.4
    figures = f"{true_answers} of {options.takeoffs} true; 3 m within {max(errors_m):.2f} m"
    yield "take-off and landing", figures, true_answers == options.takeoffs


def command_rates(flight, _):
    def odometry_hz(twist, rate_hz):
        first, began = flight.hover()[1], time.monotonic()
        flight.fly(6.0, twist, rate_hz)
        return (len(flight.track) - first) / (time.monotonic() - began)

    quiet_hz = odometry_hz(None, 200)
    shares = [odometry_hz({"linear": {"x": 1.0}}, rate_hz) / quiet_hz for rate_hz in (20, 50, 200)]
    figures = f"odometry keeps {', '.join(f'{share:.0%}' for share in shares)} of {quiet_hz:.1f} Hz"
    yield "cmd_vel at 20, 50 and 200 Hz", figures, min(shares) >= 0.95


def velocities(flight, _):
    for name, yaw_rate in (("3 m/s, straight", 0.0), ("3 m/s, turning at 0.5 rad/s", 0.5)):
        first, twist = flight.hover()[1], {"linear": {"x": 3.0}, "angular": {"z": yaw_rate}}
        flight.fly(4.0, twist)
        settled = len(flight.track)
        flight.fly(6.0, twist)
        errors_m_s = []
        for message in flight.track[settled:]:
            attitude = pose_of(message.pose.pose).orientation
            velocity, yaw = (
                frames.rotate(attitude, vector_of(message.twist.twist.linear)),
                frames.yaw_of(attitude),
            )
            errors_m_s.append(math.dist(velocity, (3 * math.cos(yaw), 3 * math.sin(yaw), 0)))
        heights_m = flight.positions(first)[:, 2]
        off_m_s, off_m = max(errors_m_s), abs(heights_m - heights_m[0]).max()
        yield name, f"{off_m_s:.2f} m/s off; height within {off_m:.2f} m", off_m_s < 0.2 and off_m < 0.15


def _helix(time_s):
    """Radius 5 m, 2.5 m/s, climbing at 0.3 m/s."""
    return np.array((5 * math.sin(0.5 * time_s), 5 - 5 * math.cos(0.5 * time_s), 0.3 * time_s))


def goals(flight, _):
    send = flight.simulation.command_publisher(f"{flight.prefix}/goal_pose", "geometry_msgs/msg/PoseStamped")
    overshoots_m, errors_m = [], []
    for distance_m, way in ((2, (1, 0, 0)), (10, (-6, 8, 0)), (23, (18, -13, 6))):
        (start, first), way = flight.hover(), np.array(way) / math.hypot(*way)
        send({"pose": Pose(tuple(start + distance_m * way))})
        flight.fly(6 + distance_m / 3)
        gone = flight.positions(first) - start
        overshoots_m.append(max((gone @ way).max() - distance_m, 0.0))
        errors_m.append(math.dist(gone[-1], distance_m * way))
    figures = f"overshoot {max(overshoots_m):.2f} m; error {max(errors_m):.2f} m"
    yield "goals 2, 10 and 23 m away", figures, max(overshoots_m) < 0.1 and max(errors_m) < 0.2

    send = flight.simulation.command_publisher(
        f"{flight.prefix}/trajectory", "trajectory_msgs/msg/MultiDOFJointTrajectory"
    )
    (start, first), began_s = flight.hover(), flight.now_s
    points = [
        {
            "transforms": [Pose(tuple(start + _helix(second)))],
            "velocities": [{"linear": tuple((_helix(second + 1e-4) - _helix(second)) / 1e-4)}],
            "time_from_start": (second, 0),
        }
        for second in range(15)
    ]
    send({"header": {"stamp": stamp_of(round(began_s * 1e9))}, "points": points})
    flight.fly(13.0)
    times_s = [stamp_ns(message) / 1e9 - began_s for message in flight.track[first:]]
    flown = zip(times_s, flight.positions(first) - start, strict=True)
    # The path starts at full speed, and the drone at rest.
    error_m = max(math.dist(position, _helix(time_s)) for time_s, position in flown if time_s >= 3)
    yield "the helix, from its third second", f"error {error_m:.2f} m", error_m < 0.2


def lockstep(flight, ticks, must_be_close):
    """The drone circles, and all of its images are read. The skew is by AirSim's own clock."""
    node, clocks, images, warnings = flight.node, [], [], []
    cameras = node.topics(f"{flight.prefix}/[^/]+/[A-Z][A-Za-z]+")

    def take_warnings(message):
        warnings.extend(s for s in message.status if s.name == "airsim_node: clock" and s.message != "OK")

    subscriptions = [
        node.subscribe(
            "airsim_node/time_reference",
            "sensor_msgs/msg/TimeReference",
            lambda m: clocks.append(
                (time.monotonic(), stamp_ns(m), m.time_ref.sec * 10**9 + m.time_ref.nanosec)
            ),
            2000,
        ),
        node.subscribe("diagnostics", "diagnostic_msgs/msg/DiagnosticArray", take_warnings),
        *(
            node.subscribe(topic, kind, lambda _: images.append(1), raw=True)
            for topic, kind in cameras.items()
        ),
    ]
    flight.hover()
    node.wait(lambda: clocks and (images or not cameras), "the first images")
    del clocks[:], images[:], warnings[:]
    while len(clocks) <= ticks:
        flight.command({"linear": {"x": 2.0}, "angular": {"z": 0.4}})
        count = len(clocks)
        if not node.spin_until(lambda count=count: len(clocks) > count, 15.0):
            return f"stalled after {count} ticks", False
    for subscription in subscriptions:
        node.node.destroy_subscription(subscription)
    wall_s = np.array([row[0] for row in clocks])
    ground_s, air_s = (
        np.array([row[column] - clocks[0][column] for row in clocks]) / 1e9 for column in (1, 2)
    )
    skews_s = air_s - ground_s
    skews_s -= np.median(skews_s[:20])  # one tick as the zero would add its own error to all others
    p99_s, longest_s = np.percentile(abs(skews_s), 99), np.diff(wall_s).max()
    is_made_up = abs(np.median(skews_s[-20:])) < 0.05
    outcome = "made up" if is_made_up else "warned of" if warnings else "lost in silence"
    figures = (
        f"skew {p99_s * 1000:.0f} ms (p99), {outcome}; "
        f"{ticks / (wall_s[-1] - wall_s[0]):.0f} ticks/s, longest {longest_s:.2f} s; {len(images)} images"
    )
    return figures, longest_s < 2 and (p99_s <= 0.01 if must_be_close else is_made_up or bool(warnings))
