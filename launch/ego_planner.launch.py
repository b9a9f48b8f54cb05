"""Starts the bridge, the planner adapter and your own build of EGO-Planner. Goals go to planner/goal_pose."""

import math
from pathlib import Path
from typing import Any

from ament_index_python.packages import PackageNotFoundError, get_package_prefix, get_package_share_directory
from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    Shutdown,
)
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from carla_air_ros.errors import ConfigError
from carla_air_ros.parameters import parse_boolean
from carla_air_ros.rig import settings as airsim_settings

PACKAGE, PLANNER = "carla_air_ros", "ego_planner"
SHARE = Path(get_package_share_directory(PACKAGE))
CONFIG = SHARE / "config" / PLANNER
DEPTH_IMAGE_TYPES = (1, 2)
DEFAULT_FOV_DEG = 89.9
MOST_COLUMNS = 240  # of the image that the planner traces rays for
PLANNERS_PIXELS = 640 * 480  # its buffer has this size, and it does not check the image's
# A cloud would overwrite the map from the depth, so the planner gets only one of them.
DEPTH = {"depth": "depth", "pose": "camera_pose"}
SOURCES = {"depth": DEPTH, "raw_depth": DEPTH, "cloud": {"cloud": "cloud"}}


def file(text: str) -> Path:
    if not (path := Path(text).expanduser().absolute()).is_file():
        raise ValueError("no such file")
    return path


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError("it must be above 0")
    return float(text)


def sensing(text: str) -> str:
    if text not in SOURCES:
        raise ValueError(f"choose from {', '.join(SOURCES)}")
    return text


# Each argument's reader, default and description. All others go on to bridge.launch.py.
ARGUMENTS: dict[str, tuple[Any, str, str]] = {
    "bridge": (parse_boolean, "true", "If false, the planner uses a bridge that already runs."),
    "sandbox": (parse_boolean, "false", "If true, the launch file also starts the sandbox simulator."),
    "namespace": (str, "", "The ROS namespace of the bridge and of the planner."),
    "preset": (str, PLANNER, "The bridge's preset."),
    "settings": (
        file,
        str(CONFIG / "settings.json"),
        "The simulator's AirSim settings, with a depth camera.",
    ),
    "drone": (str, "", "The drone to fly. By default, the default drone of the settings."),
    "sensing": (sensing, "depth", "What the planner builds its map from: depth, raw_depth or cloud."),
    "guard": (parse_boolean, "true", "If true, the drone stops where a command leads into an obstacle."),
    "height": (positive, "1.5", "The height of the goals above the landed drone, in metres."),
    "speed": (positive, "1.5", "The planner's highest speed, in m/s."),
    "map_size": (positive, "120", "The width of the planner's square map around the start, in metres."),
    "planner_params_file": (file, "", "A parameter file for the planner, which overrides the preset's."),
}


def read_arguments(context: Any) -> dict[str, Any]:
    given = {}
    for name, (read, default, _) in ARGUMENTS.items():
        text = LaunchConfiguration(name).perform(context) or default
        try:
            given[name] = read(text) if text else ""
        except ValueError as error:
            raise ValueError(f"{name}:={text}: {error}") from None
    return given


def depth_camera(path: Path, drone: str) -> tuple[str, dict[str, float]]:
    """The drone's name, and the planner's parameters for that drone's depth camera."""
    drones = airsim_settings.parse(path.read_text(encoding="utf-8-sig"), str(path)).drones
    if (name := drone or next(iter(drones), "")) not in drones:
        raise ValueError(f"{path} has no drone '{name}'")
    found = [
        (capture.width, capture.height, camera.fov_deg or DEFAULT_FOV_DEG)
        for camera in drones[name].cameras
        for capture in camera.captures
        if capture.image_type in DEPTH_IMAGE_TYPES
    ]
    if len(found) != 1:
        raise ValueError(f"{path}: {name} needs one image with ImageType 1 or 2, and has {len(found)}")
    ((width, height, fov_deg),) = found
    if width * height > PLANNERS_PIXELS:
        raise ValueError(f"{path}: EGO-Planner takes at most 640x480 pixels, and not {width}x{height}")
    focal_px = width / 2 / math.tan(math.radians(fov_deg) / 2)
    intrinsics = {"fx": focal_px, "fy": focal_px, "cx": (width - 1) / 2, "cy": (height - 1) / 2}
    return name, intrinsics | {"skip_pixel": math.ceil(width / MOST_COLUMNS)}


