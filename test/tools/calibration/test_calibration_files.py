"""The texts that `calibration` writes, and its arithmetic, without a simulator."""

import dataclasses

import cv2
import numpy as np
import pytest
import yaml
from sensor_msgs.msg import CameraInfo

from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ground.sensors import wide_angle
from carla_air_ros.rig.document import Section
from carla_air_ros.ros.fields import fill
from carla_air_ros.tools.calibration import kalibr, openvins
from carla_air_ros.tools.calibration.imu_noise import LEAST_NOISE, ImuNoise, airsim_noise, carla_noise
from carla_air_ros.tools.calibration.main import FILES, main
from carla_air_ros.tools.calibration.sensors import (
    CameraCalibration,
    ImuCalibration,
    default_cameras,
    from_camera_info,
)
from support.opencv_yaml import read_yaml
from support.system import turned

IMU = ImuCalibration("imu", "/a/imu", "a/imu", 200.0, ImuNoise(0.5, 0.0, 0.25, 3e-2), 9.81)
# OpenVINS 2.7 exits if one of these is missing.
REQUIRED = """
    calib_cam_extrinsics calib_cam_intrinsics calib_cam_timeoffset calib_imu_g_sensitivity
    calib_imu_intrinsics downsample_cameras downsize_aruco dt_slam_delay fast_threshold feat_rep_aruco
    feat_rep_msckf feat_rep_slam gravity_mag grid_x grid_y histogram_method init_dyn_bias_a init_dyn_bias_g
    init_dyn_inflation_ba init_dyn_inflation_bg init_dyn_inflation_ori init_dyn_inflation_vel init_dyn_min_deg
    init_dyn_min_rec_cond init_dyn_mle_max_iter init_dyn_mle_max_threads init_dyn_mle_max_time
    init_dyn_mle_opt_calib init_dyn_num_pose init_dyn_use init_imu_thresh init_max_disparity init_max_features
    init_window_time integration knn_ratio max_cameras max_clones max_msckf_in_update max_slam
    max_slam_in_update min_px_dist num_aruco num_opencv_threads num_pts record_timing_filepath
    record_timing_information relative_config_imu relative_config_imucam track_frequency try_zupt
    up_aruco_chi2_multipler up_aruco_sigma_px up_msckf_chi2_multipler up_msckf_sigma_px up_slam_chi2_multipler
    up_slam_sigma_px use_aruco use_fej use_klt use_mask use_stereo verbosity zupt_chi2_multipler
    zupt_max_disparity zupt_max_velocity zupt_noise_multiplier zupt_only_at_beginning
"""


def camera(name, position=(0.0, 0.0, 0.0), yaw_deg=0.0, **more):
    """One that looks along the IMU's x axis, if it has no yaw."""
    pose = Pose(position, turned(yaw_deg - 90, 0, -90))
    return CameraCalibration(name, f"/a/{name}", pose, (64, 40), (32.0, 32.0, 31.5, 19.5), **more)


LEFT, RIGHT = camera("left", (1, 0.2, 3)), camera("right", (1, -0.3, 3), baseline_m=0.5)
BACK = camera("back", (-2, 0.1, 1), 170)


@pytest.fixture
def parsed(tmp_path):
    def parse(text):
        (tmp_path / "file.yaml").write_text(text)
        return read_yaml(tmp_path / "file.yaml")

    return parse


def test_airsims_default_noise_is_that_of_its_source_and_rises_when_samples_are_skipped():
    default = Section({}, "")
    assert airsim_noise(default, 1, 1000 / 3) == pytest.approx((2.354e-3, 1.248e-5, 8.727e-5, 9.974e-7), 1e-3)
    assert airsim_noise(default, 8, 1000 / 12) == pytest.approx(
        (4.707e-3, 1.248e-5, 1.745e-4, 9.974e-7), 1e-3
    )


@pytest.mark.parametrize("clock_speed, sample_s", [(0.5, 0.0015), (0.1, 0.001)])
def test_a_slow_clock_gives_noisier_samples_down_to_a_millisecond(clock_speed, sample_s):
    noise = airsim_noise(Section({"AngularRandomWalk": 60}, ""), clock_speed, 100)
    assert noise.gyroscope_noise_density * 10 == pytest.approx(np.radians(1) / np.sqrt(sample_s))


def test_airsims_bias_keys_give_the_random_walks():
    keys = {"GyroBiasStability": 7200, "GyroBiasStabilityTau": 16, "AccelBiasStability": 3e3}
    noise = airsim_noise(Section(keys | {"AccelBiasStabilityTau": 9}, ""), 1, 200)
    assert (noise[1], noise[3]) == pytest.approx((9.80665e-3, np.radians(0.5)))
    with pytest.raises(ConfigError, match="AccelBiasStabilityTau must be above 0"):
        airsim_noise(Section({"AccelBiasStabilityTau": 0}, "imu"), 1, 200)


def test_carlas_noise_is_that_of_the_worst_axis():
    attributes = {
        "noise_accel_stddev_x": "0.1",
        "noise_accel_stddev_z": "-0.4",
        "noise_gyro_stddev_y": "0.02",
    }
    assert carla_noise(attributes, 25) == pytest.approx((0.08, 0, 0.004, 0))


