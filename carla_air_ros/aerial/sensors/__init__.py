"""AirSim's sensors, a file for each family."""
