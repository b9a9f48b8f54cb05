"""What a recording holds, against the simulator's own client and its pictures."""

import itertools
import subprocess
import sys

import carla
import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from scipy.spatial.transform import Rotation

from carla_air_ros.client import connect, mount
from carla_air_ros.tools.check.main import main as check
from carla_air_ros.tools.record import Dataset
from carla_air_ros.tools.record.bag_to_hdf5 import convert
from support.domains import new_domain
from support.ros import PLAYING
from support.system import MIRROR, System, true_matrix, yaw

CAR, DRONE = "sensors/ego_vehicle", "sensors/SimpleFlight"
SLOW = {"type": "sensor.camera.rgb", "id": "slow", "image_size_x": 48, "image_size_y": 32, "sensor_tick": 0.2}
RIG = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": [SLOW]}]
EYE = {"type_id": "sensor.camera.rgb", "name": "eye", "image_size_x": 120, "image_size_y": 90}
CAR_COLOUR = (0, 0, 142)
# AirSim's own sensors are polled, so on a busy machine they can pass a tick by.
POLLED = (f"{DRONE}/imu/imu", f"{DRONE}/gps/gps")


@pytest.fixture(scope="module")
def system():
    with System(RIG, {"ClockSpeed": 3}, seed=7) as system:
        yield system


def as_found(system):
    system.catch_up()
    return system.fingerprint(), system.ros.do("/get_simulation_state").state.state


