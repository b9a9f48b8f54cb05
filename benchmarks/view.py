"""How much does an open browser view lower the tick rate? docs/view.md has the figures.

A plain websocket client stands in for the page, so that a browser's own load does not count.
"""

import argparse
import contextlib
import math
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import loads
import measure

from carla_air_ros import child_process

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.view_client import messages_of, open_page

# What the view shows until the user chooses something else.
SENSORS = "/carla/ego_vehicle/(rgb_front/image|lidar)"
PACES = {"real time": 20.0, "unpaced": math.inf}
SETTLE_S = 2.0


def discard(page):
    for _ in page:
        pass


@contextlib.contextmanager
def watching(url):
    """A page of a view, from when it has got a picture and a cloud."""
    with open_page(url) as page:
        awaited, deadline = {"_data", "points"}, time.monotonic() + measure.READY_TIMEOUT_S
        while awaited:
            for message in messages_of(page.recv(deadline - time.monotonic())):
                awaited -= message.get("updates", {}).keys()
        threading.Thread(target=discard, args=(page,), daemon=True).start()
        yield


@contextlib.contextmanager
def open_view():
    """A view with one page. Gives its process id in a list."""
    view = child_process.start_module(
        "carla_air_ros", "view", "--port=0", ends_with_parent=True, stdout=subprocess.PIPE, text=True
    )
    try:
        url = next(line.split()[1] for line in view.stdout if line.startswith("Open "))
        with watching(url):
            yield [view.pid]
    finally:
        child_process.stop(view, 20)


@contextlib.contextmanager
def open_reader():
    """A reader of the same sensors, which the simulator computes only for a subscriber."""
    with contextlib.ExitStack() as undo:
        reader = measure.start_client(undo, "reader.py", SENSORS)
        yield [reader.pid]
        measure.client_result(reader)


def no_client():
    return contextlib.nullcontext([])


def rates(world, client, seconds):
    """The ticks per second while a client runs, and that client's share of one core."""
    with client() as pids:
        time.sleep(SETTLE_S)
        marks = []
        for wait_s in (seconds, 0):
            marks.append((time.monotonic(), world.get_snapshot().frame, measure.usage(pids)[0]))
            time.sleep(wait_s)
    span_s, ticks, cpu_s = (end - start for start, end in zip(*marks, strict=True))
    return ticks / span_s, cpu_s / span_s


def row(pace, options):
    load = loads.default_rig(verb="bridge", sandbox_options=("--repeat-frames",) * options.repeat_frames)
    with measure.running(load, PACES[pace]) as (world, _, _):
        # In turns, so that a change of the machine's speed falls on all.
        clients = (no_client, open_reader, open_view)
        rounds = [
            [figure for client in clients for figure in rates(world, client, options.seconds)]
            for _ in range(options.rounds)
        ]
    alone, _, with_reader, _, with_view, cpu = map(statistics.median, zip(*rounds, strict=True))
    change = with_view / with_reader - 1
    return f"| {pace} | {alone:.1f} | {with_reader:.1f} | {with_view:.1f} | {change:+.1%} | {cpu:.0%} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10.0, help="the length of each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="the table has the medians of these")
    parser.add_argument("--pace", choices=PACES, help="measure only this row")
    parser.add_argument("--repeat-frames", action="store_true", help="let the sandbox render only once")
    options = parser.parse_args()
    print(
        "| Pace | Ticks/s with no subscriber | With a plain reader | With the view "
        "| The view compared with the plain reader | The view's share of one core |"
    )
    print("|---|---|---|---|---|---|")
    for pace in [options.pace] if options.pace else PACES:
        print(row(pace, options), flush=True)


if __name__ == "__main__":
    main()
