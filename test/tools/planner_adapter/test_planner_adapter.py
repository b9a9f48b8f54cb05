"""A scripted planner uses the adapter as EGO-Planner does. CARLA's own client judges the outcome.

Like EGO-Planner, it subscribes reliably, stamps by the wall clock, and repeats its last command for ever.
Its command type is MAVROS's, whose fields have the names of a `PositionCommand`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import carla
import numpy as np
import pytest
from rclpy.qos import ReliabilityPolicy

from support.ros import coordinates, ns, xyz
from support.system import DRONE, Program, System, matrix, moved, true_matrix, yaw

CONFIG = Path(__file__).parents[3] / "config"
COMMAND = "mavros_msgs/msg/PositionTarget"
FOCAL_PX, CX, CY = 96 / np.tan(np.radians(50)), 95.5, 71.5
DRONE_AT = (23.5, -17.25, 1.0)  # in CARLA's axes


class Adapter(Program):
    """The verb, which takes flags in place of ROS parameters."""

    def __init__(self, system, *flags):
        self._log = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115
        words = [
            sys.executable,
            "-m",
            "carla_air_ros",
            "planner_adapter",
            f"--command-type={COMMAND}",
            *flags,
        ]
        environment = {**os.environ, "ROS_DOMAIN_ID": str(system.domain_id)}
        self.process = subprocess.Popen(words, stdout=self._log, stderr=subprocess.STDOUT, env=environment)


@pytest.fixture(scope="module")
def system():
    renames = "map=earth,SimpleFlight=base_link,SimpleFlight/front_depth=eye"
    options = {"sandbox": {"ned_origin": DRONE_AT, "options": ["--start-yaw", 60]}, "start": False}
    settings = CONFIG / "ego_planner" / "settings.json"
    with System(None, settings, **options, lockstep=True, frame_renames=renames) as system:
        program = Adapter(
            system, "--height=2", "--map-size=80", "--intrinsics", *map(str, (FOCAL_PX, FOCAL_PX, CX, CY))
        )
        try:
            system.start(arguments=["--params-file", str(CONFIG / "ego_planner.yaml")])
            system.await_status = lambda text: system.ros.wait(lambda: text in program.log)
            system.await_status("The frame world is at")
            system.drone = system.actor("airsim.drone")
            system.origin = place_of(system) + (0, 0, 1)
            system.goals = system.ros.listen("/planner/goal_in_world")
            system.ros.send("/planner/goal_pose", goal(system.origin + (12, -7, -2), "earth"))
            system.await_status("The goal waits, because no planner reads planner/odom_world")
            system.odometry = system.ros.listen("/planner/odom_world")
            system.first_goal, system.first_height_m = system.goals[0], place_of(system)[2]
            yield system
        finally:
            code = program.end()
            print(program.log)
        assert code == 0 and "Traceback" not in program.log


def place_of(system):
    return true_matrix(system.drone)[:3, 3]


def goal(position, frame):
    return {"header.frame_id": frame, "pose.position": tuple(position)}


def command(system, position, velocity=(0, 0, 0), acceleration=(0, 0, 0), yaw_rad=0.0):
    stamp = {"header.stamp.sec": int(time.time()), "header.frame_id": "world"}
    motion = {"position": position, "velocity": velocity, "acceleration_or_force": acceleration}
    system.ros.send(
        "/planner/position_cmd", {**stamp, **{k: tuple(v) for k, v in motion.items()}, "yaw": yaw_rad}
    )


def test_the_planner_gets_the_goal_in_its_frame_after_the_take_off(system):
    assert system.first_goal.header.frame_id == "world"
    assert xyz(system.first_goal.pose.position) == pytest.approx((12, -7, 1), abs=0.02)
    assert system.first_height_m == pytest.approx(system.origin[2] + 1, abs=0.2)
    static = system.ros.listen("/tf_static")
    (edge,) = system.ros.wait(
        lambda: [t for m in static for t in m.transforms if t.child_frame_id == "world"]
    )
    assert edge.header.frame_id == "earth" and xyz(edge.transform.translation) == pytest.approx(
        system.origin, abs=0.02
    )


def test_a_goal_that_the_planner_cannot_take_is_refused(system):
    for fields, cause in (
        (goal((3, 41, 1), "world"), "outside the planner's map"),
        (goal((3, 4, 1), "map"), "its frame is 'map', and not earth or world"),
        (goal((3, np.nan, 1), ""), "position.y is nan"),
    ):
        system.ros.send("/planner/goal_pose", fields)
        system.await_status(cause)
    assert len(system.goals) == 1


def gaps_m(system, points):
    """Each point's distance from the nearest of the town's boxes, which are extended down to the ground."""
    gaps = np.full(len(points), np.inf)
    for label in ("Buildings", "Poles", "Vegetation", "TrafficLight", "Car", "Truck", "Motorcycle"):
        for box in system.world.get_level_bbs(getattr(carla.CityObjectLabel, label)):
            pose = np.array(carla.Transform(box.location, box.rotation).get_inverse_matrix())
            local = moved(pose, points * (1, -1, 1))
            local[:, 2] = np.maximum(local[:, 2], 0)
            gaps = np.minimum(gaps, np.linalg.norm(np.maximum(np.abs(local) - xyz(box.extent), 0), axis=1))
    return gaps


def look(system):
    """A new depth image, and its points and those of the cloud of its stamp, in `map`."""
    poses, images, clouds = (
        system.ros.listen(f"/planner/{name}") for name in ("camera_pose", "depth", "cloud")
    )
    assert poses[0] and clouds[0]
    image = images[len(images) + 2]
    pose, cloud = (system.ros.wait(lambda heard=heard: heard.at(ns(image))) for heard in (poses, clouds))
    assert (image.encoding, pose.header.frame_id, cloud.header.frame_id) == ("16UC1", "world", "world")
    depth_m = np.frombuffer(image.data, "<u2").reshape(144, 192) / 1000
    v, u = np.nonzero(depth_m < 25)
    rays = np.column_stack([(u - CX) / FOCAL_PX, (v - CY) / FOCAL_PX, np.ones(len(u))])
    seen = moved(matrix(pose.pose), rays * depth_m[v, u, None])
    return depth_m, seen + system.origin, coordinates(cloud) + system.origin


def test_depth_with_the_pose_of_its_stamp_lies_on_the_town(system):
    for name in ("camera_pose", "depth", "cloud", "odom_world", "goal_in_world"):
        (offer,) = system.ros.node.get_publishers_info_by_topic(f"/planner/{name}")
        assert offer.qos_profile.reliability == ReliabilityPolicy.RELIABLE
    depth_m, seen, cloud = look(system)
    assert depth_m.min() > 0 and depth_m.max() == 65.535
    is_ground = seen[:, 2] < 0.3
    assert is_ground.sum() > 2000 and np.abs(np.median(seen[is_ground, 2])) < 0.2
    assert (~is_ground).sum() > 200 and gaps_m(system, seen[~is_ground]).max() < 0.05
    assert cloud[-1, 2] < -1  # so it is never empty


def test_the_space_under_a_tree_is_solid_in_the_depth_and_in_the_cloud(system):
    home, trees = place_of(system), system.world.get_level_bbs(carla.CityObjectLabel.Vegetation)
    crown = next(box for box in trees if box.location.z - box.extent.z > 6.5)
    centre = xyz(crown.location) * (1, -1, 0)
    along_street = xyz(crown.rotation.get_right_vector()) * (1, -1, 0)
    heading_deg = np.degrees(np.arctan2(along_street[1], along_street[0]))
    system.place("SimpleFlight", centre - 9 * along_street + (0, 0, home[2]), heading_deg)
    for points in look(system)[1:]:
        level = points[np.abs(points[:, 2] - home[2]) < 0.5]
        assert (np.linalg.norm(level[:, :2] - (centre - 3 * along_street)[:2], axis=1) < 0.4).any()
        assert gaps_m(system, level).max() < 0.4
    system.place("SimpleFlight", home, 60)


def test_the_drone_follows_a_curve_without_lag_and_stops_when_the_commands_stop(system):
    system.pause()
    system.catch_up()
    start, errors_m, truth = place_of(system) - system.origin, [], {}
    size_m, rate_rad_s = np.array([2.0, -1.2, 0.3]), 0.9
    for tick in range(110):
        angle = rate_rad_s * 0.05 * tick
        wanted = start + size_m * (1 - np.cos(angle))
        errors_m.append(np.linalg.norm(place_of(system) - system.origin - wanted))
        command(
            system, wanted, size_m * rate_rad_s * np.sin(angle), size_m * rate_rad_s**2 * np.cos(angle), 2.0
        )
        stamp_ns = system.step()
        truth[stamp_ns] = true_matrix(system.drone)
        system.ros.wait(lambda stamp_ns=stamp_ns: system.odometry.at(stamp_ns))
    assert max(errors_m) < 0.4  # a velocity command would lag by 1.9 m
    before, now, after = list(truth)[-3:]
    odometry = system.odometry.at(now)
    assert yaw(truth[now]) == pytest.approx(2.0, abs=0.1)
    assert xyz(odometry.pose.pose.position) + system.origin == pytest.approx(truth[now][:3, 3], abs=0.02)
    velocity = (truth[after] - truth[before])[:3, 3] / 0.1
    assert np.linalg.norm(velocity) > 1.5 and xyz(odometry.twist.twist.linear) == pytest.approx(
        velocity, abs=0.2
    )

    system.step(70)
    system.await_status("The drone stops, because the planner's commands have stopped")
    assert np.linalg.norm(xyz(system.state("SimpleFlight").twist.linear)) < 0.2
    assert np.linalg.norm(place_of(system) - truth[after][:3, 3]) < 2.0
    system.play()


def test_the_repeated_last_command_does_not_undo_a_landing(system):
    here, flown = place_of(system) - system.origin, system.ros.listen(f"{DRONE}/trajectory")
    while not flown:
        here[0] += 0.002
        system.run(0.1, lambda: command(system, here))
    system.run(0.3, lambda: command(system, here))
    landing = system.ros.begin(f"{DRONE}/land_trigger")
    while not landing.done():
        system.run(0.1, lambda: command(system, here))
    assert landing.result().success, landing.result().message


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--command-type=no_msgs/msg/PositionCommand"], "no_msgs/msg/PositionCommand is not installed"),
        (["--prefix=b", "--frame=b", "--intrinsics", "387", "387", "321", "243"], "has 80.6 80.6 95.5 71.5"),
    ],
)
def test_a_wrong_setup_ends_with_its_cause(system, flags, cause):
    program = Adapter(system, *flags)
    try:
        assert program.process.wait(60) == 2 and cause in program.log, program.log
    finally:
        program.process.kill()


@pytest.mark.long
def test_a_riding_camera_serves_too_and_the_adapter_outlives_the_bridge():
    eye = {"type": "sensor.camera.depth", "id": "eye", "spawn_point": {"x": 0.4, "y": 0.1, "pitch": 20}}
    rig = [
        {
            "type": "airsim.drone",
            "id": "SimpleFlight",
            "sensors": [eye | {"image_size_x": 80, "image_size_y": 60}],
        }
    ]
    with System(rig, sandbox={"ned_origin": DRONE_AT}) as system:
        program = Adapter(
            system, "--depth=carla/SimpleFlight/eye/image", "--take-off", "--origin", "20", "15", "2"
        )
        try:
            odometry, poses = (
                system.ros.listen(f"/planner/{name}") for name in ("odom_world", "camera_pose")
            )
            assert xyz(odometry[0].pose.pose.position) == pytest.approx((3.5, 2.25, 1), abs=0.2)
            pose = poses[len(poses) + 1]
            body = system.ros.wait(lambda: odometry.at(ns(pose)))
            mount = np.linalg.inv(matrix(body.pose.pose)) @ matrix(pose.pose)
            assert mount[:3, 3] == pytest.approx((0.4, 0.1, 0), abs=1e-3)
            assert mount[:3, 2] == pytest.approx((0.940, 0, -0.342), abs=1e-3)
            system.stop()
            system.start()
            restarted_ns = system.now_ns()
            system.ros.wait(lambda: ns(odometry[-1]) > restarted_ns)
        finally:
            assert program.end() == 0, program.log
