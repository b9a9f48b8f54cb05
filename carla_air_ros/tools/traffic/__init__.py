"""Seeded cars and walkers that a tool steers itself, so that an episode can be repeated."""