def test_only_noise_below_the_least_is_raised_and_the_file_says_so(parsed):
    text = kalibr.imu_chain(IMU)
    imu = parsed(text)["imu0"]
    assert [imu[key] for key in ImuNoise._fields] == [0.5, LEAST_NOISE[1], 0.25, 3e-2] and min(
        LEAST_NOISE
    ) > 0
    assert text.count("The simulator adds only") == 1
    assert (imu["rostopic"], imu["update_rate"], imu["model"]) == ("/a/imu", 200, "kalibr")
    for key in ("Tw", "Ta", "R_IMUtoGYRO", "R_IMUtoACC"):
        assert imu[key] == np.eye(3).tolist()
    assert imu["Tg"] == np.zeros((3, 3)).tolist()


def test_the_chain_links_each_camera_to_the_imu_and_to_the_one_before(parsed):
    left, right, back = parsed(kalibr.camera_chain([LEFT, RIGHT, BACK])).values()
    assert np.array(left["T_imu_cam"]) @ (0.1, 0.2, 7, 1) == pytest.approx((8, 0.1, 2.8, 1))
    assert np.array(back["T_cam_imu"]) @ back["T_imu_cam"] == pytest.approx(np.eye(4), abs=1e-8)
    assert np.array(right["T_cn_cnm1"]) @ (0, 0, 7, 1) == pytest.approx((-0.5, 0, 7, 1))
    assert np.array(back["T_cn_cnm1"]) @ right["T_cam_imu"] == pytest.approx(np.array(back["T_cam_imu"]))
    assert "T_cn_cnm1" not in left
    assert [each["cam_overlaps"] for each in (left, right, back)] == [[1], [0], []]


def test_pyyaml_reads_the_same_as_opencv_without_the_first_line(parsed):
    silent = dataclasses.replace(IMU, noise=ImuNoise(0, 0, 0, 0))
    for text in (kalibr.imu_chain(silent), kalibr.camera_chain([LEFT, BACK])):
        assert yaml.safe_load(text.partition("\n")[2]) == parsed(text)


def test_a_fisheye_keeps_its_principal_point_and_its_polynomial(parsed):
    """test_wide_angle.py shows that OpenCV finds things in the image with the bridge's own fields."""
    lens = {"camera_model": "kannala-brandt", "fov": 160, "k0": 0.07, "k1": -0.02, "k2": 0.009, "k3": -0.001}
    lens |= {"image_size_x": 481, "image_size_y": 360, "focal_length": 0}
    lens |= dict.fromkeys(("perspective", "equirectangular"), False)
    info = fill(CameraInfo(), wide_angle.calibrate({key: str(value) for key, value in lens.items()}))
    written = parsed(kalibr.camera_chain([from_camera_info("eye", "/eye", Pose(), info, True)]))["cam0"]
    fu, fv, cu, cv = written["intrinsics"]
    k, d = np.array([[fu, 0, cu], [0, fv, cv], [0, 0, 1]]), np.array(written["distortion_coeffs"])
    top_edge = np.array([[[0, -np.tan(np.radians(80)), 1]]])
    assert written["distortion_model"] == "equidistant"
    pixel = cv2.fisheye.projectPoints(top_edge, np.zeros(3), np.zeros(3), k, d)[0].ravel()
    assert pixel == pytest.approx((240, 0), abs=1e-3)


def test_a_lens_without_a_calibration_is_refused():
    with pytest.raises(ConfigError, match="panorama has a wide-angle lens that no model"):
        from_camera_info("panorama", "/panorama", Pose(), CameraInfo(), True)


def test_a_declared_pair_is_chosen_with_its_left_camera_first():
    other = camera("other", (1, 0.9, 3))
    assert default_cameras([BACK, other, RIGHT, LEFT]) == [LEFT, RIGHT]
    assert default_cameras([BACK, other, RIGHT]) == [BACK]


@pytest.mark.parametrize(
    "cameras, is_stereo",
    [
        ([LEFT], False),
        ([LEFT, RIGHT], True),
        ([LEFT, BACK], False),
        ([LEFT, dataclasses.replace(RIGHT, size_px=(64, 48))], False),
        ([LEFT, RIGHT, BACK], False),
    ],
)
def test_openvins_gets_every_key_that_it_requires(parsed, cameras, is_stereo):
    config = parsed(openvins.estimator_config(IMU, cameras))
    assert sorted(config) == REQUIRED.split()
    assert (config["max_cameras"], config["use_stereo"]) == (len(cameras), is_stereo)
    assert (config["relative_config_imu"], config["relative_config_imucam"]) == FILES[:2]


def test_openvins_starts_at_rest_and_does_not_judge_rest_by_the_images(parsed):
    """By its images, the real OpenVINS took a car that was setting off for one at rest, and lost metres."""
    config = parsed(openvins.estimator_config(IMU, [LEFT, RIGHT]))
    assert config["try_zupt"] and config["zupt_only_at_beginning"]
    assert config["zupt_max_disparity"] == 0 < config["zupt_chi2_multipler"]


def test_a_bad_folder_is_refused_before_the_bridge_is_looked_for(tmp_path):
    (tmp_path / FILES[2]).write_text("mine")
    with pytest.raises(ConfigError, match="estimator_config.yaml exists. .* --overwrite"):
        main([str(tmp_path)])
    with pytest.raises(ConfigError, match="estimator_config.yaml is not a folder"):
        main([str(tmp_path / FILES[2] / "below")])
    (tmp_path / FILES[0]).mkdir()
    with pytest.raises(ConfigError, match="is not a file"):
        main([str(tmp_path), "--overwrite"])
    assert (tmp_path / FILES[2]).read_text() == "mine"
