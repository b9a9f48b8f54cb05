"""The sensor kinds that the default rig lacks, sensors that ride the drone, and configured noise."""

import cv2
import numpy as np
import pytest

from support.optics import outside_m, pixel_of, unprojected
from support.ros import coordinates, ns, pixels, xyz
from support.system import CAR, DRONE, System, moved, true_matrix
from support.tree import Tree

SMALL = {"image_size_x": 200, "image_size_y": 150}
FRONT = {"x": 2.0, "z": 1.5}
RIDING = "/carla/SimpleFlight"


def sensor(kind, name, point=None, **attributes):
    return {"type": f"sensor.{kind}", "id": name, "spawn_point": point or FRONT, **attributes}


ON_THE_CAMERA = [{"type": "sensor.other.imu", "id": "imu"}, {"type": "sensor.pseudo.odom", "id": "odometry"}]
RIG = [
    {
        "type": "vehicle.tesla.model3",
        "id": "ego_vehicle",
        "spawn_point": {"x": 400, "y": 300, "z": 0.0, "yaw": 30},
        "sensors": [
            sensor("camera.rgb", "left", {**FRONT, "y": 0.3}, attached_objects=ON_THE_CAMERA, **SMALL),
            sensor("camera.rgb", "right", {**FRONT, "y": -0.24}, stereo_left="left", **SMALL),
            *(
                sensor(f"camera.{k}", k, **SMALL)
                for k in ("depth", "instance_segmentation", "normals", "optical_flow")
            ),
            sensor(
                "lidar.ray_cast",
                "lidar",
                {"z": 2.4},
                range=40,
                channels=64,
                points_per_second=2_600_000,
                rotation_frequency=20,
                upper_fov=2,
                lower_fov=-14,
                dropoff_general_rate=0,
            ),
            sensor("other.obstacle", "bumper", {"x": 2.5, "z": 1.0}, distance=25, hit_radius=0.2),
            sensor("other.imu", "tilted", {"x": 1, "z": 1, "roll": 25, "pitch": -35, "yaw": 50}),
            sensor(
                "other.imu",
                "noisy",
                noise_accel_stddev_y=0.3,
                noise_gyro_stddev_z=0.02,
                noise_gyro_bias_y=0.05,
            ),
            sensor("other.gnss", "gnss", noise_lat_stddev=2e-5, noise_lon_bias=3e-5, noise_alt_stddev=0.7),
            sensor("other.gnss", "slow", sensor_tick=0.2),
        ],
    },
    {
        "type": "vehicle.carlamotors.carlacola",
        "id": "parked",
        "spawn_point": {"x": 416, "y": 309.5, "z": 0, "yaw": 65},
    },
    {
        "type": "airsim.drone",
        "id": "SimpleFlight",
        "sensors": [
            sensor("camera.depth", "rider", {"x": 0.4, "y": 0.1, "pitch": 25}, **SMALL),
            sensor("lidar.ray_cast", "puck", {"z": -0.3}, range=30, rotation_frequency=20),
            sensor("lidar.ray_cast", "slow_puck", {"z": -0.3}, range=60, rotation_frequency=5),
        ],
    },
]
TYPES = {
    "Scene": 0,
    "DepthPlanar": 1,
    "DepthPerspective": 2,
    "Segmentation": 5,
    "SurfaceNormals": 6,
    "Infrared": 7,
}
CAPTURES = [
    {"ImageType": number, "Width": 400, "Height": 300, "FOV_Degrees": 70} for number in TYPES.values()
]
LIDAR = {
    "SensorType": 6,
    "Enabled": True,
    "X": 0.1,
    "Y": 0.2,
    "Z": 0.3,
    "Yaw": 20,
    "Pitch": -5,
    "VerticalFOVUpper": -5,
}
SETTINGS = {
    "ClockSpeed": 5,
    "Vehicles": {
        "SimpleFlight": {
            "VehicleType": "SimpleFlight",
            "Cameras": {
                "nose": {"X": 0.4, "Y": 0.15, "Z": 0.1, "Pitch": -22, "Yaw": 6, "CaptureSettings": CAPTURES},
                "3": {"CaptureSettings": CAPTURES[1:2]},
            },
            "Sensors": {
                "world": LIDAR,
                "local": {**LIDAR, "DataFrame": "SensorLocalFrame"},
                "down": {"SensorType": 5, "Enabled": True, "Z": 0.2, "Pitch": -90, "MaxDistance": 10},
            },
        }
    },
}


