"""The names that a new drone may have."""

import pytest

from carla_air_ros.aerial.spawner import check_name
from carla_air_ros.ros.fields import BadInput

EXISTING = ["Scout_2", "SimpleFlight"]


@pytest.mark.parametrize("name", ["Scout", "Scout_3", "scout2", "Simple"])
def test_a_free_name_is_accepted(name):
    check_name(name, EXISTING)


@pytest.mark.parametrize(
    "name, reason",
    [("simpleflight", "'SimpleFlight' already"), ("none", "'None' already"), ("scout_3", "as 'Scout'")],
)
def test_a_name_that_unreal_would_confuse_is_refused(name, reason):
    with pytest.raises(BadInput, match=reason):
        check_name(name, EXISTING)
