# For LIO-SAM: a 10 Hz, 32-beam lidar of 1800 columns, and a 200 Hz IMU at the same place, with the same axes.
# LIO-SAM publishes odom -> base_link itself. Ground truth stays on /carla/ego_vehicle/odometry.
# At this step the accelerometer has about 0.4 m/s² of rounding noise 100 m from the origin: see docs/topics.md.
# This preset has not been run with LIO-SAM. Only its topics, rates and frames are tested.
/**:
  ros__parameters:
    objects_definition_file: lio
    fixed_delta_seconds: 0.005
    max_substep_delta_time: 0.002
    frame_renames:
      - ego_vehicle=base_link
      - ego_vehicle/odom=odom
      - ego_vehicle/lidar=lidar
      - ego_vehicle/imu=imu_link
      - ego_vehicle/gnss=navsat_link
    external_frames:
      - base_link
