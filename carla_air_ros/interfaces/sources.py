"""Writes a package's definitions as an ordinary ament_cmake source package."""

from pathlib import Path

from carla_air_ros.interfaces.catalog import Package

_CMAKE = """\
cmake_minimum_required(VERSION 3.20)
project({name})

{find_packages}

rosidl_generate_interfaces(${{PROJECT_NAME}}
  {files}
)

# Parsing the same C++ headers for each type would take most of the build's time.
set(support ${{PROJECT_NAME}}__rosidl_typesupport)
foreach(target ${{support}}_cpp ${{support}}_fastrtps_c ${{support}}_fastrtps_cpp)
  if(TARGET ${{target}})
    set_target_properties(${{target}} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endforeach()
if(TARGET ${{support}}_introspection_cpp)  # its files cannot be joined
  target_precompile_headers(${{support}}_introspection_cpp
    PRIVATE <algorithm> <array> <memory> <string> <vector>)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
"""

_MANIFEST = """\
<?xml version="1.0"?>
<package format="3">
  <name>{name}</name>
  <version>0.0.0</version>
  <description>The types of {name} that carla_air_ros uses, wire-compatible with the originals</description>
  <maintainer email="noreply@example.invalid">The carla_air_ros authors</maintainer>
  <license>MIT</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
{depends}  <exec_depend>rosidl_default_runtime</exec_depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
"""


def write_sources(package: Package, folder: Path) -> None:
    """Make `folder` a source package that colcon or CMake can build."""
    needs = package.dependencies
    tools = ["ament_cmake", "rosidl_default_generators"]
    arguments = [*package.files, *([f"DEPENDENCIES {' '.join(needs)}"] if needs else [])]
    files = {
        **package.files,
        "CMakeLists.txt": _CMAKE.format(
            name=package.name,
            find_packages="\n".join(f"find_package({name} REQUIRED)" for name in [*tools, *needs]),
            files="\n  ".join(arguments),
        ),
        "package.xml": _MANIFEST.format(
            name=package.name, depends="".join(f"  <depend>{name}</depend>\n" for name in needs)
        ),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
