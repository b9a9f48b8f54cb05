"""Shapes become the right cells, and boxes like those of CARLA's real meshes do not block the road."""

import carla
import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from scipy.spatial import ConvexHull

from carla_air_ros.frames import Pose
from carla_air_ros.ground.occupancy.grid import MAX_CELLS, Grid
from carla_air_ros.ground.occupancy.lanes import draw_lanes, lane_quads
from carla_air_ros.ground.occupancy.obstacles import Band, draw_obstacles, solid_of
from support.occupancy import lane_iou
from support.system import turned

FOR_CAR, FOR_DRONE = Band(0.3, 2.0, False), Band(0.3, 2.0, True)


def result_of(steps):
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def road(start, end, half_width):
    centres = np.linspace(start, end, 101)
    left, right = centres + half_width, centres - half_width
    return np.stack([right[:-1], right[1:], left[1:], left[:-1]], axis=1)


HILL = road((0, 0, 50), (100, 0, 56), (0, 3.5, 0))  # at x = 50, the road is at z = 53


def occupied(solids, band, *places, quads=HILL):
    lanes = result_of(draw_lanes(quads, 0.25))
    cells = result_of(draw_obstacles(lanes, solids, band))
    return [bool(cells[tuple(((np.array(xy) - lanes.grid[:2]) // 0.25).astype(int)[::-1])]) for xy in places]


def test_a_tilted_box_occupies_the_cells_that_its_outline_touches():
    solid = solid_of(Pose((40.3, 15.1, 53), turned(31, 20, -48)), (7, -2.5, 4))
    lanes = result_of(draw_lanes(HILL, 0.25))
    cells = result_of(draw_obstacles(lanes, [solid], FOR_CAR))
    outline = Polygon(solid.corners[ConvexHull(solid.corners[:, :2]).vertices[[*range(6), 0]], :2])
    expected = np.zeros_like(cells)
    for row, column in np.ndindex(60, 60):
        corner = np.array([33 + column / 4, 8 + row / 4])
        square = Polygon(corner + np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) / 4)
        expected[tuple(((corner - lanes.grid[:2]) * 4).round().astype(int)[::-1])] = outline.intersects_path(
            square
        )
    assert expected.sum() > 300 and (cells == expected).all()


def test_a_pole_thinner_than_a_cell_is_kept_even_on_a_lane():
    pole = solid_of(Pose((50.05, 1.05, 56)), (0.04, 0.06, 6))
    assert occupied([pole], FOR_CAR, (50.05, 1.05), (50.3, 1.05)) == [True, False]


def test_the_one_box_of_a_tree_leaves_the_lane_to_cars_but_not_to_drones():
    tree, lane_and_verge = solid_of(Pose((50, 5, 57.5)), (8, 10, 9)), ((50, 1), (50, 5))
    assert occupied([tree], FOR_CAR, *lane_and_verge) == [False, True]
    assert occupied([tree], FOR_DRONE, *lane_and_verge) == [True, True]
    assert occupied([tree], Band(5, 6, False), *lane_and_verge) == [True, True]
    assert occupied([tree], Band(9.5, 12, True), *lane_and_verge) == [False, False]


def test_a_curved_rail_does_not_block_the_lane_but_a_barrier_and_a_parked_bus_do():
    rail, barrier = solid_of(Pose((20, 4, 51.7)), (15, 6, 1)), solid_of(Pose((50, 0, 53.5)), (0.4, 3, 1))
    bus = solid_of(Pose((80, -2, 56.6)), (11, 2.6, 3.6), is_vehicle=True)
    places = ((20, 2), (20, 6), (50, 1), (84, -2))
    assert occupied([rail, barrier, bus], FOR_CAR, *places) == [False, True, True, True]


def test_heights_count_from_the_nearest_lane():
    """All three boxes are from z = 52.5 to 53.5: over the road, beside the road, and below it."""
    places = [(x, 12) for x in (2, 35, 95)]
    boxes = [solid_of(Pose((*place, 53)), (1, 1, 1)) for place in places]
    assert occupied(boxes, FOR_CAR, *places) == [False, True, False]
    assert occupied(boxes, FOR_DRONE, *places) == [True, True, False]


def test_a_road_over_another_is_an_overhang():
    quads = np.concatenate([HILL, road((50, -40, 60), (50, 40, 60), (-3.5, 0, 0))])
    assert occupied([], FOR_CAR, (50, 0), (30, 0), quads=quads) == [False, False]
    assert occupied([], FOR_DRONE, (50, 0), (30, 0), quads=quads) == [True, False]


@pytest.mark.parametrize("size_m, side_m", [((700, 900), 0.2), ((900, 800), 0.4), ((9_000, 11_000), 2.6)])
def test_a_huge_town_gets_larger_cells(size_m, side_m):
    grid = Grid.around(np.array([-31.3, 17.1]), np.add(size_m, (-31.3, 17.1)), 0.2)
    assert grid.resolution_m == pytest.approx(side_m) and grid.width * grid.height <= MAX_CELLS
    assert grid.origin_x_m <= -31.3 and grid.origin_y_m + grid.height * side_m >= 17.1 + size_m[1]


def test_a_town_without_lanes_has_no_free_cell():
    lanes = result_of(draw_lanes(np.empty((0, 4, 3)), 0.5))
    assert lanes.is_lane.size and not lanes.is_lane.any() and not lanes.lowest_z_m.any()


@pytest.mark.parametrize("name", ["Town01", "Town02", "Town10HD_Opt"])
def test_the_lanes_of_carlas_towns_are_those_of_its_waypoints(shared_file, name):
    town = carla.Map(name, shared_file(f"maps/{name}.xodr").read_text())
    lanes = result_of(draw_lanes(result_of(lane_quads(town)), 0.2))
    assert lane_iou(town, lanes.is_lane, lanes.grid[:2], 0.2) > 0.95
