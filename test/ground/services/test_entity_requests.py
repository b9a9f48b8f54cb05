"""The requests of both versions of `simulation_interfaces`, and a caller's regular expression.

Only one version of a message package can be installed, so plain objects stand for version 2's requests.
"""

from types import SimpleNamespace

import pytest

from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.services import entities, name_filter
from carla_air_ros.ground.services.results import Refused
from carla_air_ros.ros.fields import BadInput

NOW = Motion(Pose((1, 2, 3)), (4, 5, 6), (0, 0, 7))
ASKED = Motion(Pose((11, 12, 13)), (14, 15, 16), (0, 0, 17))


def test_version_2_names_the_blueprint_in_entity_resource():
    resource = SimpleNamespace(uri="vehicle.audi.tt", resource_string="")
    assert entities.described(SimpleNamespace(entity_resource=resource)).type_id == "vehicle.audi.tt"


def test_version_2_sets_only_the_parts_of_a_state_that_it_flags():
    def merged(**flags):
        return entities.merged_state(SimpleNamespace(**flags), ASKED, NOW)[:3]

    assert merged() == merged(set_pose=True, set_twist=True) == ASKED[:3]
    assert merged(set_pose=True, set_twist=False) == (ASKED.pose, (4, 5, 6), (0, 0, 7))
    assert merged(set_pose=False, set_twist=True) == (NOW.pose, (14, 15, 16), (0, 0, 17))
    with pytest.raises(Refused, match="both false"):
        merged(set_pose=False, set_twist=False)


@pytest.mark.parametrize("expression", ["(", "a{99999999999999999999}", "(" * 5000])
def test_an_invalid_filter_is_refused_with_the_cause(expression):
    with pytest.raises(BadInput, match=r"not a valid regular expression: [^\n]+$"):
        name_filter.matching(expression, ["car"]).result()
