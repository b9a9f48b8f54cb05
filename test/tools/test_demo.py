"""The demo, as a user starts it."""

import os
import re
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import cv2
import pytest

from carla_air_ros.tools.demo import defects
from support.domains import new_domain
from support.system import System


def demo(domain_id, *arguments, **variables):
    command = [sys.executable, "-m", "carla_air_ros", "demo", *map(str, arguments)]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(domain_id), "COLUMNS": "160", **variables}
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )


@pytest.mark.long
def test_aimed_at_a_host_it_drives_flies_above_the_car_saves_its_picture_and_cleans_up(tmp_path):
    with System(start=False) as system:
        ports = ("--carla-port", system.sandbox.carla_port, "--airsim-port", system.sandbox.airsim_port)
        process = demo(system.domain_id, "--host", "127.0.0.1", *ports, "--output", tmp_path / "a b.png")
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
        assert process.returncode == 0 and "real-time factor" in output
        assert re.search(r"/carla/ego_vehicle/lidar +[1-9]", output)
        picture = cv2.imread(str(tmp_path / "a b.png"))
        panels = picture[30:360, :480], picture[30:360, 480:960], picture[30:360, 960:], picture[390:, :660]
        assert all(panel.std() > 10 for panel in panels)
        system.world.wait_for_tick()
        system.world.wait_for_tick()
        assert not system.world.get_actors().filter("vehicle.*")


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
    for package in absent:
        (tmp_path / f"{package}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    arguments = ("--duration", 2, "--output", tmp_path / "demo.png")
    process = demo(new_domain(), *arguments, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 0 and "carla_air_ros interfaces" in output, output
    assert "/airsim_node/SimpleFlight/odometry" in output and (tmp_path / "demo.png").exists()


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
