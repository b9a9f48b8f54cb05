"""A launch file that starts the sandbox, the bridge and a node of your own.

Run, in a ROS workspace: ros2 launch examples/include_bridge.launch.py
"""

import os
import sys

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, GroupAction, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration


def generate_launch_description():
    bridge = os.path.join(get_package_share_directory("carla_air_ros"), "launch", "bridge.launch.py")
    own_node = os.path.join(os.path.dirname(__file__), "plain_node.py")
    arguments = {"sandbox": LaunchConfiguration("use_sandbox"), "weather": "WetSunset"}
    include = IncludeLaunchDescription(
        PythonLaunchDescriptionSource(bridge), launch_arguments=arguments.items()
    )
    return LaunchDescription(
        [
            DeclareLaunchArgument("use_sandbox", default_value="true", description="false uses CARLA-Air"),
            # The group keeps your own arguments, such as Nav2's map, from the bridge.
            GroupAction(
                [include],
                forwarding=False,
                launch_configurations={"use_sandbox": LaunchConfiguration("use_sandbox")},
            ),
            # For a node in a package of yours, use launch_ros.actions.Node instead.
            ExecuteProcess(
                cmd=[sys.executable, own_node, "--ros-args", "-p", "use_sim_time:=true"], output="screen"
            ),
        ]
    )