def test_twelve_streams_share_each_tick_and_the_scene_is_the_simulators(system, record, tmp_path):
    car = system.actor()
    system.run(1.0)  # the car drops onto the road
    start = true_matrix(car)
    van = system.spawn("vehicle.audi.tt", (start @ (14, 4, 0.3, 1))[:3], yaw_deg=35)
    found = as_found(system)
    flags = ("--preset", "air-ground", "--ticks", 25, "--image-size", "200x120", "--compress")
    log = record(system.domain_id, *flags, "--output", "a b.h5").exits()
    assert "25 ticks of 12 sensor streams" in log
    assert as_found(system) == found and found[1] == PLAYING
    np.testing.assert_allclose(true_matrix(car), start, atol=0.3)

    with Dataset(tmp_path / "a b.h5") as dataset:
        samples, attributes = list(dataset), dataset.attributes
        assert [gap for gap in dataset.gaps if gap[0] not in POLLED] == []
        assert dataset.frames.tolist() == list(range(dataset.frames[0], dataset.frames[0] + 25))
    names = [f"{CAR}/{name}" for name in ("rgb", "depth", "semantic", "lidar", "radar_front", "gnss", "imu")]
    names += [f"{DRONE}/{name}" for name in ("rgb", "depth", "global_gps")]
    for sample in samples:
        assert {sample[name]["stamp_ns"] for name in names} == {sample["stamp_ns"]}
        before_ns = sample["stamp_ns"] - sample.get(POLLED[0], sample)["stamp_ns"]
        assert np.all((before_ns >= 0) & (before_ns <= 50_000_010))
    assert sum(POLLED[0] in sample for sample in samples) > 12
    assert (attributes["seed"], attributes["map"]) == (7, system.world.get_map().name)
    assert attributes["versions"]["carla_air_ros"].count(".") == 2
    assert attributes["weather"]["sun_altitude_angle"] == system.world.get_weather().sun_altitude_angle
    assert attributes["calibration"]["cameras"][f"{DRONE}/depth"]["K"][1] == pytest.approx([0, 100, 60])

    last = samples[-1]
    (box,) = (box for box in last["scene/boxes_3d"]["boxes"] if box["id"] == van.id)
    corners = [(v.x, v.y, v.z) for v in van.bounding_box.get_world_vertices(van.get_transform())]
    np.testing.assert_allclose(box["centre"], np.mean(corners, axis=0) @ MIRROR[:3, :3], atol=0.01)
    assert Rotation.from_quat(box["orientation"]).as_euler("ZYX", True)[0] == pytest.approx(35, abs=0.1)
    assert box["size"][0] == pytest.approx(2 * van.bounding_box.extent.x)
    lights = {light.id for light in system.world.get_actors().filter("traffic.traffic_light")}
    assert set(last["scene/lights"]["lights"]["id"]) == lights != set()

    first = samples[0]
    rows, columns = np.nonzero((first[f"{CAR}/semantic"]["image"][:90] == CAR_COLOUR).all(axis=2))
    (seen,) = (b for b in first["scene/boxes_2d/ego_vehicle/semantic"]["boxes"] if b["id"] == van.id)
    drawn_px = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    np.testing.assert_allclose(seen["box_px"], drawn_px, atol=3)
    for sample in samples:  # from the air, the car's roof is at the depth that the truth gives
        (own,) = (b for b in sample["scene/boxes_2d/SimpleFlight/depth"]["boxes"] if b["id"] == car.id)
        column, row = own["box_px"].reshape(2, 2).mean(axis=0).astype(int)
        assert -2.0 < sample[f"{DRONE}/depth"]["image"][row, column] - own["depth_m"] < 0
    labels = first["scene/labels_2d/ego_vehicle/rgb"]
    (number,) = np.flatnonzero(labels["objects"]["id"] == van.id)
    assert labels["objects"][number]["visible_box_px"].tolist() == drawn_px.tolist()
    np.testing.assert_array_equal(np.nonzero(labels["mask"] == number + 1), (rows, columns))
    assert van.id in first["scene/labels_lidar/ego_vehicle/lidar"]["objects"]["id"]
    assert all(car.id in sample["scene/labels_2d/SimpleFlight/rgb"]["objects"]["id"] for sample in samples)
    # The preset's depth cameras serve the labels. The helpers are neither stored nor part of the rig.
    assert [view["depth"] for view in attributes["label_sources"]] == [
        f"carla/{vehicle}/depth/image" for vehicle in ("ego_vehicle", "SimpleFlight")
    ]
    assert not [name for name in (*attributes["rig"], *first) if "label_" in name]
    # Equal stamps do not show that a picture is of its tick. The road's depth under a pitching drone does.
    road_m = np.array([sample[f"{DRONE}/depth"]["image"][119, 100] for sample in samples])
    drones = [sample["dynamics/SimpleFlight/odometry"] for sample in samples]
    bodies = Rotation.from_quat([drone["pose_orientation"] for drone in drones])
    heights_m = [drone["pose_position"][2] for drone in drones] + bodies.apply((0.4, 0, -0.2))[:, 2]
    rays = (bodies * Rotation.from_euler("y", 54, degrees=True)).apply((1, -0.005, -0.595))
    expected_m = (heights_m - start[2, 3]) / -rays[:, 2]
    assert np.abs(road_m - expected_m).max() < 0.03 < 0.06 < np.abs(road_m[1:] - expected_m[:-1]).max()
    lenses = [drone["pose_position"] for drone in drones] + bodies.apply((0.4, 0, -0.2))
    np.testing.assert_allclose([s[f"{DRONE}/rgb"]["sensor_position"] for s in samples], lenses, atol=1e-4)
    optical = Rotation.from_quat([s[f"{DRONE}/rgb"]["sensor_orientation"] for s in samples])
    np.testing.assert_allclose(optical.apply((0.005, 0.595, 1)), rays, atol=1e-4)
    van.destroy()

    without_ros = (
        "import sys; sys.modules.update(rclpy=None, carla=None, cv2=None, mcap=None);"
        "from carla_air_ros.tools.record import Dataset; print(len(Dataset(sys.argv[1])))"
    )
    assert subprocess.check_output([sys.executable, "-c", without_ros, tmp_path / "a b.h5"]) == b"25\n"


