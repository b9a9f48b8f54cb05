import json

import pytest

from carla_air_ros.sandbox import Sandbox

LIDAR = {"SensorType": 6, "Enabled": True, "X": 0.1, "Z": 0.15, "Yaw": 30, "PointsPerSecond": 10000}
SETTINGS = {
    "SimMode": "Multirotor",
    "Comment": "a ``` fence",
    "OriginGeopoint": {"Latitude": -33.9, "Longitude": 151.2, "Altitude": 40},
    "Vehicles": {
        "Alpha": {
            "VehicleType": "SimpleFlight",
            "X": 2,
            "Y": -3,
            "Z": 0,
            "Yaw": 25,
            "Sensors": {"spin": LIDAR},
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
