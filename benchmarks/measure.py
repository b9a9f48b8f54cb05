"""One run: a sandbox, a bridge or the floor, and a reader, each in its own process."""

import contextlib
import dataclasses
import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import carla
import numpy as np
import psutil

from carla_air_ros.sandbox import Sandbox

HERE = Path(__file__).parent
WAYS = ("rclpy", "rcl")  # in which a bare client publishes
SETTLE_S, READY_TIMEOUT_S = 0.5, 90
# These topics do not have a message for every tick.
IRREGULAR = (
    "dvs_front",
    "collision",
    "lane_invasion",
    "/gps/",
    "/imu/imu",
    "/Scene",
    "/DepthPlanar",
    "/scene/",
)
# Messages without a stamp are counted by their arrival, which can fall on either side of the run's ends.
EDGE_MESSAGES = 2


@dataclass
class Result:
    """The figures of one run."""

    ticks_per_s: float
    cpu_ms: float  # for each tick, of the bridge and its children
    sandbox_cpu_ms: float
    reader_cpu_ms: float
    lost: float  # the share of messages that the reader did not get
    rates_hz: dict
    delays_ms: dict  # for each topic, from the end of a tick to the reader
    peak_mb: float
    growth_mb: float
    commands: float | None
    snapshot_delays_ms: list  # from the end of a tick to a callback of the carla module, without ROS

    def delay_ms(self, percentile, topic=""):
        delays = [
            delay for name, delays in self.delays_ms.items() if name.endswith(topic) for delay in delays
        ]
        return float(np.percentile(delays, percentile)) if delays else float("nan")


def _family(pids):
    return [process for pid in pids for process in (psutil.Process(pid), *psutil.Process(pid).children(True))]


def usage(pids):
    """CPU seconds, resident megabytes now, and at the peak."""
    seconds = now_mb = peak_mb = 0.0
    for process in _family(pids):
        # The process's own CPU clock, which is finer than the ticks in /proc.
        seconds += time.clock_gettime((~process.pid << 3) | 2)
        status = dict(
            line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        )
        now_mb += int(status["VmRSS"].split()[0]) * 1024 / 1e6
        peak_mb += int(status["VmHWM"].split()[0]) * 1024 / 1e6
    return np.array([seconds, now_mb, peak_mb])


@contextlib.contextmanager
def _child(*arguments, program=sys.executable, **options):
    process = subprocess.Popen([program, *map(str, arguments)], text=True, **options)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()


