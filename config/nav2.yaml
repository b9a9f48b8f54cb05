# For Nav2 on the car: map -> odom -> base_link, and a LaserScan on /carla/ego_vehicle/laser/scan.
# To let AMCL or a SLAM node own map -> odom, add `external_frames: odom`.
# Nav2 sends TwistStamped from Kilted on; then add `enable_stamped_cmd_vel: true`.
/**:
  ros__parameters:
    objects_definition_file: nav2
    frame_renames:
      - ego_vehicle=base_link
      - ego_vehicle/odom=odom
      - ego_vehicle/laser=laser
      - ego_vehicle/imu=imu_link
      - ego_vehicle/gnss=gps_link
