"""A package that is built for Python only works there, and a whole build goes on from it."""

import os
import subprocess
import sys

import pytest

from carla_air_ros.interfaces import builder, catalog

PACKAGE = catalog.Package("probe_msgs", "[msg/Reading]\nint16 count 7\nstring unit\n")
SERIALIZE = """
from probe_msgs.msg import Reading
from rclpy.serialization import serialize_message
print(serialize_message(Reading(unit="kPa")).hex())
"""


def serialized(prefix):
    variables = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(prefix / builder.PYTHON_FOLDER), *sys.path]),
        "LD_LIBRARY_PATH": f"{prefix / 'lib'}:{os.environ.get('LD_LIBRARY_PATH', '')}",
    }
    data = bytes.fromhex(subprocess.check_output([sys.executable, "-c", SERIALIZE], env=variables, text=True))
    return data[4:6], data[8:16]  # without the header and the padding


def test_a_whole_build_adds_to_one_for_python_and_compiles_nothing_twice(tmp_path):
    prefix = tmp_path / "my prefix"
    prefix.mkdir()
    module, expected = prefix / builder.PYTHON_FOLDER / PACKAGE.name, (b"\x07\0", b"\x04\0\0\0kPa\0")
    for_c, for_cpp = (prefix / f"lib/libprobe_msgs__rosidl_typesupport_{kind}.so" for kind in ("c", "cpp"))

    builder.install(PACKAGE, prefix, python_only=True)
    assert serialized(prefix) == expected and not PACKAGE.is_built_in(module, python_only=False)
    assert not list(prefix.rglob(for_cpp.name))
    linked_at_s, folder_id = int(for_c.stat().st_mtime), module.stat().st_ino

    builder.install(PACKAGE, prefix)
    assert serialized(prefix) == expected and PACKAGE.is_built_in(module, python_only=False)
    assert for_cpp.exists() and (prefix / "share/probe_msgs/cmake/probe_msgsConfig.cmake").exists()
    assert (int(for_c.stat().st_mtime), module.stat().st_ino) == (linked_at_s, folder_id)
    assert not list(prefix.rglob("CMakeCache.txt"))


@pytest.mark.long
def test_a_plain_whole_build_follows_if_the_shortcuts_fail(tmp_path, monkeypatch, capsys):
    (tmp_path / "project.cmake").write_text('message(FATAL_ERROR "another rosidl")')
    monkeypatch.setattr(builder, "_SHORTCUTS", tmp_path)
    builder.install(PACKAGE, tmp_path, python_only=True)
    assert PACKAGE.is_built_in(tmp_path / builder.PYTHON_FOLDER / PACKAGE.name, python_only=False)
    assert "a plain one follows" in capsys.readouterr().err
    assert "another rosidl" in (tmp_path / "probe_msgs.log").read_text()
