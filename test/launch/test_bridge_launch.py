"""Which processes the launch file starts, and what parameters real nodes then see."""

import contextlib
import dataclasses
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import rclpy
import yaml

from carla_air_ros import parameters
from carla_air_ros.errors import ConfigError

ROOT = Path(__file__).resolve().parents[2]
COMMON = {"timeout": 7.5, "enable_stamped_cmd_vel": True, "frame_renames": "ego_vehicle=base_link,a=b"}
GROUND = {
    **{"host": "sim.local", "port": 2010, "passive": True, "synchronous_mode": False},
    **{"synchronous_mode_wait_for_vehicle_control_command": True, "fixed_delta_seconds": 0.025},
    **{"town": "Town03", "register_all_sensors": False, "ego_vehicle_role_name": "hero,ego_vehicle"},
    **{"objects_definition_file": "nav2", "spawn_point_ego_vehicle": "1,-2,3,0,0,90"},
    **{"spawn_sensors_only": True, "lockstep": False, "real_time_factor": 0.0, "traffic_vehicles": 12},
    **{"traffic_walkers": 5, "seed": 0, "weather": "WetNoon"},
}
AERIAL = {"host_ip": "air.local", "host_port": 41460, "imu_rate": 250.0}


@contextlib.contextmanager
def node_with(arguments, name, **options):
    context = rclpy.Context()
    rclpy.init(args=["--ros-args", *arguments], context=context)
    node = rclpy.create_node(name, context=context, **options)
    try:
        yield node
    finally:
        node.destroy_node()
        context.shutdown()


def file_arguments(process, folder):
    """The ROS arguments that load the parameter files of a launched process."""
    for number, text in enumerate(process["params_files"]):
        (folder / f"{number}.yaml").write_text(text)
        yield from ("--params-file", str(folder / f"{number}.yaml"))


@pytest.fixture
def seen_by(tmp_path):
    """The parameters that rclpy gives a node of this name from the process's files."""

    def overrides(process, name, namespace="/"):
        options = {"namespace": namespace, "automatically_declare_parameters_from_overrides": True}
        with node_with(file_arguments(process, tmp_path), name, **options) as node:
            values = {key: parameter.value for key, parameter in node.get_parameters_by_prefix("").items()}
        values.pop("start_type_description_service", None)
        return values

    return overrides


def read_by_ground_node(arguments):
    with node_with(arguments, "carla_ros_bridge") as node:
        return dataclasses.asdict(parameters.read(node, parameters.GroundParameters))


def typed(values):
    return {name: (type(value), value) for name, value in values.items()}


def test_by_default_one_unnamed_process_gets_only_simulation_time(resolve, seen_by):
    processes = resolve()
    assert list(processes) == ["bridge"]
    bridge = processes["bridge"]
    assert bridge["pkg"] == "carla_air_ros"
    assert "node_name" not in bridge and "remaps" not in bridge
    assert seen_by(bridge, "carla_ros_bridge") == seen_by(bridge, "airsim_node") == {"use_sim_time": True}


@pytest.mark.parametrize(
    ("composed", "ground", "aerial"), [(True, "bridge", "bridge"), (False, "carla_node", "airsim_node")]
)
def test_every_argument_reaches_its_node_with_its_type(resolve, seen_by, composed, ground, aerial):
    processes = resolve(composed=composed, **COMMON, **GROUND, **AERIAL)
    assert set(processes) == {ground, aerial}
    assert typed(seen_by(processes[ground], "carla_ros_bridge")).items() >= typed(COMMON | GROUND).items()
    assert typed(seen_by(processes[aerial], "airsim_node")) == typed(COMMON | AERIAL | {"use_sim_time": True})


@pytest.mark.parametrize("text", ["1e3", "010", "1.20", "no", "[a, b]", "a: b # c", "Töwn 'x' \"y\""])
def test_text_stays_text_and_host_stands_in_for_host_ip(resolve, seen_by, text):
    bridge = resolve(town=text, host=text)["bridge"]
    assert seen_by(bridge, "carla_ros_bridge")["town"] == text
    assert seen_by(bridge, "airsim_node")["host_ip"] == text


