"""The scene topics show what CARLA has, with any rig, and come again for a viewer that has forgotten them."""

import carla
import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from visualization_msgs.msg import Marker

from carla_air_ros.ground.scene.town_mesh import strip_triangles
from support.ros import xyz
from support.system import System, matrix, moved, true_matrix

CAR = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle"}]
DRONES = {"Vehicles": {name: {"VehicleType": "SimpleFlight", "Y": y} for name, y in (("A", 0), ("B", 7))}}


@pytest.fixture(scope="module", params=["own town", pytest.param("Town10HD_Opt", marks=pytest.mark.long)])
def system(request, shared_file):
    sandbox = {} if request.param == "own town" else {"map": shared_file(f"maps/{request.param}.xodr")}
    with System(CAR, DRONES, sandbox, traffic_vehicles=2, traffic_walkers=1) as running:
        running.pause()
        running.step(3)
        yield running


@pytest.fixture(scope="module")
def town(system):
    """The triangles of each namespace."""
    triangles = {}
    for marker in system.ros.one("/carla/scene/town").markers:
        assert (marker.type, marker.header.frame_id) == (Marker.TRIANGLE_LIST, "map")
        corners = np.array([xyz(point) for point in marker.points]).reshape(-1, 3, 3)
        triangles[marker.ns] = np.concatenate([triangles.get(marker.ns, corners[:0]), corners])
    return triangles


def in_map(location):
    return np.array([location.x, -location.y, location.z])


def is_covered(points, triangles):
    covered = np.zeros(len(points), bool)
    for triangle in triangles:
        covered |= Polygon(triangle[:, :2]).contains_points(points[:, :2], radius=1e-6)
    return covered


def test_the_roads_cover_every_lane_and_nothing_else(system, town):
    carla_map = system.world.get_map()
    lanes = carla_map.generate_waypoints(7.3)
    inside = [
        in_map(w.transform.transform(carla.Location(0.3, 0.4 * w.lane_width))) for w in lanes if w.s > 1
    ]
    assert is_covered(np.array(inside), town["Roads"]).mean() > 0.99
    for ns, lane_type in (
        ("Roads", carla.LaneType.Any),
        ("Sidewalks", carla.LaneType.Sidewalk | carla.LaneType.Median),
    ):
        for x, y, z in town[ns].mean(axis=1)[::23]:
            nearest = carla_map.get_waypoint(carla.Location(x, -y, z), lane_type=lane_type)
            offset = in_map(nearest.transform.location) - (x, y, z)
            assert np.hypot(*offset[:2]) < nearest.lane_width / 2 + 2 and abs(offset[2]) < 0.15
    up = np.cross(town["Roads"][:, 1] - town["Roads"][:, 0], town["Roads"][:, 2] - town["Roads"][:, 0])
    assert (up[:, 2] >= 0).all() and town["Ground"][..., 2].max() < town["Roads"][..., 2].min()


def test_solid_lines_are_whole_and_broken_lines_have_gaps(system, town):
    edges = {"Solid": [], "Broken": [], "NONE": []}
    for lane in system.world.get_map().generate_waypoints(1.7):
        for side, marking in ((-1, lane.left_lane_marking), (1, lane.right_lane_marking)):
            if not lane.is_junction and lane.s > 1 and marking and str(marking.type) in edges:
                edge = lane.transform.transform(carla.Location(0, side * lane.lane_width / 2))
                edges[str(marking.type)].append(in_map(edge))
    painted = {kind: is_covered(np.array(p), town["LaneMarks"]).mean() for kind, p in edges.items() if p}
    assert painted["Solid"] > 0.97 and 0.4 < painted["Broken"] < 0.65 and painted.get("NONE", 0) < 0.1


def test_each_building_has_its_roof_and_walls_that_face_outwards(system, town):
    boxes = system.world.get_level_bbs(carla.CityObjectLabel.Buildings)
    assert len(town["Buildings"]) == 10 * len(boxes) > 0
    houses = town["Buildings"].reshape(-1, 10, 3, 3)
    centres = (houses.min(axis=(1, 2)) + houses.max(axis=(1, 2))) / 2
    for box in boxes:
        house = houses[np.linalg.norm(centres - in_map(box.location), axis=1).argmin()]
        for corner in map(in_map, box.get_world_vertices(carla.Transform())):
            assert np.linalg.norm(house.reshape(-1, 3) - corner, axis=1).min() < 1e-3
        normals = np.cross(house[:, 1] - house[:, 0], house[:, 2] - house[:, 0])
        assert (np.sum(normals * (house.mean(axis=1) - in_map(box.location)), axis=1) > 0).all()


