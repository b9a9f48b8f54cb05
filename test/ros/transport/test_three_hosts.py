"""The simulator, the bridge and a subscriber on three hosts, with each link cut and restored."""

import queue
import sys
import threading

import pytest

SUBSCRIBER = """
import rclpy
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan
rclpy.init()
node = rclpy.create_node("far")
car, drone = "/carla/ego_vehicle/laser/scan", "/airsim_node/SimpleFlight/odometry"
for name, kind, topic in (("car", LaserScan, car), ("drone", Odometry, drone)):
    show = lambda m, name=name: print(name, m.header.stamp.sec + m.header.stamp.nanosec / 1e9, flush=True)
    node.create_subscription(kind, topic, show, 10)
rclpy.spin(node)
"""


class Output:
    def __init__(self, process):
        self.process, self.seen, self._lines = process, [], queue.Queue()
        threading.Thread(
            target=lambda: [self._lines.put(line) for line in process.stdout], daemon=True
        ).start()

    def until(self, holds):
        while True:
            try:
                self.seen.append(self._lines.get(timeout=40))
            except queue.Empty:
                pytest.fail("".join(self.seen[-20:]))
            if holds(self.seen[-1]):
                return self.seen[-1]

    def stamps(self, name):
        return [float(line.split()[1]) for line in self.seen if line.startswith(name)]

    def hear_both_after(self, seconds):
        for name in ("car", "drone"):
            self.until(lambda line, n=name: line.startswith(n) and float(line.split()[1]) > seconds)
        return self.stamps("drone")[-1]


def test_each_link_is_cut_and_restored(new_host):
    simulator, middle, far = new_host(), new_host(), new_host()
    for name, other, net in (("west", simulator, "192.0.2"), ("east", far, "198.51.100")):
        if middle.run(
            "ip", "link", "add", name, "type", "veth", "peer", name, "netns", str(other.pid)
        ).returncode:
            pytest.skip("cannot make a veth pair")
        for number, host in enumerate((middle, other), 1):
            host.run(
                "sh", "-c", f"ip address add {net}.{number}/24 dev {name} && ip link set {name} up"
            ).check_returncode()
    for host in (middle, far):
        host.run("ip", "route", "add", "default", "dev", "east").check_returncode()

    def start(host, *arguments):
        return Output(host.start([*host.enter, sys.executable, *arguments]))

    def start_bridge():
        values = ("host:=192.0.2.2", "host_ip:=192.0.2.2", "timeout:=3", "objects_definition_file:=nav2")
        return start(
            middle, "-m", "carla_air_ros", "bridge", "--ros-args", *(w for v in values for w in ("-p", v))
        )

    def cut_until_the_bridge_says(link, host, words):
        host.run("ip", "link", "set", link, "down").check_returncode()
        bridge.until(lambda line: words in line)
        host.run("ip", "link", "set", link, "up").check_returncode()

    start(simulator, "-m", "carla_air_ros", "sandbox", "--host", "192.0.2.2").until(
        lambda line: "ready" in line
    )
    bridge, subscriber = start_bridge(), start(far, "-c", SUBSCRIBER)
    last_s = subscriber.hear_both_after(0)

    near = start(middle, "-c", SUBSCRIBER)
    last_s = near.hear_both_after(last_s)
    far.run("ip", "link", "set", "east", "down").check_returncode()
    last_s = near.hear_both_after(last_s + 3)
    far.run("sh", "-c", "ip link set east up && ip route add default dev east").check_returncode()
    last_s = subscriber.hear_both_after(last_s)

    simulator.run("sh", "-c", "ip link set west down; sleep 0.5; ip link set west up").check_returncode()
    last_s = near.hear_both_after(last_s + 4)  # a cut that is shorter than the timeout is outlived

    cut_until_the_bridge_says("west", simulator, "lost CARLA at 192.0.2.2:2000")
    assert bridge.process.wait(30) == 1
    bridge = start_bridge()
    bridge.until(lambda line: "removed its 4 actors" in line)
    subscriber.hear_both_after(last_s + 5)
    for name in ("car", "drone"):
        assert subscriber.stamps(name) == sorted(set(subscriber.stamps(name)))
