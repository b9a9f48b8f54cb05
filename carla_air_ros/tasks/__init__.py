"""Whole workflows, each an ordinary ROS client of the bridge. Importing this registers the environments."""

import importlib.util

if importlib.util.find_spec("gymnasium") is not None:  # the other tasks run without it
    import gymnasium

    gymnasium.register(
        "CarlaAir/FollowCar-v0",
        entry_point="carla_air_ros.tasks.follow_car.environment:FollowCar",
        max_episode_steps=400,
        nondeterministic=True,  # AirSim's steps jitter
    )
    gymnasium.register(
        "CarlaAir/Land-v0", entry_point="carla_air_ros.tasks.landing.environment:Land", nondeterministic=True
    )
    gymnasium.register(
        "CarlaAir/Drive-v0",
        entry_point="carla_air_ros.tasks.driving.environment:Drive",
        nondeterministic=True,  # rain is drawn anew, and an event may come a tick late
    )
