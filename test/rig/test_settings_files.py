"""Both readers of settings.json, against what CARLA-Air's own parser made of the same files.

`parsed.jsonl` holds that parser's results, with null for a value that it left unset. What the simulator then
does with them, such as which vehicles it creates, is spelled out here.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from carla_air_ros.errors import ConfigError
from carla_air_ros.rig import settings
from carla_air_ros.sandbox.air import earth
from carla_air_ros.sandbox.air.settings import load_settings
from carla_air_ros.sandbox.options import Refusal

FOLDER = Path(__file__).parents[1] / "data" / "settings"
PARSED = {row["file"]: row for row in map(json.loads, (FOLDER / "parsed.jsonl").read_text().splitlines())}
ACCEPTED = [name for name, parsed in PARSED.items() if "error" not in parsed]
MULTIROTORS = ("simpleflight", "px4multirotor", "arducopter", "arducoptersolo")
KINDS = (None, "barometer", "imu", "gps", "magnetometer", "distance", "lidar")
FRD_FROM_FLU, FRD_FROM_CARLA = np.diag([1.0, -1, -1, 1]), np.diag([1.0, 1, -1, 1])
DEFAULT_CAPTURE = [256, 144, None, 0]


def matrix(position, rotation):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = rotation.as_matrix(), position
    return result


def real_pose(values):
    """Of a position and either roll, pitch and yaw, or a quaternion."""
    numbers = [value or 0.0 for value in values]
    if len(values) == 7:
        return matrix(numbers[:3], Rotation.from_quat(numbers[3:]))
    return matrix(numbers[:3], Rotation.from_euler("xyz", numbers[3:], degrees=True))


def real_start(vehicle):
    pose = vehicle["pose"]
    return real_pose([0, 0, 0, *pose[3:]] if None in pose[:3] else pose)


def real_vehicles(parsed):
    listed = {n: v for n, v in parsed["vehicles"].items() if v["auto_create"] and v["type"] in MULTIROTORS}
    default = None
    for name, vehicle in listed.items():
        if default is None or vehicle["is_fpv"]:
            default = name
    return listed, default


def real_speed(parsed):
    speed = parsed["clock_speed"]
    return speed // 1 if parsed["clock_type"] == "SteppableClock" and speed >= 1 else speed


def same(pose, expected, flip=None):
    if not isinstance(pose, np.ndarray):
        pose = matrix(pose.position, Rotation.from_quat(pose.orientation))
    return np.allclose(pose if flip is None else flip @ pose @ flip, expected, atol=1e-4)


def bridge_reads(path):
    data = path.read_bytes()
    return settings.parse(data.decode(json.detect_encoding(data), "replace"), "settings")


def check_bridge_cameras(specs, cameras):
    assert [spec.name for spec in specs] == list(cameras)
    for spec, real in zip(specs, cameras.values(), strict=True):
        assert same(spec.mount, real_pose(real["pose"]), FRD_FROM_FLU)
        captures = {int(kind): values for kind, values in real["captures"].items() if int(kind) < 10}
        sizes = {capture.image_type: [capture.width, capture.height] for capture in spec.captures}
        for kind in range(10):
            assert sizes.get(kind, DEFAULT_CAPTURE[:2]) == captures.get(kind, DEFAULT_CAPTURE)[:2]
        fovs = [(kind, values[2]) for kind, values in sorted(captures.items()) if values[2]]
        assert spec.fov_deg == (pytest.approx(fovs[0][1]) if fovs and fovs[0][0] >= 0 else None)
        share, *angles_deg = real["gimbal"]
        held = {
            k: a for k, a in zip(("Roll", "Pitch", "Yaw"), angles_deg, strict=True) if share and a is not None
        }
        assert spec.is_stabilized == (share > 0)
        assert {key: math.degrees(angle) for key, angle in spec.held_rad.items()} == pytest.approx(held)


def check_bridge_sensors(specs, sensors):
    assert {spec.name: spec.kind for spec in specs} == {n: KINDS[s["type"]] for n, s in sensors.items()}
    for spec in specs:
        assert same(spec.mount, real_pose(sensors[spec.name].get("mount", [0] * 6)), FRD_FROM_FLU)


def check_bridge(path, parsed):
    vehicles, default = real_vehicles(parsed)
    if default is None:  # the simulator does not get as far as serving such a file
        with pytest.raises(ConfigError, match="no vehicle is created"):
            bridge_reads(path)
        return
    found = bridge_reads(path)
    assert (sorted(found.drones), found.default_drone) == (list(vehicles), default)
    assert (found.clock_type, found.clock_speed) == (parsed["clock_type"], pytest.approx(real_speed(parsed)))
    assert [*found.origin, *found.wind_ned] == pytest.approx(parsed["origin"] + parsed["wind"])
    assert any("wrong labels" in warning for warning in found.warnings) == parsed["rewrites_all_labels"]
    check_bridge_cameras(found.external_cameras, parsed["external_cameras"])
    check_bridge_sensors(found.drone("added later").sensors, parsed["default_sensors"])
    for name, real in vehicles.items():
        drone = found.drones[name]
        assert (drone.vehicle_type, drone.has_external_autopilot) == (
            real["type"],
            real["type"] != "simpleflight",
        )
        assert same(drone.start_ned, real_start(real))
        assert drone.start_yaw_is_given == (real["pose"][5] is not None)
        check_bridge_cameras(drone.cameras, real["cameras"])
        check_bridge_sensors(drone.sensors, real["sensors"])


def check_sandbox_camera(camera, real, is_listed=True):
    fov_deg = real["captures"].get("-1", DEFAULT_CAPTURE)[2] or 89.9036
    for kind in range(10):
        size = real["captures"].get(str(kind), DEFAULT_CAPTURE)[:2]
        assert camera.lens(kind) == pytest.approx((*size, fov_deg))
    share, roll, pitch, yaw = real["gimbal"]
    assert [camera.stabilization, *camera.held_deg] == pytest.approx([min(share, 1), pitch, yaw, roll])
    assert ("NoiseSettings" in camera.not_simulated) == bool(real["noisy"])
    assert not is_listed or same(camera.mount, real_pose(real["pose"]), FRD_FROM_CARLA)


def check_sandbox(path, parsed):
    found, (vehicles, default) = load_settings(path), real_vehicles(parsed)
    names = [vehicle.name for vehicle in found.vehicles]
    assert (sorted(names), next(iter(names), None)) == (list(vehicles), default)
    assert (found.clock_type, found.clock_speed) == (parsed["clock_type"], pytest.approx(real_speed(parsed)))
    assert [*found.origin_geopoint, *found.wind_ned] == pytest.approx(parsed["origin"] + parsed["wind"])
    assert (found.physics_engine, found.rewrites_labels) == (
        parsed["physics_engine"],
        parsed["rewrites_all_labels"],
    )
    assert list(found.external_cameras) == list(parsed["external_cameras"])
    for name, camera in found.external_cameras.items():
        check_sandbox_camera(camera, parsed["external_cameras"][name])
    for vehicle in found.vehicles:
        real = vehicles[vehicle.name]
        flags = vehicle.vehicle_type, vehicle.enable_collisions, vehicle.allow_api_always
        assert flags == (real["type"], real["collisions"], real["api_always"])
        assert vehicle.has_external_autopilot or vehicle.armed == (real["state"] in ("", "Armed"))
        assert same(vehicle.start, real_start(real), FRD_FROM_CARLA)
        assert vehicle.start_yaw_is_given == (real["pose"][5] is not None)
        assert {"", "fpv", "4", "front_left", *real["cameras"]} <= vehicle.cameras.keys()
        for name, camera in vehicle.cameras.items():
            check_sandbox_camera(
                camera, real["cameras"].get(name, parsed["camera_defaults"]), name in real["cameras"]
            )
        assert list(vehicle.sensors) == list(real["sensors"])
        for sensor, expected in zip(vehicle.sensors.values(), real["sensors"].values(), strict=True):
            assert sensor.kind == expected["type"]
            assert same(sensor.mount, real_pose(expected.get("mount", [0] * 6)), FRD_FROM_CARLA)


def test_every_file_has_a_recorded_result():
    assert sorted(path.name for path in FOLDER.glob("*.json")) == sorted(PARSED)


@pytest.mark.parametrize("check", [check_bridge, check_sandbox])
@pytest.mark.parametrize("name", ACCEPTED)
def test_a_file_means_what_it_means_to_carla_air(name, check):
    check(FOLDER / name, PARSED[name])


@pytest.mark.parametrize("name", [name for name in PARSED if name not in ACCEPTED])
def test_the_sandbox_refuses_what_carla_air_refuses(name):
    with pytest.raises(Refusal, match=name):
        load_settings(FOLDER / name)


@pytest.mark.parametrize(
    "name, keys",
    [
        ("camera_defaults", ["CameraDefaults"]),
        ("camera_effects", ["ProjectionMode", "NoiseSettings"]),
        ("camera_fovs", ["110 of ImageType -1", "60 of ImageType 0"]),
        ("segmentation_default", ['"InitMethod": "None"']),
        ("segmentation_none", []),
        (
            "sensor_keys_without_effect",
            ["UpdateLatency", "ignores X, Yaw", "UpdateLatency", "ScaleFactor", "NoiseBias"],
        ),
        ("sensor_named_as_a_default", ["gps: the default sensor", "imu: the default sensor"]),
        ("sensors_replace_defaults", ["no_gps: it is off"]),
        ("start_poses", ["no_z: without Z"]),
        ("vehicle_flags", ["EnableCollisions", "EnableCollisionPassthrogh", "AllowAPIAlways"]),
        ("vehicle_types", ["a_car", "a_comment", "a_rover", "an_eye", "an_untyped"]),
        ("world", ["PhysicsEngineName"]),
        ("gimbals", []),
        ("px4", []),
    ],
)
def test_the_bridge_warns_of_each_key_that_it_cannot_honour(name, keys):
    warnings = bridge_reads(FOLDER / f"{name}.json").warnings
    assert len(warnings) == len(keys)
    assert [key for key, warning in zip(keys, warnings, strict=True) if key in warning] == keys


def test_the_bridge_tells_of_airsims_poor_optical_flow_and_of_waiting_for_ardupilot(tmp_path):
    pose = dict.fromkeys(("X", "Y", "Z", "Pitch", "Roll", "Yaw"), 0)
    camera = {**pose, "CaptureSettings": [{"ImageType": kind} for kind in (0, 8, 9)]}
    path = tmp_path / "settings.json"
    path.write_text(json.dumps({"Vehicles": {"a": {"VehicleType": "ArduCopter", "Cameras": {"c": camera}}}}))
    found = bridge_reads(path)
    assert ["sensor.camera.optical_flow" in warning for warning in found.warnings] == [True, True]
    assert any("SITL" in note for note in found.notes)


def test_the_sandbox_says_what_would_end_carla_air(tmp_path, capsys):
    path, drone = tmp_path / "settings.json", {"VehicleType": "SimpleFlight"}
    path.write_text(
        json.dumps({"Vehicles": {"a": drone | {"Cameras": {"c": {"X": 1, "Y": 0, "Z": 0, "Yaw": 0}}}}})
    )
    load_settings(path)
    assert "c: CARLA-Air crashes on a camera without Pitch, Roll" in capsys.readouterr().err
    path.write_text(json.dumps({"Vehicles": {"scout": drone, "Scout": drone}}))
    with pytest.raises(Refusal, match="ignores case"):
        load_settings(path)


@pytest.mark.parametrize(
    "fix, airsims_gauss",
    [
        ((47.641468, -122.140165, 122), (0.250432, 0.0340898, 0.365812)),
        ((-33.5, 151.2, 12), (0.261488, -0.0363609, 0.332533)),
        ((50.5, 6.2, 3000), (0.301126, 0.0101679, 0.158609)),
        ((85, 100, 0), (0.0712259, -0.05208, -0.598527)),
        ((-20, -60, 0), (0.3072, 0.0114737, -0.106597)),
    ],
)
def test_the_sandbox_has_airsims_magnetic_field(fix, airsims_gauss):
    assert earth.magnetic_field_gauss(fix) == pytest.approx(airsims_gauss, abs=1e-5)