@pytest.fixture(scope="module")
def running():
    with System(rig=RIG, settings=SETTINGS, lockstep=True) as system:
        system.ego, system.parked, system.drone = map(system.actor, ("ego_vehicle", "parked", "airsim.drone"))
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.ros.do("/reset_simulation")
    running.place("SimpleFlight", (405, 300, 5), 42)
    running.step(6)
    running.tree = Tree(running.ros)
    yield running
    running.ros.forget()


def capture(system, prefix, *names):
    return system.capture(*(system.ros.listen(f"{prefix}/{name}") for name in names))


def set_both_moving(system):
    for _ in range(4):
        system.ros.send(f"{CAR}/cmd_vel", {"linear.x": 3, "angular.z": 0.1})
        system.ros.send(f"{DRONE}/cmd_vel", {"linear": (2, 0.8, 0.3), "angular.z": -0.1})
        system.step(5)


def rear_of_parked(system):
    return moved(true_matrix(system.parked), np.array([-2.55, 0.0, 1.6]))


def on_ground_or_parked(system, in_map):
    is_on_parked = outside_m(in_map, system.parked) < 0.03
    is_on_ego = outside_m(in_map, system.ego) < 0.15
    assert is_on_parked.sum() > 10
    assert np.abs(in_map[~is_on_parked & ~is_on_ego, 2]).max() < 0.05


def test_a_corner_lands_in_one_place_from_the_drones_depth_and_the_cars_lidar(system):
    heard = [
        system.ros.listen(t)
        for t in (f"{DRONE}/nose/DepthPlanar", f"{DRONE}/nose/DepthPlanar/camera_info", f"{CAR}/lidar")
    ]
    set_both_moving(system)
    depth, info, cloud = system.capture(*heard)
    assert (
        system.ego.get_velocity().length() > 2
        and np.linalg.norm(xyz(system.state("SimpleFlight").twist.linear)) > 1.5
    )
    seen = unprojected(depth, info).reshape(-1, 3)
    corners = []
    for in_map in (
        moved(system.tree.of(depth), seen[np.isfinite(seen[:, 2])]),
        moved(system.tree.of(cloud), coordinates(cloud)),
    ):
        box = in_map[(np.linalg.norm(in_map[:, :2] - (416, 309.5), axis=1) < 5) & (in_map[:, 2] > 0.5)]
        corners.append(box[np.argmax(box @ (-0.82, -0.3, 0.5))])  # the top corner that faces both
    print(f"the corners are {100 * np.linalg.norm(corners[0] - corners[1]):.1f} cm apart")
    assert np.linalg.norm(corners[0] - corners[1]) < 0.10
    assert outside_m(np.array(corners), system.parked).max() < 0.02


def test_riding_sensors_share_the_cars_tick_and_sit_on_the_drone(system):
    heard = [
        system.ros.listen(t)
        for t in (
            f"{RIDING}/rider/image",
            f"{RIDING}/rider/camera_info",
            f"{RIDING}/puck",
            f"{CAR}/left/image",
        )
    ]
    set_both_moving(system)
    depth, info, cloud, _ = system.capture(*heard)
    seen = unprojected(depth, info).reshape(-1, 3)
    on_ground_or_parked(system, moved(system.tree.of(depth), seen[seen[:, 2] < 30]))
    on_ground_or_parked(system, moved(system.tree.of(cloud), coordinates(cloud)))
    stamps = [ns(t) for m in system.tree.moving for t in m.transforms if t.child_frame_id == "SimpleFlight"]
    assert len(stamps) == len(set(stamps))  # one node alone sends the drone's edge


def test_a_riding_lidar_joins_no_slices_from_before_a_teleport(system):
    clouds = system.ros.listen(f"{RIDING}/slow_puck")
    for _ in range(3):
        system.place("SimpleFlight", (405, 300, 4))
        system.step(5)
        system.place("SimpleFlight", (405, 300, 9))
        moved_ns = system.now_ns()
        system.step(8)
        system.ros.wait(lambda t=moved_ns: ns(clouds[-1]) > t)
    assert all(np.ptp(coordinates(cloud)[coordinates(cloud)[:, 0] < -8, 2]) < 1.5 for cloud in clouds)


