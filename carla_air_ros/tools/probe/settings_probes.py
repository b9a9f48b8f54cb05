"""Whether the server has made of settings.json what the bridge makes of it."""

import carla
import numpy as np

from carla_air_ros import frames
from carla_air_ros.aerial.airsim_types import camera_pose_of
from carla_air_ros.frames import Pose
from carla_air_ros.rig.cameras import ANGLE_KEYS, CameraSpec
from carla_air_ros.rpc import RemoteError
from carla_air_ros.tools.probe.airsim_client import DEPTH_PLANAR, SENSOR_GETTERS, image_request
from carla_air_ros.tools.probe.fixture import Fixture, gap, transform
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, Skip, at_most, near, probe

_MOST_CAMERAS, _FAR_M = 4, 200.0
_AS_LISTED = {"wrong_sizes": near(0), "position_error_m": at_most(0.02), "attitude_error_deg": at_most(0.5)}


@probe(
    "the server has the vehicles and the kinds of sensors that the bridge reads from settings.json",
    "A drone or a sensor will have no topics, or a topic no data. List each vehicle with its VehicleType, "
    f"and each sensor under Sensors. {REPORT_IT}",
    missing_vehicles=near(0),
    missing_sensors=near(0),
    unexpected_sensors=near(0),
)
def listed_sensors(fixture: Fixture) -> Figures:
    def has(kind: str, name: str, vehicle: str) -> bool:
        try:
            fixture.air.call(SENSOR_GETTERS[kind], name, vehicle)
        except RemoteError:
            return False
        return True

    vehicles, _ = fixture.tick_for(fixture.air.send("listVehicles"))
    drones = [drone for name, drone in fixture.airsim_settings.drones.items() if name in vehicles]
    missing = unexpected = 0
    for drone in drones:
        sensors = [sensor for sensor in drone.sensors if sensor.kind in SENSOR_GETTERS]
        missing += sum(not has(sensor.kind, sensor.name, drone.name) for sensor in sensors)
        other_kinds = SENSOR_GETTERS.keys() - {sensor.kind for sensor in drone.sensors}
        unexpected += sum(has(kind, "", drone.name) for kind in other_kinds)  # "" is the first of its kind
    return {
        "missing_vehicles": len(fixture.airsim_settings.drones) - len(drones),
        "missing_sensors": missing,
        "unexpected_sensors": unexpected,
    }


def _looks(fixture: Fixture, cameras: list[CameraSpec], external: bool = False) -> list[tuple[Pose, int]]:
    """Each camera's pose in NED, and how many of its images have another size than the bridge expects."""
    looks = []
    for camera in cameras:
        requests = [image_request(camera.name, capture.image_type) for capture in camera.captures]
        images = fixture.fresh_images(*requests, external=external)
        sizes = [((i["width"], i["height"]), c) for i, c in zip(images, camera.captures, strict=True)]
        looks.append((camera_pose_of(images[0]), sum(size != (c.width, c.height) for size, c in sizes)))
    return looks


def _with_images(cameras: list[CameraSpec], what: str) -> list[CameraSpec]:
    if not (chosen := [camera for camera in cameras if camera.captures][:_MOST_CAMERAS]):
        raise Skip(f"settings.json has no {what} with CaptureSettings")
    return chosen


def _figures(looks: list[tuple[Pose, int]], expected_ned: list[Pose]) -> Figures:
    error_m, error_deg = np.max(
        [gap(look[0], pose) for look, pose in zip(looks, expected_ned, strict=True)], axis=0
    )
    return {
        "wrong_sizes": sum(wrong for _, wrong in looks),
        "position_error_m": error_m,
        "attitude_error_deg": error_deg,
    }


@probe(
    "a listed camera has the mount and the image sizes of its own entry, whatever CameraDefaults says",
    f"Its images will be dropped, or not fit its TF. Give it its whole pose, Width and Height. {REPORT_IT}",
    **_AS_LISTED,
)
def listed_cameras(fixture: Fixture) -> Figures:
    fixed = [camera for camera in fixture.drone_spec.cameras if not camera.is_stabilized]
    looks, expected_ned = [], []
    for camera in _with_images(fixed, "fixed camera on the default drone"):
        looks += _looks(fixture, [camera])
        expected_ned.append(frames.compose(fixture.air.pawn_ned(), frames.frd_from_flu_pose(camera.mount)))
    return _figures(looks, expected_ned)


@probe(
    "a stabilized camera keeps its Gimbal's angles in NED while the drone turns",
    f"Its TF, which follows the images' poses, will not be as settings.json asks. {REPORT_IT}",
    angle_error_deg=at_most(5),
)
def gimbal(fixture: Fixture) -> Figures:
    steady = [camera for camera in fixture.drone_spec.cameras if len(camera.held_rad) == len(ANGLE_KEYS)]
    cameras = _with_images(steady, "camera on the default drone whose Gimbal holds all three angles")
    fixture.hover(60, yaw_deg=-35)
    for _ in range(20):  # a Stabilization below 1 closes a part of the gap at each tick
        fixture.tick()
    errors_rad = [
        frames.angle_between(
            pose.orientation, frames.quaternion_from_rpy(*(camera.held_rad[key] for key in ANGLE_KEYS))
        )
        for camera, (pose, _) in zip(cameras, _looks(fixture, cameras), strict=True)
    ]
    return {"angle_error_deg": np.degrees(max(errors_rad))}


@probe(
    "an external camera has the image sizes of its entry, and stands in NED about CARLA's origin",
    f"Its images will be dropped, or not fit its TF. Use a CARLA camera in the rig instead. {REPORT_IT}",
    **_AS_LISTED,
    depth_of_ray=near(1, 0.05),
)
def external_cameras(fixture: Fixture) -> Figures:
    # Where the replies' NED frame lies shows only in what a camera sees, so CARLA casts the same ray.
    cameras = _with_images(fixture.airsim_settings.external_cameras, "external camera")
    looks = _looks(fixture, cameras, external=True)
    figures = _figures(looks, [frames.frd_from_flu_pose(camera.mount) for camera in cameras])
    (image,) = fixture.fresh_images(image_request(cameras[0].name, DEPTH_PLANAR), external=True)
    depths_m = np.reshape(image["image_data_float"], (image["height"], image["width"]))
    row, column = (np.array(depths_m.shape) - 1) // 2
    centre_m = depths_m[row : depths_m.shape[0] - row, column : depths_m.shape[1] - column].mean()
    mirror, mount = (1, -1, 1), cameras[0].mount
    start = transform(np.multiply(mount.position, mirror)).location
    axis = carla.Vector3D(*np.multiply(frames.rotate(mount.orientation, (1, 0, 0)), mirror).tolist())
    hit = fixture.world.project_point(start, axis, _FAR_M)
    ray_m = hit.location.distance(start) if hit else _FAR_M
    return {**figures, "depth_of_ray": min(centre_m, _FAR_M) / ray_m}


PROBES = [listed_sensors, listed_cameras, gimbal, external_cameras]
