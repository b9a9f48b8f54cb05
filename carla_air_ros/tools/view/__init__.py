"""The browser view: `python -m carla_air_ros view`. Start reading in `viewer.py`."""