def test_under_a_street_tree_the_drone_flies_clear_and_every_car_in_view_has_a_box(system, record, tmp_path):
    world, found = system.world, true_matrix(system.actor())
    crowns = [box for box in world.get_level_bbs(carla.CityObjectLabel.Vegetation) if box.location.z > 8]
    parked = world.get_level_bbs(carla.CityObjectLabel.Car)
    crown = min(crowns, key=lambda crown: min(crown.location.distance(box.location) for box in parked))
    lane = world.get_map().get_waypoint(crown.location).next(8)[0].transform
    system.place("ego_vehicle", (lane.location.x, -lane.location.y, 0.1), -lane.rotation.yaw)
    flags = ("--preset", "navigation", "--ticks", 3, "--image-size", "240x240", "--output", "p.h5")
    record(system.domain_id, *flags).exits()
    system.place("ego_vehicle", found[:3, 3], np.degrees(yaw(found)))
    with Dataset(tmp_path / "p.h5") as dataset:
        sample = dataset[2]
    x, y, z = sample["dynamics/SimpleFlight/odometry"]["pose_position"]
    below = world.ground_projection(carla.Location(x, -y, 100), 200)
    assert below.label == carla.CityObjectLabel.Vegetation and 1.5 < z - below.location.z < 3
    unboxed, parked_px = 0, 0
    for view in ("ego_vehicle/semantic", "SimpleFlight/semantic"):
        rows, columns = np.nonzero((sample[f"sensors/{view}"]["image"] == CAR_COLOUR).all(axis=2))
        boxes, points = sample[f"scene/boxes_2d/{view}"]["boxes"], np.stack([columns, rows], 1)[:, None] + 0.5
        inside = ((points >= boxes["box_px"][:, :2]) & (points <= boxes["box_px"][:, 2:])).all(axis=2)
        unboxed += (~inside[:, boxes["class"] == 6].any(axis=1)).sum()
        parked_px += (~inside[:, boxes["id"] == system.actor().id].any(axis=1)).sum()
    assert unboxed == 0 and parked_px > 20


def test_a_bag_of_every_sensor_is_read_by_rosbags_and_passes_check(system, record, tmp_path, capsys):
    path = tmp_path / "all.mcap"
    path.write_bytes(b"an older one")
    record(system.domain_id, "--ticks", 24, "--output", path, "--overwrite", "--compress").exits()
    stamps = {}
    with AnyReader([path]) as reader:  # which knows no type but by the bag's own schemas
        for connection, time_ns, raw in reader.messages():
            message = reader.deserialize(raw, connection.msgtype)
            stamps.setdefault(connection.topic, []).append(time_ns)
            if hasattr(message, "header"):
                assert message.header.stamp.sec * 10**9 + message.header.stamp.nanosec == time_ns
    assert len(clock := stamps["/clock"]) == 24
    for topic in ("/carla/ego_vehicle/odometry", "/airsim_node/SimpleFlight/odometry", "/carla/objects"):
        assert stamps[topic] == clock
    slow = stamps["/carla/ego_vehicle/slow/image"]
    assert slow == clock[clock.index(slow[0]) :: 4] and len(slow) == 6
    assert {
        "/tf_static",
        "/carla/markers/parked",
        "/carla/world_info",
        "/airsim_node/SimpleFlight/gps/gps",
    } <= set(stamps)
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().statistics.message_count == sum(map(len, stamps.values()))
        indexed = reader.iter_messages(["/clock"], reverse=True)
        assert [message.log_time for *_, message in indexed] == clock[::-1]
        assert next(reader.iter_metadata()).metadata["format_version"] == "2"
    assert check([str(path)]) == 0, capsys.readouterr().out


