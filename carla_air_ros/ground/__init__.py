"""The ground node: CARLA's world, actors and sensors."""
