"""The 63 topics of CARLA's ros-bridge and AirSim's ROS 2 wrapper, for the default rig and drone.

The direction is the bridge's: it `publishes` or `subscribes`.
"""

import csv
from pathlib import Path
from types import SimpleNamespace

_LINES = (Path(__file__).parents[1] / "data/topics.tsv").read_text().splitlines()
UPSTREAM_TOPICS = [SimpleNamespace(**row) for row in csv.DictReader(_LINES, delimiter="\t")]