def start_client(undo, script, argument):
    process = undo.enter_context(
        _child(HERE / script, argument, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )
    # Fast DDS prints its errors on the same output, so only a line of the client's own counts.
    timeout = threading.Timer(READY_TIMEOUT_S, process.kill)
    timeout.start()
    try:
        if "ready\n" not in process.stdout:
            raise SystemExit(f"{script} has ended, or has received nothing for {READY_TIMEOUT_S} s")
    finally:
        timeout.cancel()
    return process


def client_result(process):
    """End a client, and return the JSON line that it prints."""
    lines = process.communicate("")[0].splitlines()
    return json.loads(next(line for line in lines if line.startswith("result ")).removeprefix("result "))


def watch(world, pids, topics, seconds, sandbox_pids=(), commander=""):
    """Measure the bridge that runs as these processes. Delays need the sandbox, on this machine."""
    ended_at, snapshots = {}, []

    def note(snapshot):
        stamp = round(snapshot.timestamp.elapsed_seconds * 1000)
        snapshots.append((stamp, time.monotonic()))
        ended_at[stamp] = snapshot.timestamp.platform_timestamp

    with contextlib.ExitStack() as undo:
        undo.callback(world.remove_on_tick, world.on_tick(note))
        reader = start_client(undo, "reader.py", topics)
        for car in world.get_actors().filter("vehicle.tesla.*"):
            car.set_target_velocity(car.get_transform().get_forward_vector())  # or the event camera is silent
        commands = start_client(undo, "commander.py", commander) if commander else None
        time.sleep(SETTLE_S)
        groups = (pids, sandbox_pids, [reader.pid])
        start, before = time.monotonic(), [usage(group) for group in groups]
        time.sleep(seconds)
        end, after = time.monotonic(), [usage(group) for group in groups]
        acted = client_result(commands) if commands else None
        time.sleep(SETTLE_S)
        heard = client_result(reader)
    notes = {topic: found for topic, (_, found) in heard.items()}
    ticks = {stamp: at for stamp, at in list(ended_at.items()) if start <= at < end}
    delays = {
        t: [1000 * (at - ticks[stamp]) for stamp, at in ns if stamp in ticks] for t, ns in notes.items()
    }
    counts = {topic: sum(start <= at < end for _, at in found) for topic, found in notes.items()}
    regular = [
        len(delays[topic]) if is_stamped else min(counts[topic] + EDGE_MESSAGES, len(ticks))
        for topic, (is_stamped, _) in heard.items()
        if not any(word in topic for word in IRREGULAR)
    ]
    own, sandbox, reading = (1000 * (b - a)[0] / len(ticks) for a, b in zip(before, after, strict=True))
    return Result(
        ticks_per_s=len(ticks) / (end - start),
        cpu_ms=own,
        sandbox_cpu_ms=sandbox,
        reader_cpu_ms=reading,
        lost=1 - np.mean(regular) / len(ticks) if regular else 0.0,
        rates_hz={topic: count / (end - start) for topic, count in counts.items()},
        delays_ms={
            topic: found for topic, found in delays.items() if not topic.endswith(("/imu/imu", "/gps/gps"))
        },
        peak_mb=after[0][2],
        growth_mb=(after[0] - before[0])[1],
        commands=acted,
        snapshot_delays_ms=[1000 * (at - ticks[stamp]) for stamp, at in snapshots if stamp in ticks],
    )


def start_cars(world, count):
    """Spawn cars that drive in circles, so that the pose and the twist of each change at every tick."""
    blueprint = world.get_blueprint_library().find("vehicle.audi.tt")
    for number in range(count):
        place = carla.Location(300 + 25 * (number % 25), 25 * (number // 25), 0)
        car = world.spawn_actor(blueprint, carla.Transform(place))
        car.apply_control(carla.VehicleControl(throttle=0.3, steer=0.6))


def await_sensors(world, objects):
    """Wait for a bridge that spawns its rig slowly, or the reader would miss the later topics."""
    kinds = [sensor["type"] for body in objects for sensor in body.get("sensors", ())]
    count, deadline = sum("pseudo" not in kind for kind in kinds), time.monotonic() + READY_TIMEOUT_S
    while len(world.get_actors().filter("sensor.*")) < count:
        if time.monotonic() > deadline:
            raise SystemExit(f"the other bridge has not spawned the rig within {READY_TIMEOUT_S} s")
        time.sleep(0.1)


@contextlib.contextmanager
def running(load, ticks_per_s=20.0, floor=""):
    """Start a sandbox and a bridge. Gives the world, the bridge's process ids and the sandbox's.

    A rate of infinity is unpaced. `floor` is the way that the floor publishes, in place of the bridge.
    """
    with contextlib.ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
        rig, settings = folder / "rig.json", folder / "settings.json"
        rig.write_text(json.dumps({"objects": load.objects}))
        settings.write_text(json.dumps(load.settings))
        sandbox = undo.enter_context(
            Sandbox(settings=settings if load.settings else None, options=load.sandbox_options)
        )
        client = carla.Client("127.0.0.1", sandbox.carla_port, 1)
        world = client.get_world()
        start_cars(world, load.cars)
        if floor:
            ports = sandbox.carla_port, sandbox.airsim_port
            commands = [(HERE / "floors" / load.bare_client, floor, *ports, rig, ticks_per_s)]
        elif load.other_bridge:
            commands = [(sandbox.carla_port, rig)]
        else:
            values = {
                "port": sandbox.carla_port,
                "host_port": sandbox.airsim_port,
                "objects_definition_file": rig,
            }
            values |= {"real_time_factor": ticks_per_s / 20 if ticks_per_s < np.inf else 0, **load.parameters}
            options = [word for name, value in values.items() for word in ("-p", f"{name}:={value}")]
            options += ["-p", "use_sim_time:=true", "--log-level", "error"]
            commands = [("-m", "carla_air_ros", verb, "--ros-args", *options) for verb in load.verb.split()]
        program = load.other_bridge or sys.executable
        pids = [undo.enter_context(_child(*command, program=program)).pid for command in commands]
        if load.other_bridge:
            await_sensors(world, load.objects)
        if load.stalled_topics:
            stalled = start_client(undo, "reader.py", load.stalled_topics)
            stalled.send_signal(signal.SIGSTOP)
            undo.callback(stalled.kill)
        yield world, pids, [sandbox.pid]


def run(load, seconds, ticks_per_s=20.0, floor=""):
    with running(load, ticks_per_s, floor) as (world, pids, sandbox_pids):
        return watch(world, pids, load.topics, seconds, sandbox_pids, load.commander)


def in_turn(options, *runs):
    """Measure each pair of a load and a floor's way. They take turns, so a busy spell spoils none alone.

    For each pair, this gives the run of median cost, with the loss of the worst run.
    """
    rounds = [[run(load, options.seconds, floor=way) for load, way in runs] for _ in range(options.rounds)]
    return [
        dataclasses.replace(
            sorted(results, key=lambda r: r.cpu_ms)[len(results) // 2], lost=max(r.lost for r in results)
        )
        for results in zip(*rounds, strict=True)
    ]
