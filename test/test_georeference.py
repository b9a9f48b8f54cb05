"""The geography of `map`, from an OpenDRIVE header."""

import numpy as np
import pytest

from carla_air_ros.geo import Geography, reference_of
from carla_air_ros.tools.check.motion import _utm_errors

UTM = "+proj=utm +zone=32 +datum=WGS84 +units=m +no_defs"
ROADRUNNER = "+proj=tmerc +lat_0=37.4 +lon_0=-122.1 +k=1 +datum=WGS84 +geoidgrids=egm96_15.gtx +vunits=m"


def opendrive(text, offset=""):
    reference = f"<geoReference><![CDATA[{text}]]></geoReference>"
    return f'<OpenDRIVE><header revMajor="1">{reference}{offset}</header><road/></OpenDRIVE>'


@pytest.mark.parametrize(
    ("text", "position", "expected"),
    [
        (
            opendrive(UTM, '<offset x="300000" y="5600000" z="9"/>'),
            (150, -1.75, 2),
            (50.517776, 6.180803, 11),
        ),
        (
            opendrive(UTM, '<offset x="300000" y="5600000" hdg="1.5707963268"/>'),
            (-1.75, -150, 0),
            (50.517776, 6.180803, 0),
        ),
        (opendrive("+proj=utm +zone=56 +south", '<offset x="5e5" y="1e7"/>'), (0, 0, 0), (0, 153, 0)),
        (opendrive("+lat_0=4.9000000000000000e+1 +lon_0=8.0000000000000000e+0"), (0, 0, 3), (49, 8, 3)),
        (opendrive(ROADRUNNER, '<offset x="70" y="5"/>'), (0, 110.985, 0), (37.401, -122.1, 0)),
        ('<OpenDRIVE><header name="bare"/></OpenDRIVE>', (111.319, 0, 0), (0, 0.001, 0)),
    ],
    ids=["utm", "turned", "south", "older town", "roadrunner", "none"],
)
def test_a_place_has_the_fix_that_the_header_gives_it(text, position, expected):
    geography = Geography(reference_of(text))
    fix = geography.fix(position)
    assert fix == pytest.approx(expected, abs=3e-6)
    assert geography.position_in_map(fix) == pytest.approx(position, abs=1e-3)


@pytest.mark.parametrize("text", ["+proj=utm +zone=99", "+proj=tmerc +lat_0=north", "+proj=tmerc +x_0=9e9"])
def test_a_reference_that_means_nothing_is_refused(text):
    with pytest.raises(ValueError):
        reference_of(opendrive(text))


def test_check_accepts_fixes_of_a_utm_map_but_not_mirrored_ones():
    geography = Geography(reference_of(opendrive(UTM, '<offset x="300000" y="5600000"/>')))
    fixes, positions = np.array([[50.517776, 6.180803, 0]]), np.array([[150, -1.75, 0]])
    assert _utm_errors(fixes, np.array(geography.origin), positions) < 0.2
    assert _utm_errors(fixes, np.array(geography.origin), positions * (1, -1, 1)) > 3
