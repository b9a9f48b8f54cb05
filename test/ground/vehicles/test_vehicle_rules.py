"""The pure rules behind gears and overhangs."""

import carla
import numpy as np
import pytest

from carla_air_ros.frames import Pose
from carla_air_ros.ground.vehicles.controls import gear_for
from carla_air_ros.tasks.landing.scenario import count_covered
from carla_air_ros.tools.overhangs import Overhangs
from support.ros import kind, make
from support.system import turned


@pytest.mark.parametrize("speed_m_s, gear", [(1, 1), (6.5, 1), (6.6, 2), (15.7, 2), (15.8, 3), (90, 3)])
def test_a_moving_car_gets_the_lowest_gear_that_does_not_rev_too_high(speed_m_s, gear):
    """3,000 rpm through 4 x 3.6 on a wheel of 0.3 m are 6.545 m/s, and 3,600 through 4 x 1.8 are 15.71."""
    physics = carla.VehiclePhysicsControl(
        max_rpm=6000,
        final_ratio=4,
        forward_gears=[carla.GearPhysicsControl(r, 0.2, up) for r, up in ((3.6, 0.5), (1.8, 0.6), (1, 0.6))],
        wheels=[carla.WheelPhysicsControl(radius=30)] * 4,
    )
    assert gear_for(physics, speed_m_s) == gear


def marker(name, **fields):
    return make("visualization_msgs/msg/Marker", {"ns": name, **fields})


def box(name, centre, size, yaw_deg=0):
    return marker(name, **{"pose.position": centre, "pose.orientation": turned(yaw_deg), "scale": size})


@pytest.mark.parametrize(
    "x, y, top_m, is_met",
    [(-6, 20, 15, True), (6, 20, 15, False), (-6, 20, 6, False), (-6, 60, 15, False), (0, 60, 6, True)],
)
def test_a_landing_minds_trees_over_its_lane_and_tall_ones_to_the_left_of_its_start(x, y, top_m, is_met):
    northwards = [Pose((0.0, float(metre), 0.0), turned(90)) for metre in range(66)]
    tree = box("Vegetation", (x, y, top_m / 2), (3, 3, top_m))
    overhangs = Overhangs(kind("visualization_msgs/msg/MarkerArray")(markers=[tree]))
    assert bool(count_covered(northwards, 3.0, overhangs)) == is_met


def test_a_town_without_known_boxes_is_not_taken_for_open_sky():
    overhangs = Overhangs(kind("visualization_msgs/msg/MarkerArray")(markers=[]))
    assert (overhangs.clear_height_m(9), overhangs.clear_height_m(22)) == (15, 22)


def test_an_overhang_counts_from_the_road_under_it_and_only_where_it_is():
    road = np.array([(10.0, 0, 20), (16, 6, 21), (16, -6, 20), (40, 0, 20)])
    markers = [
        marker(
            "Lanes", points=[make("geometry_msgs/msg/Point", dict(zip("xyz", p, strict=True))) for p in road]
        ),
        box("RailTrack", (10, 0, 33), (20, 1, 2), 45),
        box("Buildings", (40, 0, 60), (30, 30, 80)),
        box("Bridge", (40, 0, 15), (30, 8, 12)),
        box("Vegetation", (40, 9, 40), (6, 6, 40)),
    ]
    overhangs = Overhangs(kind("visualization_msgs/msg/MarkerArray")(markers=markers))
    assert overhangs.heights_m(road) == pytest.approx([14, 13, 0, 0])
    assert (overhangs.clear_height_m(9), overhangs.clear_height_m(17)) == (16, 17)
