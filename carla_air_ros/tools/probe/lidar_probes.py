"""CARLA's two lidars, tilted so that every ray hits the road below."""

import math
from typing import Any

import numpy as np

from carla_air_ros.tools.probe.fixture import STEP_S, Fixture, SensorSamples, transform
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, at_least, at_most, near, probe

_CHANNELS, _RAYS, _SLICE_DEG, _TOP_DEG, _BOTTOM_DEG = 4, 36, 72.0, -40.0, -70.0
_NO_DROPS = {"dropoff_general_rate": 0, "dropoff_zero_intensity": 0}
_WHOLE_TURNS = (
    "Sweeps will be lost or cut in the wrong place. Set each lidar's rotation_frequency to "
    f"1 / fixed_delta_seconds, which needs no joining. {REPORT_IT}"
)


def _lidar(fixture: Fixture, kind: str, **attributes: Any) -> SensorSamples:
    return fixture.sensor(
        f"lidar.{kind}",
        transform(fixture.above_site(2.2), 14, -6, 30),
        channels=_CHANNELS,
        range=50,
        upper_fov=_TOP_DEG,
        lower_fov=_BOTTOM_DEG,
        points_per_second=round(_CHANNELS * _RAYS / STEP_S),
        rotation_frequency=_SLICE_DEG / 360 / STEP_S,
        **attributes,
    )


def _points(scan: Any, numbers_per_point: int = 4) -> Any:
    return np.frombuffer(scan.raw_data, "<f4").reshape(-1, numbers_per_point)[:, :3]


def _from_behind_deg(points: Any) -> Any:
    return np.degrees(np.arctan2(points[:, 1], points[:, 0])) + 180


def _share_within(slices: list[tuple[float, Any]]) -> float:
    """The share of points that lie in their slice. A slice is given by the angle at which it begins."""
    past_deg = np.concatenate([_from_behind_deg(points) - start_deg for start_deg, points in slices])
    return np.count_nonzero((past_deg + 0.5) % 360 < _SLICE_DEG) / (len(past_deg) or math.nan)


def _scans(fixture: Fixture) -> list[tuple[Any, Any]]:
    """Each sample and its points, for more than one turn of the lidar."""
    lidar = _lidar(fixture, "ray_cast", **_NO_DROPS)
    return [(scan, _points(scan)) for scan in (lidar.at(fixture.tick()) for _ in range(7))]


@probe(
    "a lidar casts one tick's slice of a turn, clockwise, and the slices meet at its back",
    _WHOLE_TURNS,
    share_within_slice=at_least(0.99),
    share_of_rays=(0.9, 1.0),
)
def lidar_slices(fixture: Fixture) -> Figures:
    # By the points alone, since this lidar's header has no angle.
    scans = fixture.record(_scans)
    clouds = [points for _, points in scans]
    shares = [
        _share_within([((first + n) * _SLICE_DEG, points) for n, points in enumerate(clouds)])
        for first in range(round(360 / _SLICE_DEG))
    ]
    return {
        "share_within_slice": max(shares),
        "share_of_rays": sum(map(len, clouds)) / (len(scans) * _CHANNELS * _RAYS),
        "largest_header_angle_rad": max(scan.horizontal_angle for scan, _ in scans),
    }


@probe(
    "a lidar's points are metres in its own frame, y to the right, grouped by beam from the top down",
    f"Clouds will be mirrored, or their ring field wrong, which spoils lidar odometry. {REPORT_IT}",
    elevation_error_deg=at_most(0.2),
    off_road_m=at_most(0.1),
)
def lidar_rings(fixture: Fixture) -> Figures:
    errors_deg, errors_m = [], []
    for scan, points in fixture.record(_scans):
        counts = [scan.get_point_count(channel) for channel in range(_CHANNELS)]
        elevation_deg = np.degrees(np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1])))
        errors_deg += list(
            np.abs(elevation_deg - np.linspace(_TOP_DEG, _BOTTOM_DEG, _CHANNELS).repeat(counts))
        )
        errors_m.append(fixture.off_road_m(scan, points))
    return {"elevation_error_deg": max(errors_deg, default=math.nan), "off_road_m": np.median(errors_m)}


@probe(
    "the semantic lidar's header has the angle at which its slice ends, in radians from behind",
    _WHOLE_TURNS,
    share_within_slice=at_least(0.99),
)
def semantic_lidar_angle(fixture: Fixture) -> Figures:
    lidar = _lidar(fixture, "ray_cast_semantic")
    scans = [lidar.at(fixture.tick()) for _ in range(6)]
    slices = [(math.degrees(scan.horizontal_angle) - _SLICE_DEG, _points(scan, 6)) for scan in scans]
    return {"share_within_slice": _share_within(slices)}


@probe(
    "sensor_tick leaves out frames, and a sample then covers one frame, not the time since the last sample",
    "Sensors with a sensor_tick will have another rate than the rig asks for. The bridge thins lidars, "
    f"radars and IMUs itself, so their data stays right. {REPORT_IT}",
    frames_per_sample=near(3, 0.35),
    frames_of_rays=(0.9, 1.0),
)
def sensor_tick(fixture: Fixture) -> Figures:
    lidar = _lidar(fixture, "ray_cast", sensor_tick=3 * STEP_S, **_NO_DROPS)
    for _ in range(13):
        snapshot = fixture.tick()
    lidar.has(snapshot.frame - 3, fixture.timeout_s)
    scans = [*lidar.samples.values()][1:]  # a sensor's first interval is its own
    if len(scans) < 2:
        return {"samples": len(scans)}
    return {
        "frames_per_sample": (scans[-1].frame - scans[0].frame) / (len(scans) - 1),
        "frames_of_rays": np.median([len(_points(scan)) for scan in scans]) / (_CHANNELS * _RAYS),
    }


PROBES = [lidar_slices, lidar_rings, semantic_lidar_angle, sensor_tick]
