"""A bridge whose replies from AirSim are spoilt from its start."""

import contextlib
import random

import numpy as np

from carla_air_ros.aerial.replies import METHODS
from support import spoiling
from support.proxy import Proxy
from support.system import System

SEED = 12
ONLY_WITH_AN_AUTOPILOT = {"simGetGroundTruthKinematics"}
# These return nothing that the bridge reads, so only an error or silence can fail them.
WITHOUT_RESULT = {"ping", "simPause", "simContinueForTime", "cancelLastTask", "enableApiControl"} | {
    method for method in METHODS if method.startswith("simSet")
}
WARNINGS = {
    spoiling.ERROR: "AirSim answered {}(",
    spoiling.LOST: "not answered {}(",
    "wrong type": "AirSim's reply to {}(",
}


def vehicles(**kinds):
    return {name: {"VehicleType": kinds[name], "X": 0, "Y": 4 * i, "Z": 0} for i, name in enumerate(kinds)}


class Plan:
    """Spoils each method's next replies as a whole, once in each way. It keeps a sound result of each."""

    def __init__(self, methods, rng):
        self.left, self.sound = {}, {}
        for method in sorted(methods):
            ways = [way for way in WARNINGS if way != "wrong type" or method not in WITHOUT_RESULT]
            self.left[method] = rng.sample(ways, len(ways))
        self.warnings = [WARNINGS[way].format(method) for method, ways in self.left.items() for way in ways]
        if "ping" in methods:  # most pings only ask whether the server lives, so that their loss is no fault
            self.left["ping"] += [spoiling.ERROR] * 50
            self.warnings.remove(WARNINGS[spoiling.LOST].format("ping"))

    def __call__(self, method, result):
        self.sound[method] = result
        return (self.left[method].pop(), ()) if self.left.get(method) else None

    @property
    def unfinished(self):
        return {method for method, ways in self.left.items() if ways}


@contextlib.contextmanager
def spoilt_from_the_start(settings, methods, **options):
    sandbox = {"ned_origin": (430, -310, 20)}
    with (
        System(
            rig="empty", settings={"Vehicles": settings}, sandbox=sandbox, start=False, **options
        ) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
    ):
        system.proxy, system.rng = proxy, random.Random(SEED)
        system.plan = Plan(methods, system.rng)
        proxy.spoil(system.rng, system.plan)
        system.start(host_port=proxy.airsim_port, arguments=("-p", "airsim_node:timeout:=4.0"))
        yield system


def numbers_of(value):
    if hasattr(value, "get_fields_and_field_types"):
        for name in value.get_fields_and_field_types().keys() - {"data", "stamp", "time_ref", "range"}:
            yield from numbers_of(getattr(value, name))
    elif isinstance(value, float):
        yield value
    elif isinstance(value, list | np.ndarray):
        for item in value:
            yield from numbers_of(item)
