"""Runs each probe that a line of stdin names, once, so that a test can change the simulator in between."""

import json
import os
import sys

from carla_air_ros.tools.probe.worker import PROBES, Worker

worker = Worker(json.loads(sys.argv[1]))
fixture = worker.open()
worker.emit(ready=fixture.origin_in_map)
for line in sys.stdin:
    fixture.change_site()
    worker.emit(result=worker.attempt(fixture, next(probe for probe in PROBES if probe.name == line.strip())))
os._exit(0)
