"""Runs `land --sandbox` for each of 20 seeds, and fails unless all are within 0.15 m and 20 s.

`scripts/isolated scripts/env python benchmarks/landing.py`
"""

import argparse
import re
import statistics
import subprocess
import sys

MOST_ERROR_M, LONGEST_S = 0.15, 20.0
TURNING_DEG_S = 5
SUMMARY = re.compile(
    r"([\d.]+) s  landed.*touchdown ([\d.]+) m .* after ([\d.]+) s; the car drove at ([\d.]+) m/s "
    r"and turned (\d+)°, (\d+)°/s at the end; go-arounds: (\d+)",
    re.DOTALL,
)
COLUMNS = ("with take-off (s)", "error (m)", "time (s)", "car (m/s)", "turned (°)", "at the end (°/s)")


def land(seed):
    """The figures of its summary, or None without a touchdown."""
    command = [sys.executable, "-m", "carla_air_ros", "land", "--sandbox", "--seed", str(seed)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or not (summary := SUMMARY.search(done.stdout)):
        print(f"seed {seed} failed:\n{done.stdout}{done.stderr}", flush=True)
        return None
    print(f"| {seed} | {' | '.join(summary.groups())} |", flush=True)
    return [float(figure) for figure in summary.groups()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="how many, from 0 on (20)")
    seeds = parser.parse_args().seeds
    print(f"| seed | {' | '.join(COLUMNS)} | go-arounds |\n{'|---' * 8}|", flush=True)
    rows = list(filter(None, map(land, range(seeds))))
    good = sum(error_m <= MOST_ERROR_M and time_s <= LONGEST_S for _, error_m, time_s, *_ in rows)
    print(f"\n{good} of {seeds} within {MOST_ERROR_M} m and {LONGEST_S:g} s")
    for name, column in zip(COLUMNS, zip(*rows, strict=True), strict=False):
        print(f"{name}: {min(column):g} to {max(column):g}, median {statistics.median(column):g}")
    print(f"touchdowns in a turn: {sum(row[5] >= TURNING_DEG_S for row in rows)}")
    return 0 if good == seeds else 1


if __name__ == "__main__":
    sys.exit(main())
