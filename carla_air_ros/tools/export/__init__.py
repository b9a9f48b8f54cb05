"""Writes recordings in the formats of public datasets. Nothing here imports ROS or a simulator."""
