"""What there is to see and to hit: roads, scenery, rays and pictures. All in CARLA's frame."""
