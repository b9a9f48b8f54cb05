"""The verb `rviz` makes a layout that fits the running bridge, and starts rviz2 with that layout."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import yaml
from rclpy.qos import DurabilityPolicy

from carla_air_ros.resources import config_file
from support.domains import new_domain
from support.ros import xyz
from support.system import System

TYPES = {
    "MarkerArray": "visualization_msgs/msg/MarkerArray",
    "RobotModel": "std_msgs/msg/String",
    "Odometry": "nav_msgs/msg/Odometry",
    **{name: f"sensor_msgs/msg/{name}" for name in ("PointCloud2", "Image", "LaserScan", "Range")},
}
SCENE = {
    *(f"carla/scene/{name}" for name in ("town", "actors", "traffic_lights", "labels")),
    "airsim_node/labels",
}


def rviz(domain_id, *arguments, **variables):
    command = [sys.executable, "-m", "carla_air_ros", "rviz", *map(str, arguments)]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(domain_id), **variables}
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )


def read_layout(process, file):
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    return yaml.safe_load(file.read_text())["Visualization Manager"]


def shown_topics(system, layout, namespace=""):
    """The topics that are switched on, once every display has been checked against its publisher."""
    shown = set()
    for display in (display for group in layout["Displays"] for display in group.get("Displays", ())):
        kind, topic = display["Class"].split("/")[1], display.get("Topic") or display["Description Topic"]
        if kind != "Path":  # a route has a publisher only during a trip
            name = f"{namespace}/{topic['Value']}"
            (offered,) = system.ros.wait(lambda name=name: system.ros.node.get_publishers_info_by_topic(name))
            is_latched = offered.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
            assert (offered.topic_type, is_latched) == (TYPES[kind], topic["Durability Policy"] != "Volatile")
            shown |= {topic["Value"]} if display["Enabled"] else set()
    return shown


def tool_topics(layout):
    return {
        tool["Class"].split("/")[1]: tool["Topic"]["Value"] for tool in layout["Tools"] if "Topic" in tool
    }


def is_seen(view, point_in_target_frame):
    yaw, pitch, focus = view["Yaw"], view["Pitch"], list(view["Focal Point"].values())
    back = np.array([math.cos(yaw) * math.cos(pitch), math.sin(yaw) * math.cos(pitch), math.sin(pitch)])
    ray = focus + view["Distance"] * back - point_in_target_frame
    sideways = ray @ (-math.sin(yaw), math.cos(yaw), 0)
    upwards = math.sqrt(max(ray @ ray - sideways**2 - (ray @ back) ** 2, 0))
    # rviz2 sees 45 degrees vertically, in a window that is wider than it is high.
    return max(abs(sideways) / 1.25, upwards) < (ray @ back) * math.tan(math.radians(22.5))


def test_the_default_rig_shows_both_vehicles_in_the_first_view_and_is_the_shipped_layout(tmp_path):
    with System(start=False) as system:
        # It starts before the bridge, as in a launch.
        process = rviz(system.domain_id, "--output", tmp_path / "a b.rviz")
        system.start()
        layout = read_layout(process, tmp_path / "a b.rviz")
        assert shown_topics(system, layout) == SCENE | {
            *(f"carla/ego_vehicle/{name}" for name in ("robot_description", "lidar", "rgb_front/image")),
            *(f"airsim_node/SimpleFlight/{name}" for name in ("robot_description", "front_center/Scene")),
        }
        places = {name: xyz(system.state(name).pose.position) for name in ("ego_vehicle", "SimpleFlight")}
        lanes = [waypoint.transform.location for waypoint in system.world.get_map().generate_waypoints(10)]
    assert math.dist(*places.values()) > 50
    view, whole = layout["Views"]["Current"], layout["Views"]["Saved"][1]
    for place in places.values():
        for up_m in (0, 30):  # the vehicle and its name
            assert is_seen(view, place + (0, 0, up_m) - places[view["Target Frame"]])
    assert (whole["Name"], whole["Target Frame"]) == ("Whole town", "map") and whole["Distance"] < 700
    assert all(is_seen(whole, (lane.x, -lane.y, lane.z)) for lane in lanes)
    assert tool_topics(layout) == {
        "SetInitialPose": "initialpose",
        "SetGoal": "goal_pose",
        "PublishPoint": "airsim_node/SimpleFlight/clicked_point",
    }
    shipped = yaml.safe_load(config_file("carla_air.rviz").read_text())["Visualization Manager"]
    assert shipped | {"Views": None} == layout | {"Views": None}, "save it anew with `rviz --output`"


def test_a_paused_fleet_in_a_namespace_with_renamed_frames_is_given_to_rviz2(tmp_path):
    """A script stands in for rviz2's executable, and keeps what it is given."""
    program, kept = tmp_path / "lib/rviz2/rviz2", tmp_path / "kept.rviz"
    for file in (program, tmp_path / "share/ament_index/resource_index/packages/rviz2"):
        file.parent.mkdir(parents=True)
        file.write_text(f'#!/bin/sh\ncp "$2" "{kept}"; shift 2; echo "$@" > "{tmp_path}/arguments"\n')
    program.chmod(0o755)
    rig = json.loads(config_file("nav2.rig.json").read_text())["objects"]
    flow = {"type": "sensor.camera.optical_flow", "id": "flow"}
    rig += [
        {
            "type": "vehicle.audi.a2",
            "id": "other",
            "sensors": [flow, {"type": "sensor.camera.rgb", "id": "eye"}],
        }
    ]
    camera = {"Cameras": {"nose": {"CaptureSettings": [{"ImageType": 0, "Width": 16, "Height": 12}]}}}
    drones = {name: {"VehicleType": "SimpleFlight", "Y": 3 * y, **camera} for y, name in enumerate("BCD")}
    with System(rig, {"Vehicles": drones}, start=False) as system:
        system.start(arguments=("-r", "__ns:=/one"), frame_renames="[ego_vehicle=base_link,map=world]")
        system.ros.call("/one/set_simulation_state", {"state.state": 2})
        prefixes = f"{tmp_path}:{os.environ['AMENT_PREFIX_PATH']}"
        layout = read_layout(
            rviz(system.domain_id, "--ros-args", "-r", "__ns:=/one", AMENT_PREFIX_PATH=prefixes), kept
        )
        vehicles = ("carla/ego_vehicle", "carla/other", *(f"airsim_node/{name}" for name in drones))
        assert shown_topics(system, layout, "/one") == SCENE | {
            *(f"{prefix}/robot_description" for prefix in vehicles),
            *("carla/ego_vehicle/laser/scan", "airsim_node/B/nose/Scene"),
        }
    assert "other/eye" in kept.read_text() and "flow" not in kept.read_text()
    assert layout["Global Options"]["Fixed Frame"] == "world"
    assert [view["Target Frame"] for view in layout["Views"]["Saved"][1:]] == [
        "world",
        "base_link",
        "other",
        *drones,
    ]
    assert tool_topics(layout)["PublishPoint"] == "airsim_node/B/clicked_point"
    words = (tmp_path / "arguments").read_text().split()
    assert {"use_sim_time:=true", "__ns:=/one", "/clock:=clock", "/tf:=tf", "/tf_static:=tf_static"} <= set(
        words
    )


def test_it_names_a_missing_rviz2_at_once_and_needs_no_carla_module(tmp_path):
    """With `CARLA_AIR_ROOT`, this verb runs on the user's own ROS 2, which lacks that module."""
    if any(os.path.exists(f"{prefix}/lib/rviz2") for prefix in os.environ["AMENT_PREFIX_PATH"].split(":")):
        pytest.skip("rviz2 is installed")
    for module in ("carla", "scipy", "networkx", "numba", "rich"):
        (tmp_path / f"{module}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    process = rviz(new_domain(), PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert "rviz2 is not installed" in process.communicate(timeout=60)[0] and process.returncode == 2
