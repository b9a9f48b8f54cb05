"""The demo, as a user starts it."""

import json
import math
import os
import re
import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest

from carla_air_ros.tools.demo import defects
from support.browser import CHROMIUM, Browser
from support.domains import new_domain
from support.ros import Ros, ns, xyz
from support.system import CAR, DRONE, System


def demo(domain_id, *arguments, **variables):
    command = [sys.executable, "-m", "carla_air_ros", "demo", *map(str, arguments)]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(domain_id), "COLUMNS": "160", **variables}
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )


def has_autopilot(ros):
    return json.loads(ros.call("/carla/describe").message)["objects"]["ego_vehicle"]["autopilot"]


@pytest.mark.long
def test_aimed_at_a_host_it_drives_flies_above_the_car_saves_its_picture_and_cleans_up(tmp_path):
    with System(start=False) as system:
        ports = ("--carla-port", system.sandbox.carla_port, "--airsim-port", system.sandbox.airsim_port)
        process = demo(
            system.domain_id, "--host", "127.0.0.1", *ports, "--rates", "--output", tmp_path / "a b.png"
        )
        try:
            car, drone = system.actor(), system.actor("airsim.drone")

            def is_escorted():
                apart = drone.get_location() - car.get_location()
                return car.get_velocity().length() > 5 and apart.length() < 18 and 12 < apart.z < 13

            system.ros.wait(is_escorted, 120)
            system.run(1.0)
            # Only a gimbal command turns a camera, and that call is reported to crash the real server.
            assert not system.ros.node.count_publishers("/airsim_node/gimbal_angle_euler_cmd")
        finally:
            process.send_signal(2)
            output, _ = process.communicate(timeout=60)
        assert process.returncode == 0 and "times real time" in output
        assert re.search(r"/carla/ego_vehicle/lidar +[1-9]", output)
        picture = cv2.imread(str(tmp_path / "a b.png"))
        panels = picture[30:360, :480], picture[30:360, 480:960], picture[30:360, 960:], picture[390:, :660]
        assert all(panel.std() > 10 for panel in panels)
        system.world.wait_for_tick()
        system.world.wait_for_tick()
        assert not system.world.get_actors().filter("vehicle.*")


