"""Takes a recording through weather presets, and says at each tick which one was in force."""

import collections
import math
from collections.abc import Callable
from typing import Any

import carla
import numpy as np

from carla_air_ros.client import Simulation, stamp_ns, weather_presets
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.names import suggestion
from carla_air_ros.tools.record.columns import pixels_of
from carla_air_ros.tools.record.presets.contact_sheet import ContactSheet
from carla_air_ros.tools.record.recorder import Recorder, RecordingHook
from carla_air_ros.tools.record.rows import Row

# CARLA's classic presets, by day.
ALL = (
    *("ClearNoon", "CloudyNoon", "WetNoon", "WetCloudyNoon", "MidRainyNoon", "HardRainNoon", "SoftRainNoon"),
    *("ClearSunset", "CloudySunset", "WetSunset", "WetCloudySunset", "MidRainSunset", "HardRainSunset"),
    "SoftRainSunset",
)
EXPOSURE_TICKS = 4
_LUMA = np.array([0.299, 0.587, 0.114])


def presets_named(text: str) -> tuple[str, ...]:
    if text.strip().lower() == "all":
        return ALL
    known = [name for name in weather_presets() if name != "Default"]
    names = tuple(name.strip() for name in text.split(","))
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or f"; the presets are {', '.join(known)}"
            raise ConfigError(f"--weather: there is no preset '{name}'{hint}")
        if names.count(name) > 1:
            raise ConfigError(f"--weather: '{name}' is named twice")
    return names


def restore_weather_at_exit(simulation: Simulation) -> None:
    found = simulation.weather
    simulation.on_exit(lambda: simulation.set_weather(None, **found))


def set_preset(simulation: Simulation, name: str) -> None:
    """Set a weather preset, and raise unless the server then reports it."""
    preset = getattr(carla.WeatherParameters, name)
    simulation.set_weather(name)
    for field, value in simulation.weather.items():
        if not math.isclose(value, getattr(preset, field), abs_tol=1e-3):
            raise BridgeError(f"the weather {name} was set, but the server's {field} is {value:g}")


class WeatherHook(RecordingHook):
    """Sets one weather preset after another, each for an equal share of the ticks or of the route.

    When the connection ends, the weather is as it was found.
    """

    def __init__(
        self,
        simulation: Simulation,
        names: tuple[str, ...],
        ticks: int | None,
        share_driven: Callable[[], float] | None,
    ) -> None:
        self._simulation, self._names, self._ticks, self._share_driven = (
            simulation,
            names,
            ticks,
            share_driven,
        )
        restore_weather_at_exit(simulation)
        self._entity = simulation.entity_names()[0]
        self._name = ""
        self._spans: list[list[Any]] = []  # a preset, and the stamps after and up to which it surely held
        self._counts: collections.Counter[str] = collections.Counter()
        self._brightness: dict[str, dict[str, float]] = {}
        self.sheet = ContactSheet()

    def _now_ns(self) -> int:
        """The bridge's own time. In a world that does not wait, the last clock received may be older."""
        return stamp_ns(self._simulation.request("get_entity_state", {"entity": self._entity}).state)

    def _set(self, name: str, recorder: Recorder) -> None:
        # Where others tick, one tick may be under way that the bridge has not yet received.
        doubt_ns = 0 if recorder.is_stepping else round(1.5 * recorder.aligner.step_ns)
        if self._spans:
            self._spans[-1][2] = self._now_ns()
        set_preset(self._simulation, name)
        self._name = name
        self._spans.append([name, self._now_ns() + doubt_ns, math.inf])

    def _settle(self, name: str, recorder: Recorder) -> None:
        self._set(name, recorder)
        while recorder.skip().stamp_ns <= self._spans[-1][1]:
            pass
        recorder.catch_up(EXPOSURE_TICKS - 1)

    def prepare(self, recorder: Recorder) -> dict[str, Any]:
        """Measure each camera's brightness in each preset.

        Brightness is compared before the vehicles set off, since on the move it depends on the view.
        """
        objects = self._simulation.describe()["objects"]
        kinds = {f"carla/{path}/image": entry["type"] for path, entry in objects.items()}
        cameras = [s for s in recorder.streams if kinds.get(s.topic) == "sensor.camera.rgb"]
        for name in self._names:
            self._settle(name, recorder)
            taken = {camera.name: recorder.aligner.latest_raw(camera.topic) for camera in cameras}
            self._brightness[name] = {
                camera: round(float(pixels_of(raw).mean(axis=(0, 1)) @ _LUMA), 2)
                for camera, (taken_ns, raw) in taken.items()
                if raw and taken_ns > self._spans[-1][1]
            }
        self._settle(self._names[0], recorder)
        return {"brightness": self._brightness}

    def on_row(self, row: Row, recorder: Recorder) -> None:
        if not row.is_kept:
            return
        name = next(
            (name for name, after_ns, last_ns in self._spans if after_ns < row.stamp_ns <= last_ns), ""
        )
        row.notes["weather"] = {"preset": name}
        self._counts[name] += 1
        if name and self._counts[name] <= max((self._ticks or 0) // len(self._names) // 2, 1):
            self.sheet.offer(name, row)
        count, following = len(self._names), self._names.index(self._name) + 1
        by_ticks = (recorder.statistics.ticks + 1) * count // self._ticks if self._ticks else 0
        by_route = self._share_driven() * count if self._share_driven else 0
        if following < count and following <= max(by_ticks, by_route):
            self._set(self._names[following], recorder)

    def summary(self) -> list[str]:
        held = sum(self._counts[name] > 0 for name in self._names)
        lines = [f"{held} of {len(self._names)} presets in force. Brightness at the start, of 255:"]
        cameras = list(dict.fromkeys(camera for values in self._brightness.values() for camera in values))
        titles = [camera.removeprefix("sensors/") for camera in cameras]
        lines.append(f"  {'':<16}ticks" + "".join(f"{title:>22}" for title in titles))
        before: dict[str, float] = {}
        for name, now in self._brightness.items():
            cells = [
                f"{now.get(c, math.nan):.1f}"
                + (f" {now[c] / before[c] - 1:+7.1%}" if c in now and before.get(c) else " " * 8)
                for c in cameras
            ]
            lines.append(f"  {name:<16}{self._counts[name]:>5}" + "".join(f"{cell:>22}" for cell in cells))
            before = now
        return lines
