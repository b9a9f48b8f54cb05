"""How the ground node and the aerial node talk to each other."""
