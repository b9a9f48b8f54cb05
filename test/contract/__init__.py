"""The default rig's topics against the simulator's truth, with the nodes together and apart."""
