"""The layout asks for topics that the bridge has, with types and QoS that match."""

import pytest
import yaml

from carla_air_ros.resources import config_file
from support.topics import UPSTREAM_TOPICS

TYPES = {
    "MarkerArray": "visualization_msgs/msg/MarkerArray",
    "Odometry": "nav_msgs/msg/Odometry",
    "PointCloud2": "sensor_msgs/msg/PointCloud2",
    "Image": "sensor_msgs/msg/Image",
    "SetInitialPose": "geometry_msgs/msg/PoseWithCovarianceStamped",
    "SetGoal": "geometry_msgs/msg/PoseStamped",
    "Path": "nav_msgs/msg/Path",
}
OF_DRIVE = {
    "/goal_pose": ("geometry_msgs/msg/PoseStamped", "reliable, volatile"),
    "/carla/ego_vehicle/waypoints": ("nav_msgs/msg/Path", "reliable, transient_local"),
}
EXPECTED = {
    "/carla/markers": ("visualization_msgs/msg/MarkerArray", "reliable, volatile"),
    "/carla/markers/static": ("visualization_msgs/msg/MarkerArray", "reliable, transient_local"),
    "/carla/ego_vehicle/odometry": ("nav_msgs/msg/Odometry", "reliable, volatile"),
    "/carla/ego_vehicle/lidar": ("sensor_msgs/msg/PointCloud2", "reliable, volatile"),
    "/carla/ego_vehicle/rgb_front/image": ("sensor_msgs/msg/Image", "reliable, volatile"),
    "/airsim_node/SimpleFlight/odometry": ("nav_msgs/msg/Odometry", "reliable, volatile"),
    "/airsim_node/SimpleFlight/front_center/Scene": ("sensor_msgs/msg/Image", "reliable, volatile"),
    "/initialpose": ("geometry_msgs/msg/PoseWithCovarianceStamped", "reliable, volatile"),
}


@pytest.fixture
def layout():
    return yaml.safe_load(config_file("carla_air.rviz").read_text())["Visualization Manager"]


@pytest.fixture
def topics(layout):
    found = {}
    for item in layout["Displays"] + layout["Tools"]:
        if topic := item.get("Topic"):
            qos = (
                topic[f"{name} Policy"].lower().replace(" ", "_") for name in ("Reliability", "Durability")
            )
            # A name that is absolute, and so ignores the namespace, gets two slashes here.
            found[f"/{topic['Value']}"] = (TYPES[item["Class"].split("/")[1]], ", ".join(qos))
    return found


def test_it_shows_both_vehicles_roads_cameras_and_lidar_in_map(layout, topics):
    assert layout["Global Options"]["Fixed Frame"] == "map"
    assert "rviz_default_plugins/TF" in [display["Class"] for display in layout["Displays"]]
    assert all(display["Enabled"] for display in layout["Displays"])
    assert topics == EXPECTED | OF_DRIVE


def test_it_matches_the_topics_of_the_upstream_bridges(topics):
    upstream = {row.topic: (row.type, f"{row.reliability}, {row.durability}") for row in UPSTREAM_TOPICS}
    for ours_alone in ("/airsim_node/SimpleFlight/odometry", *OF_DRIVE):
        del topics[ours_alone]
    assert topics.items() <= upstream.items()
