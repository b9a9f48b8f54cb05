"""AirSim's images. They come from the built-in cameras, which every drone has."""

import contextlib
import math
import select
from typing import Any

import cv2
import msgpack
import numpy as np

from carla_air_ros import frames
from carla_air_ros.aerial.airsim_types import Struct, camera_pose_of
from carla_air_ros.frames import Pose
from carla_air_ros.rig.cameras import degrees_of
from carla_air_ros.rpc import RemoteError, Socket
from carla_air_ros.tools.probe.airsim_client import DEPTH_PERSPECTIVE, DEPTH_PLANAR, SCENE, image_request
from carla_air_ros.tools.probe.fixture import Fixture, gap, transform
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, Skip, at_least, at_most, near, probe

_USE_CARLAS = f"Attach CARLA's cameras to the drone in the rig instead. {REPORT_IT}"
_DOWNWARDS = "bottom_center"
_FLOAT32_MARK = 0xCA
_LENGTH_BYTES = {0xDC: 2, 0xDD: 4}  # after each of msgpack's marks of a long array


def _pose_in_map(fixture: Fixture, image: Struct) -> Pose:
    return frames.map_from_ned_pose(camera_pose_of(image), fixture.origin_in_map)


class _RawImage(Socket):
    """One image request that keeps its reply's bytes, since a decoder hides how wide each number was."""

    def __init__(self, address: tuple[str, int], timeout_s: float, request: Struct) -> None:
        super().__init__(*address, timeout_s)
        self.data, self.image = bytearray(), Struct()
        self._unpacker = msgpack.Unpacker(raw=False)
        self._socket.sendall(self._request("simGetImages", ([request], "", False))[1])

    def has_come(self, wait_s: float) -> bool:
        while select.select([self._socket], [], [], wait_s)[0]:
            if not (chunk := self._socket.recv(1 << 20)):
                raise ConnectionError("the server closed the connection")
            self.data += chunk
            self._unpacker.feed(chunk)
            for _, _, refusal, images in self._unpacker:
                if refusal is not None:
                    raise RemoteError(f"simGetImages: {refusal}")
                self.image = images[0]
                return True
        return False


def _tint(pixels: Any) -> Any:
    """The first channel minus the third, coarsely and as a share, so that exposure matters little."""
    coarse = cv2.resize(pixels, (8, 6), interpolation=cv2.INTER_AREA).astype(float)
    return (coarse[..., 0] - coarse[..., 2]) / (coarse[..., 0] + coarse[..., 2] + 10)


