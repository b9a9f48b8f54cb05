import json

import pytest

from carla_air_ros.sandbox import Sandbox

LIDAR = {"SensorType": 6, "Enabled": True, "X": 0.1, "Z": 0.15, "Yaw": 30, "PointsPerSecond": 10000}
MOUNT = {"X": 0.3, "Y": -0.1, "Z": 0.2, "Roll": 5, "Pitch": -70, "Yaw": 20}
CAMERA = {**MOUNT, "CaptureSettings": [{"ImageType": 0, "Width": 48}, {"ImageType": 1, "Height": 20}]}
GIMBAL = {"Stabilization": 1, "Roll": 0, "Pitch": -40, "Yaw": 110}
SETTINGS = {
    "SimMode": "Multirotor",
    "Comment": "a ``` fence",
    "OriginGeopoint": {"Latitude": -33.9, "Longitude": 151.2, "Altitude": 40},
    "ExternalCameras": {"pole": {**CAMERA, "X": 12, "Y": -7, "Z": -9}},
    "Vehicles": {
        "Alpha": {
            "VehicleType": "SimpleFlight",
            "X": 2,
            "Y": -3,
            "Z": 0,
            "Yaw": 25,
            "Sensors": {"spin": LIDAR, "range": {"SensorType": 5, "Enabled": True, **MOUNT}},
            "Cameras": {"fixed": CAMERA, "steady": {**CAMERA, "Gimbal": GIMBAL}},
        },
        "Beta": {"VehicleType": "SimpleFlight", "X": 0, "Y": 4, "Z": 0},
    },
}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    settings = tmp_path_factory.mktemp("probe") / "settings.json"
    settings.write_text(json.dumps(SETTINGS))
    with Sandbox(settings=settings) as running:
        yield running
