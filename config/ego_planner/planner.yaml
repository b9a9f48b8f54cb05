# EGO-Planner's parameters for a SimpleFlight drone in a town. The launch file adds the camera's intrinsics,
# the map's width and the speed.
/**:
  ros__parameters:
    use_sim_time: false  # it plays its trajectories by the wall clock in any case

    fsm/flight_type: 1  # goals come from a topic
    fsm/thresh_replan_time: 1.0
    fsm/thresh_no_replan_meter: 1.0
    fsm/planning_horizon: 12.0  # a nearer target would often lie under the tree that is in the way
    fsm/planning_horizen_time: 3.0
    fsm/emergency_time: 1.0
    fsm/fail_safe: true

    grid_map/frame_id: world
    grid_map/resolution: 0.2
    grid_map/ground_height: 0.0
    grid_map/map_size_z: 5.0
    grid_map/virtual_ceil_height: 4.6
    grid_map/visualization_truncate_height: 4.0
    grid_map/local_update_range_x: 8.0
    grid_map/local_update_range_y: 8.0
    grid_map/local_update_range_z: 5.0
    grid_map/local_map_margin: 30  # cells, so that it remembers what the drone is passing
    grid_map/obstacles_inflation: 0.59  # three cells, about as far as the rotor guards reach
    # One time-out would stop it for good, as at any pause. The adapter stops the drone if depth is missing.
    grid_map/odom_depth_timeout: 1.0e+9

    grid_map/pose_type: 1  # the optical frame's pose comes with each image
    grid_map/k_depth_scaling_factor: 1000.0
    grid_map/use_depth_filter: true
    grid_map/depth_filter_tolerance: 0.15
    grid_map/depth_filter_mindist: 0.1
    grid_map/depth_filter_maxdist: 8.0
    grid_map/depth_filter_margin: 2
    grid_map/min_ray_length: 0.1
    grid_map/max_ray_length: 7.5
    # The depth has no noise, so two images make a cell occupied.
    grid_map/p_hit: 0.8
    grid_map/p_miss: 0.4
    grid_map/p_min: 0.3
    grid_map/p_max: 0.97
    grid_map/p_occ: 0.8

    manager/drone_id: 0
    manager/max_acc: 2.0  # SimpleFlight must keep some of its 4.5 m/s² for corrections
    manager/max_jerk: 4.0
    manager/control_points_distance: 0.4
    manager/feasibility_tolerance: 0.05
    manager/planning_horizon: 12.0
    manager/use_distinctive_trajs: true

    optimization/max_acc: 2.0
    optimization/lambda_smooth: 1.0
    optimization/lambda_collision: 0.5
    optimization/lambda_feasibility: 0.1
    optimization/lambda_fitness: 1.0
    optimization/dist0: 0.5
    optimization/swarm_clearance: 0.5

    traj_server/time_forward: 1.0
