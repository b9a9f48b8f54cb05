# For FAST-LIO: a 10 Hz, 32-beam lidar of 1800 columns, and a 200 Hz IMU at the same place, with the same axes.
# FAST-LIO has frames of its own, camera_init -> body, so the bridge's tree stays as ground truth.
# At this step the accelerometer has about 0.4 m/s² of rounding noise 100 m from the origin: see docs/topics.md.
# This preset has not been run with FAST-LIO. Only its topics, rates and frames are tested.
/**:
  ros__parameters:
    objects_definition_file: lio
    fixed_delta_seconds: 0.005
    max_substep_delta_time: 0.002