@pytest.mark.parametrize("name", ["thin.mcap", pytest.param("thin.h5", marks=pytest.mark.long)])
def test_a_slow_camera_keeps_its_own_pose_and_labels_between_kept_ticks(
    system, record, tmp_path, capsys, name
):
    """The camera samples every fourth tick and every fifth is kept, so most images are of skipped ticks."""
    car, path = system.actor(), tmp_path / name
    start = true_matrix(car)
    van = system.spawn("vehicle.audi.tt", (start @ (25, 4, 0.3, 1))[:3], yaw_deg=35)
    flags = ("--ticks", 4, "--every", 5, "--image-format", "jpeg", "--labels", "--output", name)
    with connect(domain_id=system.domain_id) as other:
        camera = other.car(sensors=()).add_sensor(**EYE, pose=mount(x=3.0, y=0.5, z=1.5), sensor_tick=0.2)
        other.car(sensors=()).on_sensor("eye").add_sensor(
            "sensor.other.gnss", "label_depth"
        )  # a helper's name
        found = other.describe()["objects"]
        other.car(sensors=()).set_pedals(throttle=0.4)
        other.flush()
        other.pause()
        other.release()
        record(system.domain_id, *flags, "--sensors", f"{camera.prefix}|airsim_node/.*/imu").exits()
        assert other.describe()["objects"] == found
        other.car(sensors=()).set_pedals(brake=1.0)
        other.play()
    van.destroy()
    system.place("ego_vehicle", start[:3, 3], np.degrees(yaw(start)))
    if path.suffix == ".mcap":
        with AnyReader([path]) as reader:
            (topic,) = (c for c in reader.connections if c.topic == "/carla/ego_vehicle/eye/image/compressed")
            sent = [reader.deserialize(raw, topic.msgtype) for *_, raw in reader.messages([topic])]
        assert cv2.imdecode(sent[0].data, 1).shape == (90, 120, 3) and "jpeg" in sent[0].format
        assert check([str(path)]) == 0, capsys.readouterr().out
        convert(path, path := tmp_path / "converted.h5")
    with Dataset(path) as dataset:
        samples = list(dataset)
        assert np.diff(dataset.frames).tolist() == [5] * 3 and dataset.attributes["every"] == 5
        assert [gap for gap in dataset.gaps if gap[0] not in POLLED] == []
        assert f"{CAR}/eye/label_depth" in dataset.streams
    ages_s = []
    for sample in samples[1:]:
        image, labels = sample[f"{CAR}/eye"], sample["scene/labels_2d/ego_vehicle/eye"]
        ages_s.append((sample["stamp_ns"] - image["stamp_ns"]) / 1e9)
        body = sample["dynamics/ego_vehicle/odometry"]
        offset = image["sensor_position"] - body["pose_position"]
        behind_m = ages_s[-1] * body["twist_linear"][0]
        in_body = Rotation.from_quat(body["pose_orientation"]).inv().apply(offset)
        assert in_body == pytest.approx((3.0 - behind_m, 0.5, 1.5), abs=0.02 + 0.25 * behind_m)
        (seen,) = labels["objects"][labels["objects"]["id"] == van.id]
        objects = sample["scene/labels_3d"]["objects"]
        ray = objects[objects["id"] == van.id]["centre"][0] - image["sensor_position"]
        depth_m = Rotation.from_quat(image["sensor_orientation"]).inv().apply(ray)[2]
        assert labels["stamp_ns"] == image["stamp_ns"] and seen["depth_m"] == pytest.approx(depth_m, abs=0.01)
        assert (
            image["image"].shape == (90, 120, 3) and np.isfinite(sample[POLLED[0]]["sensor_position"]).all()
        )
    assert len({round(age_s, 2) for age_s in ages_s}) == 3 and max(ages_s) < 0.16
    assert body["twist_linear"][0] > 1


