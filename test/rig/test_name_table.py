"""Ids with slashes: which rigs load, and which would give two objects one topic or frame."""

import json

import pytest

from carla_air_ros.errors import ConfigError
from carla_air_ros.rig import objects
from carla_air_ros.rig.name_table import NameTable

CAR, CAMERA, GNSS = "vehicle.audi.tt", "sensor.camera.rgb", "sensor.other.gnss"
LIDAR, MARKERS = "sensor.lidar.ray_cast", "sensor.pseudo.markers"


def item(type_id, name, *children):
    return {"type": type_id, "id": name, "spawn_point": {"x": 1, "y": 2, "z": 3}, "sensors": children}


def paths(tmp_path, *items):
    (file := tmp_path / "rig.json").write_text(json.dumps({"objects": items}))
    return [path for root in objects.load(str(file)).objects for _, path in root.paths()]


def test_ids_that_only_share_a_prefix_load(tmp_path):
    sensors = [item(GNSS, "body"), item(GNSS, "body/gnss"), item(CAMERA, "cmd_vel/eye"), item(GNSS, "odom/a")]
    assert paths(tmp_path, item(CAR, "fleet/car", *sensors), item(CAR, "fleet"), item(GNSS, "map/gnss")) == [
        *("fleet/car", "fleet/car/body", "fleet/car/body/gnss", "fleet/car/cmd_vel/eye", "fleet/car/odom/a"),
        *("fleet", "map/gnss"),
    ]


def test_the_shared_rig_with_a_slash_loads(shared_file):
    (car,) = objects.load(str(shared_file("cases/slash_ids.rig.json"))).objects
    assert [path for _, path in car.paths()] == ["ego_vehicle", "ego_vehicle/body/imu"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "first, second, cause",
    [
        (item(GNSS, "a", item(GNSS, "b")), item(GNSS, "a/b"), "duplicate id: 'a/b'"),
        (item(CAMERA, "a/eye"), item(GNSS, "a/eye_link"), "duplicate id: 'a/eye_link'"),
        (item(CAMERA, "eye"), item(GNSS, "eye/camera_info"), "the topic carla/eye/camera_info of 'eye"),
        (item(CAMERA, "eye"), item(GNSS, "eye/image/compressed"), "the topic carla/eye/image/compressed of"),
        (item(CAMERA, "eye"), item(GNSS, "eye/image"), "the topic carla/eye/image of"),
        (item(LIDAR, "top"), item(GNSS, "top/scan"), "the topic carla/top/scan of 'top"),
        (item(MARKERS, "markers"), item(GNSS, "markers/static"), "the topic carla/markers/static of"),
        (item(CAR, "car"), item(GNSS, "car/cmd_vel"), "the topic carla/car/cmd_vel of 'car"),
        (item(CAR, "car"), item(CAR, "car/odom"), "the frame car/odom of 'car"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_clash_is_refused_by_its_topic_or_frame_in_either_order(tmp_path, first, second, cause, order):
    with pytest.raises(ConfigError, match=cause):
        paths(tmp_path, *[first, second][::order])


@pytest.mark.parametrize(
    "refused, cause",
    [
        (item("airsim.drone", "fleet/drone"), "not a legal name"),
        (item(CAR, "/".join(["a" * 48] * 3), item(GNSS, "b" * 40 + "/" + "c" * 8)), "196 characters"),
    ],
)
def test_an_id_that_ros_or_airsim_cannot_carry_is_refused(tmp_path, refused, cause):
    with pytest.raises(ConfigError, match=cause):
        paths(tmp_path, refused)


def test_a_removed_object_frees_its_names_and_no_others():
    names = NameTable()
    names.add(CAMERA, "status")
    names.add(CAMERA, "eye")
    names.remove(CAMERA, "status")
    assert names.clash(GNSS, "status/camera_info") is None
    assert names.clash(GNSS, "status") and names.clash(GNSS, "eye/camera_info")
