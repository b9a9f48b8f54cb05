"""Write the calibration of a vehicle's cameras and IMU in Kalibr's format, with settings for OpenVINS."""

import argparse
import sys
from pathlib import Path

from carla_air_ros.client import SandboxConfig
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tools.calibration import kalibr, openvins
from carla_air_ros.tools.calibration.sensors import (
    CameraCalibration,
    ImuCalibration,
    UnusableCamera,
    default_cameras,
)
from carla_air_ros.tools.calibration.survey import VehicleSurvey, find_vehicle
from carla_air_ros.tools.command_line import Parser, open_simulation, until_interrupted
from carla_air_ros.tools.output_folder import require_free, write_all

VERB = "calibration"
FILES = (kalibr.IMU_FILE, kalibr.CAMERAS_FILE, openvins.ESTIMATOR_FILE)
LEAST_GOOD_RATE_HZ = 100


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser(VERB, __doc__)
    add = parser.add_argument
    add("folder", type=Path, help="where to write the three files; it is made if it does not exist")
    add("--vehicle", metavar="NAME", help="the car or drone (the only one with an IMU and a colour camera)")
    add("--imu", metavar="NAME", help="the IMU (the vehicle's first)")
    add(
        "--camera",
        metavar="NAME",
        action="append",
        default=[],
        help="a colour camera; repeat it for more (the rig's stereo pair, or else its first camera)",
    )
    add("--overwrite", action="store_true", help="replace the files if they exist")
    return parser.parse(arguments)


def _choose_cameras(vehicle: VehicleSurvey, imu: ImuCalibration, names: list[str]) -> list[CameraCalibration]:
    if names:
        cameras = [vehicle.camera(name, imu) for name in names]
        if len({camera.name for camera in cameras}) < len(cameras):
            raise ConfigError("--camera names one camera twice")
        return cameras
    cameras, reasons = [], []
    for name in vehicle.camera_names:
        try:
            cameras.append(vehicle.camera(name, imu))
        except UnusableCamera as reason:
            reasons.append(str(reason))
    if not cameras:
        why = " ".join(reasons) or "Add a sensor.camera.rgb to it in the rig."
        raise ConfigError(f"{vehicle.name} has no colour camera that can be calibrated. {why}")
    return default_cameras(cameras)


def _report(vehicle: VehicleSurvey, imu: ImuCalibration, cameras: list[CameraCalibration]) -> None:
    print(f"imu0  {imu.topic}, {imu.rate_hz:.4g} Hz")
    for number, camera in enumerate(cameras):
        print(f"cam{number}  {camera.topic}, {camera.size_px[0]}x{camera.size_px[1]}")
    chosen = [camera.name for camera in cameras]
    if others := [name for name in vehicle.camera_names if name not in chosen]:
        print(f"Left out: {', '.join(others)}. Choose cameras with --camera.")
    if imu.rate_hz < LEAST_GOOD_RATE_HZ:
        remedy = "the parameter imu_rate" if vehicle.is_drone else "the preset openvins_car"
        print(f"{VERB}: {imu.rate_hz:.4g} Hz is slow for an estimator's IMU; see {remedy}", file=sys.stderr)


def _calibrate(options: argparse.Namespace) -> int:
    folder = options.folder.expanduser()
    require_free(folder, FILES, options.overwrite)
    with open_simulation(VERB, options, SandboxConfig()) as sim:
        vehicle = find_vehicle(sim, options.vehicle)
        imu = vehicle.imu(options.imu)
        cameras = _choose_cameras(vehicle, imu, options.camera)
    texts = (kalibr.imu_chain(imu), kalibr.camera_chain(cameras), openvins.estimator_config(imu, cameras))
    require_free(folder, FILES, options.overwrite)  # a file may have appeared meanwhile
    try:
        write_all(folder, {name: text.encode() for name, text in zip(FILES, texts, strict=True)})
    except OSError as error:
        raise BridgeError(f"cannot write to {folder}: {error.strerror}") from None
    _report(vehicle, imu, cameras)
    print(f"Wrote {', '.join(FILES)} in {folder}. To start OpenVINS:")
    print(f"  ros2 run ov_msckf run_subscribe_msckf {folder.absolute() / openvins.ESTIMATOR_FILE}")
    return 0


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    return until_interrupted(VERB, lambda: _calibrate(options))
