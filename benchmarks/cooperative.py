"""Records two cars and three drones for 1,000 ticks, and examines the file. It fails where that falls short.

`scripts/isolated scripts/env python benchmarks/cooperative.py`. Further flags go to `record`.
"""

import argparse
import collections
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import carla
import h5py
from cooperative_checks import COLOUR, DEPTH, LIDAR, SEMANTIC_LIDAR, buildings_of, examine

from carla_air_ros.sandbox import Sandbox
from carla_air_ros.tools.record import Dataset
from carla_air_ros.tools.record.presets.cooperative.agents import sandbox_settings

CARS, DRONES = 2, 3
# The checks need the last two, which the preset does not record by default.
PARTS = {COLOUR: "colour images", LIDAR: "lidars", DEPTH: "depth images", SEMANTIC_LIDAR: "semantic lidars"}


def record(folder, options, flags):
    command = [sys.executable, "-m", "carla_air_ros", "record", "--sandbox", "--preset", "cooperative"]
    command += ["--output", folder, f"--cars={CARS}", f"--drones={DRONES}", "--depth", "--semantic-lidar"]
    command += [f"--ticks={options.ticks}", f"--seed={options.seed}"]
    return subprocess.run([*command, *([f"--map={options.map}"] if options.map else []), *flags]).returncode


def true_buildings(options, scratch):
    """From a sandbox of its own. The same map, seed and settings give the same town."""
    (settings := scratch / "settings.json").write_text(json.dumps(sandbox_settings(DRONES)))
    with Sandbox(map=options.map, settings=settings, seed=options.seed) as sandbox:
        client = carla.Client("127.0.0.1", sandbox.carla_port, 1)
        client.set_timeout(60.0)
        buildings = buildings_of(client.get_world())
        del client
    return buildings


def bytes_by_part(path):
    sizes = collections.Counter()

    def count(name, item):
        if isinstance(item, h5py.Dataset):
            words = name.split("/")
            if words[0] == "sensors" and words[2] in PARTS:
                sizes[PARTS[words[2]]] += item.id.get_storage_size()
            elif name.startswith("scene/labels_"):
                sizes["labels"] += item.id.get_storage_size()

    with h5py.File(path) as file:
        file.visititems(count)
    return {**sizes, "the rest": path.stat().st_size - sizes.total(), "in all": path.stat().st_size}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--ticks", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--map", metavar="FILE.xodr")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="leave the recording there, or use it again"
    )
    options, flags = parser.parse_known_args()
    has_failed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch, "recording")
        if code := record(folder, options, flags):
            return code
        buildings = true_buildings(options, Path(scratch))
        for path in sorted(folder.glob("episode_*.h5")):
            with Dataset(path) as dataset:
                kinds = collections.Counter(agent["kind"] for agent in dataset.attributes["agents"].values())
                is_as_asked = kinds == {"car": CARS, "drone": DRONES} and len(dataset) == options.ticks
                facts = [(f"{path.name}: {kinds['car']} cars and {kinds['drone']} drones", is_as_asked)]
                facts += examine(dataset, buildings)
            for text, holds in facts:
                print("PASS" if holds else "FAIL", text)
                has_failed |= not holds
            sizes = (f"{name} {size / options.ticks / 1e6:.3f}" for name, size in bytes_by_part(path).items())
            print(f"MB per tick: {', '.join(sizes)}", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
