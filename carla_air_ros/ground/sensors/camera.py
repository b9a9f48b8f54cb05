"""CARLA's cameras."""

from typing import Any, Protocol

import numpy as np

from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.messages.camera import CameraModel, CameraPublishers, Optics, parts_of
from carla_air_ros.messages.cloud import CloudPublisher, point_type
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.publisher import LazyPublisher

FAR_PLANE_M = 1000.0
_FAR_CODE = 2**24 - 1
# Other values distort the image, in a shader whose formula is not in CARLA's source.
_DEFAULT_LENS = {
    **{"lens_circle_falloff": 5.0, "lens_circle_multiplier": 0.0, "lens_k": -1.0, "lens_kcube": 0.0},
    **{"lens_x_size": 0.08, "lens_y_size": 0.08},
}
# CityScapes colours, 0xRRGGBB, by CARLA's tag.
CLASS_COLOURS = (
    *(0x000000, 0x804080, 0xF423E8, 0x464646, 0x66669C, 0xBE9999, 0x999999, 0xFAAA1E, 0xDCDC00, 0x6B8E23),
    *(0x98FB98, 0x4682B4, 0xDC143C, 0xFF0000, 0x00008E, 0x000046, 0x003C64, 0x005064, 0x0000E6, 0x770B20),
    *(0x6EBEA0, 0xAA7832, 0x375A50, 0x2D3C96, 0x9DEA32, 0x510051, 0x966464, 0xE6968C, 0xB4A5B4),
)
_BGRA_OF_TAG = np.array([*CLASS_COLOURS, *[0] * (256 - len(CLASS_COLOURS))], "<u4") | np.uint32(0xFF000000)


def write_depth_m(bgra: np.ndarray, metres: np.ndarray) -> None:
    """Decode CARLA's 24-bit depth. A pixel beyond the far plane, such as the sky, is +inf (REP 117)."""
    for part in parts_of(len(metres)):
        codes = bgra.view(">u4")[part].astype(np.uint32)
        codes >>= 8
        metres[part] = codes.view(np.int32)
        metres[part] *= np.float32(FAR_PLANE_M / _FAR_CODE)
        np.copyto(metres[part], np.float32(np.inf), where=codes == _FAR_CODE)


def write_class_colours(bgra: np.ndarray, colours: np.ndarray) -> None:
    for part in parts_of(len(colours)):
        _BGRA_OF_TAG.take(bgra[2::4][part], out=colours[part], mode="wrap")


class Follower(Protocol):
    """Something that publishes with each image of a camera, on the same thread."""

    @property
    def has_subscribers(self) -> bool: ...

    def follow(self, tick: Tick) -> None: ...


class Camera(Sensor):
    """CARLA's colour camera, and the base of its other cameras."""

    has_large_samples = True
    encoding = "bgra8"
    compression: str | None = "jpeg"
    followers: tuple[Follower, ...] = ()

    def set_up(self, group: EndpointGroup) -> None:
        entity = self.entity
        self.optics = self.camera_model(
            int(entity.number("image_size_x")), int(entity.number("image_size_y"))
        )
        self.publishers = CameraPublishers(
            group, "image", entity.path, self.optics, self.encoding, self.compression
        )
        self.publisher = self.publishers.image
        if changed := [
            k for k, value in _DEFAULT_LENS.items() if abs(entity.number(k, value) - value) > 1e-6
        ]:
            self.context.ros.log.warn(
                f"{entity.path}: camera_info does not describe what {', '.join(changed)} do to the image. "
                "Calibrate the camera, or leave those out."
            )

    def camera_model(self, width: int, height: int) -> CameraModel:
        return Optics(width, height, self.entity.number("fov"), self.entity.baseline_m)

    @property
    def has_subscribers(self) -> bool:
        return self.publishers.has_subscribers or any(other.has_subscribers for other in self.followers)

    def draw(self, raw: np.ndarray, pixels: np.ndarray) -> None:
        """Convert the server's bytes into the bytes of the published image. Override this if they differ."""
        raise NotImplementedError

    def publish(self, tick: Tick, data: Any) -> None:
        raw = np.frombuffer(data.raw_data, np.uint8)
        if type(self).draw is Camera.draw:
            self.publishers.publish(tick.stamp, raw)
        else:
            self.publishers.publish_drawn(tick.stamp, lambda pixels: self.draw(raw, pixels))
        for follower in self.followers:
            follower.follow(tick)


class LosslessCamera(Camera):
    """A camera whose pixels are codes, such as instance ids or normals, which JPEG would corrupt."""

    compression = "png"


class SemanticCamera(LosslessCamera):
    """The semantic segmentation camera. It publishes each class in its CityScapes colour."""

    def draw(self, raw: np.ndarray, pixels: np.ndarray) -> None:
        write_class_colours(raw, pixels.view("<u4"))


class DepthCamera(Camera):
    """The depth camera. It publishes metres."""

    encoding, compression = "32FC1", "depth"

    def draw(self, raw: np.ndarray, pixels: np.ndarray) -> None:
        write_depth_m(raw, pixels.view("<f4"))


class FlowCamera(Camera):
    """The optical flow camera."""

    encoding, compression = "32FC2", None


class EventCamera(Camera):
    """The event camera (DVS). It publishes its events both as a cloud and as an image."""

    encoding, compression = "bgr8", "png"
    _SENT = point_type(13, x=("<u2", 0), y=("<u2", 2), t=("<i8", 4), pol=("u1", 12))
    _PUBLISHED = point_type(13, x=("<u2", 0), y=("<u2", 2), t=("<f8", 4), pol=("i1", 12))

    def set_up(self, group: EndpointGroup) -> None:
        super().set_up(group)
        self._events = CloudPublisher(group, "events", self.entity.path, self._PUBLISHED)
        self._has_published = False
        # CARLA sends nothing while the image is still, so `camera_info` goes with the ticks, not the samples.
        self._info, self.publishers.info = self.publishers.info, LazyPublisher(None)

    @property
    def has_subscribers(self) -> bool:
        return self.publishers.has_subscribers or self._events.publisher.has_subscribers

    def on_tick(self, tick: Tick) -> None:
        super().on_tick(tick)
        if self._info.has_subscribers:
            self._info.publish_values(*tick.stamp)

    def draw(self, raw: np.ndarray, pixels: np.ndarray) -> None:
        events, bgr = raw.view(self._SENT), pixels.reshape(self.optics.height, self.optics.width, 3)
        bgr[:] = 0
        bgr[events["y"], events["x"], 2 * events["pol"]] = 255

    def publish(self, tick: Tick, data: Any) -> None:
        if self.is_resumed and self._has_published:
            return  # this sample holds every change since the last subscriber left
        self._has_published = True
        super().publish(tick, data)
        if self._events.publisher.has_subscribers:
            self._events.publish(tick.stamp, np.frombuffer(data.raw_data, self._SENT).astype(self._PUBLISHED))
