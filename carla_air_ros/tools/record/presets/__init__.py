"""What `record --preset` adds to a recording: sensors, the vehicles' motion, and weather."""
