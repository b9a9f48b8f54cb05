"""CARLA's cameras. All are ideal pinholes: the lens and film attributes are accepted and do nothing."""

import numpy as np

from ..pose import Array
from ..scene import fog_rain
from ..scene.camera import MAX_SIDE_PX, View
from ..scene.mesh import Tag
from . import carla_types
from .sensor import Capture, Payload, Sensor


class Camera(Sensor):
    """The base of the cameras. A subclass renders one pinhole view."""

    is_camera = is_rendered = True

    def set_up(self) -> None:
        self.require("image_size_x", 1, MAX_SIDE_PX)
        self.require("image_size_y", 1, MAX_SIDE_PX)
        self.require("fov", 0.1, 179)

    def measure(self, capture: Capture) -> list[Payload]:
        lens = self.values["image_size_x"], self.values["image_size_y"], self.values["fov"]
        data = self.render(View(capture.scene, capture.pose, *lens), capture)
        return [carla_types.image(*lens, data)] if data.size else []

    def render(self, view: View, capture: Capture) -> Array:
        raise NotImplementedError


class ColourCamera(Camera):
    """The colour camera. Rain and dust settle on its lens, and stay there when the weather clears."""

    _rain = _dust = 0.0

    def on_weather(self, weather: tuple[float, ...]) -> None:
        self._rain = weather[1] / 100 if weather[1] > 0 else self._rain
        self._dust = weather[13] / 100 if weather[13] > 0 else self._dust

    def render(self, view: View, capture: Capture) -> Array:
        picture = view.picture(4)
        fog_rain.soil_lens(picture, self._rain, self._dust)
        return picture


class DepthCamera(Camera):
    """The depth camera. It encodes the depth along the optical axis in 24 bits."""

    def render(self, view: View, capture: Capture) -> Array:
        code = np.minimum(view.depth(1001.0) * np.float32(0xFFFFFF / 1000), 0xFFFFFF).astype(np.uint32)
        return (code << 8 | 0xFF).byteswap()  # the most significant byte is blue, which comes first


class SemanticCamera(Camera):
    """The semantic segmentation camera. The red byte is the class."""

    def render(self, view: View, capture: Capture) -> Array:
        """What has no class, as a drone, is not drawn at all."""
        tags = capture.scene.labels
        return view.showing(tags != Tag.NONE).paint(tags[:, None] * (1, 0, 0), 4)


class InstanceCamera(Camera):
    """The instance segmentation camera. Red is the class, and green and blue are the object's id."""

    def render(self, view: View, capture: Capture) -> Array:
        instances = capture.scene.instances
        return view.paint(np.stack([capture.scene.tags, instances & 0xFF, instances >> 8], axis=1), 4)


class CosmosCamera(Camera):
    """The camera that shows a few classes on black, as the control input of NVIDIA's Cosmos.

    CARLA draws lines and the edges of boxes. This one fills each object with the colour of its class.
    """

    def render(self, view: View, capture: Capture) -> Array:
        colours = np.zeros((max(Tag) + 1, 3))
        colours[[Tag.CAR, Tag.TRUCK, Tag.BUS, Tag.MOTORCYCLE, Tag.BICYCLE, Tag.RIDER]] = 255, 0, 0
        colours[Tag.PEDESTRIAN], colours[Tag.ROAD_LINE] = (0, 255, 0), (98, 183, 249)
        colours[Tag.POLE], colours[Tag.TRAFFIC_LIGHT] = (66, 40, 144), (252, 157, 155)
        faces = colours[capture.scene.tags]
        return view.showing(faces.sum(axis=1) > 0).paint(faces, 4)


class NormalsCamera(Camera):
    """The camera that shows surface normals."""

    def render(self, view: View, capture: Capture) -> Array:
        """R, G and B are right, up and forward in the view."""
        return view.paint(127.5 * (capture.scene.normals @ capture.pose[:3, [1, 2, 0]] + 1) + 0.5, 4)


class FlowCamera(Camera):
    """The optical flow camera."""

    def render(self, view: View, capture: Capture) -> Array:
        """Motion in a tick, on a screen that runs from -1 to 1, rightwards and upwards."""
        return (view.flow_px(capture.previous_pose) * (2 / view.width, -2 / view.height)).astype("<f4")


class EventCamera(Camera):
    """The event camera (DVS). It sends an event for each threshold that a pixel's brightness crosses."""

    def set_up(self) -> None:
        super().set_up()
        self.require("positive_threshold", 0.01, 255)
        self.require("negative_threshold", 0.01, 255)
        self.require("log_eps", 1e-9, 1)
        self._before: Array | None = None

    def render(self, view: View, capture: Capture) -> Array:
        values = self.values
        now = view.picture(3).reshape(-1, 3).astype(np.float32) @ np.array([0.114, 0.587, 0.299], np.float32)
        if values["use_log"]:
            now = np.log(values["log_eps"] + now / 255)
        before, self._before = self._before, now
        if before is None:
            self._reference, self._last_ns = now.copy(), np.full(len(now), -(1 << 62))
            return np.empty(0)
        pixels = np.flatnonzero(now != before)
        change = now[pixels] - self._reference[pixels]
        rising = change > 0
        threshold = np.where(rising, values["positive_threshold"], values["negative_threshold"])
        spread = np.where(rising, values["sigma_positive_threshold"], values["sigma_negative_threshold"])
        step = np.copysign(np.maximum(self.random.normal(threshold, np.abs(spread)), 0.01), change)
        counts = (change / step).astype(int)
        source = np.repeat(np.arange(len(pixels)), counts)
        nth = np.arange(len(source)) - (np.cumsum(counts) - counts)[source] + 1
        at = pixels[source]
        share = np.clip(
            (self._reference[at] + nth * step[source] - before[at]) / (now[at] - before[at]), 0, 1
        )
        self._reference[pixels] += counts * step
        times_ns = ((capture.scene.seconds - (1 - share) * capture.dt) * 1e9).astype(np.int64)
        kept = np.ones(len(at), bool)
        for n in range(1, counts.max(initial=0) + 1 if values["refractory_period_ns"] else 0):
            turn = np.flatnonzero(nth == n)
            kept[turn] = times_ns[turn] - self._last_ns[at[turn]] >= values["refractory_period_ns"]
            self._last_ns[at[turn[kept[turn]]]] = times_ns[turn[kept[turn]]]
        order = np.flatnonzero(kept)[np.argsort(times_ns[kept])]
        events = np.empty(len(order), carla_types.DVS_EVENT)
        events["y"], events["x"] = np.divmod(at[order], view.width)
        events["t"], events["polarity"] = times_ns[order], rising[source[order]]
        return events
