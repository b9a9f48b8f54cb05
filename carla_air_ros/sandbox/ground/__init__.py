"""The CARLA side: actors, sensors and their server."""
