"""A car and a drone with every kind of sensor, and a parked truck for them to look at."""

import numpy as np

from support.optics import outside_m
from support.system import CAR, DRONE, moved, true_matrix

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
                "nose": {
                    "X": 0.4,
                    "Y": 0.15,
                    "Z": 0.1,
                    "Pitch": -22,
                    "Roll": 0,
                    "Yaw": 6,
                    "CaptureSettings": CAPTURES,
                },
                "3": {
                    **dict.fromkeys(("X", "Y", "Z", "Pitch", "Roll", "Yaw"), 0),
                    "CaptureSettings": CAPTURES[1:2],
                },
            },
            "Sensors": {
                "world": LIDAR,
                "local": {**LIDAR, "DataFrame": "SensorLocalFrame"},
                "down": {"SensorType": 5, "Enabled": True, "Z": 0.2, "Pitch": -90, "MaxDistance": 10},
            },
        }
    },
}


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
