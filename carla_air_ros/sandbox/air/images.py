"""AirSim's ten image types."""

import struct
import zlib

import numpy as np

from ..options import Refusal
from ..pose import Array
from ..scene.camera import View
from ..scene.mesh import Tag
from ..scene.state import SceneState
from . import airsim_types

SCENE, PLANAR, PERSPECTIVE, DEPTH_VIS, DISPARITY, SEGMENTATION, NORMALS, INFRARED, FLOW, FLOW_VIS = range(10)
_SKY_M = 65504.0  # the largest half-precision number
_PALETTE = np.arange(256)[:, None] * (97, 57, 181) % 256  # odd factors: each id has its own colour


def segment_ids(scene: SceneState) -> Array:
    """An id for each face: CARLA's class, but 255 for a drone and 0 for the sky."""
    return np.where(scene.tags == Tag.NONE, 255, scene.tags * (scene.tags != Tag.SKY))


def _measure(view: View, image_type: int) -> Array:
    """Render one of the image types that have one number per pixel."""
    depth = view.depth(_SKY_M)
    if image_type == PLANAR:
        return depth
    if image_type == DISPARITY:  # of a stereo pair 25 cm apart, as a share of the width
        return 0.25 * view.focal / view.width / depth
    right, up = view.slopes()
    length = np.minimum(depth * np.sqrt(1 + right * right + up * up), _SKY_M)
    return length if image_type == PERSPECTIVE else np.minimum(length / 100, 1)


def _bgr(view: View, scene: SceneState, previous_pose: Array, image_type: int) -> Array:
    if image_type == SCENE:
        return view.picture(3)
    if image_type == SEGMENTATION:
        return view.paint(_PALETTE[segment_ids(scene)], 3)
    if image_type == INFRARED:
        return view.paint(segment_ids(scene)[:, None] * (1, 1, 1), 3)
    if image_type == NORMALS:
        return view.paint(127.5 * (scene.normals + 1) + 0.5, 3)
    if image_type in (FLOW, FLOW_VIS):
        # Signed shares of the image, from the camera's own motion only. A byte cannot hold a negative one.
        flow = view.flow_px(previous_pose, with_bodies=False)
        right, up = flow[..., 0] / view.width, -flow[..., 1] / view.height
        if image_type == FLOW:
            shares = np.stack([0 * right, up, right], axis=-1)
        else:  # the hue is the direction
            hue = 0.5 - 0.5 * np.cos(np.arctan2(up, right)[..., None] + (2.094, -2.094, 0))
            shares = hue * np.minimum(np.hypot(right, up) / 0.1, 1)[..., None]
    else:  # metres saturate, as they do in AirSim
        shares = np.repeat(_measure(view, image_type)[..., None], 3, axis=2)
    return (255 * np.clip(shares, 0, 1) + 0.5).astype(np.uint8)


def _png(bgr: Array) -> Array:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, _ = bgr.shape
    rows = np.zeros((height, 1 + 3 * width), np.uint8)
    rows[:, 1:] = bgr[..., ::-1].reshape(height, -1)
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(rows.data, 1), b"IEND")
    return np.frombuffer(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)), np.uint8)


def render(
    view: View, scene: SceneState, previous_pose: Array, request: airsim_types.Struct
) -> dict[str, airsim_types.Packed]:
    """Render one image request, and return the two data fields of its reply."""
    image_type, nothing = request["image_type"], np.empty(0, np.uint8)
    if image_type not in range(10):
        raise Refusal(f"there is no image type {image_type}")
    if not request["pixels_as_float"]:
        bgr = _bgr(view, scene, previous_pose, image_type)
        data = _png(bgr) if request["compress"] else bgr
        return {
            "image_data_uint8": airsim_types.binary(data),
            "image_data_float": airsim_types.floats(nothing),
        }
    if PLANAR <= image_type <= DISPARITY:
        values = _measure(view, image_type)
    else:  # the red channel
        values = _bgr(view, scene, previous_pose, image_type)[..., 2] / np.float32(255)
    return {
        "image_data_uint8": airsim_types.binary(nothing),
        "image_data_float": airsim_types.floats(values.astype(np.float16)),
    }
