"""Finds the files of config/, wherever the package was put."""

from pathlib import Path

from carla_air_ros.errors import ConfigError


def config_file(name: str) -> Path:
    """The path of config/<name> in a checkout, or in the prefix that colcon or pip installed to."""
    package = Path(__file__).resolve().parent
    # The depth under the prefix varies: lib/python3.x/site-packages, local/lib/python3.x/dist-packages.
    folders = [package.parent / "config"] if (package.parent / "package.xml").exists() else []
    folders += [prefix / "share" / "carla_air_ros" / "config" for prefix in package.parents]
    folder = next(filter(Path.is_dir, folders), None)
    if folder is None or not (folder / name).exists():
        raise ConfigError(f"carla_air_ros has no config/{name} (looked in {folder or package.parent})")
    return folder / name
