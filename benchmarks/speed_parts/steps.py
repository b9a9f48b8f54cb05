"""The steps of `FollowCar-v0` and of the Python client, beside a bare client that makes the same steps."""

import contextlib
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import measure
from follow_car import follower
from table import show

from carla_air_ros.client import SandboxConfig, connect, mount
from carla_air_ros.sandbox import Sandbox
from carla_air_ros.tools.sandbox_setup import BARE_RIG, QUICK_SETTINGS

TARGET, WARM_UP_S = 0.5, 0.6


def airsim_settings(has_drone):
    """Physics that nobody holds would fill a core at a high `ClockSpeed`."""
    return QUICK_SETTINGS if has_drone else {"SimMode": "Multirotor"}


def follow_car_steps(undo, parts):
    """Yields the seconds of each step, or of each reset as a negative number."""
    env = undo.enter_context(gymnasium.make("carla_air_ros.tasks:CarlaAir/FollowCar-v0"))
    env.reset(seed=0)
    for seed in itertools.count():
        began = time.monotonic()
        observation, is_over = env.reset(seed=seed)[0], False
        yield began - time.monotonic()
        while not is_over:
            began = time.monotonic()
            observation, _, terminated, truncated, _ = env.step(follower(observation))
            is_over = terminated or truncated
            yield time.monotonic() - began


def camera_world(undo, has_drone, **options):
    """The simulation, and a function that commands the vehicles, makes a step and reads the sensors."""
    settings = airsim_settings(has_drone)
    config = SandboxConfig(airsim_settings=settings, rig=BARE_RIG, is_ground_only=not has_drone, **options)
    sim = undo.enter_context(connect(config))
    sim.hold()
    car, drone = sim.car(sensors=()), sim.drone(sensors=("odometry", "collision")) if has_drone else None
    car.add_sensor("sensor.camera.rgb", "camera", mount(2, 0, 2), image_size_x=84, image_size_y=84).enable()

    def step(number):
        turn = math.sin(number / 20)
        car.set_pedals(throttle=0.2, steer=0.8 + 0.1 * turn)
        if drone:
            drone.set_velocity(turn, -math.cos(number / 20), 0.1)
        sim.step()
        assert car.read("camera").shape == (84, 84, 4) and car.sensor("camera").stamp_ns == sim.time_ns
        if drone:
            drone.read("odometry"), drone.read("collision")

    return sim, step


def camera_steps(undo, parts):
    _, step = camera_world(undo, "drone" in parts)
    for number in itertools.count():
        began = time.monotonic()
        step(number)
        yield time.monotonic() - began


LOADS = {  # and the parts of the bare client's world
    "FollowCar-v0": (follow_car_steps, ("traffic", "drone")),
    "84x84 camera, flying drone": (camera_steps, ("camera", "drone")),
    "84x84 camera, ground node alone": (camera_steps, ("camera",)),
}


def start_floor(undo, parts):
    """Gives a function that has the bare client step for some seconds and counts the steps, and its pids."""
    settings = Path(undo.enter_context(tempfile.TemporaryDirectory())) / "settings.json"
    settings.write_text(json.dumps(airsim_settings("drone" in parts)))
    sandbox = undo.enter_context(Sandbox(settings=settings))
    command = [sys.executable, measure.HERE / "floors/steps.py", sandbox.carla_port, sandbox.airsim_port]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = undo.enter_context(subprocess.Popen([*map(str, command), *parts], **pipes))
    undo.callback(process.kill)

    def count_steps(seconds):
        print(seconds, file=process.stdin, flush=True)
        return int(next(line for line in process.stdout if line.startswith("steps ")).split()[1])

    return count_steps, [process.pid, sandbox.pid]


def step_for(steps, seconds):
    durations, end = [], time.monotonic() + seconds
    while time.monotonic() < end or max(durations, default=0) <= 0:
        durations.append(next(steps))
    return durations


def cpu_ms(pids):
    return 1000 * measure.usage(pids)[0]


def compare(make_steps, parts, options):
    """The medians of the rates and the CPU times, and the seconds of each reset. The two take turns."""
    rounds, resets_s, own = [], [], [os.getpid()]
    with contextlib.ExitStack() as undo:
        count_steps, floor = start_floor(undo, parts)
        steps = make_steps(undo, parts)
        next(steps)
        count_steps(WARM_UP_S)
        step_for(steps, WARM_UP_S)
        for _ in range(options.rounds):
            before_ms = cpu_ms(own) - cpu_ms(floor)
            durations = step_for(steps, options.seconds)
            own_ms, before_ms = cpu_ms(own) - cpu_ms(floor) - before_ms, cpu_ms(floor)
            count = count_steps(options.seconds)
            steps_s = [seconds for seconds in durations if seconds > 0]
            resets_s += [-seconds for seconds in durations if seconds < 0]
            own_ms *= sum(steps_s) / sum(map(abs, durations))  # without the resets' share
            rates = len(steps_s) / sum(steps_s), count / options.seconds
            rounds.append((*rates, own_ms / len(steps_s), (cpu_ms(floor) - before_ms) / count))
    return *map(statistics.median, zip(*rounds, strict=True)), resets_s


def run(options):
    heads = ("step", "steps/s", "the bare client's", "ratio", "target")
    show(*heads, "CPU ms per step, sandbox included", "the bare client's", "reset ms", heading=True)
    for name, (make_steps, parts) in list(LOADS.items())[: 1 if options.brief else None]:
        rate, floor_rate, *costs, resets_s = compare(make_steps, parts, options)
        reset_ms = round(1000 * statistics.median(resets_s)) if resets_s else "-"
        show(name, rate, floor_rate, rate / floor_rate, str(TARGET), *costs, reset_ms)
