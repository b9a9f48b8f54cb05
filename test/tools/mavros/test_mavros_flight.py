"""Offboard clients fly through the adapter, with the QoS and the order of calls that public scripts have."""

import contextlib
import math
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from scipy.spatial.transform import Rotation

from support.ros import Heard, assign, kind, ns, xyz
from support.system import System, matrix, turned, yaw

POSE, TWIST = "geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/TwistStamped"
LATCHED = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
ON_GROUND, IN_AIR, LANDING = 1, 2, 4
START = np.array([300.0, -200.0, 0.1])  # of the drone Alpha, in map
VEHICLES = {
    "Alpha": {"VehicleType": "SimpleFlight", "Yaw": -90},
    "Beta": {"VehicleType": "SimpleFlight", "X": -15, "Y": 6, "Z": 0},
}


class Offboard:
    """An adapter's process, and a client of it that has no `use_sim_time`."""

    def __init__(self, system, drone, prefix, *flags, namespace=""):
        self.ros, self._prefix, self._publishers = system.ros, prefix, {}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "carla_air_ros", "mavros", f"--drone={drone}", *flags],
            env=os.environ | {"ROS_DOMAIN_ID": str(system.domain_id)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.truth = self.ros.listen(f"{namespace}/airsim_node/{drone}/odometry")
        self.states = self.listen("state", "mavros_msgs/msg/State", LATCHED)
        self.extended = self.listen("extended_state", "mavros_msgs/msg/ExtendedState", LATCHED)
        self.poses = self.listen("local_position/pose", POSE)

    def close(self):
        self.process.terminate()
        self.log = self.process.communicate(timeout=30)[0]
        print(self.log)
        assert self.process.returncode == 0 and "Traceback" not in self.log

    def listen(self, topic, type_name, qos=qos_profile_sensor_data):
        heard = Heard(self.ros)
        self.ros.node.create_subscription(
            kind(type_name), f"{self._prefix}/{topic}", lambda m: heard.append(m), qos
        )
        return heard

    def call(self, service, **fields):
        return self.ros.call(f"{self._prefix}/{service}", fields)

    def stream(self, topic, type_name, fields, until, thrust=None):
        """Publish at each tick, best effort, until the condition holds."""
        messages = [(topic, type_name, fields)]
        if thrust is not None:
            messages.append(("setpoint_attitude/thrust", "mavros_msgs/msg/Thrust", {"thrust": thrust}))
        deadline_ns = ns(self.truth[-1]) + 40e9
        while not until():
            assert (last_ns := ns(self.truth[-1])) < deadline_ns
            for name, type_name, values in messages:
                if name not in self._publishers:
                    self._publishers[name] = self.ros.node.create_publisher(
                        kind(type_name), f"{self._prefix}/{name}", qos_profile_sensor_data
                    )
                self._publishers[name].publish(assign(kind(type_name)(), values))
            self.ros.wait(lambda last_ns=last_ns: ns(self.truth[-1]) > last_ns)

    def is_offboard(self):
        """Ask for OFFBOARD again and again, as the scripts do."""
        return (
            self.states[-1].mode == "OFFBOARD" or not self.call("set_mode", custom_mode="OFFBOARD").mode_sent
        )

    def fly(self, topic, type_name, fields, until, **more):
        self.stream(topic, type_name, fields, lambda: self.is_offboard() and until(), **more)

    @property
    def pose(self):
        return matrix(self.truth[-1].pose.pose)

    @property
    def velocity(self):
        return self.pose[:3, :3] @ xyz(self.truth[-1].twist.twist.linear)

    def is_at(self, position, within_m=0.1):
        return np.linalg.norm(self.pose[:3, 3] - position) < within_m and np.linalg.norm(self.velocity) < 0.2

    def climb(self, position=(2, -1, 6), yaw_deg=90):
        """Arm, and fly to a local position."""
        goal = {"pose.position": position, "pose.orientation": turned(yaw_deg)}
        self.fly("setpoint_position/local", POSE, goal, lambda: True)
        assert self.call("cmd/arming", value=True).success
        self.fly("setpoint_position/local", POSE, goal, lambda: self.is_at(START + position))


@pytest.fixture(scope="module")
def system():
    options = {"settings": {"ClockSpeed": 3, "Vehicles": VEHICLES}, "sandbox": {"ned_origin": (300, 200, 1)}}
    with System(rig=[], lockstep=True, real_time_factor=3.0, **options) as system:
        yield system


@pytest.fixture(scope="module")
def alpha(system):
    with contextlib.closing(Offboard(system, "Alpha", "/mavros")) as client:
        system.ros.wait(lambda: client.states[-1].connected)
        yield client


def test_a_script_arms_flies_to_a_local_position_and_lands(alpha):
    assert xyz(alpha.poses[-1].pose.position) == pytest.approx([0, 0, 0], abs=0.02)
    assert abs(ns(alpha.poses[-1]) - time.time_ns()) < 3600e9  # wall time, where the simulation's is seconds
    assert alpha.call("set_mode", custom_mode="OFFBOARD").mode_sent
    assert not alpha.call("set_mode", custom_mode="GUIDED").mode_sent
    heard = len(alpha.states)
    assert (alpha.states[heard].mode, alpha.states[heard].armed) == ("AUTO.LOITER", False)

    alpha.climb((2, -1, 1.5), yaw_deg=150)
    assert xyz(alpha.poses[-1].pose.position) == pytest.approx([2, -1, 1.5], abs=0.15)
    assert math.degrees(yaw(alpha.pose)) == pytest.approx(150, abs=3)
    assert alpha.states[-1].armed and alpha.extended[-1].landed_state == IN_AIR
    assert not alpha.call("cmd/arming", value=False).success

    assert alpha.call("cmd/land").success  # the setpoints stop here, as those of a script that exits do
    alpha.ros.wait(lambda: not alpha.states[-1].armed and alpha.extended[-1].landed_state == ON_GROUND)
    assert LANDING in [message.landed_state for message in alpha.extended]
    assert alpha.states[-1].mode == "AUTO.LAND" and alpha.is_at(START + (2, -1, 0), 0.15)


def test_a_loitering_drone_stays_where_a_teleport_has_put_it(system, alpha):
    alpha.climb()
    alpha.call("set_mode", custom_mode="AUTO.LOITER")
    alpha.ros.wait(lambda: alpha.states[-1].mode == "AUTO.LOITER")
    place = START + (-2, 1, 5)
    system.place("Alpha", place, 90)
    system.run(3.0)
    assert xyz(system.state("Alpha").pose.position) == pytest.approx(place, abs=0.5)


def test_velocities_are_in_the_local_axes_and_a_lost_stream_leaves_a_hover(alpha):
    alpha.climb()
    local, body = (alpha.listen(f"local_position/velocity_{axes}", TWIST) for axes in ("local", "body"))
    twist, wanted = {"twist.linear": (1.5, -0.7, 0.4)}, [1.5, -0.7, 0.4]

    def is_steady():
        speeds = (alpha.velocity, xyz(local[-1].twist.linear))
        return all(v == pytest.approx(wanted, abs=0.05) for v in speeds) and alpha.pose[2, 2] > 0.9995

    alpha.fly("setpoint_velocity/cmd_vel", TWIST, twist, is_steady)
    assert xyz(body[-1].twist.linear) == pytest.approx([-0.7, -1.5, 0.4], abs=0.15)  # it heads north

    alpha.ros.wait(lambda: alpha.states[-1].mode == "AUTO.LOITER" and np.linalg.norm(alpha.velocity) < 0.1)
    assert alpha.states[-1].armed and alpha.pose[2, 3] > 6


def test_a_raw_setpoint_mixes_a_height_with_a_velocity_and_a_yaw_rate(alpha):
    alpha.climb()
    fields = {"coordinate_frame": 1, "type_mask": 3 + 32 + 448 + 1024, "yaw_rate": -0.6}
    fields |= {"position": (99, 99, 7), "velocity": (-1.0, 0.5, 99)}

    def is_obeyed():
        actual = [*alpha.velocity, alpha.pose[2, 3] - START[2], alpha.truth[-1].twist.twist.angular.z]
        return actual == pytest.approx([-1.0, 0.5, 0, 7, -0.6], abs=0.05)

    alpha.fly("setpoint_raw/local", "mavros_msgs/msg/PositionTarget", fields, is_obeyed)


def test_attitudes_and_body_rates_reach_the_drone(alpha):
    alpha.climb()
    tilt = {"pose.orientation": turned(80, 6, -4)}

    def is_tilted():
        angles = Rotation.from_matrix(alpha.pose[:3, :3]).as_euler("ZYX", degrees=True)
        return angles == pytest.approx([80, 6, -4], abs=1) and alpha.velocity[2] > 0.5

    alpha.fly("setpoint_attitude/attitude", POSE, tilt, is_tilted, thrust=0.68)

    def turns_at(rates):
        return lambda: xyz(alpha.truth[-1].twist.twist.angular) == pytest.approx(rates, abs=0.04)

    target = {"type_mask": 128, "body_rate": (0.1, -0.2, 0.4), "thrust": 0.65}
    alpha.fly("setpoint_raw/attitude", "mavros_msgs/msg/AttitudeTarget", target, turns_at((0.1, -0.2, 0.4)))
    twist = {"twist.angular": (-0.2, 0.1, -0.3)}
    alpha.fly("setpoint_attitude/cmd_vel", TWIST, twist, turns_at((-0.2, 0.1, -0.3)), thrust=0.65)


def test_sensors_have_mavros_frames_units_and_qos(alpha):
    alpha.climb(yaw_deg=120)
    kinds = {"imu/data": "sensor_msgs/msg/Imu", "imu/data_raw": "sensor_msgs/msg/Imu"}
    kinds |= {"global_position/global": "sensor_msgs/msg/NavSatFix", "altitude": "mavros_msgs/msg/Altitude"}
    kinds |= {
        "global_position/compass_hdg": "std_msgs/msg/Float64",
        "local_position/odom": "nav_msgs/msg/Odometry",
    }
    imu, raw, fix, altitude, heading, odometry = (alpha.listen(*item) for item in kinds.items())
    assert imu[5].header.frame_id == "base_link" and imu[5].linear_acceleration.z == pytest.approx(
        9.81, abs=0.5
    )
    assert all(np.diff([ns(sample) for sample in imu]) > 0)
    assert raw[0].orientation_covariance[0] == -1 != imu[0].orientation_covariance[0]
    assert heading[0].data == pytest.approx(330, abs=3)  # 30 degrees west of north
    assert altitude[-1].amsl == pytest.approx(fix[-1].altitude, abs=0.15)
    assert altitude[-1].relative == pytest.approx(6, abs=0.2)
    assert (odometry[0].header.frame_id, odometry[0].child_frame_id) == ("map", "base_link")
    field = alpha.listen("imu/mag", "sensor_msgs/msg/MagneticField")[0].magnetic_field
    assert math.degrees(math.atan2(field.y, field.x)) == pytest.approx(
        -30, abs=15
    )  # north, less the declination
    gps = alpha.listen("global_position/raw/fix", "sensor_msgs/msg/NavSatFix")[0]
    assert (gps.latitude, gps.longitude) == pytest.approx((fix[-1].latitude, fix[-1].longitude), abs=1e-5)
    (offered,) = alpha.ros.node.get_publishers_info_by_topic("/mavros/imu/data")
    assert offered.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT


@pytest.mark.long
def test_a_second_adapter_takes_off_returns_and_outlives_the_bridge(system, alpha):
    flags = ("--prefix=uav1/mavros", "--origin=map", "--use-sim-time", "--velocity-frame=BODY_NED")
    with contextlib.closing(Offboard(system, "Beta", "/uav1/mavros", *flags)) as beta:
        system.ros.wait(lambda: beta.states[-1].connected)
        home, local = START + (-15, -6, 0), beta.poses[-1]
        assert xyz(local.pose.position) == pytest.approx(home, abs=0.02)
        assert system.ros.wait(lambda: beta.truth.at(ns(beta.poses[-1])))
        sea_m = beta.listen("global_position/global", "sensor_msgs/msg/NavSatFix")[0].altitude
        assert (
            beta.call("cmd/takeoff", altitude=sea_m + 4).success
            and beta.call("cmd/arming", value=True).success
        )
        system.ros.wait(lambda: beta.states[-1].mode == "AUTO.LOITER" and beta.is_at(home + (0, 0, 4)))
        away = home + (3, 2, 2)
        goal = {"pose.position": tuple(away), "pose.orientation": turned(-90)}
        beta.fly("setpoint_position/local", POSE, goal, lambda: beta.is_at(away))
        beta.fly(
            "setpoint_velocity/cmd_vel_unstamped",
            "geometry_msgs/msg/Twist",
            {"linear": (1, 0.5, 0)},
            lambda: beta.velocity == pytest.approx([0.5, -1, 0], abs=0.1),
        )
        beta.call("set_mode", custom_mode="AUTO.RTL")
        system.ros.wait(lambda: not beta.states[-1].armed)
        assert beta.is_at(home, 0.15)

        system.stop()
        system.ros.wait(lambda: not beta.states[-1].connected)
        assert not beta.call("cmd/arming", value=True).success
        system.start()
        system.ros.wait(lambda: beta.states[-1].connected)
        assert beta.call("cmd/arming", value=True).success and beta.call("cmd/takeoff").success
        system.ros.wait(lambda: beta.is_at(home + (0, 0, 2.5), 0.2))
    assert "Beta is disconnected" in beta.log


@pytest.mark.long
def test_it_works_in_a_namespace_with_renamed_frames_and_starts_anew_on_a_new_map():
    options = {"settings": {"Vehicles": VEHICLES}, "sandbox": {"ned_origin": (300, 200, 1)}, "start": False}
    with System(rig=[], frame_renames="map=world", **options) as system:
        system.start(arguments=("-r", "__ns:=/sim"))
        with contextlib.closing(
            Offboard(system, "Alpha", "/sim/mavros", "--namespace=/sim", namespace="/sim")
        ) as alpha:
            system.ros.wait(lambda: alpha.states[-1].connected)
            alpha.climb((2, -1, 1.5))
            system.reload_map()
            system.programs.pop().process.wait(30)  # a new map ends the bridge
            system.start(arguments=("-r", "__ns:=/sim"))
            system.ros.wait(lambda: alpha.states[-1].connected and not alpha.states[-1].armed)
            alpha.climb((1, 2, 1.5))
