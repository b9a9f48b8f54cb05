"""Parameters as they come from command lines and files."""

import socket
import subprocess
import sys

import pytest


def run(*arguments):
    command = [sys.executable, "-m", "carla_air_ros", "bridge", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    "setting, cause",
    [
        ("port:=70000", "port is 70000; it must be a whole number from 1 to 65534"),
        ("real_time_factor:=fast", "real_time_factor is 'fast'"),
        ("lockstep:=2", "must be true or false"),
        ("fixed_delta_seconds:=0", "at least 0.001"),
        ("frame_renames:=base_link", "not of the form ego_vehicle=base_link"),
        ("spawn_point_ego_vehicle:=1,2,3", "not of the form x,y,z,roll,pitch,yaw"),
        ("objects_definition_file:=no/such.json", "no/such.json: cannot be read"),
        ("qos_overrides./tf.publisher.reliability:=fast", "it must be one of reliable, best_effort"),
        ("qos_overrides./tf.publisher.depth:=0", "depth is 0; it must be a whole number from 1"),
        (
            "qos_overrides.tf.reliability:=reliable",
            "is not of the form qos_overrides./TOPIC.publisher.POLICY",
        ),
        ("town:=no/such.xodr", "cannot read no/such.xodr"),
    ],
)
def test_a_bad_value_is_named_before_any_simulator_is_sought(setting, cause):
    code, output = run("--ros-args", "-p", setting)
    assert code == 2 and cause in output and "waiting" not in output


def test_a_misspelt_name_gets_a_suggestion():
    with socket.socket() as unopened:
        unopened.bind(("127.0.0.1", 0))
        port = f"port:={unopened.getsockname()[1]}"
        _, output = run("--ros-args", "-p", "lock_step:=true", "-p", "imu_rate:=0", "-p", port)
    assert "unknown parameter 'lock_step' is ignored; did you mean 'lockstep'?" in output


def test_a_parameter_outside_ros_args_is_refused_and_help_lists_them_all():
    assert run("port=2000")[0] == 2
    code, output = run("--help")
    assert code == 0 and "host_port (41451)" in output and "lockstep (False)" in output
