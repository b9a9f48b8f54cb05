"""objects.json and settings.json, as users write them."""

import json

import pytest

from carla_air_ros import frames, names
from carla_air_ros.errors import ConfigError
from carla_air_ros.rig import objects, settings

DRONE = {"VehicleType": "SimpleFlight"}

EYE = {"type": "sensor.camera.rgb", "id": "eye"}


def car(*sensors, **keys):
    return {"type": "vehicle.audi.tt", "id": "car", "sensors": list(sensors), **keys}


def load(tmp_path, content, encoding="utf-8"):
    file = tmp_path / "rig ü.json"
    file.write_bytes(
        (content if isinstance(content, str) else json.dumps({"objects": content})).encode(encoding)
    )
    return objects.load(str(file))


def outline(rig):
    return {(spec.type_id, spec.name, str(spec.pose or frames.Pose())) for spec in rig.walk()}


def test_the_shipped_default_has_the_objects_of_upstreams(shared_file):
    upstream = objects.load(str(shared_file("rigs/objects_default.json")))
    assert not upstream.warnings
    assert {item[:2] for item in outline(upstream) - outline(objects.load("default"))} == {
        ("sensor.pseudo.tf", "tf")
    }


@pytest.mark.parametrize("name, count", [("walker", 8), ("empty", 0)])
def test_upstreams_other_rigs_load(shared_file, name, count):
    assert len(list(objects.load(str(shared_file(f"rigs/objects_{name}.json"))).walk())) == count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_line_ends_and_quoted_numbers_change_nothing(tmp_path, encoding):
    eye = {**EYE, "spawn_point": {"x": "1.5", "y": -2, "pitch": 20}, "fov": 75}
    text = json.dumps({"objects": [car(eye)]}, indent=1).replace("\n", "\r\n")
    (spec,) = load(tmp_path, text, encoding).objects[0].children
    assert (spec.pose.position, spec.attributes) == ((1.5, -2, 0), {"fov": "75"})
    assert frames.rotate(spec.pose.orientation, (1, 0, 0))[2] == pytest.approx(-0.342, abs=1e-3)


@pytest.mark.parametrize(
    "content, culprit",
    [
        (
            [car({**EYE, "type": "sensor.camera.rbg"})],
            "'car/eye': unknown type 'sensor.camera.rbg'; did you mean",
        ),
        ([car(EYE, EYE)], "duplicate id: 'car/eye'"),
        ([car(EYE, {**EYE, "id": "eye_link"})], "duplicate id: 'car/eye_link'"),
        ([car(), car()], "duplicate id: 'car'"),
        *(
            ([car({**EYE, "id": name})], f"the id '{name}' is not a legal name")
            for name in ("", "0", "a b", "/a", "a/", "a//b", "a/0", "é", "a__b")
        ),
        ([car({"type": "sensor.other.imu", "id": "cmd_vel"})], "one of the bridge's own topics"),
        ([car(id="map")], "one of the bridge's own topics or frames"),
        ([car({"type": "sensor.other.imu"})], "as its 'id'"),
        ([{"type": "sensor.other.imu", "id": "imu"}], "must be attached"),
        ([car(spawn_point={"x": 1, "y": 2})], "needs x, y and z"),
        ([car({**EYE, "spawn_point": {"x": "1,5"}})], "'x' is \"1,5\", which is not a number"),
        ([car({**EYE, "spawn_point": {"jaw": 1}})], "unknown key 'jaw'"),
        ([car(sensor=[EYE])], "did you mean 'sensors'"),
        (
            [car(EYE, {**EYE, "id": "right", "stereo_left": "eye", "spawn_point": {"y": 0.5}})],
            "straight to the right",
        ),
        (
            [{"type": "airsim.drone", "id": "d", "sensors": [{"type": "sensor.other.imu", "id": "i"}]}],
            "cannot be mounted on the drone",
        ),
        ('{"objects": [\n{"id": "a",}]}', "line 2"),
        ('{"version": 2, "objects": []}', "version 1 only"),
        ('{"objects": [], "objects": [1]}', "two different values"),
        ("[" * 100_000, "not valid JSON"),
        (" " * 4_000_001, "limit of 4 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_rig_is_refused_with_its_file_and_culprit(tmp_path, content, culprit):
    with pytest.raises(ConfigError) as refusal:
        load(tmp_path, content)
    assert "rig ü.json" in str(refusal.value) and culprit in str(refusal.value)


def test_carla_airs_settings_give_two_cameras_and_four_sensors(shared_file):
    found = settings.parse(shared_file("settings/settings_carlaair.json").read_text(), "settings")
    (drone,) = found.drones.values()
    assert {sensor.kind for sensor in drone.sensors} == {"imu", "gps", "barometer", "magnetometer"}
    assert [(c.name, c.mount.position) for c in drone.cameras if c.captures] == [
        ("0", (0.5, 0, -0.1)),
        ("front_center", (0.2, 0, 0.1)),
    ]
    assert not found.warnings


def test_a_listed_sensor_replaces_the_default_of_its_kind_and_is_off_unless_enabled():
    listed = {"mine": {"SensorType": 2, "Enabled": True}, "off": {"SensorType": 3}}
    text = json.dumps(
        {"ClockSpeed": 2.7, "Vehicles": {"b": DRONE | {"Sensors": listed}, "a": {"AutoCreate": False}}}
    )
    found = settings.parse(text, "settings")
    assert (list(found.drones), found.clock_speed) == (["b"], 2)
    assert {sensor.name for sensor in found.drones["b"].sensors} == {"mine", "barometer", "magnetometer"}


@pytest.mark.parametrize(
    "content, cause",
    [
        ({"SimMode": "Car"}, "SimMode is 'Car'"),
        ({"SimMode": "ComputerVision"}, "SimMode is 'ComputerVision'"),
        ({"Vehicles": {str(n): {} for n in range(257)}}, "limit is 256"),
        (
            {
                "Vehicles": {
                    "a": DRONE | {"Cameras": {"c": {"CaptureSettings": [{"FOV_Degrees": 90, "Width": 1e6}]}}}
                }
            },
            "Width",
        ),
        ({"Vehicles": {"a": DRONE | {"X": "left"}}}, "Vehicles, a: 'X' is"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_settings_that_cannot_be_bridged_are_refused_by_place(content, cause):
    with pytest.raises(ConfigError, match=cause):
        settings.parse(json.dumps(content), "settings")


def test_a_camera_named_0_gets_a_legal_name():
    assert names.as_token("0", "camera") == "camera_0"
