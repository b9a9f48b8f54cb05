"""What ego_planner.launch.py gives the adapter and the planner. The names are from EGO-Planner's source."""

import json
import math
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FILE = ROOT / "launch" / "ego_planner.launch.py"


@pytest.fixture
def planner_is_installed(run_parser, tmp_path):
    (tmp_path / "ros/share/ament_index/resource_index/packages/ego_planner").touch()


def settings_with(folder, **capture):
    camera = {**dict.fromkeys(("X", "Y", "Z", "Roll", "Pitch", "Yaw"), 0), "CaptureSettings": [capture]}
    vehicles = {"Scout": {"VehicleType": "SimpleFlight", "Cameras": {"nose": camera}}}
    (folder / "mine.json").write_text(json.dumps({"SimMode": "Multirotor", "Vehicles": vehicles}))
    return folder / "mine.json"


def remaps_of(process):
    return {remap["from"]: remap["to"] for remap in process["remaps"]}


@pytest.mark.usefixtures("planner_is_installed")
def test_the_planner_gets_the_camera_of_the_settings_and_only_one_source(resolve, tmp_path):
    settings = settings_with(tmp_path, ImageType=2, Width=640, Height=360, FOV_Degrees=70)
    processes = resolve(file=FILE, bridge=False, settings=settings, namespace="one", map_size=50, speed=2)
    assert processes.keys() == {"planner_adapter", "ego_planner_node", "traj_server"}
    planner, focal_px = processes["ego_planner_node"], 320 / math.tan(math.radians(35))
    names = [f"grid_map/{name}" for name in ("fx", "fy", "cx", "cy", "skip_pixel", "map_size_y")]
    values = [planner["params"][name] for name in (*names, "manager/max_vel")]
    assert values == pytest.approx([focal_px, focal_px, 319.5, 179.5, 3, 50, 2])
    assert planner["key"].startswith("/one/planner/") and "grid_map/cloud" not in remaps_of(planner)
    assert (remaps_of(planner)["grid_map/depth"], remaps_of(planner)["grid_map/pose"]) == (
        "depth",
        "camera_pose",
    )
    assert remaps_of(processes["traj_server"])["/position_cmd"] == "position_cmd"
    assert {"--drone=Scout", "--map-size=50.0", "319.5"} <= set(processes["planner_adapter"]["args"])


@pytest.mark.usefixtures("planner_is_installed")
def test_one_command_starts_the_sandbox_with_the_depth_camera_and_the_bridge(resolve):
    processes = resolve(file=FILE, sandbox=True, sensing="cloud")
    assert processes["sandbox"]["raw_cmd"][1].endswith("ego_planner/settings.json")
    assert (ROOT / "config" / "ego_planner.yaml").read_text() in processes["bridge"]["params_files"]
    remaps = remaps_of(processes["ego_planner_node"])
    assert remaps["grid_map/cloud"] == "cloud" and "grid_map/depth" not in remaps


@pytest.mark.parametrize(
    ("capture", "cause"),
    [
        ({"ImageType": 1}, "the package ego_planner is not installed"),
        ({"ImageType": 0}, "Scout needs one image with ImageType 1 or 2"),
        ({"ImageType": 1, "Width": 1280, "Height": 960}, "at most 640x480 pixels"),
    ],
)
def test_what_cannot_work_stops_the_launch(run_parser, tmp_path, capture, cause):
    result = run_parser(FILE, settings=settings_with(tmp_path, **capture))
    assert result.returncode and cause in result.stderr + result.stdout
