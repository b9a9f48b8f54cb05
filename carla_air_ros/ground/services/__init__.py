"""The services and commands that act on the simulation as a whole."""
