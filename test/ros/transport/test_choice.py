"""Whose settings win: the user's, always."""

import os
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from carla_air_ros.resources import config_file
from carla_air_ros.ros import fastdds_profile

NAMES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")


@pytest.fixture
def environment(monkeypatch, tmp_path):
    """The module's own view of the environment, empty, with a roomy folder for /dev/shm."""
    variables = {}
    monkeypatch.setattr(fastdds_profile, "os", SimpleNamespace(**vars(os) | {"environ": variables}))
    monkeypatch.setattr(fastdds_profile, "SHARED_MEMORY", tmp_path)
    monkeypatch.chdir(tmp_path)
    return variables


@pytest.mark.parametrize("given", [{}, {NAMES[0]: ""}, {"RMW_IMPLEMENTATION": "rmw_fastrtps_dynamic_cpp"}])
@pytest.mark.parametrize(("rclpy", "name"), [("3.3.17", NAMES[0]), ("7.1.5", NAMES[0]), ("10.0.1", NAMES[1])])
def test_the_profile_is_named_as_the_distro_expects(environment, monkeypatch, given, rclpy, name):
    monkeypatch.setattr("importlib.metadata.version", {"rclpy": rclpy}.get)
    environment.update(given)
    fastdds_profile.use_large_shared_memory()
    assert environment.keys() & NAMES == {name}
    assert environment[name] == str(config_file("fastdds.xml"))


@pytest.mark.parametrize(
    "given",
    [
        {NAMES[0]: "mine.xml"},
        {NAMES[1]: "mine.xml"},
        {"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4"},
        {"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"},
    ],
)
@pytest.mark.parametrize("inherited", [False, True])
def test_a_users_variable_wins_also_in_a_child_process(environment, given, inherited):
    if inherited:
        fastdds_profile.use_large_shared_memory()
    environment.update(given)
    fastdds_profile.use_large_shared_memory()
    assert environment == given


@pytest.mark.parametrize("name", ["DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml"])
def test_a_profile_in_the_working_folder_wins(environment, tmp_path, name):
    (tmp_path / name).touch()
    fastdds_profile.use_large_shared_memory()
    assert environment == {}


def test_only_large_dead_segments_are_removed(environment, tmp_path):
    kept = {"fastrtps_0a1b": 549_408, "fastrtps_port7411": 20 << 20, "other_0a1b": 20 << 20}
    for name, size in {**kept, "fastdds_0c2d": 20 << 20, "fastdds_0c2d_el": 0}.items():
        with open(tmp_path / name, "w") as file:
            file.truncate(size)
    fastdds_profile.use_large_shared_memory()
    assert {path.name for path in tmp_path.iterdir()} == set(kept)


@pytest.mark.parametrize(("name", "size"), fastdds_profile.SEGMENT_BYTES.items())
def test_the_sizes_are_those_of_the_profiles(name, size):
    assert int(ElementTree.parse(config_file(name)).findtext(".//{*}segment_size")) == size
