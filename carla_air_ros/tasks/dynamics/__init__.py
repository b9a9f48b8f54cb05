"""`external_dynamics`: an FMU moves the car."""