@pytest.mark.parametrize("section", ["/**", "/**/{}", "/{}", "{}", "/one/{}"])
def test_arguments_override_the_params_file_and_defaults_do_not(resolve, seen_by, tmp_path, section):
    namespace = "/one" if section.startswith("/one") else "/"
    nodes = ("carla_ros_bridge", "airsim_node")
    body = "\n  ros__parameters: {port: 3000, town: Town05, host_ip: from.file, host_port: 4000}\n"
    (tmp_path / "my params.yaml").write_text("".join({f"{section.format(node)}:{body}" for node in nodes}))
    arguments = {"params_file": "my params.yaml", "port": 2010, "host": "sim.local", "namespace": namespace}
    ground, aerial = (seen_by(resolve(**arguments)["bridge"], node, namespace) for node in nodes)
    assert (ground["port"], ground["town"]) == (2010, "Town05")
    assert (aerial["host_ip"], aerial["host_port"]) == ("from.file", 4000)


@pytest.mark.parametrize("preset", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_preset_is_loaded_before_the_params_file(resolve, tmp_path, preset):
    (tmp_path / "mine.yaml").write_text(mine := "/**:\n  ros__parameters: {port: 3000}")
    files = resolve(preset=preset.stem, params_file="mine.yaml")["bridge"]["params_files"]
    assert files[1:] == [preset.read_text(), mine]
    # A section that names a node would win over the user's `/**`, whatever the order of the files.
    assert not [key for key in yaml.safe_load(preset.read_text()) if key.endswith(("_bridge", "airsim_node"))]


def test_the_sandbox_gets_the_bridges_ports_and_no_ros_arguments(resolve, tmp_path):
    town, settings = tmp_path / "my town.xodr", tmp_path / "settings.json"
    town.touch()
    settings.touch()
    program, *flags = resolve(sandbox=True, port=2010, host_port=41460, map=town, settings=settings)[
        "sandbox"
    ]["raw_cmd"]
    assert Path(program).is_file()
    assert flags == ["--carla-port=2010", "--airsim-port=41460", f"--map={town}", f"--settings={settings}"]


def test_a_namespace_covers_the_clock_rviz2_and_the_node_for_its_goals(resolve):
    processes = resolve(namespace="one", rviz=True)
    assert processes.keys() == {"bridge", "rviz", "goals"}
    assert processes["bridge"]["remaps"] == [{"from": "/clock", "to": "clock"}]
    assert all(process["key"].startswith("/one/") for process in processes.values())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("port", "20.5"),
        ("sandbox", "ture"),
        ("timeout", "nan"),
        ("preset", "../x"),
        ("params_file", "no.yaml"),
        ("carla_air_root", "nowhere"),
        ("checkout", "."),
    ],
)
def test_a_bad_argument_is_refused_by_name(run_parser, name, text):
    result = run_parser(**{name: text})
    assert result.returncode != 0
    assert f"{name}:={text}: " in result.stderr


def test_the_launch_file_and_the_node_accept_the_same_spellings(resolve, tmp_path):
    spellings = {
        "lockstep": ("1", True),
        "register_all_sensors": ("0", False),
        "passive": ("TRUE", True),
        "spawn_sensors_only": ("yes", True),
        "synchronous_mode": ("off", False),
        "port": ("2010.0", 2010),
        "traffic_vehicles": ("1e2", 100),
        "traffic_walkers": ("1_000", 1000),
        "timeout": ("7", 7.0),
        "external_frames": ("odom, base_link", ("odom", "base_link")),
    }
    texts = {name: text for name, (text, _) in spellings.items()}
    expected = typed({name: value for name, (_, value) in spellings.items()})
    launched = read_by_ground_node(file_arguments(resolve(composed="0", **texts)["carla_node"], tmp_path))
    direct = read_by_ground_node(word for name, text in texts.items() for word in ("-p", f"{name}:={text}"))
    assert typed(launched) == typed(direct)
    assert typed(direct).items() >= expected.items()


