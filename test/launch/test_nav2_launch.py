"""What nav2.launch.py gives Nav2, and whether a client that acts on it, as Nav2 does, drives the car."""

import itertools
import json
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.duration import Duration
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import LaserScan

from support.occupancy import origin_of, values_at
from support.ros import Heard, xyz
from support.system import System, moved, true_matrix, yaw

ROOT = Path(__file__).resolve().parents[2]
NAV2 = ROOT / "launch" / "nav2.launch.py"
SERVERS = ["controller_server", "planner_server", "behavior_server", "bt_navigator"]
PACKAGES = (
    *("nav2_controller", "nav2_planner", "nav2_behaviors", "nav2_bt_navigator", "nav2_lifecycle_manager"),
    *("nav2_smac_planner", "nav2_regulated_pure_pursuit_controller", "tf2_ros"),
)


@pytest.fixture
def launch(resolve, tmp_path, monkeypatch):
    """Resolves the launch file on a system that has Nav2's packages in its index."""
    monkeypatch.setenv("ROS_DISTRO", "jazzy")
    for package in PACKAGES:
        (tmp_path / "ros/share/ament_index/resource_index/packages" / package).touch()
    for package, server in zip(PACKAGES, SERVERS, strict=False):  # or the parser drops its parameter files
        (tmp_path / "ros/lib" / package).mkdir(parents=True)
        (tmp_path / "ros/lib" / package / server).touch(0o755)
    return lambda **arguments: resolve(file=NAV2, **arguments)


def files_of(process, folder):
    """The ROS arguments that load a launched process's parameter files."""
    paths = [folder / f"{process['exec']}_{number}.yaml" for number in range(len(process["params_files"]))]
    for path, text in zip(paths, process["params_files"], strict=True):
        path.write_text(text)
    return [word for path in paths for word in ("--params-file", str(path))]


@pytest.fixture
def in_node(tmp_path):
    """The parameters of a node inside a launched process, and a function that resolves its topics."""
    context = rclpy.Context()
    context.init()

    def create(process, name, namespace="/"):
        remaps = [word for each in process["remaps"] for word in ("-r", f"{each['from']}:={each['to']}")]
        node = rclpy.create_node(
            name,
            namespace=namespace,
            context=context,
            cli_args=["--ros-args", *files_of(process, tmp_path), *remaps],
            automatically_declare_parameters_from_overrides=True,
        )
        return {
            key: each.value for key, each in node.get_parameters_by_prefix("").items()
        }, node.resolve_topic_name

    yield create
    context.shutdown()


def test_without_nav2_the_message_says_how_to_install_it(run_parser, monkeypatch):
    monkeypatch.setenv("ROS_DISTRO", "kilted")
    result = run_parser(file=NAV2)
    assert result.returncode and "sudo apt install ros-kilted-navigation2" in result.stderr


@pytest.mark.parametrize(
    "name, value, cause",
    [
        ("nav2_params_file", "absent.yaml", "no such file"),
        ("enable_stamped_cmd_vel", "true", "plain Twist"),
        ("rear_axle_x", "behind", "a number of metres"),
    ],
)
def test_a_bad_argument_is_refused(launch, run_parser, name, value, cause):
    result = run_parser(file=NAV2, **{name: value})
    assert result.returncode and name in result.stderr and cause in result.stderr


def test_in_a_namespace_beside_a_drones_preset_nav2_still_finds_its_car(launch, in_node, tmp_path):
    own = tmp_path / "own.yaml"
    own.write_text("/**/controller_server: {ros__parameters: {FollowPath: {desired_linear_vel: 2.5}}}")
    processes = launch(namespace="a/b", preset="ego_planner", sandbox="true", nav2_params_file=own)
    assert set(processes) == {
        *SERVERS,
        "lifecycle_manager",
        "static_transform_publisher",
        "bridge",
        "sandbox",
    }
    ground, _ = in_node(processes["bridge"], "carla_ros_bridge", "/a/b")
    assert ground["objects_definition_file"] == "nav2" and "ego_vehicle=base_link" in ground["frame_renames"]
    assert ground["update_airsim_img_response_every_n_sec"] > 0  # of the drone's preset
    controller, resolve = in_node(processes["controller_server"], "controller_server", "/a/b")
    assert (controller["FollowPath.desired_linear_vel"], controller["use_sim_time"]) == (2.5, True)
    assert resolve("cmd_vel") == "/a/b/carla/ego_vehicle/cmd_vel"
    costmap, resolve = in_node(processes["planner_server"], "global_costmap", "/a/b/global_costmap")
    topics = [
        "/tf",
        "/tf_static",
        "/clock",
        *(value for key, value in costmap.items() if key.endswith("topic")),
    ]
    assert len(topics) == 7 and [resolve(topic) for topic in topics] == [f"/a/b{topic}" for topic in topics]


