"""Whether memory, threads and open files grow over 100,000 steps and 1,000 resets of the Python client.

Those are the numbers for runs of 4 s, and `--seconds` scales them.
"""

import contextlib
import statistics

import psutil
from table import show

from speed_parts.steps import camera_world

EPISODES_PER_S, STEPS_PER_EPISODE, BRIEF_EPISODES = 250, 100, 10


def groups():
    """The processes of each row."""
    client = psutil.Process()
    bridge, sandbox = ([p for p in client.children() if v in p.cmdline()] for v in ("bridge", "sandbox"))
    children = bridge[0].children(recursive=True)
    return {"bridge": bridge, "the bridge's children": children, "client": [client], "sandbox": sandbox}


def footprint(processes):
    counts = [(p.memory_info().rss / 1e6, p.num_threads(), p.num_fds()) for p in processes]
    return [sum(column) for column in zip(*counts, strict=True)]


def run(options):
    episodes = BRIEF_EPISODES if options.brief else max(round(EPISODES_PER_S * options.seconds), 10)
    steps = STEPS_PER_EPISODE // 10 if options.brief else STEPS_PER_EPISODE
    tenths = {1: [], 9: []}
    with contextlib.ExitStack() as undo:
        sim, step = camera_world(undo, has_drone=True, parameters={"traffic_vehicles": 2})
        found = groups()
        for episode in range(episodes):
            sim.reset(keep_spawned=True)
            for number in range(steps):
                step(number)
            if (samples := tenths.get(10 * episode // episodes)) is not None:
                samples.append({name: footprint(processes) for name, processes in found.items()})
    heads = ("resident MB, second tenth", "last tenth", "more threads", "more open files")
    show(f"{episodes * steps:,} steps and {episodes:,} resets", *heads, heading=True)
    for name in found:
        (early_mb, *early), (late_mb, *late) = (
            map(statistics.median_low, zip(*(sample[name] for sample in samples), strict=True))
            for samples in tenths.values()
        )
        show(name, early_mb, late_mb, *(f"{b - a:+}" for a, b in zip(early, late, strict=True)))