@probe(
    "raw colour images have three bytes a pixel, in the order blue, green, red",
    "The drone's colour images will be dropped, or have red and blue swapped. If they are swapped, set "
    f"is_vulkan:=true. Else: {_USE_CARLAS}",
    bytes_per_pixel=near(3),
    bgr_error_of_rgb_error=at_most(0.7),
)
def colour_order(fixture: Fixture) -> Figures:
    # The oracle is a CARLA camera. AirSim's PNG is none, since it is made from the same pixels.
    fixture.hover(15)
    (image,) = fixture.fresh_images(image_request("back_center", SCENE))
    width, height = image["width"], image["height"]
    depth = len(image["image_data_uint8"]) / (width * height or math.nan)
    if depth != 3:
        return {"bytes_per_pixel": depth}
    pose = _pose_in_map(fixture, image)
    yaw_deg = -math.degrees(frames.yaw_of(pose.orientation))
    pitch_deg = math.degrees(math.asin(np.clip(frames.rotate(pose.orientation, (1, 0, 0))[2], -1, 1)))
    there = transform(np.multiply(pose.position, (1, -1, 1)), pitch=pitch_deg, yaw=yaw_deg)
    camera = fixture.sensor("camera.rgb", there, image_size_x=128, image_size_y=128 * height // width)
    seen = camera.at(fixture.tick())
    true = _tint(np.frombuffer(seen.raw_data, np.uint8).reshape(seen.height, seen.width, 4))
    if np.abs(true).mean() < 0.01:
        raise Skip("the scene is too grey to tell red from blue; try by daylight")
    sent = _tint(np.frombuffer(image["image_data_uint8"], np.uint8).reshape(height, width, 3))
    ratio = np.abs(sent - true).mean() / np.abs(sent + true).mean()
    return {"bytes_per_pixel": depth, "bgr_error_of_rgb_error": ratio}


@probe(
    "depth comes as an array in which every number is a float32, and the sky is 65504",
    f"The bridge cannot read the drone's depth images, or gives the sky a finite depth. {_USE_CARLAS}",
    numbers_per_pixel=near(1),
    share_float32=near(1),
    farthest_m=at_least(65000),
)
def depth_array(fixture: Fixture) -> Figures:
    fixture.hover(90)
    request = image_request("back_center", DEPTH_PLANAR)
    fixture.images(request)
    with contextlib.closing(_RawImage(fixture.air.address, fixture.timeout_s, request)) as reply:
        fixture.tick_until(reply.has_come)
    depths, key = reply.image["image_data_float"], b"image_data_float"
    start = reply.data.index(key) + len(key)
    start += 1 + _LENGTH_BYTES.get(reply.data[start], 0)
    marks = reply.data[start : start + 5 * len(depths) : 5]
    return {
        "numbers_per_pixel": len(depths) / (reply.image["width"] * reply.image["height"] or math.nan),
        "share_float32": marks.count(_FLOAT32_MARK) / (len(depths) or math.nan),
        "farthest_m": max(depths, default=math.nan),
    }


@probe(
    "DepthPlanar is metres along the optical axis, and DepthPerspective the longer ray",
    f"The drone's depth images will bend flat surfaces, or have the wrong scale. {_USE_CARLAS}",
    planar_of_height=near(1, 0.06),
    perspective_of_height=(1.06, 3),
)
def planar_depth(fixture: Fixture) -> Figures:
    fixture.hover(3.5)
    images = fixture.fresh_images(
        *(image_request(_DOWNWARDS, kind) for kind in (DEPTH_PLANAR, DEPTH_PERSPECTIVE))
    )
    camera = _pose_in_map(fixture, images[0])
    if frames.rotate(camera.orientation, (1, 0, 0))[2] > -0.98:
        raise Skip("bottom_center does not look straight down")
    height_m = camera.position[2] - fixture.site.location.z
    planar, perspective = (np.median(image["image_data_float"]) / height_m for image in images)
    return {"planar_of_height": planar, "perspective_of_height": perspective}


@probe(
    "an image reply holds its camera's pose in the drone's NED frame, as of a tick",
    f"The bridge finds an image's tick and its camera's mount by this pose. {_USE_CARLAS}",
    mount_change_m=at_most(0.01),
    mount_change_deg=at_most(0.5),
    mount_from_body_m=at_most(5),
)
def image_pose(fixture: Fixture) -> Figures:
    mounts = []
    for offset_m, *angles_deg in (((0, 0, 60), 10, -15, 30), ((9, -4, 66), -20, 5, 140)):
        fixture.put_drone(transform(fixture.above_site(0) + offset_m, *angles_deg), (2.0, 1.0, 0.0))
        (image,), snapshots = fixture.images(image_request("back_center", SCENE))
        mounts.append(
            [frames.relative(fixture.drone_in_map(s), _pose_in_map(fixture, image)) for s in snapshots]
        )
    change, mount = min((gap(first, second), first) for first in mounts[0] for second in mounts[1])
    return {
        "mount_change_m": change[0],
        "mount_change_deg": change[1],
        "mount_from_body_m": math.hypot(*mount.position),
    }


def _reported_fov_deg(fixture: Fixture) -> float:
    return degrees_of(fixture.tick_for(fixture.air.send("simGetCameraInfo", _DOWNWARDS, "", False))[0])


def _rendered_fov_deg(fixture: Fixture) -> float:
    """The field of view of the depth images. A ray's length over its planar depth gives its angle."""
    images = fixture.fresh_images(
        *(image_request(_DOWNWARDS, kind) for kind in (DEPTH_PLANAR, DEPTH_PERSPECTIVE))
    )
    sizes = {(image["height"], image["width"]) for image in images}
    if len(sizes) > 1:
        raise Skip(f"settings.json gives the two depth images of {_DOWNWARDS} different sizes")
    height, width = sizes.pop()
    planar, perspective = (np.array(image["image_data_float"]) for image in images)
    rows, columns = np.indices((height, width)).reshape(2, -1) + 0.5
    radii = np.hypot(rows - height / 2, columns - width / 2) / (width / 2)
    tangents = np.sqrt(np.maximum((perspective / planar) ** 2 - 1, 0)) / radii
    return 2 * math.degrees(math.atan(np.median(tangents[radii > 0.7])))


@probe(
    "simGetCameraInfo gives the horizontal field of view of the images, and simSetCameraFov changes both",
    f"The drone's camera_info will not fit its images. {_USE_CARLAS}",
    first_error_deg=near(0, 1),
    rendered_error_deg=near(0, 1),
    reported_error_deg=near(0, 0.1),
)
def camera_fov(fixture: Fixture) -> Figures:
    fixture.hover(3.5)
    found_deg = _reported_fov_deg(fixture)
    first_deg, aim_deg = _rendered_fov_deg(fixture), 110.0 if found_deg < 80 else 65.0
    fixture.save_backup(fovs_deg={_DOWNWARDS: found_deg})
    fixture.tick_for(fixture.air.send_fov(_DOWNWARDS, aim_deg))
    rendered_deg, reported_deg = _rendered_fov_deg(fixture), _reported_fov_deg(fixture)
    fixture.tick_for(fixture.air.send_fov(_DOWNWARDS, found_deg))
    return {
        "first_error_deg": first_deg - found_deg,
        "rendered_error_deg": rendered_deg - aim_deg,
        "reported_error_deg": reported_deg - aim_deg,
        "found_deg": found_deg,
    }


PROBES = [colour_order, depth_array, planar_depth, image_pose, camera_fov]
