"""CARLA's cameras, lidar, radar and GNSS. The oracle is the road below, whose height a ray has found."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.geo import METRES_PER_DEGREE
from carla_air_ros.tools.probe.bench import STEP_S, Bench, gap, in_map, transform
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, at_least, at_most, near, probe

_WIDTH, _HEIGHT, _FOV_DEG = 128, 64, 80.0
_LENS = {"image_size_x": _WIDTH, "image_size_y": _HEIGHT, "fov": _FOV_DEG}
_ROAD_TAGS = (1, 24)  # road, and its marks
_CHANNELS, _RAYS, _SLICE_DEG, _TOP_DEG, _BOTTOM_DEG = 4, 36, 72.0, -40.0, -70.0


def _off_road_m(bench: Bench, sample: Any, points: Any) -> float:
    """The median height above or below the road of points in a sensor's frame, by CARLA's own matrix."""
    row = np.array(sample.transform.get_matrix())[2]
    heights_m = np.abs(points @ row[:3] + row[3] - bench.site.location.z)
    return float(np.median(heights_m)) if len(points) else math.nan


def _bgra(image: Any) -> Any:
    return np.frombuffer(image.raw_data, np.uint8).reshape(-1, 4).astype(float)


@probe(
    "each tick brings a sample of each sensor, with that tick's frame number and time",
    "The bridge matches samples to ticks by frame, and counts the missing ones as drops. If only the "
    "camera's are missing, the GPU is overloaded: use fewer or smaller cameras.",
    missing_samples=near(0),
    time_error_ms=at_most(0.001),
)
def sample_frames(bench: Bench) -> Figures:
    pose = transform(bench.above_site(3), pitch=-40)
    feeds = {"camera": bench.sensor("camera.rgb", pose, **_LENS)}
    feeds |= {kind: bench.sensor(kind, pose) for kind in ("lidar.ray_cast", "other.radar", "other.gnss")}
    missing: Figures = {}
    errors_s = []
    for _ in range(8):
        snapshot = bench.tick()
        for kind, feed in feeds.items():
            if f"{kind}_missing" not in missing and feed.has(snapshot.frame, bench.timeout_s / 4):
                errors_s.append(abs(feed.at(snapshot).timestamp - snapshot.timestamp.elapsed_seconds))
            else:
                missing[f"{kind}_missing"] = 1
    return {
        "missing_samples": len(missing),
        "time_error_ms": 1000 * max(errors_s, default=math.nan),
        **missing,
    }


@probe(
    "depth is 1000 m (R + 256 G + 65536 B) / (2^24 - 1), planar, of its own tick, with a horizontal fov",
    f"Depth images and camera_info will not fit the lidar or TF. {REPORT_IT}",
    off_road_m=at_most(0.1),
)
def depth_coding(bench: Bench) -> Figures:
    camera = bench.sensor("camera.depth", transform(bench.above_site(5), pitch=-90), **_LENS)
    focal_px = _WIDTH / 2 / math.tan(math.radians(_FOV_DEG / 2))
    down, right = (
        np.indices((_HEIGHT, _WIDTH)).reshape(2, -1).T + 0.5 - (_HEIGHT / 2, _WIDTH / 2)
    ).T / focal_px
    errors_m = []
    for height_m in (3.0, 2.2):  # an image that is a tick late shows the other height
        camera.actor.set_transform(transform(bench.above_site(height_m), 25, -60, bench.site.rotation.yaw))
        image = camera.at(bench.tick())
        depth_m = _bgra(image) @ (65536, 256, 1, 0) * 1000 / (2**24 - 1)
        errors_m.append(_off_road_m(bench, image, np.stack([depth_m, depth_m * right, -depth_m * down], 1)))
    return {"off_road_m": np.max(errors_m)}


@probe(
    "CARLA's images are BGRA, with the semantic tag in red and the road as 1",
    f"Class labels and their colours will be wrong, and red and blue may be swapped. {REPORT_IT}",
    share_road=at_least(0.5),
)
def semantic_tags(bench: Bench) -> Figures:
    camera = bench.sensor("camera.semantic_segmentation", transform(bench.above_site(2), pitch=-90), **_LENS)
    return {"share_road": np.isin(_bgra(camera.at(bench.tick()))[:, 2], _ROAD_TAGS).mean()}


def _scans(bench: Bench) -> list[tuple[Any, Any]]:
    """More than a turn of a tilted lidar whose every ray hits the ground: each sample, and its points."""
    lidar = bench.sensor(
        "lidar.ray_cast",
        transform(bench.above_site(2.2), 14, -6, 30),
        channels=_CHANNELS,
        range=50,
        upper_fov=_TOP_DEG,
        lower_fov=_BOTTOM_DEG,
        points_per_second=round(_CHANNELS * _RAYS / STEP_S),
        rotation_frequency=_SLICE_DEG / 360 / STEP_S,
        dropoff_general_rate=0,
        dropoff_zero_intensity=0,
    )
    samples = [lidar.at(bench.tick()) for _ in range(7)]
    return [(scan, np.frombuffer(scan.raw_data, "<f4").reshape(-1, 4)[:, :3]) for scan in samples]


@probe(
    "a lidar casts one tick's slice of a turn, clockwise from behind, up to the header's angle in radians",
    "Sweeps will be lost or cut in the wrong place. Set each lidar's rotation_frequency to "
    f"1 / fixed_delta_seconds, which needs no joining. {REPORT_IT}",
    angle_step_error_deg=at_most(0.1),
    share_within_slice=at_least(0.99),
    share_of_rays=(0.9, 1.0),
)
def lidar_slices(bench: Bench) -> Figures:
    scans = bench.record(_scans)
    ends_deg = np.degrees([scan.horizontal_angle for scan, _ in scans])
    within = []
    for end_deg, (_, points) in zip(ends_deg, scans, strict=True):
        from_behind_deg = np.degrees(np.arctan2(points[:, 1], points[:, 0])) + 180
        within += list((from_behind_deg - end_deg + _SLICE_DEG + 0.5) % 360 < _SLICE_DEG)
    return {
        "angle_step_error_deg": np.abs(np.diff(ends_deg) % 360 - _SLICE_DEG).max(),
        "share_within_slice": sum(within) / (len(within) or math.nan),
        "share_of_rays": len(within) / (len(scans) * _CHANNELS * _RAYS),
    }


@probe(
    "a lidar's points are metres in its own frame, y to the right, grouped by beam from the top down",
    f"Clouds will be mirrored, or their ring field wrong, which spoils lidar odometry. {REPORT_IT}",
    elevation_error_deg=at_most(0.2),
    off_road_m=at_most(0.1),
)
def lidar_rings(bench: Bench) -> Figures:
    errors_deg, errors_m = [], []
    for scan, points in bench.record(_scans):
        counts = [scan.get_point_count(channel) for channel in range(_CHANNELS)]
        elevation_deg = np.degrees(np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1])))
        errors_deg += list(
            np.abs(elevation_deg - np.linspace(_TOP_DEG, _BOTTOM_DEG, _CHANNELS).repeat(counts))
        )
        errors_m.append(_off_road_m(bench, scan, points))
    return {"elevation_error_deg": max(errors_deg, default=math.nan), "off_road_m": np.median(errors_m)}


@probe(
    "radar azimuth grows to the right and altitude upwards, in radians; closing speed is negative",
    f"Radar points will be mirrored, or their Velocity reversed. {REPORT_IT}",
    off_road_m=at_most(0.1),
    velocity_of_expected=near(1, 0.1),
)
def radar_signs(bench: Bench) -> Figures:
    sink_m_s = 2.0
    poses = [transform(bench.above_site(3 - sink_m_s * STEP_S * n), 40, -50, 20) for n in range(4)]
    radar = bench.sensor("other.radar", poses[0], horizontal_fov=50, vertical_fov=50, points_per_second=4000)
    for pose in poses[1:]:
        radar.actor.set_transform(pose)
        sample = radar.at(bench.tick())
    velocity, azimuth, altitude, range_m = np.frombuffer(sample.raw_data, "<f4").reshape(-1, 4).T
    level = np.cos(altitude)
    rays = np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(altitude)], 1)
    expected = sink_m_s * rays @ np.array(sample.transform.get_matrix())[2, :3]
    return {
        "off_road_m": _off_road_m(bench, sample, rays * range_m[:, None]),
        "velocity_of_expected": np.median(velocity / expected) if len(rays) else math.nan,
    }


@probe(
    "CARLA's GNSS agrees with the map's transform_to_geolocation, whichever way its latitude runs",
    "The bridge takes their difference for noise, so a GNSS with noise or bias will be misplaced. Set those "
    f"attributes to 0, and check that the carla module is the simulator's own. {REPORT_IT}",
    error_m=at_most(0.1),
)
def gnss_sign(bench: Bench) -> Figures:
    receiver = bench.sensor("other.gnss", transform(bench.above_site(2)))
    errors_m, latitudes_deg = [], []
    for offset_m in ((0, 0, 0), (0, 100, 0), (70, 100, 30)):
        receiver.actor.set_transform(transform(bench.above_site(2) + offset_m))
        fix = receiver.at(bench.tick())
        exact = bench.map.transform_to_geolocation(fix.transform.location)
        apart_deg = math.hypot(fix.latitude - exact.latitude, fix.longitude - exact.longitude)
        errors_m.append(math.hypot(apart_deg * METRES_PER_DEGREE, fix.altitude - exact.altitude))
        latitudes_deg.append(fix.latitude)
    north_m = (latitudes_deg[1] - latitudes_deg[0]) * METRES_PER_DEGREE
    return {"error_m": np.max(errors_m), "north_per_carla_y": north_m / 100}


@probe(
    "set_transform on an attached sensor is relative to its parent",
    f"A sensor's control/set_transform will send it elsewhere than TF says. Leave it unused. {REPORT_IT}",
    position_error_m=at_most(0.02),
    attitude_error_deg=at_most(0.2),
)
def relative_mount(bench: Bench) -> Figures:
    car, mount = bench.car(), transform((1.5, -0.4, 2.3), 5, -20, 70)
    sensor = bench.sensor("other.gnss", transform((0, 0, 2)), car)
    sensor.actor.set_transform(mount)
    snapshot = bench.tick()
    expected = frames.compose(in_map(snapshot.find(car.id).get_transform()), in_map(mount))
    error_m, error_deg = gap(in_map(sensor.at(snapshot).transform), expected)
    return {"position_error_m": error_m, "attitude_error_deg": error_deg}


PROBES = [
    *(sample_frames, depth_coding, semantic_tags, lidar_slices, lidar_rings),
    *(radar_signs, gnss_sign, relative_mount),
]
