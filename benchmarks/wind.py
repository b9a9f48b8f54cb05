"""Flies four drones through changing winds with AirSim's own calls, and compares them with AirLib's flight.

    python benchmarks/wind.py                       # the sandbox
    python benchmarks/wind.py --airsim-port 41451   # a simulator that runs with wind.settings.json

All vectors are in AirSim's north, east and down.
"""

import argparse
import contextlib
import math
import time
from pathlib import Path

import numpy as np
from table import show

from carla_air_ros import frames
from carla_air_ros.aerial.airsim_types import pose_of, to_kinematics, to_struct, vector_of
from carla_air_ros.rpc import Connection
from carla_air_ros.sandbox import Sandbox

HERE = Path(__file__).parent
AIRLIB = HERE.parent / "test/data/airlib_wind.csv"
# Each wind in m/s, and how many seconds it lasts. The fourth is a gust.
WINDS = (((4, -2, 0), 6.0), ((-6, 9, 0), 6.0), ((0, 0, 0), 5.0), ((14, 8, -2), 1.5), ((0, 0, 0), 4.5))
# The commanded velocity and the heading. The move of `hovering` ends, so SimpleFlight holds its position.
DRONES = {"cruising": ((3, -2, 0), 0), "hovering": ((0, 0, 0), 0), "still": ((0, 0, 0), 0)}
DRONES["turned"] = ((0, 0, 0), 50)
QUANTITIES = {"x": "m", "y": "m", "z": "m", "vx": "m/s", "vy": "m/s", "vz": "m/s", "roll": "°", "pitch": "°"}
SETTLE_S, ROW_S = 8.0, 0.25


def read(air: Connection) -> list[float]:
    """AirSim's time, and the quantities of each drone."""
    states = [air.wait(call) for call in air.send_all([("getMultirotorState", name) for name in DRONES])]
    row = [states[0]["timestamp"] / 1e9]
    for kinematics in (state["kinematics_estimated"] for state in states):
        position, orientation = pose_of(kinematics)
        tilt_deg = map(math.degrees, frames.rpy_from_quaternion(orientation)[:2])
        row += [*position, *vector_of(kinematics["linear_velocity"]), *tilt_deg]
    return row


def watch(air: Connection, until_s: float) -> list[list[float]]:
    rows = [read(air)]
    while (left_s := until_s - rows[-1][0]) > 0:
        time.sleep(min(left_s / 2, 0.04))
        rows.append(read(air))
    return rows


def fly(air: Connection, winds: tuple) -> dict[str, np.ndarray]:
    """The columns of the flight. Times and positions count from the first wind."""
    air.call("simSetWind", to_struct(frames.ZERO))
    for name, (velocity, yaw_deg) in DRONES.items():
        air.call("enableApiControl", True, name)
        air.call("armDisarm", True, name)
        heading = frames.quaternion_from_rpy(0, 0, math.radians(yaw_deg))
        air.call("simSetKinematics", to_kinematics(frames.Pose(orientation=heading)), True, name)
        span_s, yaw = 4.0 if name == "hovering" else 1e3, {"is_rate": True, "yaw_or_rate": 0.0}
        air.send("moveByVelocity", *map(float, velocity), span_s, 0, yaw, name)
    rows = watch(air, read(air)[0] + SETTLE_S)[-1:]
    ends_s = np.cumsum([span_s for _, span_s in winds])
    for (wind, _), end_s in zip(winds, ends_s, strict=True):
        air.call("simSetWind", to_struct(wind))
        rows += watch(air, rows[0][0] + end_s)
    for name in DRONES:
        air.call("cancelLastTask", name)
    times_s, *values = np.array(rows).T
    grid_s = np.arange(0, ends_s[-1] + ROW_S / 2, ROW_S)
    before = np.array([wind for wind, _ in winds])[np.searchsorted(ends_s, grid_s)]  # since the last row
    columns = {
        "t_s": grid_s,
        **{f"wind_{axis}": column for axis, column in zip("xyz", before.T, strict=True)},
    }
    for (name, quantity), column in zip(((d, q) for d in DRONES for q in QUANTITIES), values, strict=True):
        start = column[0] if QUANTITIES[quantity] == "m" else 0.0
        columns[f"{name}.{quantity}"] = np.interp(grid_s, times_s - times_s[0], column - start)
    return columns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--airsim-port", type=int, help="of a simulator on this computer")
    parser.add_argument("--output", type=argparse.FileType("x"), help="a new CSV file for the flight")
    parser.add_argument("--brief", action="store_true", help="only the first wind")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if (port := options.airsim_port) is None:
            sandbox = Sandbox(settings=HERE / "wind.settings.json", ned_origin=(300, 200, 28))
            port = stack.enter_context(sandbox).airsim_port
        air = stack.enter_context(contextlib.closing(Connection("127.0.0.1", port, 30.0)))
        flown = fly(air, WINDS[:1] if options.brief else WINDS)
    if options.output:
        table = np.array(list(flown.values())).T.round(3) + 0.0
        np.savetxt(options.output, table, "%g", ",", header=",".join(flown), comments="")
        options.output.close()
    real = np.genfromtxt(AIRLIB, delimiter=",", names=True, deletechars="")[: len(flown["t_s"])]
    show("largest difference from AirLib", *(f"{q} ({unit})" for q, unit in QUANTITIES.items()), heading=True)
    for name in DRONES:
        show(name, *(f"{np.abs(flown[f'{name}.{q}'] - real[f'{name}.{q}']).max():.3f}" for q in QUANTITIES))


if __name__ == "__main__":
    main()
