"""The driving benchmark of the CARLA paper (CoRL 2017), its route planner and our own driver."""