def on_adapter_exit(event: Any, context: Any) -> list[Any]:
    if context.is_shutdown:
        return []
    if event.returncode:  # only an exception makes `ros2 launch` itself exit non-zero
        raise RuntimeError(f"planner_adapter exited with code {event.returncode}; its message is above")
    return [Shutdown(reason="planner_adapter has finished")]


def adapter(given: dict[str, Any], drone: str, camera: dict[str, float]) -> Node:
    flags = [f"--drone={drone}", f"--height={given['height']}", f"--map-size={given['map_size']}"]
    flags += ["--raw-depth"] if given["sensing"] == "raw_depth" else []
    flags += [] if given["guard"] else ["--no-guard"]
    return Node(
        package=PACKAGE,
        executable="planner_adapter",
        arguments=[*flags, "--intrinsics", *(str(camera[name]) for name in ("fx", "fy", "cx", "cy"))],
        output="screen",
        on_exit=on_adapter_exit,
        **({"namespace": given["namespace"]} if given["namespace"].strip("/") else {}),
    )


def planner(given: dict[str, Any], camera: dict[str, float]) -> list[Node]:
    """EGO-Planner's two nodes, in the namespace `planner`. They print to the log, and warn on the screen."""
    values = {f"grid_map/{name}": value for name, value in camera.items()}
    values |= {f"grid_map/map_size_{axis}": given["map_size"] for axis in "xy"}
    values |= {f"{part}/max_vel": given["speed"] for part in ("manager", "optimization")}
    own_file = [str(given["planner_params_file"])] if given["planner_params_file"] else []
    remappings = [
        *((f"grid_map/{theirs}", ours) for theirs, ours in SOURCES[given["sensing"]].items()),
        ("grid_map/odom", "odom_world"),
        ("/move_base_simple/goal", "goal_in_world"),
        ("/position_cmd", "position_cmd"),
    ]
    return [
        Node(
            package=PLANNER,
            executable=executable,
            namespace=f"/{given['namespace'].strip('/')}/planner".replace("//", "/"),
            parameters=[str(CONFIG / "planner.yaml"), values, *own_file],
            remappings=remappings,
            output="log",
            respawn=True,  # it aborts at a goal that comes while it finds no way
        )
        for executable in ("ego_planner_node", "traj_server")
    ]


def bridge(given: dict[str, Any]) -> IncludeLaunchDescription:
    source = PythonLaunchDescriptionSource(str(SHARE / "launch" / "bridge.launch.py"))
    arguments = {"preset": given["preset"], "settings": str(given["settings"]) if given["sandbox"] else ""}
    return IncludeLaunchDescription(source, launch_arguments=list(arguments.items()))


def processes(context: Any) -> list[Any]:
    given = read_arguments(context)
    if given["sandbox"] and not given["bridge"]:
        raise ValueError("sandbox:=true cannot go with bridge:=false")
    try:
        drone, camera = depth_camera(given["settings"], given["drone"])
        get_package_prefix(PLANNER)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    except PackageNotFoundError:
        raise ValueError(
            f"the package {PLANNER} is not installed. Build the branch ros2_version of "
            "ZJU-FAST-Lab/ego-planner-swarm, and source its workspace."
        ) from None
    own = [adapter(given, drone, camera), *planner(given, camera)]
    return [*([bridge(given)] if given["bridge"] else []), *own]


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (_, default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=processes)])])
