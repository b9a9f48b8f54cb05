"""Starts the bridge and Nav2, which drives the car. It takes all arguments of bridge.launch.py too."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import yaml
from ament_index_python.packages import get_package_prefix, get_package_share_directory
from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    SetLaunchConfiguration,
)
from launch.conditions import IfCondition
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from carla_air_ros.parameters import parse_boolean

SHARE = Path(get_package_share_directory("carla_air_ros"))
CONFIG = SHARE / "config" / "nav2"
SERVERS = {  # in the order of their start
    "controller_server": "nav2_controller",
    "planner_server": "nav2_planner",
    "behavior_server": "nav2_behaviors",
    "bt_navigator": "nav2_bt_navigator",
}
PACKAGES = (
    *SERVERS.values(),
    *("nav2_lifecycle_manager", "nav2_smac_planner", "nav2_regulated_pure_pursuit_controller", "tf2_ros"),
)
# What Nav2 and params.yaml name absolutely, and so would not follow a namespace.
ABSOLUTE_TOPICS = (
    *("/clock", "/tf", "/tf_static", "/carla/occupancy/lanes", "/carla/occupancy/obstacles"),
    *("/carla/ego_vehicle/odometry", "/carla/ego_vehicle/laser/scan"),
)
ARGUMENTS = {
    "bridge": ("true", "If false, only Nav2 starts, for a bridge that runs with the preset nav2."),
    "nav2_params_file": ("", "A parameter file for Nav2. Its values override those for the car."),
    "rear_axle_x": ("-1.5", "The x of the middle of the car's rear axle in base_link, in metres."),
}


def argument(context: Any, name: str) -> str:
    return LaunchConfiguration(name, default="").perform(context)


def require_nav2() -> None:
    for package in PACKAGES:
        try:
            get_package_prefix(package)
        except KeyError:
            raise RuntimeError(
                f"Nav2 is not installed: there is no package {package}. To install Nav2, run: "
                f"sudo apt install ros-{os.environ.get('ROS_DISTRO', '$ROS_DISTRO')}-navigation2"
            ) from None


def temporary_file(text: str) -> str:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="launch_params_", delete=False) as output:
        output.write(text)
    return output.name


def preset_values(name: str) -> dict[str, Any]:
    """The parameters of a preset. bridge.launch.py refuses an unknown name."""
    path = SHARE / "config" / f"{name}.yaml"
    return (
        yaml.safe_load(path.read_text()).get("/**", {}).get("ros__parameters", {}) if path.is_file() else {}
    )


def bridge_arguments(context: Any) -> dict[str, str]:
    """The preset nav2 or, beside another preset such as a drone's, the car and the frames of that preset."""
    if (preset := argument(context, "preset") or "nav2") == "nav2":
        return {"preset": preset}
    car, other = preset_values("nav2"), preset_values(preset)
    renames = dict(text.split("=") for each in (other, car) for text in each.get("frame_renames", ()))
    needed = {
        "objects_definition_file": car["objects_definition_file"],
        "frame_renames": ",".join(f"{old}={new}" for old, new in renames.items()),
    }
    return {name: argument(context, name) or value for name, value in needed.items()}


def parameter_files(context: Any) -> list[str]:
    """Nav2's parameter files in the order to load them. A later file overrides an earlier one."""
    files, tree = [str(CONFIG / "params.yaml")], CONFIG / "navigate_to_pose.xml"
    trees = {"default_nav_to_pose_bt_xml": str(tree)}
    if os.environ.get("ROS_DISTRO") == "humble":
        files.append(str(CONFIG / "humble.yaml"))
        # Its nodes have no error codes. It always loads a second tree, and its own would wait for Spin.
        plain = temporary_file(re.sub(r' (error_code_id|BTCPP_format)="[^"]*"', "", tree.read_text()))
        trees = {"default_nav_to_pose_bt_xml": plain, "default_nav_through_poses_bt_xml": plain}
    files.append(temporary_file(json.dumps({"/**/bt_navigator": {"ros__parameters": trees}})))
    if text := argument(context, "nav2_params_file"):
        if not (own := Path(text).expanduser().absolute()).is_file():
            raise ValueError(f"nav2_params_file:={text}: no such file")
        files.append(str(own))
    return files


def check_arguments(context: Any) -> None:
    if parse_boolean(argument(context, "enable_stamped_cmd_vel") or "false"):
        raise ValueError("leave enable_stamped_cmd_vel out: this file lets every Nav2 send a plain Twist")
    if not re.fullmatch(r"-?\d+(\.\d*)?", text := argument(context, "rear_axle_x")):
        raise ValueError(f"rear_axle_x:={text}: give a number of metres, such as -1.5")


def nav2(context: Any) -> list[Any]:
    require_nav2()
    check_arguments(context)
    prefix = f"/{argument(context, 'namespace').strip('/')}".rstrip("/")
    # The targets are absolute, since each costmap is a node in a namespace of its own.
    remappings = [(topic, prefix + topic) for topic in ABSOLUTE_TOPICS if prefix]
    remappings.append(("cmd_vel", f"{prefix}/carla/ego_vehicle/cmd_vel"))
    common = {"output": "screen", "remappings": remappings, **({"namespace": prefix} if prefix else {})}
    files = parameter_files(context)
    axle = [
        "--x",
        argument(context, "rear_axle_x"),
        "--frame-id",
        "base_link",
        "--child-frame-id",
        "rear_axle",
    ]
    return [
        *(SetLaunchConfiguration(name, value) for name, value in bridge_arguments(context).items()),
        Node(
            package="tf2_ros",
            executable="static_transform_publisher",
            name="rear_axle",
            arguments=axle,
            **common,
        ),
        # Without a name, which the server's costmap would take too.
        *(
            Node(
                package=package, executable=name, parameters=files, respawn=True, respawn_delay=2.0, **common
            )
            for name, package in SERVERS.items()
        ),
        Node(
            package="nav2_lifecycle_manager",
            executable="lifecycle_manager",
            name="lifecycle_manager_navigation",
            parameters=[*files, {"autostart": True, "node_names": list(SERVERS)}],
            **common,
        ),
    ]


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    bridge = IncludeLaunchDescription(
        PythonLaunchDescriptionSource(str(SHARE / "launch" / "bridge.launch.py")),
        condition=IfCondition(LaunchConfiguration("bridge")),
    )
    return LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=nav2), bridge])])
