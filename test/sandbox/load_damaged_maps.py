"""Loads damaged maps without the sandbox's protective process, and prints the outcome of each as JSON."""

import json
import os
import random
import resource
import sys
import warnings
from multiprocessing import get_context

import numpy as np
import small_map

from carla_air_ros.sandbox.ground import navigation
from carla_air_ros.sandbox.ground.world import World
from carla_air_ros.sandbox.options import Refusal
from carla_air_ros.sandbox.scene import opendrive
from carla_air_ros.sandbox.scene.level import Level
from carla_air_ros.sandbox.scene.roads import Roads


def load(text):
    level = Level("small", text, Roads("small", text), [], seed=0)
    World(level, episode_id=1).step(0.05)
    navigation.files(level)
    assert np.isfinite(level.mesh.corners).all() and np.isfinite(level.roads.spawn_points).all()


def load_in_child(text, answers):
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    warnings.simplefilter("error")
    try:
        load(text)
        answers.put("loaded")
    except Refusal as refusal:
        answers.put(f"refused: {refusal}")


def outcome(text):
    try:
        opendrive.parse(text)
    except Refusal as refusal:
        return f"refused: {refusal}"
    answers = get_context("fork").SimpleQueue()
    child = get_context("fork").Process(target=load_in_child, args=(text, answers))
    child.start()
    child.join()
    return f"exit code {child.exitcode}" if child.exitcode else answers.get()


load(small_map.TEXT)
damages = dict(small_map.damaged(random.Random(seed)) for seed in range(int(sys.argv[1])))
print(json.dumps({damage: outcome(text) for text, damage in damages.items()}), flush=True)
os._exit(0)
