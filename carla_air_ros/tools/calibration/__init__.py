"""The command `calibration`: the cameras and the IMU of a vehicle, in the files that OpenVINS reads."""
