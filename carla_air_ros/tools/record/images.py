"""How images and masks are packed in a file. OpenCV is imported only when an image needs it."""

import zlib
from typing import Any, NamedTuple

import numpy as np

RAW, JPEG, PNG = IMAGE_FORMATS = ("raw", "jpeg", "png")
JPEG_QUALITY = 90
# A mask is stored as runs of equal pixels, row after row.
RUN = np.dtype([("value", "<u2"), ("length", "<u4")])


class Packing(NamedTuple):
    """How a recording stores its images."""

    image_format: str = RAW
    compress: bool = False

    def format_of(self, is_colour: bool) -> str:
        """JPEG would corrupt pixels that are codes."""
        return PNG if self.image_format == JPEG and not is_colour else self.image_format


def _opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise ImportError(
            f"JPEG and PNG images need OpenCV ({error}). Run `pip install opencv-python-headless`, or open "
            "the Dataset with decode=False to get the files' bytes."
        ) from None
    return cv2


def encoded(pixels_bgr: np.ndarray, image_format: str) -> np.ndarray:
    """The bytes of a JPEG or PNG file."""
    cv2 = _opencv()
    options = (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY) if image_format == JPEG else ()
    return cv2.imencode(f".{image_format}", pixels_bgr, options)[1].ravel()


def decoded(data: np.ndarray) -> np.ndarray:
    """The RGB or grey pixels of a JPEG or PNG file."""
    cv2 = _opencv()
    if (pixels := cv2.imdecode(data, cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("an image of the recording is damaged")
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def shuffled_and_deflated(image: np.ndarray) -> bytes:
    """A chunk as HDF5's filters `shuffle` and `gzip` would make it, in a fraction of their time."""
    planes = np.ascontiguousarray(image.view(np.uint8).reshape(-1, image.itemsize).T)
    deflater = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return deflater.compress(planes.data) + deflater.flush()


def as_runs(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    runs = np.empty(len(values), RUN)
    runs["value"], runs["length"] = values, lengths
    return runs


def mask_of(runs: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.repeat(runs["value"], runs["length"]).reshape(shape)
