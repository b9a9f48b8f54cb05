"""Converts plain data to ROS messages and back, with one file for each family of messages."""
