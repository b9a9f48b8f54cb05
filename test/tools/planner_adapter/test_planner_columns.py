"""The memory of overhangs, on images of boxes that the test traces itself."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from carla_air_ros.frames import Pose
from carla_air_ros.tools.planner_adapter.columns import Columns, DepthView
from carla_air_ros.tools.planner_adapter.planner_inputs import millimetres

FX, FY, CX, CY, SHAPE = 80.0, 82.0, 95.5, 71.5, (144, 192)
CROWN, WALL = ((-4.0, 11.0, 6.0), (-2.0, 14.0, 7.0)), ((-9.0, 15.0, 0.0), (5.0, 16.0, 3.0))
NORTH = Rotation.from_euler("x", -90, degrees=True)


def view(position, *boxes):
    v, u = np.indices(SHAPE)
    rays = NORTH.apply(np.column_stack([(u.ravel() - CX) / FX, (v.ravel() - CY) / FY, np.ones(u.size)]))
    depth_m = np.full(u.size, np.inf)
    for box in boxes:
        entries, exits = np.sort([(np.array(corner) - position) / rays for corner in box], axis=0)
        entry = entries.max(axis=1)
        depth_m = np.where((entry > 0) & (entry < exits.min(axis=1)), np.minimum(depth_m, entry), depth_m)
    return DepthView(
        depth_m.reshape(SHAPE).astype("f4"), (FX, FY, CX, CY), Pose(position, tuple(NORTH.as_quat()))
    )


@pytest.fixture(scope="module")
def near():
    """The columns after a flight towards the crown, and a view from which the crown has left the image."""
    columns = Columns()
    for y in np.arange(0, 9.1, 0.25):
        columns.add(last := view((-3.0, y, 1.0), CROWN, WALL))
    assert set(np.unique(last.depth_m)) == {6.0, np.inf}
    return columns, last


def test_the_depth_has_a_wall_under_an_overhang_that_has_left_the_image(near):
    columns, last = near
    level = columns.depth_m(last, 8.0)[71]
    offsets_m = np.abs(np.arange(192) - CX) / FX * 2.0
    assert level[offsets_m < 0.95] == pytest.approx(2.0, abs=0.25)
    shows_wall = (offsets_m > 1.3) & (last.depth_m[71] == 6.0)
    assert shows_wall.sum() > 50 and (level[shows_wall] == 6.0).all()


def test_the_cloud_is_solid_from_the_floor_to_each_top_or_the_ceiling(near):
    cloud = near[0].cloud((-3.0, 9.0, 1.0), 8.0, 5.0)
    under, wall = cloud[cloud[:, 1] < 14.5], cloud[cloud[:, 1] > 14.5]
    assert (*under.min(axis=0), *under.max(axis=0)) == pytest.approx((-4, 11, 0.1, -2, 14, 4.9), abs=0.2)
    assert 3.2 < wall[:, 2].max() < 3.5


@pytest.mark.parametrize(
    ("way", "gap_m"),
    [
        ([(-3, 9.5, 1)], 1.5),
        ([(-3, 9.5, 1), (-3, 10.4, 1)], 0.6),
        ([(1, 14.2, 3.1), (1, 15.8, 3.1)], 0.0),
        ([(1, 14.2, 3.3), (1, 15.8, 3.3)], 2.0),  # over the wall
    ],
)
def test_the_gap_is_to_the_columns_that_a_way_does_not_pass_over(near, way, gap_m):
    assert near[0].gap_m(way) == pytest.approx(gap_m, abs=0.2)  # one cell


def test_what_has_moved_away_is_forgotten_and_what_is_hidden_is_kept():
    columns, car, screen = Columns(), ((-1, 8, 0), (2, 10, 1.5)), ((-9, 4, 0), (9, 4.5, 9))
    for boxes, is_known in (([car], True), ([screen], True), ([], False)):
        columns.add(view((0.3, 0.1, 1.0), *boxes))
        assert (columns.tops[:, 1] > 7).any() == is_known


def test_the_sky_is_far_and_not_zero():
    assert millimetres(np.array([1.2346, 70.0, np.inf, np.nan], "f4")).tolist() == [1235, 65535, 65535, 0]
