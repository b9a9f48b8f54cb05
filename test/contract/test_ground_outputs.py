"""The car's sensors and state. A blue car is parked ahead and to the left."""

from types import SimpleNamespace

import carla
import numpy as np
import pytest
from pyproj import Geod

from support.optics import outside_m, pixel_of, unprojected
from support.ros import coordinates, ns, pixels, points, xyz
from support.system import CAR, matrix, moved, true_matrix
from support.tree import Tree

CAR_TAG, ROAD_TAG = 14, 1


def listen(system, *names):
    return [system.ros.listen(f"{CAR}/{name}") for name in names]


@pytest.mark.parametrize("camera", ["rgb_front", "rgb_view"])
def test_a_colour_camera_shows_the_parked_car_where_tf_and_camera_info_put_it(system, camera):
    tree = Tree(system.ros)
    image, info = system.capture(*listen(system, f"{camera}/image", f"{camera}/camera_info"))
    assert (image.encoding, image.width, image.height) == ("bgra8", 800, 600)
    assert image.header == info.header
    row, column = pixel_of(
        moved(true_matrix(system.parked), np.array([-2.2, 0.3, 0.6])), tree.of(image), info
    )
    blue, green, red, _ = pixels(image)[row, column].astype(int)
    assert blue > 2 * max(green, red)
    blue, green, red, _ = pixels(image)[row, 799 - column].astype(int)
    assert not blue > 2 * max(green, red)


def test_depth_is_planar_metres_and_classes_have_their_colours(system):
    tree = Tree(system.ros)
    depth, info, classes, classes_info = system.capture(
        *listen(
            system,
            *(f"{c}_front/{t}" for c in ("depth", "semantic_segmentation") for t in ("image", "camera_info")),
        )
    )
    assert (depth.encoding, classes.encoding, list(classes_info.k)) == ("32FC1", "bgra8", list(info.k))
    colours, seen = pixels(classes), unprojected(depth, info)
    car, road, sky = (
        (colours == bgra).all(axis=2) for bgra in ((142, 0, 0, 255), (128, 64, 128, 255), (180, 130, 70, 255))
    )
    assert car.sum() > 100 and road.sum() > 500
    scenery = [
        SimpleNamespace(
            bounding_box=carla.BoundingBox(carla.Location(), box.extent),
            get_transform=lambda box=box: carla.Transform(box.location, box.rotation),
        )
        for box in system.world.get_level_bbs(carla.CityObjectLabel.Car)
    ]
    apart_m = np.array([outside_m(moved(tree.of(depth), seen[car]), it) for it in (system.parked, *scenery)])
    assert (apart_m[0] < 0.02).sum() > 100 and apart_m.min(axis=0).max() < 0.02
    assert moved(tree.of(depth), seen[road])[:, 2] == pytest.approx(true_matrix(system.ego)[2, 3], abs=0.05)
    assert np.isposinf(pixels(depth)[sky]).all()


def test_both_lidars_see_the_parked_car_and_the_road_in_place(system):
    tree = Tree(system.ros)
    plain, semantic = system.capture(*listen(system, "lidar", "semantic_lidar"))
    labels, in_map = points(semantic), moved(tree.of(semantic), coordinates(semantic))
    on_car = labels["ObjIdx"] == system.parked.id
    assert on_car.sum() > 20 and set(labels["ObjTag"][on_car]) == {CAR_TAG}
    assert outside_m(in_map[on_car], system.parked).max() < 0.01
    assert in_map[labels["ObjTag"] == ROAD_TAG, 2] == pytest.approx(true_matrix(system.ego)[2, 3], abs=0.05)

    assert [(f.name, f.offset) for f in plain.fields[:4]] == [("x", 0), ("y", 4), ("z", 8), ("intensity", 12)]
    local = coordinates(plain)
    assert (outside_m(moved(tree.of(plain), local), system.parked) < 0.01).sum() > on_car.sum() / 4
    assert points(plain)["intensity"] == pytest.approx(
        np.exp(-0.004 * np.linalg.norm(local, axis=1)), abs=1e-4
    )
    elevation_deg = np.degrees(np.arctan2(local[:, 2], np.hypot(local[:, 0], local[:, 1])))
    assert elevation_deg == pytest.approx(-26.8 + 28.8 / 31 * points(plain)["ring"], abs=0.01)


