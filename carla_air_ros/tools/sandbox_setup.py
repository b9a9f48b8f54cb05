"""A rig and AirSim settings for the sandboxes that tools and tasks start for themselves."""

# A car, and nothing that renders. A tool spawns the sensors that it reads.
BARE_RIG = {"objects": [{"type": "vehicle.tesla.model3", "id": "ego_vehicle"}]}
# AirSim's physics needs a step's length divided by ClockSpeed, in wall time.
QUICK_SETTINGS = {"SimMode": "Multirotor", "ClockSpeed": 100}
NO_DRONE_SETTINGS = {"SimMode": "Multirotor", "Vehicles": {"SimpleFlight": {"AutoCreate": False}}}
