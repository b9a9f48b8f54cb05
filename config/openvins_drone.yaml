# For OpenVINS on the drone: a stereo camera at about 20 Hz, and AirSim's IMU at 200 Hz.
# OpenVINS has frames of its own, global -> imu, so the bridge's tree stays as ground truth.
# docs/estimators.md has the steps, and the results of OpenVINS with this preset.
/**:
  ros__parameters:
    objects_definition_file: vio
    lockstep: true
    imu_rate: 200.0
    # The IMU's samples of one tick are published together, and OpenVINS keeps only five unread ones.
    # A tick is also a whole number of AirSim's 3 ms steps.
    fixed_delta_seconds: 0.024
