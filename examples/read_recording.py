"""Read a recording, tick by tick. This needs numpy and h5py, but not ROS.

Run: scripts/env python -m carla_air_ros record --sandbox --ticks 20 --output drive.h5
     scripts/env python examples/read_recording.py drive.h5
"""

import sys

import numpy as np

from carla_air_ros.tools.record import Dataset

if len(sys.argv) != 2:
    sys.exit(__doc__)

with Dataset(sys.argv[1]) as dataset:
    duration_s = (dataset[-1]["stamp_ns"] - dataset[0]["stamp_ns"]) / 1e9
    print(f"The recording has {len(dataset)} ticks, and lasts {duration_s:.2f} s.")
    for stream in dataset.streams:
        samples = (tick[stream] for tick in dataset if stream in tick)  # a slow sensor skips ticks
        shapes = {column: np.shape(value) for column, value in next(samples, {}).items()}
        print(f"{stream}: {len(dataset.frames_of(stream))} samples, the first with {shapes}")
