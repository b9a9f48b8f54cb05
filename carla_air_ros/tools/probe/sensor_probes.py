"""CARLA's cameras, radar and GNSS. The oracle is the road below, whose height a ray has found."""

import math
from typing import Any

import carla
import numpy as np

from carla_air_ros import frames
from carla_air_ros.geo import Fix, Geography, reference_of
from carla_air_ros.tools.probe.fixture import STEP_S, Fixture, gap, in_map, transform
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, at_least, at_most, near, probe

_WIDTH, _HEIGHT, _FOV_DEG = 128, 64, 80.0
LENS = {"image_size_x": _WIDTH, "image_size_y": _HEIGHT, "fov": _FOV_DEG}
_ROAD_TAGS = (1, 24)  # road, and its marks


def bgra(image: Any) -> Any:
    return np.frombuffer(image.raw_data, np.uint8).reshape(-1, 4).astype(float)


def depth_points(image: Any) -> Any:
    """Each pixel of a depth camera with `LENS`, in metres forward, right and up."""
    focal_px = _WIDTH / 2 / math.tan(math.radians(_FOV_DEG / 2))
    down, right = (
        np.indices((_HEIGHT, _WIDTH)).reshape(2, -1).T + 0.5 - (_HEIGHT / 2, _WIDTH / 2)
    ).T / focal_px
    depth_m = bgra(image) @ (65536, 256, 1, 0) * 1000 / (2**24 - 1)
    return np.stack([depth_m, depth_m * right, -depth_m * down], 1)


@probe(
    "each tick brings a sample of each sensor, with that tick's frame number and time",
    "The bridge matches samples to ticks by frame, and counts the missing ones as drops. If only the "
    "camera's are missing, the GPU is overloaded: use fewer or smaller cameras.",
    missing_samples=near(0),
    time_error_ms=at_most(0.001),
)
def sample_frames(fixture: Fixture) -> Figures:
    pose = transform(fixture.above_site(3), pitch=-40)
    feeds = {"camera": fixture.sensor("camera.rgb", pose, **LENS)}
    feeds |= {kind: fixture.sensor(kind, pose) for kind in ("lidar.ray_cast", "other.radar", "other.gnss")}
    missing: Figures = {}
    errors_s = []
    for _ in range(8):
        snapshot = fixture.tick()
        for kind, feed in feeds.items():
            if f"{kind}_missing" not in missing and feed.has(snapshot.frame, fixture.timeout_s / 4):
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
def depth_coding(fixture: Fixture) -> Figures:
    camera = fixture.sensor("camera.depth", transform(fixture.above_site(5), pitch=-90), **LENS)
    errors_m = []
    for height_m in (3.0, 2.2):  # an image that is a tick late shows the other height
        camera.actor.set_transform(
            transform(fixture.above_site(height_m), 25, -60, fixture.site.rotation.yaw)
        )
        image = camera.at(fixture.tick())
        errors_m.append(fixture.off_road_m(image, depth_points(image)))
    return {"off_road_m": np.max(errors_m)}


@probe(
    "CARLA's images are BGRA, with the semantic tag in red and the road as 1",
    "Class labels and their colours will be wrong, and red and blue may be swapped. AirSim overwrites the "
    f"tags if settings.json has SegmentationSettings: set its InitMethod to None. Else: {REPORT_IT}",
    share_road=at_least(0.5),
)
def semantic_tags(fixture: Fixture) -> Figures:
    camera = fixture.sensor(
        "camera.semantic_segmentation", transform(fixture.above_site(2), pitch=-90), **LENS
    )
    return {"share_road": np.isin(bgra(camera.at(fixture.tick()))[:, 2], _ROAD_TAGS).mean()}


@probe(
    "radar azimuth grows to the right and altitude upwards, in radians; closing speed is negative",
    f"Radar points will be mirrored, or their Velocity reversed. {REPORT_IT}",
    off_road_m=at_most(0.1),
    velocity_of_expected=near(1, 0.1),
)
def radar_signs(fixture: Fixture) -> Figures:
    sink_m_s = 2.0
    poses = [transform(fixture.above_site(3 - sink_m_s * STEP_S * n), 40, -50, 20) for n in range(4)]
    radar = fixture.sensor(
        "other.radar", poses[0], horizontal_fov=50, vertical_fov=50, points_per_second=4000
    )
    for pose in poses[1:]:
        radar.actor.set_transform(pose)
        sample = radar.at(fixture.tick())
    velocity, azimuth, altitude, range_m = np.frombuffer(sample.raw_data, "<f4").reshape(-1, 4).T
    level = np.cos(altitude)
    rays = np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(altitude)], 1)
    expected = sink_m_s * rays @ np.array(sample.transform.get_matrix())[2, :3]
    return {
        "off_road_m": fixture.off_road_m(sample, rays * range_m[:, None]),
        "velocity_of_expected": np.median(velocity / expected) if len(rays) else math.nan,
    }


