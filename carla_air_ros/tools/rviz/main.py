"""Starts rviz2 with a layout for the vehicles and sensors of the running bridge."""

import argparse
import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from ament_index_python.packages import PackageNotFoundError, get_package_prefix

from carla_air_ros import child_process
from carla_air_ros.client import EXIT_TIMEOUT_S, ClientNode
from carla_air_ros.client.domains import users_domain
from carla_air_ros.client.node import DESCRIBE
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tools.command_line import NodeParser, until_stopped
from carla_air_ros.tools.rviz.layout import goal_vehicles, layout_yaml
from carla_air_ros.tools.rviz.survey import Survey, take_survey

_QUIET_WAIT_S = 10.0


def _find_rviz2() -> Path:
    try:
        return Path(get_package_prefix("rviz2"), "lib", "rviz2", "rviz2")
    except (PackageNotFoundError, OSError):
        raise ConfigError(
            "rviz2 is not installed in this ROS 2. Install your distribution's package rviz2, or use the "
            "verb `view`, which needs only a web browser"
        ) from None


def _survey(namespace: str) -> Survey:
    with contextlib.closing(ClientNode("rviz_layout", namespace, users_domain())) as node:
        is_ready = node.client(*DESCRIBE).service_is_ready
        if not node.spin_until(is_ready, _QUIET_WAIT_S):
            print(
                f"Waiting for a bridge in the namespace {namespace or '/'} to connect to CARLA.", flush=True
            )
        while True:
            if node.spin_until(is_ready, _QUIET_WAIT_S):
                with contextlib.suppress(BridgeError):  # the bridge may be restarting
                    return take_survey(node)


def _run_rviz2(program: Path, layout: Path, options: argparse.Namespace) -> None:
    rules = ["-p", "use_sim_time:=true"]
    if options.namespace:  # rviz2 names these three topics absolutely
        remaps = (
            f"__ns:={options.namespace}",
            *(f"/{name}:={name}" for name in ("clock", "tf", "tf_static")),
        )
        rules += [word for remap in remaps for word in ("-r", remap)]
    process = subprocess.Popen([program, "-d", layout, *options.ros_arguments, "--ros-args", *rules])
    try:
        if code := process.wait():
            raise BridgeError(f"rviz2 has ended with the code {code}")
    finally:
        child_process.stop(process, EXIT_TIMEOUT_S)


def _show(options: argparse.Namespace) -> None:
    program = None if options.output else _find_rviz2()
    survey = _survey(options.namespace)
    if program is None:
        try:
            options.output.write_text(layout_yaml(survey))
        except OSError as error:
            raise ConfigError(f"cannot save {options.output}: {error.strerror}") from None
        return
    for tool, vehicle in zip(("2D Goal Pose", "Publish Point"), goal_vehicles(survey), strict=True):
        if vehicle:
            print(f'The tool "{tool}" sets a goal for {vehicle.name}.', flush=True)
    layout, text = Path(tempfile.mkdtemp(), "carla_air.rviz"), layout_yaml(survey)
    layout.write_text(text)
    try:
        _run_rviz2(program, layout, options)
    finally:
        if layout.read_bytes() == text.encode():
            shutil.rmtree(layout.parent)
        else:
            print(f"The layout that you saved is in {layout}. Move it to a folder of your own.", flush=True)


def main(arguments: list[str]) -> int:
    parser = NodeParser("rviz", __doc__)
    parser.add_argument(
        "--output", type=Path, metavar="FILE.rviz", help="save the layout, and start no rviz2"
    )
    options = parser.parse(arguments)
    return until_stopped(lambda: _show(options))