def test_the_radar_sees_the_parked_car_on_the_left_and_closing(system, drive):
    tree, (clouds,) = Tree(system.ros), listen(system, "radar_front")
    drive(throttle=0.6)
    system.step(10)
    for _ in range(5):
        (cloud,) = system.capture(clouds)
        found = points(cloud)[outside_m(moved(tree.of(cloud), coordinates(cloud)), system.parked) < 0.01]
        if len(found):
            break
    assert len(found) and cloud.point_step == 32
    assert found["AzimuthAngle"] == pytest.approx(np.arctan2(found["y"], found["x"]), abs=1e-4)
    assert found["AzimuthAngle"].min() > 0
    assert found["ElevationAngle"] == pytest.approx(np.arcsin(found["z"] / found["Range"]), abs=1e-4)
    assert found["Velocity"] == pytest.approx(-system.ego.get_velocity().length(), rel=0.15)


def test_the_event_cameras_image_shows_its_events(system, drive):
    heard = listen(system, "dvs_front/events", "dvs_front/image", "dvs_front/camera_info")
    drive(throttle=0.8)
    system.step(10)
    cloud, image, info = system.capture(*heard)
    events, bgr = points(cloud), pixels(image)
    assert (image.encoding, info.width, set(events["pol"])) == ("bgr8", 400, {0, 1})
    for polarity, channel in ((1, 2), (0, 0)):
        own = events[events["pol"] == polarity]
        assert set(zip(*np.nonzero(bgr[..., channel]), strict=True)) == set(
            zip(own["y"], own["x"], strict=True)
        )
    assert ns(cloud) - 50_001_000 <= events["t"].min() <= events["t"].max() <= ns(cloud) + 1000


def test_a_left_turn_is_positive_in_imu_odometry_and_status(system, drive):
    heard = listen(system, "imu", "odometry", "vehicle_status")
    (speeds,) = listen(system, "speedometer")
    at_rest, _, _ = system.capture(*heard)
    assert xyz(at_rest.linear_acceleration) == pytest.approx((0, 0, 9.81), abs=0.05)
    drive(throttle=0.5, steer=-0.06)
    system.step(20)
    before = true_matrix(system.ego)
    imu, odometry, status = (
        system.ros.wait(lambda h=h, s=s: h.at(s)) for s in [system.step()] for h in heard
    )
    pose = true_matrix(system.ego)
    change = np.linalg.inv(before) @ pose
    yaw_rate, velocity = np.arctan2(change[1, 0], change[0, 0]) / 0.05, change[:3, 3] / 0.05
    assert yaw_rate > 0.03

    assert (odometry.header.frame_id, odometry.child_frame_id) == ("map", "ego_vehicle")
    assert matrix(odometry.pose.pose) == pytest.approx(pose, abs=1e-4)
    assert xyz(odometry.twist.twist.linear) == pytest.approx(velocity, abs=0.08)
    assert xyz(odometry.twist.twist.angular) == pytest.approx((0, 0, yaw_rate), abs=0.005)
    assert xyz(imu.angular_velocity) == pytest.approx((0, 0, yaw_rate), abs=0.005)
    assert imu.linear_acceleration.x > 1 and imu.linear_acceleration.y > 0.05
    for orientation in (imu.orientation, status.orientation):
        assert [getattr(orientation, k) for k in "xyzw"] == pytest.approx(
            [getattr(odometry.pose.pose.orientation, k) for k in "xyzw"], abs=1e-4
        )
    assert (
        min(imu.angular_velocity_covariance[0], imu.orientation_covariance[8], odometry.pose.covariance[35])
        > 0
    )
    assert status.velocity == pytest.approx(np.linalg.norm(velocity), abs=0.08)
    assert (pose[:3, :3].T @ xyz(status.acceleration.linear))[0] > 1
    assert (status.control.throttle, status.control.steer) == pytest.approx((0.5, -0.06))
    system.ros.wait(lambda: speeds[-1].data == pytest.approx(odometry.twist.twist.linear.x))


