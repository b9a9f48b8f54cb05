"""The occupancy maps agree with CARLA's waypoints, rays and lidar. With -s, the figures are printed."""

import os
import subprocess
import sys

import carla
import numpy as np
import pytest
import yaml
from matplotlib.image import imread
from rclpy.parameter import Parameter

from support.domains import new_domain
from support.occupancy import cells_of, lane_iou, origin_of, values_at
from support.ros import coordinates
from support.system import CAR, System, moved, true_matrix

LANES, OBSTACLES = "/carla/occupancy/lanes", "/carla/occupancy/obstacles"
LIDAR = {"type": "sensor.lidar.ray_cast", "id": "lidar", "spawn_point": {"x": 0, "y": 0, "z": 2.4}}
LIDAR |= {
    "range": 50,
    "upper_fov": 0,
    "lower_fov": -10,
    "points_per_second": 100_000,
    "rotation_frequency": 20,
}
RIG = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": [LIDAR]}]
TOWNS = [pytest.param(name, marks=pytest.mark.long) for name in ("Town01", "Town02", "Town10HD_Opt")]


@pytest.fixture(scope="module", params=["own town", *TOWNS])
def system(request, shared_file):
    sandbox = {} if request.param == "own town" else {"map": shared_file(f"maps/{request.param}.xodr")}
    with System(RIG, sandbox=sandbox) as running:
        running.pause()
        yield running


def set_parameters(system, **values):
    changes = [
        Parameter(f"occupancy_{name}", value=value).to_parameter_msg() for name, value in values.items()
    ]
    results = system.ros.call("/carla_ros_bridge/set_parameters", {"parameters": changes}).results
    assert all(result.successful for result in results), results
    system.step()


@pytest.fixture
def change(system):
    yield lambda **values: set_parameters(system, **values)
    system.ros.forget()
    set_parameters(system, resolution=0.2, min_height=0.3, max_height=2.0, for_drone=False)


def save_maps(domain_id, *arguments):
    command = [sys.executable, "-m", "carla_air_ros", "save_maps", *map(str, arguments)]
    environment = os.environ | {"ROS_DOMAIN_ID": str(domain_id)}
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment)


def test_the_free_lane_cells_are_carlas_driving_lanes(system):
    grid = system.ros.one(LANES)
    assert (grid.header.frame_id, grid.info.origin.orientation.w) == ("map", 1)
    assert set(np.unique(cells_of(grid))) == {0, 100}
    iou = lane_iou(system.world.get_map(), cells_of(grid) == 0, origin_of(grid), grid.info.resolution)
    print(f"IoU of the lanes: {iou:.3f}")
    assert iou > 0.95


def test_no_crack_runs_between_two_lanes_or_across_a_lane(system):
    """Nav2 takes one occupied cell for a wall."""
    points = []
    for lane in system.world.get_map().generate_waypoints(0.5):
        beside = lane.get_left_lane()
        shares = (0, -0.5) if beside and beside.lane_type == carla.LaneType.Driving else (0,)
        right = lane.transform.get_right_vector()
        points += [lane.transform.location + right * (share * lane.lane_width) for share in shares]
    assert not values_at(system.ros.one(LANES), [(at.x, -at.y) for at in points]).any()


