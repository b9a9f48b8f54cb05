"""Kalibr's two files, in the dialect of YAML that OpenCV's FileStorage reads."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.tools.calibration.imu_noise import LEAST_NOISE
from carla_air_ros.tools.calibration.sensors import CameraCalibration, ImuCalibration

IMU_FILE, CAMERAS_FILE = "kalibr_imu_chain.yaml", "kalibr_imucam_chain.yaml"
HEADER = "%YAML:1.0\n"


def _text(value: Any) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, np.ndarray):
        return "".join(f"\n    - {_text(row)}" for row in value.tolist())
    if isinstance(value, Iterable):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, int):
        return str(value)
    # YAML 1.1 takes a number without a point, such as 1e-06, for text.
    digits, e, exponent = f"{round(value, 14) + 0.0:.10g}".partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}{e}{exponent}"


def _section(name: str, values: Mapping[str, Any], comments: Mapping[str, str]) -> str:
    lines = [f"{name}:"]
    for key, value in values.items():
        lines += [f"  # {comments[key]}"] if key in comments else []
        lines.append(f"  {key}: {_text(value)}".replace(": \n", ":\n"))
    return "\n".join([*lines, ""])


def _matrix(pose: Pose) -> np.ndarray:
    """The 4x4 matrix that takes points from the posed frame into its parent."""
    matrix = np.eye(4)
    matrix[:3, :3] = np.transpose([frames.rotate(pose.orientation, tuple(axis)) for axis in np.eye(3)])
    matrix[:3, 3] = pose.position
    return matrix.round(9)


def imu_chain(imu: ImuCalibration) -> str:
    """The text of `IMU_FILE`. Neither simulator has errors of scale or alignment."""
    noise = imu.noise.at_least(LEAST_NOISE)._asdict()
    comments = {
        key: f"The simulator adds only {simulated:.3g}. A filter needs at least this much."
        for key, simulated in imu.noise._asdict().items()
        if simulated < noise[key]
    }
    values = {
        "T_i_b": np.eye(4),
        **{key: float(f"{value:.4g}") for key, value in noise.items()},
        "rostopic": imu.topic,
        "time_offset": 0.0,
        "update_rate": round(imu.rate_hz, 3),
        "model": "kalibr",
        **dict.fromkeys(("Tw", "R_IMUtoGYRO", "Ta", "R_IMUtoACC"), np.eye(3)),
        "Tg": np.zeros((3, 3)),
    }
    return f"{HEADER}# The IMU measures in the frame {imu.frame}.\n{_section('imu0', values, comments)}"


def camera_chain(cameras: Sequence[CameraCalibration]) -> str:
    """The text of `CAMERAS_FILE`."""
    sections = []
    for number, camera in enumerate(cameras):
        values = {
            "T_cam_imu": _matrix(frames.relative(camera.optical_in_imu, Pose())),
            # OpenVINS reads this one, and Kalibr's tools the one above.
            "T_imu_cam": _matrix(camera.optical_in_imu),
            **({"T_cn_cnm1": _matrix(camera.pose_of(cameras[number - 1]))} if number else {}),
            "cam_overlaps": [n for n, other in enumerate(cameras) if n != number and camera.overlaps(other)],
            "camera_model": "pinhole",
            "distortion_coeffs": camera.distortion_coefficients,
            "distortion_model": camera.distortion_model,
            "intrinsics": camera.intrinsics_px,
            "resolution": camera.size_px,
            "rostopic": camera.topic,
            "timeshift_cam_imu": 0.0,
        }
        comments = {"intrinsics": "fu, fv, cu, cv. The centre of the first pixel is at (0, 0)."}
        sections.append(_section(f"cam{number}", values, comments))
    return HEADER + "".join(sections)
