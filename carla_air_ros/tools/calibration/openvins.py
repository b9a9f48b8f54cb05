"""OpenVINS's own settings, without which it does not start."""

import string
from collections.abc import Sequence

from carla_air_ros.resources import config_file
from carla_air_ros.tools.calibration import kalibr
from carla_air_ros.tools.calibration.sensors import CameraCalibration, ImuCalibration

ESTIMATOR_FILE = "estimator_config.yaml"


def estimator_config(imu: ImuCalibration, cameras: Sequence[CameraCalibration]) -> str:
    """The text of `ESTIMATOR_FILE`."""
    is_stereo = len(cameras) == 2 and cameras[0].is_stereo_with(cameras[1])
    template = string.Template(config_file("openvins_estimator.template").read_text("utf-8"))
    return template.substitute(
        cameras=len(cameras),
        is_stereo=str(is_stereo).lower(),
        gravity_m_s2=imu.gravity_m_s2,
        imu_file=kalibr.IMU_FILE,
        cameras_file=kalibr.CAMERAS_FILE,
    )
