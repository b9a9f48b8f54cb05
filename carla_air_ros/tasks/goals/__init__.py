"""The verb `goals`, which sends vehicles to the goals that are clicked in rviz2 or in the browser."""
