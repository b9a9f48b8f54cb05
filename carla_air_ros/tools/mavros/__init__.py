"""The verb `mavros`: MAVROS's topics and services, and PX4's flight modes, for a SimpleFlight drone."""