def test_an_imu_and_odometry_on_a_camera_have_the_cars_motion(system):
    for _ in range(8):
        system.ros.send(f"{CAR}/cmd_vel", {"linear.x": -3, "angular.z": 0.4})
        system.step(5)
    imu, odometry = capture(system, f"{CAR}/left", "imu", "odometry")
    rate = -np.radians(system.ego.get_angular_velocity().z)
    assert (
        rate > 0.3
        and imu.angular_velocity.z == pytest.approx(rate, abs=1e-3) == odometry.twist.twist.angular.z
    )
    before = true_matrix(system.actor("left"))
    system.step()
    velocity = moved(np.linalg.inv(before), true_matrix(system.actor("left"))[:3, 3]) / 0.05
    assert xyz(odometry.twist.twist.linear) == pytest.approx(velocity, abs=0.1)


def test_the_drones_image_types(system):
    images = dict(
        zip([*TYPES, "info"], capture(system, f"{DRONE}/nose", *TYPES, "Scene/camera_info"), strict=True)
    )
    camera, info = system.tree.of(images["Scene"]), images["info"]
    truck, ground = pixel_of(rear_of_parked(system), camera, info), pixel_of((411, 304, 0), camera, info)
    planar, perspective = pixels(images["DepthPlanar"]), pixels(images["DepthPerspective"])
    assert np.isposinf(planar[0]).all() and np.isposinf(perspective[0]).all()
    assert perspective[planar < 100] == pytest.approx(planar[planar < 100], rel=0.003)
    seen = unprojected(images["DepthPerspective"], info)[planar < 30]
    on_ground_or_parked(system, moved(camera, seen))
    assert pixels(images["Infrared"])[truck][0] == 15  # the sandbox's id of a truck
    assert (pixels(images["Segmentation"])[truck] != pixels(images["Segmentation"])[ground]).any()
    assert pixels(images["SurfaceNormals"])[ground].tolist() == [255, 128, 128]


def test_tf_follows_a_camera_that_another_client_has_moved(system):
    down = dict(zip(("x_val", "y_val", "z_val", "w_val"), (0.0, -(0.5**0.5), 0.0, 0.5**0.5), strict=True))
    pose = {"position": {"x_val": 0.3, "y_val": 0.0, "z_val": 0.4}, "orientation": down}
    system.play()  # the call needs a tick
    system.air("simSetCameraPose", "3", pose, "", False)
    system.pause()
    depth, info = capture(system, f"{DRONE}/camera_3", "DepthPlanar", "DepthPlanar/camera_info")
    assert system.tree.of(depth)[:3, 2] == pytest.approx((0, 0, -1), abs=0.01)
    seen = moved(system.tree.of(depth), unprojected(depth, info).reshape(-1, 3))
    assert np.median(seen[:, 2]) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("name", ["world", "local"])
def test_airsims_lidar_is_in_its_own_frame_in_either_data_frame(system, name):
    clouds = system.ros.listen(f"{DRONE}/lidar/{name}")
    set_both_moving(system)
    system.ros.wait(lambda: len(clouds) > 5)
    assert clouds[-1].header.frame_id == f"SimpleFlight/{name}"
    in_map = moved(system.tree.of(clouds[-1]), coordinates(clouds[-1]))
    on_ground_or_parked(system, in_map[outside_m(in_map, system.ego) > 1])
    assert len({ns(cloud) for cloud in clouds}) == len(clouds) <= 12


def test_the_distance_sensor_reads_the_height_and_infinity_out_of_range(system):
    (reading,) = capture(system, DRONE, "distance/down")
    assert moved(system.tree.of(reading), np.array([reading.range, 0, 0]))[2] == pytest.approx(0, abs=0.02)
    system.place("SimpleFlight", (405, 300, 15))
    assert capture(system, DRONE, "distance/down")[0].range == np.inf


def test_a_drone_that_hits_the_truck_says_where(system):
    hits = system.ros.listen(f"{DRONE}/collision")
    system.place("SimpleFlight", (416, 309.5, 4.5))
    system.step(5)
    assert not hits
    system.step_until(lambda: system.ros.send(f"{DRONE}/cmd_vel", {"linear.z": -2}) or hits)
    assert hits[0].header.frame_id == "map" and xyz(hits[0].point) == pytest.approx(
        (416, 309.5, 2.47), abs=0.1
    )


