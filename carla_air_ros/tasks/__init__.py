"""Whole workflows, each an ordinary ROS client of the bridge."""
