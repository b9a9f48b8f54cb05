"""One driver on all four tasks in each town. It fails if the driver misses one of its targets.

scripts/env python benchmarks/driving.py MAPS FOLDER [--driver NAME]

MAPS holds Town01.xodr and Town02.xodr. The results go to FOLDER, from which an interrupted run resumes.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from table import show

CARS = {"Town01": 20, "Town02": 15}  # as in CARLA's own suite
TASKS = ("straight", "one-turn", "navigation", "navigation-dynamic")
# The least success of each task in Town01 and in Town02. The learned drivers must beat the paper.
LEAST_SUCCESS = {
    "own": [(1, 1), (1, 1), (1, 1), (0.95, 0.95)],
    "imitation": [(0, 0), (0, 0), (0, 0), (0.84, 0.39)],
    "reinforcement": [(0.85, 0.85), (0, 0), (0, 0), (0.08, 0.03)],
    "blind": [(0, 0)] * 4,
}


def score(options, town):
    is_own = options.driver == "own"
    output = options.folder / f"{town if is_own else f'{town}-{options.driver}'}.json"
    flags = [f"--map={options.maps / town}.xodr", f"--cars={CARS[town]}", f"--output={output}"]
    flags += [] if is_own else [f"--driver={options.driver}", "--episodes=10", "--weathers=all"]
    command = [sys.executable, "-m", "carla_air_ros", "driving_benchmark", "--sandbox", *flags]
    if code := subprocess.run(command).returncode:
        sys.exit(code)
    return json.loads(output.read_text())["episodes"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("maps", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--driver", choices=LEAST_SUCCESS, default="own")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for column, town in enumerate(CARS):
        episodes = score(options, town)
        for task, least in zip(TASKS, LEAST_SUCCESS[options.driver], strict=True):
            successes = [episode["success"] for episode in episodes if episode["task"] == task]
            is_enough = sum(successes) >= least[column] * len(successes)
            rows.append([town, task, f"{sum(successes)} of {len(successes)}", "" if is_enough else "TOO FEW"])
    show("town", "task", "successes", "", heading=True)
    for row in rows:
        show(*row)
    return 1 if any(row[-1] for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