def test_what_the_lidar_sees_in_the_band_is_occupied_and_the_cars_own_place_is_free(system):
    grid, car, seen = system.ros.one(OBSTACLES), system.actor(), []
    assert values_at(grid, [true_matrix(car)[:3, 3]]) == [0]
    clouds, spawn_points = system.ros.listen(f"{CAR}/lidar"), system.world.get_map().get_spawn_points()
    for place in spawn_points[:: len(spawn_points) // 10]:
        system.place("ego_vehicle", (place.location.x, -place.location.y, 0.02), -place.rotation.yaw)
        (cloud,) = system.capture(clouds)
        seen.append(moved(true_matrix(car), coordinates(cloud) + (0, 0, 2.4)))
    system.ros.forget()
    points = np.concatenate(seen)
    points = points[(points[:, 2] > 0.3) & (points[:, 2] < 2.0)]  # these towns are flat
    recall = (values_at(grid, points) == 100).mean()
    print(f"recall of the obstacles: {recall:.4f} of {len(points)} points")
    assert len(points) > 3000 and recall > 0.98


def test_for_a_drone_all_is_occupied_that_a_ray_from_above_hits_and_little_else(system, change):
    def middles(label, least_z_m):
        boxes = system.world.get_level_bbs(label)
        return [(b.location.x, -b.location.y) for b in boxes if b.location.z - b.extent.z > least_z_m]

    arms, grids = middles(carla.CityObjectLabel.Poles, 5.5), system.ros.listen(OBSTACLES)
    assert (values_at(grids[0], arms) == 0).mean() > 0.8
    change(for_drone=True, min_height=3.5)
    grid = system.ros.one(OBSTACLES)  # a new subscriber never gets the old map
    assert system.ros.wait(lambda: grids[-1].data == grid.data)
    assert values_at(grid, arms).all()
    size_m = np.array([grid.info.width, grid.info.height]) * grid.info.resolution
    points = np.random.default_rng(5).uniform(0, size_m, (1500, 2)) + origin_of(grid)
    hits = [system.world.ground_projection(carla.Location(x, -y, 100), 96.5) for x, y in points.tolist()]
    is_covered, is_occupied = np.array([hit is not None for hit in hits]), values_at(grid, points) == 100
    assert is_occupied[is_covered].all() and is_covered[is_occupied].mean() > 0.85


def test_a_band_upside_down_gives_a_warning_and_no_map(system, change, tmp_path):
    change(min_height=40.0)
    grids = system.ros.listen(OBSTACLES)
    system.ros.wait(lambda: "occupancy_min_height (40) is above occupancy_max_height (2)" in system.log)
    refused = save_maps(system.domain_id, "--output", tmp_path)
    assert refused.returncode == 2 and "40 m is above the maximum of 2 m" in refused.stderr
    change(max_height=50.0)
    assert not cells_of(grids[0]).any()


def test_saved_maps_hold_the_same_cells_and_replace_no_file_unasked(system, change, tmp_path):
    change(resolution=0.35)
    folder = tmp_path / "new" / "maps"
    assert (done := save_maps(system.domain_id, "--output", folder)).returncode == 0, done.stderr
    for topic in (LANES, OBSTACLES):
        grid, text = system.ros.one(topic), (folder / f"{topic.split('/')[-1]}.yaml").read_text()
        described = yaml.safe_load(text)
        assert (described["resolution"], described["mode"], described["negate"]) == (0.35, "trinary", 0)
        assert described["origin"] == pytest.approx([*origin_of(grid), 0])
        darkness = 1 - imread(folder / described["image"])[::-1] / 255  # as Nav2's loader reads it
        assert ((darkness > described["occupied_thresh"]) == (cells_of(grid) == 100)).all()
        assert ((darkness < described["free_thresh"]) == (cells_of(grid) == 0)).all()
    (folder / "obstacles.pgm").write_text("edited")
    for path, cause in ((folder, "add --overwrite"), (folder / "lanes.pgm" / "x", "is not a folder")):
        assert (
            refused := save_maps(system.domain_id, "--output", path)
        ).returncode == 2 and cause in refused.stderr
    assert (folder / "obstacles.pgm").read_text() == "edited" and len(list(folder.iterdir())) == 4


@pytest.mark.long
def test_save_maps_starts_a_sandbox_with_its_flags(tmp_path):
    (tmp_path / "lanes.yaml").write_text("old")
    flags = ("--sandbox", "--resolution=0.5", "--min-height=60", "--for-drone", "--overwrite")
    assert (done := save_maps(new_domain(), "--output", tmp_path, *flags)).returncode == 0, done.stderr
    assert yaml.safe_load((tmp_path / "lanes.yaml").read_text())["resolution"] == 0.5
    assert imread(tmp_path / "obstacles.pgm").min() == 254


def test_a_rig_of_an_earlier_release_may_have_these_names():
    with System([{"type": "sensor.pseudo.opendrive_map", "id": "occupancy/lanes"}]) as system:
        assert "<OpenDRIVE" in system.ros.one(LANES).data
        assert "the topics under carla/occupancy are left out" in system.log
