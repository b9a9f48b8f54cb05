"""Plain data to ROS messages and back: the one way in and out of the ROS graph."""
