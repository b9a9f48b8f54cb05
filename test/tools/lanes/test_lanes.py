"""The lanes, routes and pure pursuit that all tasks share, against CARLA's own map and plain geometry."""

import math

import carla
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from carla_air_ros.frames import Pose
from carla_air_ros.sandbox.scene import town
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import Route, RouteProgress, pursuit_curvature

# One straight road of 60 m that climbs by 10%, with a lane in each direction.
RAMP = """<OpenDRIVE><header revMajor="1" revMinor="4"/>
<road name="ramp" length="60" id="1" junction="-1"><link/>
<planView><geometry s="0" x="0" y="0" hdg="0.5" length="60"><line/></geometry></planView>
<elevationProfile><elevation s="0" a="2" b="0.1" c="0" d="0"/></elevationProfile>
<lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0">
<left><lane id="1" type="driving"><width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane></left>
<center><lane id="0" type="none"/></center>
<right><lane id="-1" type="driving"><width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane></right>
</laneSection></lanes></road></OpenDRIVE>"""


@pytest.fixture(scope="module")
def network():
    return LaneNetwork(town.NAME, town.opendrive())


@pytest.mark.parametrize("radius_m", [12.0, -30.0])
def test_the_pursuit_curvature_is_that_of_the_circle_through_the_aim(radius_m):
    yaw_rad, swept_rad = 2.1, 5.0 / radius_m
    ahead_m, left_m = radius_m * math.sin(swept_rad), radius_m * (1 - math.cos(swept_rad))
    to_aim = Rotation.from_euler("z", yaw_rad).apply((ahead_m, left_m, 0.0))[:2]
    heading = np.array([math.cos(yaw_rad), math.sin(yaw_rad)])
    assert pursuit_curvature(to_aim, heading) == pytest.approx(1 / radius_m)


def test_a_walk_backwards_is_a_drive_that_ends_at_its_start(network):
    end = network.nearest((0.0, -6.75, 0.0), 0.0)
    nodes = network.random_walk(end, -150.0, np.random.default_rng(4))
    steps = np.diff(network.points[nodes], axis=0)
    assert nodes[-1] == end and np.linalg.norm(steps, axis=1).sum() == pytest.approx(150.5, abs=0.5)
    assert np.cos(np.arctan2(steps[:, 1], steps[:, 0]) - network.yaws_rad[nodes[:-1]]).min() > 0.99


def test_start_points_lie_beside_their_nodes_and_know_the_bends(network):
    for point in network.start_points:
        yaw_rad = Rotation.from_quat(point.pose.orientation).as_euler("ZYX")[0]
        assert math.dist(point.pose.position, network.points[point.node]) < 1.5
        assert math.cos(yaw_rad - network.yaws_rad[point.node]) > 0.98
    on_straight = [p for p in network.start_points if abs(p.pose.position[0]) < 20]
    assert on_straight and not any(p.is_in_bend or p.is_in_junction for p in on_straight)
    assert any(point.is_in_bend for point in network.start_points)


@pytest.mark.parametrize(("yaw_rad", "slope"), [(0.5, 0.1), (0.5 - math.pi, -0.1)])
def test_a_car_starts_along_the_slope_of_its_road(yaw_rad, slope):
    ramp = LaneNetwork("ramp", RAMP)
    start = ramp.nearest((30 * math.cos(0.5), 30 * math.sin(0.5), 5.0), yaw_rad)
    pose = Route(ramp, ramp.random_walk(start, 10.0, np.random.default_rng(0))).start_on_road
    east, north, up = Rotation.from_quat(pose.orientation).apply((1.0, 0.0, 0.0))
    assert (math.atan2(north, east), up / math.hypot(east, north)) == pytest.approx(
        (yaw_rad, slope), abs=1e-3
    )


def test_a_car_that_obeys_the_commands_keeps_its_lane_through_turns_and_stops_before_the_end(network):
    truth, step_s = carla.Map(town.NAME, town.opendrive()), 0.05
    start = network.nearest((0.0, -6.75, 0.0), 0.0)
    route = Route(network, network.random_walk(start, 300.0, np.random.default_rng(2)))
    progress, (x, y, _), yaw_rad, turned_rad = RouteProgress(route), route.points[0], 0.0, 0.0
    for _ in range(1500):
        progress.update((x, y, 0.0), yaw_rad)
        car = Pose((x, y, 0.0), tuple(Rotation.from_euler("z", yaw_rad).as_quat()))
        speed_m_s, yaw_rate = progress.velocity_command(car, 5.0)
        x, y = x + speed_m_s * step_s * math.cos(yaw_rad), y + speed_m_s * step_s * math.sin(yaw_rad)
        yaw_rad, turned_rad = yaw_rad + yaw_rate * step_s, turned_rad + abs(yaw_rate) * step_s
        middle = truth.get_waypoint(carla.Location(x, -y, 0.0)).transform.location
        assert math.dist((x, -y), (middle.x, middle.y)) < 0.7
    assert turned_rad > math.pi and speed_m_s == 0 and 4 < math.dist((x, y), route.points[-1, :2]) < 7
