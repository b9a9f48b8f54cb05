# Nav2's parameters for the Tesla Model 3 of the rig `nav2`. launch/nav2.launch.py loads this file.
# The car is 4.79 m long and 2.16 m wide. Nav2 steers the frame rear_axle, which is 1.5 m behind base_link:
# its planner and its controller assume that the robot's frame never moves sideways.
/**:
  ros__parameters:
    use_sim_time: true
    robot_base_frame: rear_axle
    odom_topic: /carla/ego_vehicle/odometry
    transform_tolerance: 0.5
    # The bridge takes a stamped command only in the car's own frame, which rear_axle is not.
    enable_stamped_cmd_vel: false
    # After a server's crash, Nav2 starts anew. The limits are long, so that a busy computer does not cause that.
    bond_heartbeat_period: 0.5
    bond_timeout: 15.0
    bond_respawn_max_duration: 60.0

/**/bt_navigator:
  ros__parameters:
    global_frame: map
    navigators: [navigate_to_pose]
    navigate_to_pose:
      plugin: nav2_bt_navigator::NavigateToPoseNavigator
    bt_loop_duration: 50
    default_server_timeout: 2000
    default_cancel_timeout: 2000
    wait_for_service_timeout: 10000

/**/planner_server:
  ros__parameters:
    expected_planner_frequency: 0.2
    costmap_update_timeout: 60.0  # the bridge makes its maps when Nav2 first subscribes
    planner_plugins: [GridBased]
    GridBased:
      plugin: nav2_smac_planner::SmacPlannerHybrid
      motion_model_for_search: DUBIN  # forwards only, since the laser does not look back
      minimum_turning_radius: 5.0  # the car can turn more tightly, which leaves the controller a reserve
      tolerance: 0.5
      allow_unknown: false
      max_planning_time: 10.0
      max_iterations: 3000000
      analytic_expansion_max_length: 25.0
      cost_penalty: 3.0
      smooth_path: false

/**/controller_server:
  ros__parameters:
    controller_frequency: 20.0
    costmap_update_timeout: 2.0
    failure_tolerance: 1.0
    progress_checker_plugins: [progress_checker]
    goal_checker_plugins: [goal_checker]
    controller_plugins: [FollowPath]
    progress_checker:
      plugin: nav2_controller::SimpleProgressChecker
      required_movement_radius: 1.0
      movement_time_allowance: 10.0
    goal_checker:
      plugin: nav2_controller::SimpleGoalChecker
      xy_goal_tolerance: 0.75
      yaw_goal_tolerance: 0.5  # a car cannot turn on the spot to correct its heading
    FollowPath:
      plugin: nav2_regulated_pure_pursuit_controller::RegulatedPurePursuitController
      desired_linear_vel: 5.0
      use_rotate_to_heading: false
      allow_reversing: false
      use_velocity_scaled_lookahead_dist: true
      lookahead_time: 1.0
      min_lookahead_dist: 3.0
      max_lookahead_dist: 5.0
      regulated_linear_scaling_min_radius: 12.0  # it slows down in tighter bends
      regulated_linear_scaling_min_speed: 2.0
      use_cost_regulated_linear_velocity_scaling: false
      approach_velocity_scaling_dist: 7.0
      min_approach_linear_velocity: 0.8
      max_allowed_time_to_collision_up_to_carrot: 1.0
      transform_tolerance: 0.5

/**/behavior_server:
  ros__parameters:
    local_frame: odom
    global_frame: map
    behavior_plugins: [backup, wait]
    backup:
      plugin: nav2_behaviors::BackUp
    wait:
      plugin: nav2_behaviors::Wait

/**/global_costmap/global_costmap:
  ros__parameters:
    global_frame: map
    footprint: "[[3.9, 1.08], [3.9, -1.08], [-0.9, -1.08], [-0.9, 1.08]]"
    footprint_padding: 0.25  # more than the controller's, so that a small tracking error does not stop the car
    initial_transform_timeout: 1.0e+7  # by the simulator's clock, which jumps from 0 to the simulator's age
    resolution: 0.2
    update_frequency: 2.0
    publish_frequency: 0.5
    use_maximum: true  # or the second map would replace the first
    plugins: [lanes, obstacles, laser, inflation]
    lanes:
      plugin: nav2_costmap_2d::StaticLayer
      map_topic: /carla/occupancy/lanes
    obstacles:
      plugin: nav2_costmap_2d::StaticLayer
      map_topic: /carla/occupancy/obstacles
    laser:
      plugin: nav2_costmap_2d::ObstacleLayer
      # These heights are in map, where a road can be at any height.
      min_obstacle_height: -1000.0
      max_obstacle_height: 1000.0
      observation_sources: scan
      scan:
        topic: /carla/ego_vehicle/laser/scan
        data_type: LaserScan
        clearing: true
        inf_is_valid: true
        obstacle_max_range: 35.0
        raytrace_max_range: 40.0
        min_obstacle_height: -1000.0
        max_obstacle_height: 1000.0
    inflation:
      plugin: nav2_costmap_2d::InflationLayer
      inflation_radius: 4.5  # the planner needs at least the distance to the footprint's farthest corner
      cost_scaling_factor: 0.8

/**/local_costmap/local_costmap:
  ros__parameters:
    global_frame: odom
    footprint: "[[3.9, 1.08], [3.9, -1.08], [-0.9, -1.08], [-0.9, 1.08]]"
    footprint_padding: 0.05
    initial_transform_timeout: 1.0e+7
    rolling_window: true
    width: 30
    height: 30
    resolution: 0.2
    update_frequency: 5.0
    publish_frequency: 2.0
    plugins: [laser]
    laser:
      plugin: nav2_costmap_2d::ObstacleLayer
      min_obstacle_height: -1000.0
      max_obstacle_height: 1000.0
      observation_sources: scan
      scan:
        topic: /carla/ego_vehicle/laser/scan
        data_type: LaserScan
        clearing: true
        inf_is_valid: true
        obstacle_max_range: 15.0
        raytrace_max_range: 20.0
        min_obstacle_height: -1000.0
        max_obstacle_height: 1000.0
