"""The ROS 2 bridge for CARLA-Air."""
