"""The cameras of AirSim's settings.json."""

import math
from dataclasses import dataclass, field

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.rig.document import Section, ServerSection
from carla_air_ros.rig.objects import stereo_baseline_m

IMAGE_TYPES = (
    *("Scene", "DepthPlanar", "DepthPerspective", "DepthVis", "DisparityNormalized"),
    *("Segmentation", "SurfaceNormals", "Infrared", "OpticalFlow", "OpticalFlowVis"),
)
MAX_SIDE_PX = 16384
ANGLE_KEYS = ("Roll", "Pitch", "Yaw")
POSE_KEYS = ("X", "Y", "Z", *ANGLE_KEYS)
_VIEWPORT = -1  # the only image type whose FOV_Degrees the server applies, and to all others


@dataclass(frozen=True)
class Capture:
    """One image type that a camera captures, and its size in pixels."""

    image_type: int
    width: int
    height: int


@dataclass
class CameraSpec:
    """One listed camera. `mount` is forward-left-up in the body, or in `map` for an external one."""

    name: str
    mount: Pose
    captures: list[Capture]
    fov_deg: float | None  # what the file asks for and the server ignores, so that the bridge must set it
    is_stabilized: bool
    held_rad: dict[str, float] = field(default_factory=dict)  # by key, the angles in NED that a gimbal keeps
    baseline_m: float = 0.0


def pose_frd(section: Section) -> Pose:
    """The pose in a section's keys X to Yaw, forward-right-down."""
    x, y, z, *angles_deg = map(section.number, POSE_KEYS)
    return Pose((x, y, z), frames.quaternion_from_rpy(*map(math.radians, angles_deg)))


def degrees_of(info: dict) -> float:
    """The field of view in `simGetCameraInfo`'s projection. Its `fov` belongs to the window."""
    matrix = info["proj_mat"]["matrix"]
    if not matrix[3][0]:  # orthographic
        return float(info["fov"])
    return math.degrees(2 * math.atan(1 / min(abs(matrix[0][1]), abs(matrix[1][2]))))


def _capture(image_type: int, item: ServerSection, warnings: list[str]) -> Capture:
    width, height = int(item.number("Width", 256)), int(item.number("Height", 144))
    if not 0 < min(width, height) <= max(width, height) <= MAX_SIDE_PX:
        item.refuse(f"Width and Height must be from 1 to {MAX_SIDE_PX}")
    if item.text("ProjectionMode").lower() == "orthographic":
        warnings.append(
            f"{item.place}: camera_info is that of a pinhole, so it is wrong for this ProjectionMode"
        )
    if IMAGE_TYPES[image_type].startswith("OpticalFlow"):
        warnings.append(
            f"{item.place}: this ImageType shows only the flow of the camera's own motion, in coarse steps. "
            "For true flow, mount a sensor.camera.optical_flow on the drone in the rig"
        )
    if height > width:
        warnings.append(
            f"{item.place}: Height is above Width. camera_info takes the field of view as horizontal, but "
            "AirSim's own projection matrix takes it as vertical"
        )
    return Capture(image_type, width, height)


def _fov_to_set(place: str, items: dict[int, ServerSection], warnings: list[str]) -> float | None:
    """The field of view that the bridge must set. The first image type that gives one decides for all."""
    given = {kind: item.number("FOV_Degrees") for kind, item in items.items() if "FOV_Degrees" in item.values}
    if not given:
        return None
    kind = min(given)
    if not 0 < given[kind] < 180:
        warnings.append(f"{place}: FOV_Degrees must be between 0 and 180, so it is not set")
        return None
    if len(set(given.values())) > 1:
        warnings.append(
            f"{place}: a camera has only one FOV_Degrees, and {given[kind]:g} of ImageType {kind} is used"
        )
    return None if kind == _VIEWPORT else given[kind]


def _camera(name: str, section: ServerSection, warnings: list[str]) -> CameraSpec:
    """Read a camera. CameraDefaults has no effect on it, and the last entry of an image type counts."""
    items = {int(item.number("ImageType")): item for item in section.items("CaptureSettings")}
    items = {kind: item for kind, item in items.items() if _VIEWPORT <= kind < len(IMAGE_TYPES)}
    if missing := ", ".join(key for key in POSE_KEYS if key not in section.values):
        warnings.append(
            f"{section.place}: add {missing}; CARLA-Air crashes on a camera without its whole pose"
        )
    if any(item.flag("Enabled", False) for item in section.items("NoiseSettings")):
        warnings.append(
            f"{section.place}: NoiseSettings also shifts pixels, which camera_info cannot describe"
        )
    gimbal = section.section("Gimbal")
    is_stabilized = gimbal.number("Stabilization") > 0
    return CameraSpec(
        name,
        frames.flu_from_frd_pose(pose_frd(section)),
        [_capture(kind, item, warnings) for kind, item in items.items() if kind != _VIEWPORT],
        _fov_to_set(section.place, items, warnings),
        is_stabilized,
        {
            key: math.radians(gimbal.number(key))
            for key in ANGLE_KEYS
            if is_stabilized and key in gimbal.values
        },
    )


def read_cameras(listed: ServerSection, warnings: list[str]) -> list[CameraSpec]:
    sections = listed.entries()
    cameras = {name: _camera(name, section, warnings) for name, section in sections.items()}
    for name, section in sections.items():
        if (left := section.values.get("StereoLeft")) is not None:
            if str(left) not in cameras:
                section.refuse(f"StereoLeft '{left}' is no camera of this drone")
            camera = cameras[name]
            camera.baseline_m = stereo_baseline_m(cameras[str(left)].mount, camera.mount, section.place)
    return list(cameras.values())
