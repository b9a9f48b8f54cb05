"""The connection to CARLA, and the world settings that the bridge borrows."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import carla
import numpy as np

from carla_air_ros import dialect
from carla_air_ros.errors import ConfigError
from carla_air_ros.geo import Geography, Reference, reference_of
from carla_air_ros.ground import borrowed
from carla_air_ros.ground.port import Port
from carla_air_ros.ground.weather import set_weather
from carla_air_ros.ledger import Ledger
from carla_air_ros.messages.hub import Hub
from carla_air_ros.names import suggestion
from carla_air_ros.parameters import GroundParameters

ENROLMENTS = 3
RETAKING_S = 0.5
# A dead run's last step may still pause the game once, at the first frame.
FRAMES_TO_SETTLE = 3
MAX_SUBSTEPS = 16
LOAD_TIMEOUT_S = 600.0
_POLL_S = 0.05
MAX_MAP_BYTES = 200_000_000


def weather_preset(name: str) -> Any:
    presets = {key: getattr(carla.WeatherParameters, key) for key in dir(carla.WeatherParameters)}
    presets = {key: value for key, value in presets.items() if isinstance(value, carla.WeatherParameters)}
    if name not in presets:
        hint = suggestion(name, presets) or f"; the presets are {', '.join(presets)}"
        raise ConfigError(f"parameter weather: there is no preset '{name}'{hint}")
    return presets[name]


def read_opendrive(file: str) -> str:
    try:
        path = Path(file).expanduser()
        if path.stat().st_size > MAX_MAP_BYTES:
            raise ConfigError(f"parameter town: {file} is over the limit of {MAX_MAP_BYTES // 10**6} MB")
        text = path.read_text(encoding="utf-8-sig")
        if not carla.Map(path.stem, text).get_topology():
            raise ValueError("it holds no road to drive on")
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigError(f"parameter town: cannot read {file} as OpenDRIVE in UTF-8: {error}") from None
    return text


class Simulator:
    """Its calls raise `RuntimeError` when the server is silent."""

    def __init__(
        self,
        hub: Hub,
        parameters: GroundParameters,
        port: Port,
        ledger: Ledger,
        release_drones: Callable[[], None],
    ) -> None:
        self._hub, self._parameters, self.port = hub, parameters, port
        # A cue asks for the step as a double, and a frame adds it as a float32. If that is less, a second
        # frame follows.
        self.own_step_s = min(
            parameters.fixed_delta_seconds, float(np.float32(parameters.fixed_delta_seconds))
        )
        if doubt := dialect.require_match(parameters.host, parameters.port, parameters.timeout, port.first):
            hub.warn(doubt)
        self.client = carla.Client(parameters.host, parameters.port)
        self.client.set_timeout(parameters.timeout)
        server, client = self.client.get_server_version(), self.client.get_client_version()
        if server != client and not hasattr(carla.VehicleControl, "timestamp"):  # CARLA-Air's are git hashes
            hub.warn(f"the server's version is {server} and the carla module's {client}; going on")
        self.world = self.client.get_world()
        self._claim(ledger)
        for _ in range(0 if parameters.passive else ENROLMENTS):
            port.enrol(self.client.get_server_version)
        self._clean_up(ledger, release_drones)
        self.map = self.world.get_map()
        if parameters.town:
            self._load(parameters.town)
            self._claim(ledger)
        self.episode: int = self.world.id
        self.borrowed = borrowed.Borrowed(ledger, self.world)
        self.geography = Geography(self._read_reference())
        self.blueprints = self.world.get_blueprint_library()
        self.settings = self.world.get_settings()

    def _read_reference(self) -> Reference:
        try:
            return reference_of(self.map.to_opendrive())
        except ValueError as error:
            self._hub.warn(f"the map's geoReference cannot be used ({error}); fixes are about 0° N, 0° E")
            return Reference()

    def _claim(self, ledger: Ledger) -> None:
        if not self._parameters.passive and not ledger.claim(self.world.id):
            address = ledger.entries["address"]
            raise ConfigError(f"another bridge runs CARLA at {address}; end it, or use passive:=true")

    def _clean_up(self, ledger: Ledger, release_drones: Callable[[], None]) -> None:
        """After runs that died."""
        world, address = self.world, ledger.entries["address"]
        for entries in ledger.abandoned(lambda e: e.get("episode") == world.id or e["address"] == address):
            if entries.get("episode") == world.id:
                if "settings" in entries:
                    release_drones()  # their pause freezes CARLA too
                count = borrowed.remove_leftovers(self.client, world, entries)
                borrowed.restore(world, entries)
                for _ in range(
                    0 if entries.get("settings", {}).get("synchronous_mode", True) else FRAMES_TO_SETTLE
                ):
                    world.wait_for_tick(self._parameters.timeout)
                self._hub.warn(f"an earlier run died: removed its {count} actors, and restored the settings")
            elif borrowed.restore_after_map_load(world, entries):
                self._hub.warn("an earlier run died before the map was changed: restored the settings")

    def _has_map(self, town: str, opendrive: str) -> bool:
        return opendrive == self.map.to_opendrive() or self.map.name.split("/")[-1] == town.split("/")[-1]

    def _load(self, town: str) -> None:
        is_file = town.lower().endswith(".xodr")
        opendrive = read_opendrive(town) if is_file else ""
        if self._has_map(town, opendrive):
            return
        if not is_file:
            towns = sorted({name.split("/")[-1] for name in self.client.get_available_maps()})
            if town.split("/")[-1] not in towns:
                raise ConfigError(f"parameter town: the server has no '{town}', only {', '.join(towns)}")
        else:
            self._hub.warn("CARLA-Air's depth and segmentation cameras do not see the roads of an .xodr file")
        self._hub.info(f"loading {town}, which can take minutes")
        if self.world.get_settings().synchronous_mode:  # in which CARLA-Air's authors say that a load hangs
            self.world.apply_settings(carla.WorldSettings())  # as the load would leave them
        self.client.set_timeout(LOAD_TIMEOUT_S)
        episode, failure = self.world.id, None
        try:
            self.client.generate_opendrive_world(opendrive) if is_file else self.client.load_world(town)
        except RuntimeError as error:  # they also say that a load can succeed, and yet time out
            failure = error
        self.client.set_timeout(self._parameters.timeout)
        deadline = time.monotonic() + self._parameters.timeout
        while self.client.get_world().id == episode and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        self.world = self.client.get_world()
        self.map = self.world.get_map()
        if failure and not self._has_map(town, opendrive):
            raise failure

    @property
    def is_same_episode(self) -> bool:
        return self.world.get_snapshot().id == self.episode

    def probe(self) -> None:
        """Raises if the server is silent, and at once if it is dead."""
        self.port.check()
        self.settings = self.world.get_settings()

    def await_frame_end(self) -> None:
        """A snapshot leaves in mid-frame, and a step of the drones would take that frame's end for its own.

        The server answers a call of its game thread only between frames.
        """
        self.world.get_settings()

    def apply_settings(self) -> None:
        parameters, settings = self._parameters, self.world.get_settings()
        settings.synchronous_mode = parameters.synchronous_mode
        settings.fixed_delta_seconds = self.own_step_s or None
        if parameters.max_substep_delta_time:
            settings.max_substep_delta_time = parameters.max_substep_delta_time
        # Physics would otherwise cover only a part of each tick.
        step_s = parameters.fixed_delta_seconds
        settings.max_substep_delta_time = max(settings.max_substep_delta_time, step_s / MAX_SUBSTEPS)
        substeps = math.ceil(step_s / settings.max_substep_delta_time - 1e-6)
        settings.max_substeps = max(settings.max_substeps, substeps)
        self.borrowed.settings(settings)
        self.settings = settings

    def retake_ticks(self) -> None:
        """When the settings say synchronous, but the server has forgotten for whom it waits."""
        self.port.enrol(self.client.get_server_version)
        with contextlib.suppress(RuntimeError):  # the module goes on to tick, which a paused game ignores
            self.world.apply_settings(self.settings, RETAKING_S)

    def set_weather(self, weather: Any) -> None:
        self.borrowed.weather()
        set_weather(self.world, weather)