@pytest.mark.parametrize("distro, separator", [("humble", "/"), ("kilted", "::")])
def test_each_distribution_gets_its_plugin_names_and_a_tree_without_spin(
    launch, in_node, monkeypatch, distro, separator
):
    monkeypatch.setenv("ROS_DISTRO", distro)
    processes = launch(bridge="false")
    assert "bridge" not in processes and processes["lifecycle_manager"]["params"]["node_names"] == SERVERS
    planner, behaviors, navigator = (
        in_node(processes[name], name)[0] for name in ("planner_server", "behavior_server", "bt_navigator")
    )
    assert planner["GridBased.plugin"] == f"nav2_smac_planner{separator}SmacPlannerHybrid"
    assert behaviors["backup.plugin"] == f"nav2_behaviors{separator}BackUp"
    assert behaviors["enable_stamped_cmd_vel"] is False  # Kilted's default is true
    tree = ElementTree.parse(navigator["default_nav_to_pose_bt_xml"])
    motions = {node.tag.lower() for node in tree.iter()} & {"spin", "backup", "wait", "driveonheading"}
    assert motions == set(behaviors["behavior_plugins"]) == {"backup", "wait"}
    steps = [node.tag for node in tree.find("BehaviorTree/Sequence")]
    assert steps.index("ComputePathToPose") < steps.index(
        "RecoveryNode"
    )  # no recovery for a goal off the road
    assert ("error_code_id" in tree.find(".//FollowPath").attrib) == (distro != "humble")


def test_a_client_with_nav2s_topics_qos_and_frames_turns_the_car_as_nav2_expects(launch, in_node, tmp_path):
    processes = launch()
    costmap, _ = in_node(processes["planner_server"], "global_costmap", "/global_costmap")
    local, _ = in_node(processes["controller_server"], "local_costmap", "/local_costmap")
    radius_m = in_node(processes["planner_server"], "planner_server")[0]["GridBased.minimum_turning_radius"]
    controller, resolve = in_node(processes["controller_server"], "controller_server")
    words = processes["static_transform_publisher"]["args"]
    axle = dict(zip(words[::2], words[1::2], strict=True))
    assert axle["--child-frame-id"] == costmap["robot_base_frame"] == local["robot_base_frame"]
    axle_in_car = np.array([float(axle["--x"]), 0, 0])

    with System(start=False) as system:
        system.start(arguments=files_of(processes["bridge"], tmp_path))
        system.pause()

        def listen(kind, topic, qos):
            heard = Heard(system.ros)
            system.ros.node.create_subscription(kind, topic, heard.append, qos)
            return heard

        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        lanes, obstacles = (
            listen(OccupancyGrid, costmap[f"{layer}.map_topic"], latched)[0]
            for layer in ("lanes", "obstacles")
        )
        # A static layer with another size would empty the layer before it.
        assert len({(grid.info.width, grid.info.height, origin_of(grid)) for grid in (lanes, obstacles)}) == 1
        assert lanes.header.frame_id == obstacles.header.frame_id == costmap["global_frame"]

        car = system.actor()
        half = xyz(car.bounding_box.extent)
        assert local["footprint"] == costmap["footprint"]
        footprint = np.pad(json.loads(costmap["footprint"]), ((0, 0), (0, 1))) + axle_in_car
        assert np.abs(footprint[:, :2]) == pytest.approx(np.tile(half[:2], (4, 1)), abs=0.02)
        assert not values_at(lanes, moved(true_matrix(car), footprint)).any()

        system.spawn("vehicle.audi.a2", moved(true_matrix(car), np.array([20, 0, 0.1])), 0)
        scans = listen(LaserScan, costmap["laser.scan.topic"], qos_profile_sensor_data)
        odometries, tf = listen(Odometry, controller["odom_topic"], 10), system.ros.listen("/tf")
        mounts = system.ros.listen("/tf_static")
        system.step(10)
        scan, odometry = system.capture(scans, odometries)
        assert 15 < scan.ranges[len(scan.ranges) // 2] < 17 and min(scan.ranges) > 0.5  # never the car itself
        assert math.inf in scan.ranges  # which clears the costmap, where NaN would not
        assert odometry.child_frame_id == axle["--frame-id"]
        chain = (costmap["global_frame"], local["global_frame"], axle["--frame-id"], scan.header.frame_id)
        links = set(itertools.pairwise(chain))
        system.ros.wait(
            lambda: (
                links <= {(t.header.frame_id, t.child_frame_id) for m in tf + mounts for t in m.transforms}
            )
        )

        commands = system.ros.node.create_publisher(Twist, resolve("cmd_vel"), 1)
        system.ros.wait(commands.get_subscription_count)
        twist, axles = Twist(), []
        twist.linear.x = controller["FollowPath.regulated_linear_scaling_min_speed"]
        twist.angular.z = twist.linear.x / radius_m
        for _ in range(14):
            commands.publish(twist)
            assert commands.wait_for_all_acked(Duration(seconds=60))
            system.step(5)
            axles.append((*moved(true_matrix(car), axle_in_car)[:2], yaw(true_matrix(car))))
        (*before, yaw_before), (*after, yaw_after) = axles[-3], axles[-1]
        step, turn = np.subtract(after, before), math.remainder(yaw_after - yaw_before, math.tau)
        assert np.linalg.norm(step) / turn == pytest.approx(radius_m, rel=0.1)
        slip = math.remainder(math.atan2(step[1], step[0]) - yaw_before - turn / 2, math.tau)
        assert abs(slip) < 0.05  # the car's centre slips by 0.29 rad