def test_instances_normals_flow_and_obstacles(system):
    heard = [
        system.ros.listen(f"{CAR}/{k}/image") for k in ("instance_segmentation", "normals", "optical_flow")
    ]
    heard += [system.ros.listen(f"{CAR}/{name}") for name in ("normals/camera_info", "bumper")]
    system.place("ego_vehicle", (400, 300, 0), 30, velocity=(4 * np.cos(np.pi / 6), 2, 0))
    system.ros.send(f"{CAR}/cmd_vel", {"linear.x": 4})
    system.step(2)
    instances, normals, flow, info, obstacle = system.capture(*heard)
    camera = system.tree.of(instances)
    high, low, tag, _ = pixels(instances)[pixel_of(rear_of_parked(system), camera, info)].astype(int)
    assert (tag, 256 * high + low) == (15, system.parked.id)
    assert pixels(normals)[-1, 100, :3].tolist() == [128, 255, 128]
    assert flow.encoding == "32FC2" and pixels(flow)[-1, 0, 0] < 0 < pixels(flow)[-1, -1, 0]
    touch = moved(system.tree.of(obstacle), np.array([obstacle.range, 0, 0]))
    assert outside_m(touch, system.parked) == pytest.approx(0.2, abs=0.1) and obstacle.max_range == 25


def test_a_stereo_pair_has_its_baseline_and_one_stamp(system):
    left, right, _, _ = capture(
        system, CAR, "left/camera_info", "right/camera_info", "left/image", "right/image"
    )
    assert (left.p[3], right.p[3]) == pytest.approx((0, -0.54 * right.k[0]))
    point = rear_of_parked(system)
    u, _, w = right.p.reshape(3, 4) @ (*moved(np.linalg.inv(system.tree.of(left)), point), 1)
    assert int(u / w) == pixel_of(point, system.tree.of(right), right)[1]


@pytest.mark.parametrize(
    "topic",
    [f"{CAR}/left/image", f"{CAR}/instance_segmentation/image", f"{CAR}/depth/image", f"{DRONE}/nose/Scene"],
)
def test_compressed_images_decode_to_the_raw_ones(system, topic):
    raw, packed = system.capture(system.ros.listen(topic), system.ros.listen(f"{topic}/compressed"))
    decoded = cv2.imdecode(np.frombuffer(packed.data, np.uint8), cv2.IMREAD_UNCHANGED).astype(float)
    assert packed.header == raw.header and len(packed.data) < len(raw.data) / 3
    if "depth" in topic:
        assert decoded == pytest.approx(np.where(pixels(raw) < 65.5355, 1000 * pixels(raw), 0), abs=0.51)
    else:
        assert np.abs(decoded - pixels(raw)[..., :3]).mean() <= (2 if "jpeg" in packed.format else 0)


def test_a_tilted_imu_reads_the_turn_about_maps_vertical(system):
    for _ in range(12):
        system.ros.send(f"{CAR}/cmd_vel", {"linear.x": -3, "angular.z": 0.4})
        system.step(5)
    (imu,) = capture(system, CAR, "tilted")
    axes, rate = system.tree.of(imu)[:3, :3], -np.radians(system.ego.get_angular_velocity().z)
    assert rate > 0.3 and axes @ xyz(imu.angular_velocity) == pytest.approx((0, 0, rate), abs=1e-3)
    assert (axes @ xyz(imu.linear_acceleration))[2] == pytest.approx(9.81, abs=0.05)


def test_configured_noise_survives_and_is_in_the_covariance(system):
    imus, fixes, exact = (system.ros.listen(f"{CAR}/{name}") for name in ("noisy", "gnss", "slow"))
    system.step(300)
    system.ros.wait(lambda: min(len(imus), len(fixes)) > 290)
    forces, rates = (
        np.array([xyz(getattr(m, name)) for m in imus])
        for name in ("linear_acceleration", "angular_velocity")
    )
    assert forces.std(axis=0) == pytest.approx((0, 0.3, 0), abs=0.04)
    assert (*rates.std(axis=0), rates[:, 1].mean()) == pytest.approx((0, 0, 0.02, 0.05), abs=0.003)
    assert (
        imus[0].linear_acceleration_covariance[4],
        imus[0].angular_velocity_covariance[8],
    ) == pytest.approx((0.09, 4e-4))
    errors = np.array(
        [(m.latitude - exact[0].latitude, m.longitude - exact[0].longitude, m.altitude) for m in fixes]
    )
    assert (errors[:, 0].std(), errors[:, 1].mean(), errors[:, 2].std()) == pytest.approx(
        (2e-5, 3e-5, 0.7), rel=0.15
    )
    assert np.sqrt(fixes[0].position_covariance[[4, 8]]) == pytest.approx((2.22, 0.7), rel=0.01)
    assert np.diff([ns(fix) for fix in exact]) == pytest.approx(200_000_000, abs=10)
