"""Our driver on all four tasks in each town. It fails unless the first three have 100%, and the fourth 95%.

scripts/env python benchmarks/driving.py MAPS FOLDER

MAPS holds Town01.xodr and Town02.xodr. The results go to FOLDER, from which an interrupted run resumes.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

CARS = {"Town01": 20, "Town02": 15}  # as in CARLA's own suite
LEAST_SUCCESS = {"straight": 1.0, "one-turn": 1.0, "navigation": 1.0, "navigation-dynamic": 0.95}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("maps", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    is_met = True
    for town, cars in CARS.items():
        output = options.folder / f"{town}.json"
        flags = [f"--map={options.maps / town}.xodr", f"--cars={cars}", f"--output={output}"]
        command = [sys.executable, "-m", "carla_air_ros", "driving_benchmark", "--sandbox", *flags]
        if code := subprocess.run(command).returncode:
            return code
        episodes = json.loads(output.read_text())["episodes"]
        for task, least in LEAST_SUCCESS.items():
            successes = [episode["success"] for episode in episodes if episode["task"] == task]
            is_enough = sum(successes) >= least * len(successes)
            print(f"{town} {task}: {sum(successes)} of {len(successes)}{'' if is_enough else ', TOO FEW'}")
            is_met &= is_enough
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
