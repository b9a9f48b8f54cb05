"""Floods, large messages and fleets: `scripts/isolated scripts/env python benchmarks/inputs.py`."""

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import time

import loads
import measure
import numpy as np
import psutil
import rclpy
from rclpy.duration import Duration
from rclpy.qos import QoSProfile
from rclpy.serialization import serialize_message
from table import show

from carla_air_ros.ros.fields import build, find_type
from carla_air_ros.ros.publisher import latched_qos

FLOOD_HZ, SETTLE_S, TIMEOUT_S = 1000, 0.7, 300.0
DRONE = "/airsim_node/SimpleFlight"
EVENT_TOPICS = ("dvs_front", "collision", "lane_invasion")  # their rates depend on how the vehicles move
TELEPORTS = (
    "/initialpose",
    "/carla/ego_vehicle/control/set_transform",
    "/carla/ego_vehicle/external_state",
)  # an IMU skips its samples after these
LIGHT = r"(?!/carla/ego_vehicle/(rgb|depth|semantic|dvs|lidar))" + loads.EVERYTHING
LEAST_PER_TICK = 0.45  # a slower topic has too few messages in one run
CAR_POSE = {"position": tuple(loads.START.values())}
MARKER = {"type": 1, "scale": (1, 1, 1), "lifetime": (1, 0)}
SLOW_CLIMB = {"twist": {"linear": (0, 0, -0.1)}}
# By the last part of the topic's name, or the last two. Other topics get their type's default message.
MESSAGES = {
    "set_weather": {"data": "WetSunset"},
    "debug_marker": {"markers": [MARKER]},
    "initialpose": {"pose": {"pose": CAR_POSE}},
    "set_transform": CAR_POSE,
    "external_state": {"pose": {"pose": CAR_POSE}},
    "background_control": {"data": json.dumps({"extra": [0, 0, 1]})},
    "cmd_vel": {"linear": (0.1, 0, 0)},
    "cmd_vel_stamped": {"twist": {"linear": (0.1, 0, 0)}},
    "goal_pose": {"header": {"frame_id": "SimpleFlight"}, "pose": {"position": (0, 0, 0.1)}},
    "gimbal_angle_euler_cmd": {"camera_name": "front_center", "pitch": -20},
    "gimbal_angle_quat_cmd": {"camera_name": "front_center"},
    **dict.fromkeys(("vel_cmd_body_frame", "vel_cmd_world_frame"), SLOW_CLIMB),
    **{
        f"group_of_robots/vel_cmd_{frame}_frame": {
            "vehicle_names": ["SimpleFlight", "drone1"],
            "vel_cmd": SLOW_CLIMB,
        }
        for frame in ("body", "world")
    },
}


def everything():
    """The default rig, two drones, a walker and a background car. Together they have every command topic."""
    load, drones = loads.default_rig(verb="bridge"), loads.drones(2, image_type=0).settings
    for vehicle in drones["Vehicles"].values():
        vehicle["Cameras"]["front_center"]["CaptureSettings"][0].update(Width=320, Height=240)
    others = [
        {"type": "walker.pedestrian.0001", "id": "walker", "spawn_point": {"x": 400, "y": 320, "z": 1}},
        {**loads.parked_car("extra", 0), "role_name": "background"},
    ]
    return dataclasses.replace(load, objects=[*load.objects, *others], settings=drones)


