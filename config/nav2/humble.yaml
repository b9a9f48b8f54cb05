# What Humble's Nav2 needs on top of params.yaml: it has other names for some plugins and parameters.
/**/planner_server:
  ros__parameters:
    GridBased:
      plugin: nav2_smac_planner/SmacPlannerHybrid

/**/behavior_server:
  ros__parameters:
    global_frame: odom
    backup:
      plugin: nav2_behaviors/BackUp
    wait:
      plugin: nav2_behaviors/Wait