def without(packages, folder):
    """A PYTHONPATH on which these packages cannot be imported."""
    for package in packages:
        (folder / f"{package}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    return os.pathsep.join([str(folder), *sys.path])


def test_a_host_whose_drones_cannot_be_stepped_runs_the_demo_too(tmp_path):
    """And it misses none of the packages that scripts/demo leaves for later."""
    script = (Path(__file__).parents[2] / "scripts/demo").read_text()
    skipped = " ".join(re.findall(r'DEMO_SKIPS="(.+)"', script)).split()
    with System(settings={"ClockType": "ScalableClock"}, start=False) as system:
        ports = ("--carla-port", system.sandbox.carla_port, "--airsim-port", system.sandbox.airsim_port)
        arguments = ("--host", "127.0.0.1", *ports, "--duration", 1, "--output", tmp_path / "a.png")
        process = demo(system.domain_id, *arguments, PYTHONPATH=without(skipped, tmp_path))
        output = process.communicate(timeout=180)[0]
    assert process.returncode == 0 and "Saved" in output and "Speed: 0.00" not in output, output
    assert skipped and "view is off" not in output and not any(name in output for name in skipped), output


@pytest.mark.skipif(not CHROMIUM, reason="found no chromium on PATH")
def test_the_views_reset_starts_the_demo_again_and_a_second_demo_is_refused(tmp_path):
    domain_id = new_domain()
    process, ros = demo(domain_id, "--output", tmp_path / "a.png", PYTHONUNBUFFERED="1"), Ros(domain_id)
    try:
        url = next(line.split()[1] for line in process.stdout if line.startswith("Open "))
        second = demo(domain_id, "--duration", 1, "--output", tmp_path / "b.png")
        assert "End that simulation" in second.communicate(timeout=120)[0] and second.returncode == 2
        car, drone = (ros.listen(f"{prefix}/odometry", 1) for prefix in (CAR, DRONE))
        with Browser(url, (900, 600), scale=0.3, idle=ros.spin_waiting) as page:
            page.choose("Vehicle", "SimpleFlight")
            page.press("Land")
            page.wait_for_text("is landing")
            page.choose("Vehicle", "ego_vehicle")
            page.press("Off")
            page.wait(lambda: not has_autopilot(ros))
            page.press("Reset")
            page.wait(lambda: has_autopilot(ros))

        def is_escorted():
            apart = xyz(drone[-1].pose.pose.position) - xyz(car[-1].pose.pose.position)
            return car[-1].twist.twist.linear.x > 3 and math.hypot(*apart) < 18 and 12 < apart[2] < 13

        ros.wait(is_escorted, 120)
    finally:
        ros.close()
        process.send_signal(2)
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 0 and "WARN" not in output, output


def test_a_silent_camera_or_a_world_that_stands_still_is_a_failure():
    types = {"/eye/image": "sensor_msgs/msg/Image", "/dvs/image": "sensor_msgs/msg/Image"}
    types |= {"/dvs/events": "sensor_msgs/msg/PointCloud2", "/odometry": "nav_msgs/msg/Odometry"}
    seen = SimpleNamespace(types=types, counts=Counter({"/odometry": 9}), clock_silence_s=0.1, simulated_s=1)
    assert defects(seen) == []
    seen.simulated_s = 12
    assert defects(seen) == ["no message came on /eye/image"]
    seen.clock_silence_s = 14
    assert defects(seen) == ["the world made no tick in the last 14 s"]


def test_it_needs_only_the_standard_messages(tmp_path):
    absent = (
        "carla_msgs",
        "airsim_interfaces",
        "derived_object_msgs",
        "simulation_interfaces",
        "ackermann_msgs",
    )
    arguments = ("--duration", 2, "--output", tmp_path / "demo.png")
    process = demo(new_domain(), *arguments, PYTHONPATH=without(absent, tmp_path))
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 0 and "carla_air_ros interfaces" in output, output
    assert (
        "The browser view is off" in output
        and cv2.imread(str(tmp_path / "demo.png"))[30:360, 480:960].std() > 10
    )


def test_a_slow_machine_gets_a_few_plain_lines_an_address_that_answers_and_both_vehicles_in_step(tmp_path):
    """The sandbox, the bridge, the view and a busy loop share one core, and the cameras are read."""
    core, domain_id = {min(os.sched_getaffinity(0))}, new_domain()
    process = demo(domain_id, "--output", tmp_path / "demo.png", PYTHONUNBUFFERED="1")
    os.sched_setaffinity(process.pid, core)
    hog, ros = subprocess.Popen([sys.executable, "-c", "while True: pass"]), Ros(domain_id)
    lines = []
    try:
        lines += [process.stdout.readline() for _ in range(4)]
        os.sched_setaffinity(hog.pid, core)
        url = re.search(r"http://(127.0.0.1|localhost):\d+", lines[2])[0]
        assert (
            b"<html"
            in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60).read()
        )
        cameras = (f"{CAR}/rgb_front/image", f"{CAR}/rgb_view/image", f"{DRONE}/front_center/Scene")
        images = [ros.listen(topic, 1, keep=ns) for topic in cameras]
        times = ros.listen("/airsim_node/time_reference")
        ros.wait(lambda: min(map(len, images)) > 40, 200)
        first, last = times[0], times[-1]
        assert ns(last.time_ref) - ns(first.time_ref) == pytest.approx(ns(last) - ns(first), rel=0.1)
    finally:
        hog.kill()
        ros.close()
        process.send_signal(2)
        lines += process.communicate(timeout=120)[0].splitlines()
    starts = [line.split()[0] for line in lines if line.strip()]
    assert (process.returncode, starts) == (0, ["Starting", "A", "Open", "Press", "Simulated", "Saved"]), (
        lines
    )
    picture = cv2.imread(str(tmp_path / "demo.png"))
    assert all(picture[30:360, left : left + 360].std() > 10 for left in (0, 480, 960))


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--map", "no.xodr"], "cannot read no.xodr"),
        (["--output", "no/such.png"], "folder that exists"),
        (["--rig", "empty"], "needs a vehicle"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    process = demo(os.environ["ROS_DOMAIN_ID"], *arguments)
    assert cause in process.communicate(timeout=60)[0] and process.returncode == 2
