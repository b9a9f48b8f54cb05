# For OpenVINS on the car: a stereo camera at about 20 Hz, and CARLA's IMU, which gives one sample per tick.
# OpenVINS has frames of its own, global -> imu, so the bridge's tree stays as ground truth.
# docs/estimators.md has the steps, and the results of OpenVINS with this preset.
/**:
  ros__parameters:
    objects_definition_file: vio
    fixed_delta_seconds: 0.005
    max_substep_delta_time: 0.002
