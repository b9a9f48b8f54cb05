"""The aerial node: AirSim's drones and their sensors."""
