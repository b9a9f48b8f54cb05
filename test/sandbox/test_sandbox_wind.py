"""The sandbox's drone against a flight of real AirLib through changing winds, from benchmarks/wind.py."""

import math
from pathlib import Path

import numpy as np
import pytest

from carla_air_ros.sandbox.air.airframe import ZERO
from carla_air_ros.sandbox.air.simple_flight import Goal
from support.plant import Plant

AIRLIB = np.genfromtxt(
    Path(__file__).parents[1] / "data/airlib_wind.csv", delimiter=",", names=True, deletechars=""
)


@pytest.mark.parametrize(
    ("drone", "goal", "yaw_deg"),
    [
        ("cruising", Goal((3, -2, 0)), 0),
        ("hovering", Goal(ZERO, held=(True, True, True)), 0),
        ("still", Goal(ZERO), 0),
        ("turned", Goal(ZERO), 50),
    ],
)
def test_drift_speed_and_tilt_are_airlibs(drone, goal, yaw_deg):
    plant = Plant()
    plant.state = plant.state._replace(angles=(0.0, 0.0, math.radians(yaw_deg)))
    start, flown = plant.fly_ned(goal, 6.0)[-1], []
    for row, span_s in zip(AIRLIB[1:], np.diff(AIRLIB["t_s"]), strict=True):
        plant.set_wind([row[f"wind_{axis}"] for axis in "xyz"])
        state = plant.fly_ned(goal, span_s)[-1]
        flown.append(
            [*np.subtract(state.position, start.position), *state.velocity, *np.degrees(state.angles)]
        )
    limits = {
        "x": 0.03,
        "y": 0.03,
        "z": 0.03,
        "vx": 0.01,
        "vy": 0.01,
        "vz": 0.01,
        "roll": 0.05,
        "pitch": 0.05,
    }
    for (quantity, limit), column in zip(limits.items(), np.transpose(flown), strict=False):
        assert column == pytest.approx(AIRLIB[f"{drone}.{quantity}"][1:], abs=limit), quantity