def test_the_fix_is_as_far_east_and_north_of_the_origin_as_the_antenna_is_in_map(system):
    (fix,) = system.capture(*listen(system, "gnss"))
    east, north, up = moved(true_matrix(system.ego), np.array([1.0, 0.0, 2.0]))
    bearing, _, distance = Geod(ellps="WGS84").inv(0.0, 0.0, fix.longitude, fix.latitude)
    offset = distance * np.sin(np.radians(bearing)), distance * np.cos(np.radians(bearing)), fix.altitude
    assert offset == pytest.approx((east, north, up), abs=0.01)
    assert (fix.status.status, fix.header.frame_id) == (0, "ego_vehicle/gnss")
    assert fix.position_covariance[0] > 0


def test_objects_markers_and_the_actor_list_describe_the_actors(system, drive):
    ros = system.ros
    markers, actors = ros.listen("/carla/markers"), ros.listen("/carla/actor_list")
    drive(throttle=0.7, steer=-0.1)
    system.step(10)
    system.step_until(lambda: markers and actors)
    everyone, others = system.capture(ros.listen("/carla/objects"), *listen(system, "objects"))
    assert [item.id for item in others.objects] == [system.parked.id]
    cubes = ros.wait(
        lambda: ns(markers[-1].markers[0]) == ns(everyone) and {m.id: m for m in markers[-1].markers}
    )
    assert set(cubes) == {system.ego.id, system.parked.id, system.drone.id}
    assert len(everyone.objects) == 2
    for item in everyone.objects:
        actor, cube = system.world.get_actor(item.id), cubes[item.id]
        box, pose, velocity = actor.bounding_box, true_matrix(actor), actor.get_velocity()
        assert (ns(item), item.header.frame_id, item.classification) == (ns(everyone), "map", 6)
        assert matrix(item.pose) == pytest.approx(pose, abs=1e-4)
        assert xyz(item.twist.linear) == pytest.approx((velocity.x, -velocity.y, velocity.z))
        assert item.twist.angular.z == pytest.approx(-np.radians(actor.get_angular_velocity().z))
        assert list(item.shape.dimensions) == pytest.approx(2 * xyz(box.extent)) == xyz(cube.scale)
        assert xyz(cube.pose.position) == pytest.approx(moved(pose, xyz(box.location)), abs=1e-4)
        assert (cube.color.g, cube.color.r) == ((1, 0) if item.id == system.ego.id else (0, 1))
    listed = {(a.id, a.type, a.parent_id) for a in actors[-1].actors}
    assert listed == {(a.id, a.type_id, a.parent.id if a.parent else 0) for a in system.world.get_actors()}


def test_vehicle_info_is_in_the_body_frame_and_si_units(system):
    info, physics = system.ros.one(f"{CAR}/vehicle_info"), system.ego.get_physics_control()
    assert (info.id, info.rolename, info.mass) == (system.ego.id, "ego_vehicle", physics.mass)
    front_left, _, _, rear_right = info.wheels
    assert np.sign([*xyz(front_left.position)[:2], *xyz(rear_right.position)[:2]]).tolist() == [1, 1, -1, -1]
    assert front_left.position.x - rear_right.position.x == pytest.approx(3.0, abs=0.01)
    assert (front_left.max_steer_angle, front_left.radius) == pytest.approx(
        (np.radians(70), physics.wheels[0].radius / 100)
    )


def test_steering_into_the_parked_car_crosses_a_line_and_is_pushed_back(system, drive):
    collisions, crossings = listen(system, "collision", "lane_invasion")
    start, parked = true_matrix(system.ego), system.parked.get_transform()
    drive(throttle=0.7, steer=-0.04)
    system.step_until(lambda: collisions and crossings)
    system.parked.set_transform(parked)
    assert collisions[0].other_actor_id == system.parked.id
    assert (start[:3, :3].T @ xyz(collisions[0].normal_impulse))[0] < -100
    assert crossings[0].crossed_lane_markings and ns(crossings[0]) <= ns(collisions[0])
