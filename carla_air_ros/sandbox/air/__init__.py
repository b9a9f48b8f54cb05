"""The AirSim side: drones, their sensors and their server."""
