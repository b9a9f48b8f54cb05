"""`record --preset cooperative`: episodes in which several cars and drones see one scene."""