@probe(
    "CARLA's GNSS agrees with the geoReference in the map's OpenDRIVE text, but for the sign of y",
    "The bridge makes all fixes from that text, so they will differ from those that other clients get from "
    "CARLA. That is expected if the text has no +proj, or an offset with a heading, which the server "
    f"misreads. Otherwise: {REPORT_IT}",
    error_per_100_m=at_most(1),
)
def gnss_sign(fixture: Fixture) -> Figures:
    # The limit grows with the distance from the origin, since older servers take the Earth for a sphere.
    geography = Geography(reference_of(fixture.map.to_opendrive()))
    receiver = fixture.sensor("other.gnss", transform(fixture.above_site(2)))
    places, fixed = fixture.above_site(2) + np.array([(0, 0, 0), (0, 100, 0), (70, 100, 30)]), []
    for place in places:
        receiver.actor.set_transform(transform(place))
        fix = receiver.at(fixture.tick())
        fixed.append(geography.position_in_map(Fix(fix.latitude, fix.longitude, fix.altitude)))
    north_per_y = (fixed[1][1] - fixed[0][1]) / 100
    errors_m = np.linalg.norm(fixed - places * (1, math.copysign(1, north_per_y), 1), axis=1)
    return {
        "error_per_100_m": np.max(100 * errors_m / np.maximum(np.linalg.norm(places, axis=1), 100)),
        "north_per_carla_y": north_per_y,
    }


@probe(
    "set_transform on an attached sensor is relative to its parent",
    f"A sensor's control/set_transform will send it elsewhere than TF says. Leave it unused. {REPORT_IT}",
    position_error_m=at_most(0.02),
    attitude_error_deg=at_most(0.2),
)
def relative_mount(fixture: Fixture) -> Figures:
    car, mount = fixture.car(), transform((1.5, -0.4, 2.3), 5, -20, 70)
    sensor = fixture.sensor("other.gnss", transform((0, 0, 2)), car)
    sensor.actor.set_transform(mount)
    snapshot = fixture.tick()
    expected = frames.compose(in_map(snapshot.find(car.id).get_transform()), in_map(mount))
    error_m, error_deg = gap(in_map(sensor.at(snapshot).transform), expected)
    return {"position_error_m": error_m, "attitude_error_deg": error_deg}


@probe(
    "a sensor without a parent that is moved before a tick takes that tick's sample from the new pose, and "
    "so does a camera that is attached to it",
    "CARLA's sensors on drones other than the default one will not fit TF or their labels. Mount them on the "
    f"default drone. {REPORT_IT}",
    position_error_m=at_most(0.02),
    attitude_error_deg=at_most(0.2),
    off_road_m=at_most(0.1),
)
def moved_sensors(fixture: Fixture) -> Figures:
    start = transform(fixture.above_site(5), pitch=-90)
    camera = fixture.sensor("camera.depth", start, **LENS)
    child = fixture.sensor("camera.depth", transform(), camera.actor, **LENS)
    lidar = fixture.sensor("lidar.ray_cast", start, range=4, rotation_frequency=1 / STEP_S)
    gaps, errors_m = [], []
    for height_m, roll_deg, pitch_deg in ((3.0, 25, -70), (2.2, -10, -80), (2.6, 5, -65)):
        pose = transform(fixture.above_site(height_m), roll_deg, pitch_deg, fixture.site.rotation.yaw)
        # As the bridge does: one batch, and a wait for its reply.
        fixture.client.apply_batch_sync(
            [carla.command.ApplyTransform(f.actor.id, pose) for f in (camera, lidar)]
        )
        snapshot = fixture.tick()
        for feed in (camera, child, lidar):
            sample = feed.at(snapshot)
            told = sample.transform, snapshot.find(feed.actor.id).get_transform()
            gaps += [gap(in_map(each), in_map(pose)) for each in told]
            cloud = np.frombuffer(sample.raw_data, "<f4").reshape(-1, 4)[:, :3] if feed is lidar else None
            errors_m.append(fixture.off_road_m(sample, depth_points(sample) if cloud is None else cloud))
    error_m, error_deg = np.max(gaps, axis=0)
    return {"position_error_m": error_m, "attitude_error_deg": error_deg, "off_road_m": np.max(errors_m)}


PROBES = [sample_frames, depth_coding, semantic_tags, radar_signs, gnss_sign, relative_mount, moved_sensors]
