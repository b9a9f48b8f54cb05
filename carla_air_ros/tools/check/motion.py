"""The checks of motion: gravity, twists against poses, and fixes against `map`."""

import collections
from typing import Any

import numpy as np
from pyproj import Proj
from scipy.integrate import trapezoid
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import NavSatStatus

from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.clocks import spans
from carla_air_ros.tools.check.poses import interpolated, is_pose, matrices, rotated
from carla_air_ros.tools.check.results import ErrorCounter, Result, results_per_topic
from carla_air_ros.tools.check.window import Series, WindowView

SPAN_S, SIGMAS = 0.5, 4.0
GRAVITY_M_S2, GRAVITY_TOLERANCE_M_S2 = np.array([0.0, 0.0, 9.81]), 0.5
LINEAR_TOLERANCE_M_S, ANGULAR_TOLERANCE_RAD_S, SHARE_OF_SPEED = 0.1, 0.05, 0.1
# A twist is read up to a tick or two after its pose, so what it changes by in a span is in doubt.
SHARE_OF_CHANGE = 0.5
SHARE_OF_TILTING = 0.3
FIX_TOLERANCE_M, FIX_DELAY_S = 0.5, 0.1


def _norms(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def _on_each_clock(view: WindowView, times_s: np.ndarray) -> list[np.ndarray]:
    """A free drone moves by AirSim's time. If that is not the clock's, the check of skew says so."""
    references = [
        series.table for series in view.around.values() if series.type_name == topics.TIME_REFERENCE
    ]
    return [times_s, *(interpolated(times_s, table[:, 0], table[:, 1:])[:, 0] for table in references)]


def _add_best(counter: ErrorCounter, trials: list[list[tuple[Any, Any]]]) -> None:
    """Each span has an error and a tolerance on each clock. The clock that fits it best counts."""
    best = [min(span, key=lambda trial: np.nan_to_num(trial[0] / trial[1], nan=np.inf)) for span in trials]
    counter.add(*np.reshape(best, (-1, 2)).T)


def _velocities(odometry: Series, times_s: np.ndarray) -> np.ndarray:
    table = odometry.table
    return interpolated(times_s, table[:, 0], rotated(matrices(table[:, 1:8]), table[:, 8:11]))


class GravityCheck:
    """Checks that each IMU, rotated into `map` and minus its vehicle's acceleration, reads 9.81 upwards."""

    def __init__(self) -> None:
        self._counters: dict[str, ErrorCounter] = collections.defaultdict(ErrorCounter)

    def examine(self, view: WindowView) -> None:
        for topic, series in view.of_type(topics.IMU).items():
            counter, table = self._counters[topic], series.table
            if (odometry := view.odometries_in_root.get(view.vehicle_of(series.frame) or "")) is None:
                continue
            poses, velocities = (
                view.world.poses(series.frame, table[:, 0]),
                _velocities(odometry, table[:, 0]),
            )
            known = np.isfinite(poses[:, 0, 0]) & np.isfinite(velocities[:, 0])
            table, poses, velocities = table[known], poses[known], velocities[known]
            own = matrices(np.c_[np.zeros((len(table), 3)), table[:, 4:8]])
            own = np.where(table[:, 9, None, None] > 0, own, poses)
            forces = np.stack([rotated(attitude, table[:, 1:4]) for attitude in (poses, own)], axis=1)
            clocks_s, trials = _on_each_clock(view, table[:, 0]), []
            for span in spans(table[:, 0], SPAN_S):
                force, gained = forces[span], velocities[span][-1] - velocities[span][0]
                noise = SIGMAS * np.sqrt(max(table[span, 8].mean(), 0) / len(force))
                tolerance = GRAVITY_TOLERANCE_M_S2 + noise + SHARE_OF_CHANGE * _norms(gained) / SPAN_S
                means = [
                    (trapezoid(force, t[span], axis=0) - gained) / max(np.ptp(t[span]), 1e-9)
                    for t in clocks_s
                ]
                trials.append([(_norms(mean - GRAVITY_M_S2).max(), tolerance) for mean in means])
            _add_best(counter, trials)

    def results(self) -> list[Result]:
        remedy = (
            "An IMU at rest reads +9.81 upwards (REP 145). Check its frame, its mount and any relay of it."
        )
        missing = "2 s of an IMU, with its frame and its vehicle's odometry"
        return results_per_topic("gravity", self._counters, "m/s²", remedy, missing)


class TwistCheck:
    """Checks that each odometry's twist, in the child frame, adds up to its change of pose.

    A vehicle at rest proves nothing, so those spans do not count.
    """

    def __init__(self) -> None:
        self._linear: dict[str, ErrorCounter] = collections.defaultdict(ErrorCounter)
        self._angular: dict[str, ErrorCounter] = collections.defaultdict(ErrorCounter)

    def examine(self, view: WindowView) -> None:
        for topic, series in view.of_type(topics.ODOMETRY).items():
            linear, angular, table = self._linear[topic], self._angular[topic], series.table
            if len(table := table[is_pose(table[:, 1:8])]) < 2:
                continue
            attitudes, clocks_s = Rotation.from_quat(table[:, 4:8]), _on_each_clock(view, table[:, 0])
            moves, turns = np.diff(table[:, 1:4], axis=0), (attitudes[1:] * attitudes[:-1].inv()).as_rotvec()
            velocities, rates = attitudes.apply(table[:, 8:11]), attitudes.apply(table[:, 11:14])
            self._compare(linear, clocks_s, moves, velocities, np.full(len(table), LINEAR_TOLERANCE_M_S))
            # Only about the vertical: a drone's tilt ripples with each command, in step with the samples.
            least = ANGULAR_TOLERANCE_RAD_S + SHARE_OF_TILTING * _norms(rates[:, :2])
            self._compare(angular, clocks_s, turns[:, 2:], rates[:, 2:], least)

    @staticmethod
    def _compare(
        counter: ErrorCounter,
        clocks_s: list[np.ndarray],
        steps: np.ndarray,
        rates: np.ndarray,
        leasts: np.ndarray,
    ) -> None:
        trials = []
        for span in spans(clocks_s[0], SPAN_S):
            change, rate = steps[span.start : span.stop - 1].sum(axis=0), rates[span]
            speed, least = _norms(rate).mean(), leasts[span].mean()
            is_at_rest = _norms(change) / SPAN_S < least and speed < least
            if is_at_rest or np.diff(clocks_s[0][span]).max() > 4 * SPAN_S:
                continue
            tolerance = least + SHARE_OF_SPEED * speed + SHARE_OF_CHANGE * _norms(np.ptp(rate, axis=0))
            misses = [
                (trapezoid(rate, t[span], axis=0) - change) / max(np.ptp(t[span]), 1e-9) for t in clocks_s
            ]
            trials.append([(_norms(miss), tolerance) for miss in misses])
        _add_best(counter, trials)

    def results(self) -> list[Result]:
        remedy = (
            "A twist is in child_frame_id's axes, in m/s and rad/s. Teleports and replayed poses have none."
        )
        return [
            *results_per_topic(
                "twist", self._linear, "m/s", remedy, "2 s of odometry in which the vehicle moves"
            ),
            *results_per_topic(
                "turn rate", self._angular, "rad/s", remedy, "2 s of odometry in which the vehicle turns"
            ),
        ]


def _in_plane(fixes: np.ndarray, origin: np.ndarray) -> np.ndarray:
    plane = Proj(proj="tmerc", lat_0=origin[0], lon_0=origin[1], ellps="WGS84")
    return np.c_[np.transpose(plane(fixes[:, 1].tolist(), fixes[:, 0].tolist())), fixes[:, 2] - origin[2]]


def _utm_errors(fixes: np.ndarray, known_fix: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """If the map lies in the UTM grid, whose north is a few degrees off. Offsets are from a known fix."""
    grid = Proj(proj="utm", zone=int((known_fix[1] + 180) % 360 // 6) + 1, ellps="WGS84")
    every = np.vstack([known_fix, fixes])
    places = np.c_[np.transpose(grid(every[:, 1].tolist(), every[:, 0].tolist())), every[:, 2]]
    return _norms(places[1:] - places[0] - offsets)


def _fitted_origin(fix: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The origin that puts one fix at its position."""
    origin = fix
    for _ in range(3):
        plane = Proj(proj="tmerc", lat_0=origin[0], lon_0=origin[1], ellps="WGS84")
        east, north, up = _in_plane(fix[None], origin)[0] - position
        origin = np.array([*plane(east, north, inverse=True)[::-1], origin[2] + up])
    return origin


def _is_on_earth(fixes: np.ndarray) -> np.ndarray:
    return np.isfinite(fixes).all(axis=-1) & (np.abs(fixes[..., 0]) <= 90)


class GnssCheck:
    """Checks each GNSS fix against the position of its frame in `map`.

    Without `origin_geo_point` a topic's first fix gives the origin, and only fixes far from it count.
    """

    def __init__(self) -> None:
        self._counters: dict[str, ErrorCounter] = collections.defaultdict(ErrorCounter)
        self._anchors: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def examine(self, view: WindowView) -> None:
        if view.is_first:
            self._anchors.clear()
        for topic, series in view.of_type(topics.FIX).items():
            counter, table = self._counters[topic], series.table
            positions, earlier = (
                view.world.poses(series.frame, table[:, 0] - t)[:, :3, 3] for t in (0, FIX_DELAY_S)
            )
            known = (table[:, 5] >= NavSatStatus.STATUS_FIX) & np.isfinite(positions[:, 0] + earlier[:, 0])
            if view.vehicle_of(series.frame) is None or not known.any():
                continue
            fixes, positions, earlier = table[known, 1:4], positions[known], earlier[known]
            tolerances = (
                FIX_TOLERANCE_M + SIGMAS * np.sqrt(table[known, 4].clip(0)) + _norms(positions - earlier)
            )
            if view.origin is not None and _is_on_earth(np.array(view.origin)):
                origin = np.array(view.origin)
                errors = _norms(_in_plane(fixes, origin) - positions)
                counter.add(np.fmin(errors, _utm_errors(fixes, origin, positions)), tolerances)
            elif topic in self._anchors or _is_on_earth(fixes[0]):
                if topic not in self._anchors:
                    self._anchors[topic] = (_fitted_origin(fixes[0], positions[0]), fixes[0], positions[0])
                origin, first, start = self._anchors[topic]
                errors = _norms(_in_plane(fixes, origin) - positions)
                errors = np.fmin(errors, _utm_errors(fixes, first, positions - start))
                telling = np.maximum(_norms(positions - start), errors) > 2 * tolerances
                counter.add(errors[telling], 1.5 * tolerances[telling])  # the first fix has its noise too
            else:
                counter.add(np.full(len(fixes), np.inf), tolerances)

    def results(self) -> list[Result]:
        remedy = (
            "North is +y in map; CARLA's own fixes are mirrored. A configured noise_*_bias also shows here."
        )
        missing = "fixes with their frame, and either origin_geo_point or a vehicle that moves"
        return results_per_topic("gnss", self._counters, "m", remedy, missing)
