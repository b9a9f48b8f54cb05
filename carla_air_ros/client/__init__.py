"""What the tools and tasks share: a ROS node, the simulation's services, and a sandbox of their own."""
