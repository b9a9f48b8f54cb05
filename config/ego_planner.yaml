# For EGO-Planner on the drone: no car, and 10 depth images per second, in real time.
# The simulator needs the depth camera of ego_planner/settings.json. ego_planner.launch.py starts everything.
/**:
  ros__parameters:
    objects_definition_file: empty
    update_airsim_img_response_every_n_sec: 0.1
