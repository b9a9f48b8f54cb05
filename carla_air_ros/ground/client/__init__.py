"""Access to CARLA: the connection, its ticks, and the changes that the bridge makes to its world."""