@pytest.mark.parametrize(
    ("name", "text", "rule"),
    [
        ("lockstep", "2", "it must be true or false"),
        ("port", "70000", "it must be a whole number from 1 to 65534"),
        ("seed", "true", "it must be a whole number from 0 to 2147483647"),
        ("real_time_factor", "-1", "it must be a number of at least 0"),
    ],
)
def test_the_launch_file_and_the_node_refuse_a_value_for_the_same_reason(run_parser, name, text, rule):
    result = run_parser(**{name: text})
    assert result.returncode != 0 and f"{name}:={text}: {rule}" in result.stderr
    with pytest.raises(ConfigError, match=f"parameter {name} is .*; {rule}$"):
        read_by_ground_node(["-p", f"{name}:={text}"])


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Gives the file's own functions, for what play_launch does not show."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    launch = MagicMock()
    for name in ("launch", "launch.actions", "launch.substitutions", "launch_ros.actions"):
        monkeypatch.setitem(sys.modules, name, launch)
    launch.Node, launch.Shutdown = SimpleNamespace, lambda reason: "shutdown"
    return lambda: runpy.run_path(str(ROOT / "launch" / "bridge.launch.py"))


@pytest.fixture
def on_exit(load):
    """Calls the handler that the file attaches to the bridge."""
    (node,) = load()["bridge"]({})
    assert node.respawn
    return lambda code, is_shutdown=False: node.on_exit(
        SimpleNamespace(returncode=code, process_name="bridge-1"), SimpleNamespace(is_shutdown=is_shutdown)
    )


def test_only_a_lost_simulator_or_a_crash_is_left_to_respawn(on_exit):
    assert on_exit(1) == on_exit(-6) == on_exit(2, is_shutdown=True) == []
    assert on_exit(0) == ["shutdown"]
    with pytest.raises(RuntimeError, match="bridge-1 refused its configuration"):
        on_exit(2)
    with pytest.raises(RuntimeError, match="bridge-1 exited with code 127"):
        on_exit(127)


@pytest.mark.parametrize("composed", [True, False])
def test_carla_air_root_runs_our_processes_through_the_checkouts_script(run_parser, tmp_path, composed):
    root = tmp_path / "Carla Air"
    root.mkdir()
    result = run_parser(carla_air_root=root, sandbox=True, rviz=True, composed=composed, port=2010)
    assert result.returncode == 0, result.stderr
    rviz, *ours = yaml.safe_load((tmp_path / "model.yaml").read_text())["structure"]["nodes"].values()
    assert (rviz["pkg"], rviz["exec"]) == ("carla_air_ros", "rviz") and "env" not in rviz
    verbs = [
        ["goals"],
        ["sandbox", "--carla-port=2010"],
        *([["bridge"]] if composed else [["carla_node"], ["airsim_node"]]),
    ]
    start = [str(ROOT / "scripts" / "env"), "python", "-m", "carla_air_ros"]
    assert [process["raw_cmd"] for process in ours] == [[*start, *verb] for verb in verbs]
    assert all(process["env"] == [{"name": "CARLA_AIR_ROOT", "value": str(root)}] for process in ours)


def test_a_copied_install_finds_its_workspaces_source_or_says_what_to_pass(load, tmp_path, monkeypatch):
    share = tmp_path / "install/carla_air_ros/share/carla_air_ros"
    monkeypatch.setattr("ament_index_python.packages.get_package_share_directory", lambda _: share)
    bridge, given = load()["bridge"], {"carla_air_root": "/air"}
    with pytest.raises(ValueError, match="checkout:=FOLDER"):
        bridge(given)
    assert bridge(given | {"checkout": "/elsewhere"})[0].executable == "/elsewhere/scripts/env"
    (tmp_path / "src").mkdir()
    (tmp_path / "src/carla_air_ros").symlink_to(ROOT)
    assert bridge(given)[0].executable == str(tmp_path / "src/carla_air_ros/scripts/env")
