"""Records the paper's datasets from the sandbox, and examines the files. It fails where one falls short.

`scripts/isolated scripts/env python benchmarks/record.py air-ground`. Further flags go to `record`.
"""

import argparse
import collections
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from carla_air_ros.tools.record import Dataset

CAR, DRONE = "sensors/ego_vehicle", "sensors/SimpleFlight"
EACH_TICK = [
    *(f"{CAR}/{name}" for name in ("rgb", "semantic", "depth", "lidar", "radar_front", "gnss", "imu")),
    *(f"{DRONE}/{name}" for name in ("rgb", "depth", "global_gps")),
]
THIN = {"spawn_point": {"z": 2.4}, "points_per_second": 1000, "range": 20}
SMALL_SENSORS = [
    {"type": "sensor.lidar.ray_cast", "id": "lidar", "channels": 4, "rotation_frequency": 20, **THIN},
    {"type": "sensor.other.radar", "id": "radar_front", **THIN},
]
SMALL_RIG = {"objects": [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": SMALL_SENSORS}]}
WALKER, MOST_GROWTH_MB, MOST_LABELLING_PERCENT = 4, 5.0, 30


def record(preset, path, flags):
    """Gives what the recorder printed, and its resident megabytes, each second while its file grew."""
    command = [sys.executable, "-m", "carla_air_ros", "record", "--sandbox", "--preset", preset]
    process, resident = (
        psutil.Popen([*command, "--output", path, *flags], stdout=subprocess.PIPE, text=True),
        {},
    )
    try:
        while process.poll() is None:
            if path.exists():
                memory = process.memory_info()  # less the publishers' segments, which are theirs
                resident.setdefault(path.stat().st_size, (memory.rss - memory.shared) / 1e6)
            time.sleep(1.0)
    finally:
        if process.poll() is None:
            process.terminate()
    print(printed := process.communicate()[0], end="")
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, command)
    return printed, list(resident.values())[:-1]


def costs(printed, dataset, is_small):
    """The recorder's own times, which cover every tick of the run."""
    yield f"run at the niceness {os.nice(0)}", os.nice(0) == 0
    if (
        "label_sources" in dataset.attributes
        and dataset.attributes["preset"] == "air-ground"
        and not is_small
    ):
        percent = int(re.search(r"labels added (\d+)%", printed)[1])
        yield f"labels added {percent}% to the time of a record", percent < MOST_LABELLING_PERCENT


def alignment(dataset, streams):
    """By the stamps that the bridge gave, which the file keeps for each sample."""
    missing = skew_ns = 0
    for sample in dataset:
        missing += sum(name not in sample for name in streams)
        stamps_ns = [sample[name]["stamp_ns"] for name in streams if name in sample]
        skew_ns = max(skew_ns, np.ptp([sample["stamp_ns"], *stamps_ns]))
    yield f"{len(dataset):,} ticks in a row", (np.diff(dataset.frames) == dataset.attributes["every"]).all()
    yield f"{missing} samples missing, and {len(dataset.gaps)} gaps", not (missing or dataset.gaps)
    yield f"{skew_ns} ns of skew", not skew_ns


def air_ground(dataset, resident_mb):
    sensors = {name for name in dataset.streams if name.startswith("sensors/")}
    yield f"{len(sensors)} sensor streams", sensors == {*EACH_TICK, f"{CAR}/collision", f"{DRONE}/imu/imu"}
    labels = [name for name in dataset.streams if name.startswith("scene/labels_")]
    yield from alignment(dataset, [*EACH_TICK, *labels])
    counts = collections.Counter(dataset.frames_of(f"{DRONE}/imu/imu"))
    yield f"the drone's IMU in {len(counts):,} ticks, {counts.total():,} samples", len(counts) == len(dataset)
    boxes = dataset[-1]["scene/boxes_3d"]["boxes"]
    is_walker = boxes["class"][boxes["id"] < 2**29] == WALKER  # the higher ids are the town's parked cars
    cars, walkers = (~is_walker).sum() - 1, is_walker.sum()
    yield f"among {cars} other vehicles and {walkers} walkers", (cars, walkers) == (30, 10)
    if len(resident_mb) >= 20:
        tenths = [np.median(part) for part in np.array_split(resident_mb, 10)]
        text = " ".join(f"{size:.1f}" for size in tenths)
        yield f"MB of memory, by tenths: {text}", tenths[-1] - tenths[1] < MOST_GROWTH_MB


def cross_view(dataset, _):
    yield from alignment(dataset, [f"{DRONE}/depth", f"{CAR}/semantic"])
    held = collections.Counter(sample["scene/weather"]["preset"] for sample in dataset)
    yield (
        f"{len(held)} presets, each for {min(held.values())} ticks or more",
        len(held) == 14 and "" not in held,
    )
    for view in (f"{CAR}/rgb", f"{DRONE}/rgb"):
        levels = [views[view] for views in dataset.attributes["brightness"].values()]
        changes = [abs(after / before - 1) for before, after in itertools.pairwise(levels)]
        text = f"{view}: {len(changes)} changes of brightness, from {min(changes):.1%} to {max(changes):.1%}"
        yield text, min(changes) > 0.05


def navigation(dataset, _):
    views = [f"{vehicle}/{name}" for vehicle in (CAR, DRONE) for name in ("rgb", "depth", "semantic")]
    yield from alignment(dataset, [*views, "scene/navigation"])
    route, aside_m, seen, legs = dataset.attributes["route"], 0.0, 0, set()
    for sample in dataset:
        car = sample["dynamics/ego_vehicle/odometry"]["pose_position"]
        aside_m = max(aside_m, np.linalg.norm(route["waypoints"] - car, axis=1).min())
        boxes = sample["scene/boxes_2d/SimpleFlight/rgb"]["boxes"]
        seen += dataset.attributes["rig"]["ego_vehicle"]["actor_id"] in boxes["id"]
        legs.add(sample["scene/navigation"]["leg"])
    yield f"{len(legs)} legs", len(legs) == len(route["legs"])
    yield f"the car was within {aside_m:.2f} m of a waypoint", aside_m < 1.5
    yield f"and in the drone's view in {seen:,} ticks", seen == len(dataset)


def main():
    examiners = {"air-ground": air_ground, "cross-view": cross_view, "navigation": navigation}
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("preset", choices=examiners)
    parser.add_argument("--keep", type=Path, metavar="FILE.h5", help="where to leave the recording")
    parser.add_argument("--small", action="store_true", help="64x48 images, and a thin lidar and radar")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        path = options.keep or Path(folder, "recording.h5")
        if options.small:
            Path(folder, "rig.json").write_text(json.dumps(SMALL_RIG))
            flags += ["--image-size", "64x48", "--rig", Path(folder, "rig.json")]
        printed, resident_mb = record(options.preset, path, flags)
        with Dataset(path) as dataset:
            print(f"{path.stat().st_size / len(dataset) / 1e6:.2f} MB on disk for each tick")
            facts = [
                *examiners[options.preset](dataset, resident_mb),
                *costs(printed, dataset, options.small),
            ]
    for text, holds in facts:
        print("PASS" if holds else "FAIL", text)
    return not all(holds for _, holds in facts)


if __name__ == "__main__":
    sys.exit(main())
