"""The occupancy maps: where a car may drive, and what is solid within a band of heights."""
