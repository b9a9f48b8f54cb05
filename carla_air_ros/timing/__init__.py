"""When the world ticks, and how the drones' time keeps up with it."""
