"""The lanes of the map, routes along them, and pure pursuit. Everything is in `map`, and needs no ROS."""
