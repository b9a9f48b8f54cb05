"""Labels of vehicles, walkers and drones in images and point clouds. They need only numpy."""
