"""CARLA's sensors, a file for each family."""