@pytest.mark.parametrize(
    "topic",
    [
        *(f"/carla/scene/{name}" for name in ("town", "actors", "traffic_lights", "labels")),
        "/airsim_node/labels",
    ],
)
def test_it_comes_again_while_the_world_is_paused_and_never_expires(system, topic):
    heard = system.ros.listen(topic)
    system.ros.wait(lambda: len(heard) > 2 and heard[-1] == heard[-2])
    assert len(heard[-1].markers) > 0
    assert all((marker.lifetime.sec, marker.lifetime.nanosec) == (0, 0) for marker in heard[-1].markers)
    system.ros.forget()


def test_other_vehicles_are_solid_in_their_own_colour_until_they_are_destroyed(system):
    heard = system.ros.listen("/carla/scene/actors")
    clear, *cubes = heard[0].markers
    assert clear.action == Marker.DELETEALL
    assert sorted(cube.ns for cube in cubes) == ["Vehicles"] * 4 + [
        "Walkers"
    ]  # none for a vehicle with a URDF
    start = system.world.get_map().get_spawn_points()[-1].location
    guest = system.spawn("vehicle.nissan.patrol", in_map(start) + (0, 0, 9), 37, color="200,100,50")
    guest.set_simulate_physics(False)
    system.step_until(lambda: len(heard[-1].markers) == 8)
    body, cabin = (marker for marker in heard[-1].markers if marker.id // 2 == guest.id)
    assert [255 * getattr(body.color, channel) for channel in "rgba"] == pytest.approx(
        [200, 100, 50, 255], abs=0.01
    )
    in_body = [np.linalg.inv(true_matrix(guest)) @ matrix(marker.pose) for marker in (body, cabin)]
    box = guest.bounding_box
    low, high = moved(in_body[0], -xyz(body.scale) / 2), moved(in_body[1], xyz(cabin.scale) / 2)
    assert low == pytest.approx(in_map(box.location) - xyz(box.extent), abs=1e-3)
    assert high[2] == pytest.approx(box.location.z + box.extent.z, abs=1e-3)
    guest.destroy()
    system.step_until(lambda: len(heard[-1].markers) == 6)
    system.ros.forget()


def test_each_traffic_light_shows_its_colour_at_its_head(system):
    lights = system.world.get_actors().filter("traffic.traffic_light")
    heard = system.ros.listen("/carla/scene/traffic_lights")
    system.ros.wait(lambda: heard[-1].markers and len(heard[-1].markers[0].points) == len(lights))
    head = in_map(lights[1].get_light_boxes()[0].location)

    def colour():
        (spheres,) = heard[-1].markers
        (found,) = (
            c for p, c in zip(spheres.points, spheres.colors, strict=True) if np.allclose(xyz(p), head)
        )
        return found.r > 0.5, found.g > 0.5

    lights[1].freeze(True)
    for state, expected in (("Yellow", (True, True)), ("Green", (False, True)), ("Red", (True, False))):
        lights[1].set_state(getattr(carla.TrafficLightState, state))
        system.step_until(lambda expected=expected: colour() == expected)
    system.ros.forget()


@pytest.mark.parametrize(
    "topic, names", [("/carla/scene/labels", ["ego_vehicle"]), ("/airsim_node/labels", ["A", "B"])]
)
def test_each_name_stands_above_its_vehicle(system, topic, names):
    labels = {marker.text: marker.pose.position for marker in system.ros.one(topic).markers if marker.text}
    assert sorted(labels) == names
    for name, position in labels.items():
        east, north, up = xyz(position) - xyz(system.state(name).pose.position)
        assert np.hypot(east, north) < 1e-3 and up > 10


def test_a_rig_of_the_first_release_may_have_these_names():
    with System([{"type": "sensor.pseudo.opendrive_map", "id": "scene/town"}]) as system:
        assert "<OpenDRIVE" in system.ros.one("/carla/scene/town").data
        assert "the topics under carla/scene are left out" in system.log


def test_a_strip_has_two_triangles_where_it_is_straight_and_stays_close_to_a_bend():
    line = np.linspace((0, 0, 1), (80, 30, 5), 90)
    assert len(strip_triangles(line + (0, 3, 0), line)) == 6
    angles = np.linspace(0, 2, 200)
    arc = np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
    triangles = strip_triangles(53 * arc, 50 * arc).reshape(-1, 3, 3)
    areas = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])[:, 2] / 2
    assert len(triangles) < 150 and areas.min() > 0 and areas.sum() == pytest.approx(53**2 - 50**2, rel=2e-3)