def trajectory(count):
    def point(number):
        twists = [{"linear": (0, 0, 0.1)}]
        return {
            "transforms": [((0, 0, number / 1000), (0, 0, 0, 1))],
            "velocities": twists,
            "accelerations": [{}],
            "time_from_start": (number // 100, number % 100 * 10**7),
        }

    return {"header": {"frame_id": "SimpleFlight"}, "points": [point(number) for number in range(count)]}


def large_messages():
    """Each row has a topic, a description and the message's fields."""
    yield f"{DRONE}/trajectory", "10,000 points", trajectory(10_000)
    yield f"{DRONE}/trajectory", "oversized: 100,000 points", trajectory(100_000)
    yield "/carla/debug_marker", "10,000 markers", {"markers": [MARKER] * 10_000}
    line = {**MARKER, "type": 4, "points": [(number, 2, 3) for number in range(10_000)]}
    yield "/carla/debug_marker", "a line of 10,000 points", {"markers": [line]}
    text = MESSAGES["background_control"]["data"]
    yield "/carla/background_control", "1,000,000 characters", {"data": text.ljust(1_000_000)}
    yield "/carla/set_weather", "oversized: 10,000,000 characters", {"data": "x" * 10_000_000}
    names = {"vehicle_names": ["SimpleFlight", "drone1"] * 8000, "vel_cmd": SLOW_CLIMB}
    yield "/airsim_node/group_of_robots/vel_cmd_world_frame", "16,000 names", names


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SystemExit(f"the bridge was not ready within {TIMEOUT_S:g} s")
        time.sleep(0.05)
    return result


class Session:
    """A running bridge whose topics are read, and the time spans in which it was sent something."""

    def __init__(self, node, undo, options):
        self._node, self.spans = node, {}
        _, self._pids, _ = undo.enter_context(measure.running(everything()))
        wait_for(lambda: node.count_subscribers("/airsim_node/all_robots/vel_cmd_world_frame"))
        self._reader = measure.start_client(undo, "reader.py", LIGHT if options.light else loads.EVERYTHING)

    def command_topics(self):
        return [
            topic
            for name in ("carla_ros_bridge", "airsim_node")
            for topic, _ in self._node.get_subscriber_names_and_types_by_node(name, "/")
            if "/_link/" not in topic and "/drone1/" not in topic
        ]

    @contextlib.contextmanager
    def span(self, label):
        start, before_s = time.monotonic(), measure.usage(self._pids)[0]
        yield
        self.spans[label] = start, time.monotonic(), measure.usage(self._pids)[0] - before_s

    @contextlib.contextmanager
    def publishing(self, topic, fields):
        """Gives a function that publishes the message once."""
        (asked,) = self._node.get_subscriptions_info_by_topic(topic)
        data = serialize_message(build(asked.topic_type, fields))
        qos = QoSProfile(depth=10, durability=asked.qos_profile.durability)
        publisher = self._node.create_publisher(find_type(asked.topic_type), topic, qos)
        wait_for(publisher.get_subscription_count)
        time.sleep(SETTLE_S)
        yield lambda: publisher.publish(data)
        publisher.wait_for_all_acked(Duration(seconds=10))
        self._node.destroy_publisher(publisher)

    def flood(self, topic, seconds, turn):
        """Returns the rate that was reached."""
        parts = topic.split("/")
        fields = MESSAGES.get("/".join(parts[-2:]), MESSAGES.get(parts[-1], {}))
        with self.publishing(topic, fields) as publish:
            with self.span((topic, turn, "before")):  # the machine's own speed drifts
                time.sleep(seconds)
            with self.span((topic, turn, "during")):
                start, count = time.monotonic(), 0
                while (now := time.monotonic()) < start + seconds:
                    time.sleep(max(start + count / FLOOD_HZ - now, 0.0))
                    publish()
                    count += 1
        return count / seconds

    def arrivals(self):
        """End the reading. Gives the times at which each topic's messages arrived."""
        heard = measure.client_result(self._reader)
        return {topic: np.array([at for _, at in notes]) for topic, (_, notes) in heard.items()}


def rate_hz(times, start, end, _):
    """Counts the parts of periods at both ends too, so that a short span is enough."""
    first, last = np.interp((start, end), times, np.arange(len(times))) if len(times) else (0, 0)
    return (last - first) / (end - start)


def kept_share(times, pairs):
    """The median, over pairs of spans, of the rate in the second span divided by the rate in the first."""
    rates_hz = [[rate_hz(times, *span) for span in pair] for pair in pairs]
    return np.median([during / before if before else np.nan for before, during in rates_hz])


def longest_gap_ms(times, start, end, _):
    times = np.array([min(times[0], start), *times, max(times[-1], end)])  # a silence at an end counts too
    return 1000 * float(np.diff(times)[(times[1:] > start) & (times[:-1] < end)].max())


def floods(node, options):
    with contextlib.ExitStack() as undo:
        session = Session(node, undo, options)
        with session.span("no flood"):
            time.sleep(options.seconds)
        topics = [topic for topic in session.command_topics() if options.topic in topic]
        turns = range(options.repeats)
        sent_hz = [[session.flood(topic, options.seconds, turn) for topic in topics] for turn in turns]
        arrivals = session.arrivals()
    usual_hz = {topic: rate_hz(times, *session.spans["no flood"]) for topic, times in arrivals.items()}
    least_hz = LEAST_PER_TICK * usual_hz["/clock"]
    steady = [t for t, hz in usual_hz.items() if hz >= least_hz and not any(e in t for e in EVENT_TOPICS)]
    heads = ("flooded topic", "sent Hz", "clock's rate", "lowest other rate", "which is of", "bridge's CPU")
    show(*heads, heading=True)
    for flooded, hz in zip(topics, np.median(sent_hz, axis=0), strict=True):
        pairs = [[session.spans[flooded, turn, part] for part in ("before", "during")] for turn in turns]
        shares = {topic: kept_share(arrivals[topic], pairs) for topic in steady}
        if flooded in TELEPORTS:
            shares.pop("/carla/ego_vehicle/imu", None)
        clock, worst = shares.pop("/clock"), min(shares, key=shares.get)
        loads_of = [[cpu_s / (end - start) for start, end, cpu_s in pair] for pair in pairs]
        cpu = " to ".join(f"{load:.0%}" for load in np.median(loads_of, axis=0))
        show(flooded, round(hz), f"{clock:.1%}", f"{shares[worst]:.1%}", worst, cpu)


def large(node, options):
    with contextlib.ExitStack() as undo:
        session = Session(node, undo, options)
        with session.span(("none", "")):
            time.sleep(options.seconds)
        for topic, description, fields in large_messages():
            with session.publishing(topic, fields) as publish, session.span((topic, description)):
                publish()
                time.sleep(options.seconds * (3 if "marker" in topic else 1))
        clock = session.arrivals()["/clock"]
    show("topic", "message", "longest gap of /clock in ms (a tick is 50)", heading=True)
    for label, span in session.spans.items():
        show(*label, round(longest_gap_ms(clock, *span)))


def start_and_exit_s(node, load):
    """The bridge's CPU time until the drones have been placed, and its CPU time after Ctrl+C."""
    heard, load = [], dataclasses.replace(load, parameters={"timeout": 60.0})
    with measure.running(load) as (_, (pid,), _):
        string = find_type("std_msgs/msg/String")
        subscription = node.create_subscription(string, f"{DRONE}/flight_state", heard.append, latched_qos(1))
        wait_for(lambda: rclpy.spin_once(node, timeout_sec=0) or heard)
        start_s = measure.usage([pid])[0]
        node.destroy_subscription(subscription)
        time.sleep(SETTLE_S)
        before_s = sum(psutil.Process(pid).cpu_times()[:4])  # with the children that have ended, as below
        os.kill(pid, signal.SIGINT)
        used = os.wait4(pid, 0)[2]
    return float(start_s), float(used.ru_utime + used.ru_stime - before_s)


def fleets(node, options):
    show("fleet", "CPU s to start", "CPU s to exit", heading=True)
    for name, load_of in (("drones", loads.drones), ("ego vehicles", loads.ego_vehicles)):
        for count in options.sizes:
            show(f"{count} {name}", *start_and_exit_s(node, load_of(count)))


def main():
    parts = {part.__name__: part for part in (floods, large, fleets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--seconds", type=float, default=3.0, help="of each flood (3)")
    parser.add_argument("--repeats", type=int, default=1, help="of all floods; the median is shown (1)")
    parser.add_argument("--light", action="store_true", help="do not read the car's cameras and lidars")
    parser.add_argument("--topic", default="", help="flood only the topics whose names contain this")
    parser.add_argument("--sizes", type=int, nargs="+", default=(1, 25, 50, 100), help="of the fleets")
    options = parser.parse_args()
    print(f"load {os.getloadavg()[0]:.1f}")
    rclpy.init()
    node = rclpy.create_node("inputs", start_parameter_services=False)
    for part in options.only:
        parts[part](node, options)


if __name__ == "__main__":
    main()
