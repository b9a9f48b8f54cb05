"""Our message packages are wire-compatible with the originals, and never stand in a real one's way."""

import ctypes
import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from carla_air_ros.interfaces import catalog

# The RIHS01 hash of each type in the original packages. Those of carla_air_msgs must not change either.
HASHES = dict(line.split() for line in Path(__file__).with_name("type_hashes.txt").read_text().splitlines())
PACKAGES = {name.split("/")[0] for name in HASHES}


def built_type(name):
    package, kind, short_name = name.split("/")
    return getattr(pytest.importorskip(f"{package}.{kind}"), short_name)


def run_python(*arguments, path=None, cwd=None):
    """Run Python with nothing installed but our package and the folder `path`."""
    ours = Path(importlib.import_module("carla_air_ros").__file__).parents[1]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ours, *([path] if path else [])]))}
    command = [sys.executable, "-S", *map(str, arguments)]
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)


def interfaces(*arguments, **options):
    return run_python("-m", "carla_air_ros", "interfaces", *arguments, **options)


def install(folder, name, marker=None):
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").touch()
    if marker:
        (folder / name / catalog.MARKER).write_text(marker)


def test_the_definitions_are_those_with_a_known_hash():
    files = [f"{package.name}/{file}" for package in catalog.packages().values() for file in package.files]
    assert {file.split(".")[0] for file in files} == set(HASHES)


@pytest.mark.parametrize("name", HASHES)
def test_the_compiled_type_has_the_hash_of_the_original(name):
    built_type(name)
    package = name.split("/")[0]
    if catalog.is_installed_by_others(package):
        pytest.skip(f"{package} is not our build")
    if os.environ.get("ROS_DISTRO") == "humble":
        pytest.skip("Humble has no type hashes")
    library = ctypes.CDLL(f"lib{package}__rosidl_generator_c.so")
    get_hash = library[f"{name.replace('/', '__')}__get_type_hash"]
    get_hash.restype = ctypes.POINTER(ctypes.c_uint8 * 33)
    version, *digest = get_hash(None).contents
    assert f"RIHS{version:02}_{bytes(digest).hex()}" == HASHES[name]


def test_constants_and_defaults_which_no_hash_covers():
    assert built_type("carla_msgs/msg/CarlaControl").STEP_ONCE == 2
    assert built_type("carla_msgs/msg/CarlaTrafficLightStatus").UNKNOWN == 4
    assert built_type("derived_object_msgs/msg/Object").CLASSIFICATION_CAR == 6
    assert built_type("simulation_interfaces/srv/ResetSimulation").Request.SCOPE_ALL == 255
    assert built_type("simulation_interfaces/srv/SpawnEntity").Response.INVALID_POSE == 109
    assert built_type("simulation_interfaces/srv/StepSimulation").Request().steps == 1


def test_an_independent_decoder_reads_a_type_that_nests_another_of_our_packages():
    from rclpy.serialization import serialize_message

    typesys = pytest.importorskip("rosbags.typesys")
    store = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    for package, name in [("geographic_msgs", "GeoPoint"), ("airsim_interfaces", "Environment")]:
        text = catalog.packages()[package].files[f"msg/{name}.msg"]
        store.register(typesys.get_types_from_msg(text, f"{package}/msg/{name}"))
    message = built_type("airsim_interfaces/msg/Environment")(air_density=1.25)
    message.geo_point.longitude = -122.5
    decoded = store.deserialize_cdr(serialize_message(message), "airsim_interfaces/msg/Environment")
    assert (decoded.geo_point.latitude, decoded.geo_point.longitude, decoded.air_density) == (0, -122.5, 1.25)


def test_missing_are_the_absent_and_our_outdated_builds_but_never_a_real_package(tmp_path):
    install(tmp_path, "carla_msgs")
    install(tmp_path, "tf2_msgs", marker=catalog.packages()["tf2_msgs"].marker_text)
    install(tmp_path, "ackermann_msgs", marker="v1 of older definitions\n")
    (tmp_path / "geographic_msgs" / "msg").mkdir(parents=True)  # sources, not an install
    missing = interfaces("--list", path=tmp_path).stdout.split()
    assert set(missing) == PACKAGES - {"carla_msgs", "tf2_msgs"}


def test_a_build_for_python_only_is_missing_for_all_but_python(tmp_path):
    install(tmp_path, "tf2_msgs", marker=catalog.packages()["tf2_msgs"].marker_text + catalog.PYTHON_ONLY)
    install(tmp_path, "carla_msgs", marker=catalog.packages()["carla_msgs"].marker_text)
    install(tmp_path, "ackermann_msgs", marker=f"v1 of older definitions\n{catalog.PYTHON_ONLY}")
    assert set(interfaces("--list", path=tmp_path).stdout.split()) == PACKAGES - {"carla_msgs"}
    for_python = interfaces("--list", "--python-only", path=tmp_path).stdout.split()
    assert set(for_python) == PACKAGES - {"carla_msgs", "tf2_msgs"}


def test_a_named_package_brings_its_dependencies_first():
    assert interfaces("--list", "airsim_interfaces").stdout.split() == [
        "geographic_msgs",
        "airsim_interfaces",
    ]


def test_a_real_package_is_not_built(tmp_path):
    install(tmp_path / "real", "carla_msgs")
    result = interfaces("carla_msgs", "--prefix", tmp_path / "prefix", path=tmp_path / "real")
    assert result.returncode == 0
    assert not (tmp_path / "prefix").exists()


def test_a_workspace_gets_only_what_shadows_nothing(tmp_path):
    install(tmp_path / "real", "geographic_msgs")
    source = tmp_path / "my workspace" / "src"
    (source / "ros-carla-msgs").mkdir(parents=True)
    (source / "ros-carla-msgs" / "package.xml").write_text("<package><name>carla_msgs</name></package>")
    assert interfaces("--workspace", source.parent, path=tmp_path / "real").returncode == 0
    written = {folder.name for folder in source.iterdir()} - {"ros-carla-msgs"}
    assert written == PACKAGES - {"tf2_msgs", "carla_msgs", "geographic_msgs"}

    edited = source / "ackermann_msgs" / "msg" / "AckermannDrive.msg"
    edited.write_text("# the user's own\n")
    assert interfaces("--workspace", source.parent).returncode == 0
    assert edited.read_text() == "# the user's own\n"


@pytest.mark.parametrize(
    ("folder", "hidden_by"),
    [("checkout/.venv/share", None), ("old", "old/COLCON_IGNORE"), ("other/test", "other/package.xml")],
)
def test_a_workspace_gets_a_package_whose_only_copy_colcon_would_not_find(tmp_path, folder, hidden_by):
    source = tmp_path / "src"
    (source / folder / "carla_msgs").mkdir(parents=True)
    (source / folder / "carla_msgs" / "package.xml").write_text("<package><name>carla_msgs</name></package>")
    if hidden_by:
        (source / hidden_by).write_text("<package><name>other</name></package>")
    assert interfaces("--workspace", tmp_path).returncode == 0
    assert (source / "carla_msgs" / "CMakeLists.txt").is_file()


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["carla_msg"], "carla_msg;"), (["--workspace", "nowhere"], "no src folder")]
)
def test_a_bad_argument_gets_one_line(tmp_path, arguments, cause):
    result = interfaces(*arguments, cwd=tmp_path)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert cause in line
