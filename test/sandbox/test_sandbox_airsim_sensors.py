"""Where AirSim's sensors and cameras do not do what a user would expect."""

import carla
import pytest
from sandbox.clients import FIELD, at, bgra, image_request, ned_pose, until

from carla_air_ros.sandbox.air.sensor_calls import SensorTiming


@pytest.mark.parametrize(
    "timing, airlibs_ms",
    [
        (SensorTiming(50, 0, 0), [None, 294, 1008, 1491, 2982]),
        (SensorTiming(50, 0.2, 1), [None, None, 0, 1275, 2787]),
        (SensorTiming(7, 0.25, 0.1), [None, 0, 678, 1110, 2694]),
        (SensorTiming(10, 0, 0), [None, 204, 1020, 1428, 2958]),
    ],
)
def test_a_sensor_shows_the_sample_that_airlib_showed(timing, airlibs_ms):
    captures_ns = [timing.capture_ns(age_ms * 10**6) for age_ms in (15, 300, 1020, 1500, 3000)]
    assert captures_ns == [ms and ms * 10**6 for ms in airlibs_ms]


def test_the_sensors_settings_and_a_listed_cameras_aliases(fresh):
    sensors = {
        "compass": {"SensorType": 4, "Enabled": True, "ScaleFactor": 3, "NoiseSigma": 0},
        "poor": {"SensorType": 3, "Enabled": True, "EphInitial": 3.5, "EphFinal": 3.5, "EpvFinal": 200},
    }
    pose = {"X": 1, "Y": 0, "Z": 0, "Pitch": 0, "Roll": 0, "Yaw": 0}
    cameras = {"front_center": pose | {"CaptureSettings": [{"Width": 40, "Height": 30, "FOV_Degrees": 60}]}}
    drone = {"VehicleType": "SimpleFlight", "Sensors": sensors, "Cameras": cameras}
    sim = fresh(airsim={"ClockSpeed": 5, "Vehicles": {"D": drone}})
    until(lambda: sim.air("getGpsData", "poor", "D")["is_valid"])
    gnss = sim.air("getGpsData", "poor", "D")["gnss"]
    assert (gnss["fix_type"], gnss["eph"]) == (2, 3.5) and gnss["epv"] >= 100
    gauss = sim.air("getMagnetometerData", "compass", "D")["magnetic_field_body"]
    assert gauss["z_val"] == pytest.approx(3 * 0.3658, abs=0.01)

    requests = [image_request(camera=name) for name in ("front_center", "0", "")]
    assert [image["width"] for image in sim.over_a_tick("simGetImages", requests, "D", False)] == [
        40,
        256,
        256,
    ]
    assert sim.over_a_tick("simGetCameraInfo", "front_center", "D", False)["fov"] == pytest.approx(89.9036)
    with pytest.raises(RuntimeError, match="would have crashed CARLA-Air"):
        sim.over_a_tick("simSetCameraPose", "nose", ned_pose((0, 0, 0)), "D", False)


def test_a_segmentation_block_spoils_carlas_labels_of_the_town_but_not_of_cars(fresh):
    sim = fresh(airsim={"SegmentationSettings": {}})
    assert not sim.world.get_level_bbs(carla.CityObjectLabel.Vegetation)
    sim.car()
    size = {"image_size_x": 40, "image_size_y": 30}
    camera = sim.sensor("camera.semantic_segmentation", at(FIELD + (0, 0, 10), pitch=-90), **size)
    labels = bgra(sim.read(camera))[..., 2]
    assert labels[15, 20] == int(carla.CityObjectLabel.Car)
    assert labels[0, 0] not in map(int, carla.CityObjectLabel.values)
