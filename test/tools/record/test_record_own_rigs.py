"""Rigs and parameters of users that the labels must not get in the way of."""

import pytest

from carla_air_ros.tools.record import Dataset
from support.system import System

CAMERA = {"type": "sensor.camera.rgb", "id": "cam", "image_size_x": 32, "image_size_y": 24}
LIDAR = {"type": "sensor.lidar.ray_cast", "id": "lidar", "rotation_frequency": 10, "points_per_second": 4000}
SENSORS = [{**sensor, "spawn_point": {"z": 2.4}} for sensor in (CAMERA, LIDAR)]
RIG = [{"type": "vehicle.audi.tt", "id": "car", "sensors": SENSORS}]
FLAGS = ("--sensors", "carla/car/.*", "--ticks", 3, "--overwrite", "--output", "own.h5")
QUICK = {"ClockSpeed": 5}


def test_a_mount_that_tf_lacks_is_a_gap_and_a_slow_lidar_meets_the_kept_ticks(record, tmp_path):
    with System(RIG, QUICK, external_frames="car/cam") as system:
        assert "3 of scene/labels_2d/car/cam" in record(system.domain_id, *FLAGS, "--every", 2).exits(0)
    with Dataset(tmp_path / "own.h5") as dataset:
        assert dataset[0]["sensors/car/lidar"]["stamp_ns"] == dataset[0]["stamp_ns"]


@pytest.mark.long
def test_labels_that_were_asked_for_must_be_there(record):
    with System(RIG, QUICK, external_frames="car/cam") as system:
        assert "lack scene/labels_2d/car/cam" in record(system.domain_id, *FLAGS, "--labels").exits(1)


@pytest.mark.long
def test_a_slow_lidar_meets_the_kept_ticks_in_either_phase(record, tmp_path):
    with System(RIG, QUICK) as system:
        system.pause()
        for ticks in (1, 2, 1, 1):
            system.step(ticks)
            record(system.domain_id, *FLAGS, "--every", 2).exits(0)
            with Dataset(tmp_path / "own.h5") as dataset:
                assert all(tick["sensors/car/lidar"]["stamp_ns"] == tick["stamp_ns"] for tick in dataset)
