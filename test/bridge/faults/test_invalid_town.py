"""An invalid `town:=FILE.xodr` ends the bridge with its cause, and leaves the world as it was."""

import re

import carla
import pytest
from sandbox import small_map

from carla_air_ros.errors import ConfigError
from carla_air_ros.ground.client.maps import read_opendrive
from support.system import System


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (re.sub("<planView>.*?</planView>", "", small_map.TEXT), r"crashes on it \(Segmentation fault\)"),
        ("image: map.pgm", "begins with 'image: map.pgm', which is not XML"),
        ("<OpenDRIVE/>", "no road to drive on"),
    ],
    ids=["no planView", "YAML", "no road"],
)
def test_a_file_that_carla_cannot_read_is_a_configuration_error(tmp_path, text, cause):
    (tmp_path / "town.xodr").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        read_opendrive(str(tmp_path / "town.xodr"))


def test_a_map_that_the_server_refuses_is_a_configuration_error(tmp_path):
    (tmp_path / "town.xodr").write_text(small_map.TEXT.replace('a="3.5"', 'a="3,5"', 1))
    with System(rig="empty", start=False, town=tmp_path / "town.xodr", timeout=3.0) as system:
        system.world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.04))
        before = system.world.id, str(system.world.get_settings())
        system.launch()
        assert "road 1: a='3,5' of <width> is not a number" in system.exits(2)
        assert (system.client.get_world().id, str(system.world.get_settings())) == before
