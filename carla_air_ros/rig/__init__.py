"""objects.json and AirSim's settings.json, as validated descriptions."""
