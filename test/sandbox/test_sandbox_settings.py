"""A key of AirSim's settings has its effect on the sandbox, or the sandbox says that it has none."""

import json

import pytest

from carla_air_ros.sandbox.air.settings import load_settings

DRONE = {"VehicleType": "SimpleFlight"}


def printed(settings, tmp_path, capsys):
    (tmp_path / "s.json").write_text(json.dumps(settings))
    load_settings(tmp_path / "s.json")
    return [line.partition("s.json: ")[2] for line in capsys.readouterr().err.splitlines()]


def test_wind_blows_a_falling_drone_away(fresh):
    sim = fresh(airsim={"Wind": {"X": 12, "Y": -6}}, ned_origin=(300, 200, 9000))
    sim.fly_for(0.3)
    north, east, _ = sim.kinematics("linear_velocity")
    assert north > -east > 0.02


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"wind": {"X": 5}, "TimeOfDay": {"Enabled": True}}, "the sandbox ignores wind, TimeOfDay"),
        ({"Wind": {"X": 5, "north": 5}}, "Wind: the sandbox ignores north"),
        ({"EnableRpc": False}, "the sandbox ignores EnableRpc"),
        ({"ApiServerPort": 5}, "the sandbox ignores ApiServerPort, and uses the port 41451 of --airsim-port"),
        ({"Vehicles": {"a": DRONE | {"PawnPath": "b"}}}, "Vehicles: a: the sandbox ignores PawnPath"),
        (
            {"CameraDefaults": {"CaptureSettings": [{"Width": 9, "TargetGamma": 2}]}},
            "CameraDefaults: CaptureSettings: the sandbox ignores TargetGamma",
        ),
    ],
)
def test_a_key_without_effect_is_named(settings, warning, tmp_path, capsys):
    assert printed(settings, tmp_path, capsys) == [warning]


def test_keys_with_an_effect_and_those_of_the_window_get_no_warning(tmp_path, capsys):
    lidar = {"SensorType": 6, "Enabled": True, "Range": 20, "Z": -1, "DrawDebugPoints": True}
    vehicles = {"a": DRONE | {"Sensors": {"lidar": lidar}}, "b": DRONE | {"AutoCreate": False, "X": 4}}
    settings = {"SeeDocsAt": "", "ViewMode": "NoDisplay", "Wind": {"X": 5}, "Vehicles": vehicles}
    assert printed(settings, tmp_path, capsys) == []
