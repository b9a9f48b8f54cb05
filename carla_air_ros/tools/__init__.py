"""Programs that use the bridge as any ROS client does."""