@pytest.mark.long
def test_each_weather_is_in_force_in_both_views_for_its_ticks(system, record, tmp_path):
    found, names = as_found(system), ["ClearNoon", "HardRainSunset", "CloudyNoon"]
    flags = ("--weather", ", ".join(names), "--ticks", 9, "--image-size", "64x48", "--output", "w.h5")
    assert "3 of 3 presets in force" in record(system.domain_id, *flags).exits()
    assert as_found(system) == found
    with Dataset(tmp_path / "w.h5") as dataset:
        samples, stated = list(dataset), dataset.attributes["brightness"]
    assert [sample["scene/weather"]["preset"] for sample in samples] == np.repeat(names, 3).tolist()
    for sample, view in itertools.product(samples, (f"{CAR}/rgb", f"{DRONE}/rgb")):
        level = cv2.cvtColor(sample[view]["image"], cv2.COLOR_RGB2GRAY).mean()
        assert min(names, key=lambda n: abs(stated[n][view] - level)) == sample["scene/weather"]["preset"]
        assert sample[f"{DRONE}/depth"]["stamp_ns"] == sample[f"{CAR}/semantic"]["stamp_ns"]
        assert stated["ClearNoon"][view] > 1.05 * stated["CloudyNoon"][view] > 1.1 * stated[names[1]][view]
    strips = cv2.imread(str(tmp_path / "w.h5.png")).reshape(3, -1).mean(axis=1)
    assert strips.argsort().tolist() == [1, 2, 0]


@pytest.mark.long
def test_navigation_starts_a_sandbox_and_its_instruction_is_what_the_car_does(record, tmp_path):
    flags = ("--preset", "navigation", "--route-length", 45, "--image-size", "32x24", "--traffic", 0, 0)
    weathers = ["ClearNoon", "WetNoon", "CloudySunset"]
    record(new_domain(), "--sandbox", *flags, "--weather", ",".join(weathers)).exits()
    (path,) = tmp_path.glob("record-*.h5")
    with Dataset(path) as dataset:
        samples, route = list(dataset), dataset.attributes["route"]
        assert dataset.gaps == [] and sum(name.startswith("sensors/") for name in dataset.streams) == 6
    notes, cars = (
        [s[name] for s in samples] for name in ("scene/navigation", "dynamics/ego_vehicle/odometry")
    )
    assert {note["instruction_source"] for note in notes} == {route["instruction_source"]} == {"template"}
    steps_m = np.linalg.norm(np.diff([car["pose_position"] for car in cars], axis=0), axis=1)
    presets = np.array([sample["scene/weather"]["preset"] for sample in samples[1:]])
    assert [steps_m[presets == name].sum() for name in weathers] == pytest.approx(
        [steps_m.sum() / 3] * 3, abs=3
    )
    first_leg = [car["pose_orientation"] for car, note in zip(cars, notes, strict=True) if note["leg"] == 0]
    turn_deg = (Rotation.from_quat(first_leg[0]).inv() * Rotation.from_quat(first_leg[-1])).as_rotvec(True)[2]
    assert abs(turn_deg) > 60 and f"turn {'left' if turn_deg > 0 else 'right'}" in notes[0]["instruction"]
    assert notes[-1]["instruction"].endswith("stop behind it.")
    drone = samples[-1]["dynamics/SimpleFlight/odometry"]
    to_drone = drone["pose_position"] - cars[-1]["pose_position"]
    in_car = Rotation.from_quat(cars[-1]["pose_orientation"]).inv().apply(to_drone)
    assert in_car == pytest.approx((-8, 0, 12.5), abs=0.3) and np.linalg.norm(drone["twist_linear"]) < 0.4
    assert np.linalg.norm(cars[-1]["pose_position"] - route["waypoints"][-1]) < 2
    for note, car, following in zip(notes, cars, samples[1:], strict=False):
        assert np.linalg.norm(note["waypoints"][0] - car["pose_position"]) < 3
        (sent,) = following["controls/SimpleFlight/cmd_vel_stamped"]["twist_linear"]
        assert sent.tolist() == note["drone_action"][:3].tolist()
        assert (following[f"{DRONE}/semantic"]["image"] == CAR_COLOUR).all(axis=2).any()
