"""The two learned drivers, and a baseline that has no camera. Each turns its inputs into pedals. No ROS."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from carla_air_ros.tasks.driving import driver_inputs
from carla_air_ros.tasks.driving.driver_inputs import (
    IMITATION_CAMERA,
    REINFORCEMENT_CAMERA,
    Camera,
    control_of,
)
from carla_air_ros.tasks.driving.pipeline import CRUISE_M_S, VehicleControl
from carla_air_ros.tasks.policies import Policy
from carla_air_ros.tools.lanes.route import ANNOUNCED_M, Command

BLIND = "blind"


class Inputs(NamedTuple):
    """What a driver may know at one tick. What it has not asked for stays at its default."""

    stamp_ns: int
    speed_m_s: float
    command: Command
    image: np.ndarray = np.empty((0, 0, 3), np.uint8)  # RGB
    distance_m: float = 0.0
    damage_n_s: float = 0.0


class Driver(Protocol):
    """A driver for one route."""

    def control(self, inputs: Inputs) -> VehicleControl: ...


class ImitationDriver:
    """The paper's conditional imitation learning: an image and the speed, and a command to pick a branch."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def control(self, inputs: Inputs) -> VehicleControl:
        speed, command = np.array([inputs.speed_m_s]), driver_inputs.one_hot(inputs.command)
        steer, push = self._policy({"image": inputs.image, "speed": speed, "command": command}, size=2)
        return control_of(steer, push, inputs.speed_m_s)


class ReinforcementDriver:
    """The paper's actor-critic driver: the last two images, speed, distance, damage and the command."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._last_image: np.ndarray | None = None

    def control(self, inputs: Inputs) -> VehicleControl:
        older, self._last_image = self._last_image, inputs.image
        observation = driver_inputs.reinforcement_observation(
            inputs.image if older is None else older,
            inputs.image,
            inputs.speed_m_s,
            inputs.distance_m,
            inputs.damage_n_s,
            inputs.command,
        )
        steer, push = self._policy(observation, size=2)
        return control_of(steer, push, inputs.speed_m_s)


class BlindDriver:
    """The baseline. It drives straight at 20 km/h, and makes a fixed quarter turn where a command says so."""

    # Metres into the junction at which each turn begins, its length, and its steering. They suit a Model 3.
    _TURNS = {Command.LEFT: (5.0, 13.0, -0.352), Command.RIGHT: (2.5, 11.0, 0.398)}

    def __init__(self) -> None:
        self._command, self._announced_m, self._last_ns = Command.FOLLOW_LANE, 0.0, 0

    def control(self, inputs: Inputs) -> VehicleControl:
        step_m = inputs.speed_m_s * (inputs.stamp_ns - (self._last_ns or inputs.stamp_ns)) / 1e9
        self._announced_m = self._announced_m + step_m if inputs.command is self._command else 0.0
        self._command, self._last_ns = inputs.command, inputs.stamp_ns
        begin_m, length_m, steer = self._TURNS.get(inputs.command, (math.inf, 0.0, 0.0))
        turned_m = self._announced_m - ANNOUNCED_M - begin_m
        # The share of the coming step that lies in the turn, or the heading would be off by degrees.
        share = max(min(turned_m + step_m, length_m) - max(turned_m, 0.0), 0.0) / max(step_m, 1e-3)
        return control_of(steer * share, 0.13 + 0.6 * (CRUISE_M_S - inputs.speed_m_s), inputs.speed_m_s)


class DriverKind(NamedTuple):
    """What one kind of driver reads, besides the speed and the command."""

    camera: Camera | None
    reads_distance_and_damage: bool = False


KINDS = {
    "imitation": DriverKind(IMITATION_CAMERA),
    "reinforcement": DriverKind(REINFORCEMENT_CAMERA, reads_distance_and_damage=True),
    BLIND: DriverKind(None),
}
WITH_POLICY = [name for name, kind in KINDS.items() if kind.camera]


def new_driver(kind: str, policy: Policy | None) -> Driver:
    if policy is None:
        return BlindDriver()
    return ImitationDriver(policy) if kind == "imitation" else ReinforcementDriver(policy)


def checked_policy(kind: str, file: str | None) -> Policy | None:
    """The policy in the file, or else the shipped one. It raises if that does not suit the driver."""
    if (camera := KINDS[kind].camera) is None:
        return None
    policy, black = Policy(file or kind), np.zeros((camera.height_px, camera.width_px, 3), np.uint8)
    new_driver(kind, policy).control(Inputs(0, 0.0, Command.FOLLOW_LANE, black))
    return policy
