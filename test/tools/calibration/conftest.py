"""The verb `calibration` as a process."""

import os
import subprocess
import sys

import pytest

from carla_air_ros.tools.calibration.main import FILES
from support.opencv_yaml import read_yaml


@pytest.fixture
def calibrate(tmp_path):
    """Runs it, and gives its IMU, its cameras and OpenVINS's settings. With `code`, it gives the error."""

    def run(domain_id, *arguments, code=0):
        folder = tmp_path / "new" / "calibration"
        done = subprocess.run(
            [sys.executable, "-m", "carla_air_ros", "calibration", folder, *arguments],
            env={**os.environ, "ROS_DOMAIN_ID": str(domain_id)},
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        if code:
            return done.stderr
        assert sorted(os.listdir(folder)) == sorted(FILES)
        imu, cameras, config = (read_yaml(folder / name) for name in FILES)
        return imu["imu0"], list(cameras.values()), config

    return run
