"""The connection to CARLA, and the world settings that the bridge borrows."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import carla
import numpy as np

from carla_air_ros import protocol_version
from carla_air_ros.errors import ConfigError
from carla_air_ros.geo import Geography, Reference, reference_of
from carla_air_ros.ground.client import world_changes
from carla_air_ros.ground.client.rpc_port import RpcPort
from carla_air_ros.ground.client.weather import set_weather
from carla_air_ros.names import suggestion
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.ros.endpoints import NodeInterface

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


class CarlaConnection:
    """Its calls raise `RuntimeError` when the server is silent."""

    def __init__(
        self,
        ros: NodeInterface,
        parameters: GroundParameters,
        port: RpcPort,
        journal: RecoveryJournal,
        release_drones: Callable[[], None],
    ) -> None:
        self._ros, self._parameters, self.port = ros, parameters, port
        # A cue asks for the step as a double, and a frame adds it as a float32. If that is less, a second
        # frame follows.
        self.own_step_s = min(
            parameters.fixed_delta_seconds, float(np.float32(parameters.fixed_delta_seconds))
        )
        if doubt := protocol_version.require_match(
            parameters.host, parameters.port, parameters.timeout, port.first
        ):
            ros.warn(doubt)
        self.client = carla.Client(parameters.host, parameters.port)
        self.client.set_timeout(parameters.timeout)
        server, client = self.client.get_server_version(), self.client.get_client_version()
        if server != client and not hasattr(carla.VehicleControl, "timestamp"):  # CARLA-Air's are git hashes
            ros.warn(f"the server's version is {server} and the carla module's {client}; going on")
        self.world = self.client.get_world()
        self._claim(journal)
        for _ in range(0 if parameters.passive else ENROLMENTS):
            port.enrol(self.client.get_server_version)
        self._clean_up(journal, release_drones)
        self.map = self.world.get_map()
        if parameters.town:
            self._load(parameters.town)
            self._claim(journal)
        self.episode: int = self.world.id
        self.world_changes = world_changes.WorldChanges(journal, self.world)
        self.geography = Geography(self._read_reference())
        self.blueprints = self.world.get_blueprint_library()
        self.world_settings = self.world.get_settings()

    def _read_reference(self) -> Reference:
        try:
            return reference_of(self.map.to_opendrive())
        except ValueError as error:
            self._ros.warn(f"the map's geoReference cannot be used ({error}); fixes are about 0° N, 0° E")
            return Reference()

    def _claim(self, journal: RecoveryJournal) -> None:
        if not self._parameters.passive and not journal.claim(self.world.id):
            address = journal.entries["address"]
            raise ConfigError(f"another bridge runs CARLA at {address}; end it, or use passive:=true")

    def _clean_up(self, journal: RecoveryJournal, release_drones: Callable[[], None]) -> None:
        """After runs that died."""
        world, address = self.world, journal.entries["address"]
        for entries in journal.abandoned(lambda e: e.get("episode") == world.id or e["address"] == address):
            if entries.get("episode") == world.id:
                if "settings" in entries:
                    release_drones()  # their pause freezes CARLA too
                count = world_changes.remove_leftovers(self.client, world, entries)
                world_changes.restore(world, entries)
                for _ in range(
                    0 if entries.get("settings", {}).get("synchronous_mode", True) else FRAMES_TO_SETTLE
                ):
                    world.wait_for_tick(self._parameters.timeout)
                self._ros.warn(f"an earlier run died: removed its {count} actors, and restored the settings")
            elif world_changes.restore_after_map_load(world, entries):
                self._ros.warn("an earlier run died before the map was changed: restored the settings")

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
            self._ros.warn("CARLA-Air's depth and segmentation cameras do not see the roads of an .xodr file")
        self._ros.info(f"loading {town}, which can take minutes")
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
        self.world_settings = self.world.get_settings()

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
        self.world_changes.settings(settings)
        self.world_settings = settings

    def retake_ticks(self) -> None:
        """When the settings say synchronous, but the server has forgotten for whom it waits."""
        self.port.enrol(self.client.get_server_version)
        with contextlib.suppress(RuntimeError):  # the module goes on to tick, which a paused game ignores
            self.world.apply_settings(self.world_settings, RETAKING_S)

    def set_weather(self, weather: Any) -> None:
        self.world_changes.weather()
        set_weather(self.world, weather)
