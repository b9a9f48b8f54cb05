"""Scores scripted policies in the cooperative landing, with the rates of CARLA-Air's authors.

`scripts/isolated scripts/env python benchmarks/landing_environments.py`
It fails unless the scripted pilot lands in 80% of the episodes with each truck.
"""

import argparse
import contextlib
import math
import sys

import numpy as np

from carla_air_ros.tasks.landing.cooperative import CooperativeLanding
from carla_air_ros.tasks.landing.pilot import ScriptedPilot

LEAST_LANDING_RATE = 0.8
# The truck's action, from the drone's. The first makes the task that of Land-v0.
TRUCKS = {
    "4 m/s (C0)": lambda _: 0.0,
    "coupled (C2)": lambda drone: 2 * np.clip(12 * math.hypot(*drone[:2]) / 2, 0.5, 1.5) - 2,
}


def episode(env, truck, seed):
    observations, pilot = env.reset(seed=seed)[0], ScriptedPilot()
    while env.agents:
        action = pilot(observations["drone"])
        observations, _, _, _, infos = env.step({"drone": action, "car": [truck(action)]})
    return infos["drone"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="how many, from 0 on (5)")
    seeds, rates = range(parser.parse_args().seeds), []
    print(f"| truck | TSR | LSR | CCR | median time (s) | most drift (m) |\n{'|---' * 6}|", flush=True)
    with contextlib.closing(CooperativeLanding()) as env:
        for name, truck in TRUCKS.items():
            infos = [episode(env, truck, seed) for seed in seeds]
            tracked, landed = (np.mean([info[key] for info in infos]) for key in ("tracked", "is_success"))
            time_s, drift_m = np.median([i["time_s"] for i in infos]), max(i["drift_m"] for i in infos)
            figures = (tracked, landed, landed / max(tracked, 0.05), time_s, drift_m)
            print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)
            rates.append(landed)
            for seed in (seed for seed in seeds if not infos[seed]["is_success"]):
                print(f"seed {seed} failed: {infos[seed]}", file=sys.stderr)
    return 0 if min(rates) >= LEAST_LANDING_RATE else 1


if __name__ == "__main__":
    sys.exit(main())
