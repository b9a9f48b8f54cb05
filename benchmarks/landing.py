"""Runs `land --sandbox` for each of 20 seeds, and fails unless all are within 0.25 m and 20 s.

`scripts/isolated scripts/env python benchmarks/landing.py`
"""

import argparse
import re
import statistics
import subprocess
import sys

MOST_ERROR_M, LONGEST_S = 0.25, 20.0
TURNING_DEG_S = 5
SUMMARY = re.compile(
    r"([\d.]+) s  landed.*touchdown ([\d.]+) m .* after ([\d.]+) s; the car drove at ([\d.]+) m/s "
    r"and turned (\d+)°, (\d+)°/s at the end; go-arounds: (\d+)",
    re.DOTALL,
)
COLUMNS = ("with take-off (s)", "error (m)", "time (s)", "car (m/s)", "turned (°)", "at the end (°/s)")


def land(seed, flags=("--sandbox",), is_quiet=False):
    """The figures of its summary, or None without a touchdown."""
    command = [sys.executable, "-m", "carla_air_ros", "land", *flags, "--seed", str(seed)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or not (summary := SUMMARY.search(done.stdout)):
        print(f"seed {seed} failed:\n{done.stdout}{done.stderr}", file=sys.stderr, flush=True)
        return None
    if not is_quiet:
        print(f"| {seed} | {' | '.join(summary.groups())} |", flush=True)
    return [float(figure) for figure in summary.groups()]


def is_good(row):
    return row is not None and row[1] <= MOST_ERROR_M and row[2] <= LONGEST_S


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="how many, from 0 on (20)")
    seeds = parser.parse_args().seeds
    print(f"| seed | {' | '.join(COLUMNS)} | go-arounds |\n{'|---' * 8}|", flush=True)
    rows = list(filter(None, map(land, range(seeds))))
    good = sum(map(is_good, rows))
    print(f"\n{good} of {seeds} within {MOST_ERROR_M} m and {LONGEST_S:g} s")
    for name, column in zip(COLUMNS, zip(*rows, strict=True), strict=False):
        print(f"{name}: {min(column):g} to {max(column):g}, median {statistics.median(column):g}")
    print(f"touchdowns in a turn: {sum(row[5] >= TURNING_DEG_S for row in rows)}")
    return 0 if good == seeds else 1


if __name__ == "__main__":
    sys.exit(main())
