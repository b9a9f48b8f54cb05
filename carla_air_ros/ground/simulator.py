"""The connection to CARLA, and the world settings that the bridge borrows."""

import math
import socket
import time
from pathlib import Path
from typing import Any

import carla

from carla_air_ros.errors import ConfigError
from carla_air_ros.geo import Fix, Geography
from carla_air_ros.messages.hub import Hub
from carla_air_ros.names import suggestion
from carla_air_ros.parameters import GroundParameters

RETRY_S = 0.25
LOAD_TIMEOUT_S = 600.0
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


def wait_for_server(hub: Hub, parameters: GroundParameters) -> bool:
    """Whether the port opened before the node was closed. A `carla.Client` made too early never connects."""
    while not hub.inbox.closed:
        try:
            socket.create_connection((parameters.host, parameters.port), 1.0).close()
            return True
        except (OSError, UnicodeError) as error:
            text = f"waiting for CARLA at {parameters.host}:{parameters.port} ({error})"
            hub.warn(text, key="waiting", period_s=10.0)
            hub.inbox.run_until(time.monotonic() + RETRY_S)
    return False


class Simulator:
    """Its calls raise `RuntimeError` when the server is silent."""

    def __init__(self, hub: Hub, parameters: GroundParameters) -> None:
        self._hub, self._parameters = hub, parameters
        self._found_settings: Any = None
        self._found_weather: Any = None
        self.client = carla.Client(parameters.host, parameters.port)
        self.client.set_timeout(parameters.timeout)
        server, client = self.client.get_server_version(), self.client.get_client_version()
        if server != client:
            hub.warn(f"the server's version is {server} and the carla module's {client}; going on")
        self.world = self.client.get_world()
        self.map = self.world.get_map()
        if parameters.town:
            self._load(parameters.town)
        self.episode: int = self.world.id
        origin = self.map.transform_to_geolocation(carla.Location())
        self.geography = Geography(Fix(origin.latitude, origin.longitude, origin.altitude))
        self.blueprints = self.world.get_blueprint_library()
        self.settings = self.world.get_settings()

    def _load(self, town: str) -> None:
        is_file = town.lower().endswith(".xodr")
        opendrive = read_opendrive(town) if is_file else ""
        if opendrive == self.map.to_opendrive() or self.map.name.split("/")[-1] == town.split("/")[-1]:
            return
        if not is_file:
            towns = sorted({name.split("/")[-1] for name in self.client.get_available_maps()})
            if town.split("/")[-1] not in towns:
                raise ConfigError(f"parameter town: the server has no '{town}', only {', '.join(towns)}")
        self._hub.info(f"loading {town}, which can take minutes")
        self.client.set_timeout(LOAD_TIMEOUT_S)
        self.world = (
            self.client.generate_opendrive_world(opendrive) if is_file else self.client.load_world(town)
        )
        self.client.set_timeout(self._parameters.timeout)
        self.map = self.world.get_map()

    def apply_settings(self) -> None:
        parameters, settings = self._parameters, self.world.get_settings()
        self._found_settings = self._found_settings or self.world.get_settings()
        settings.synchronous_mode = parameters.synchronous_mode
        settings.fixed_delta_seconds = parameters.fixed_delta_seconds or None
        if parameters.max_substep_delta_time:
            settings.max_substep_delta_time = parameters.max_substep_delta_time
        # Physics would otherwise cover only a part of each tick.
        substeps = math.ceil(parameters.fixed_delta_seconds / settings.max_substep_delta_time - 1e-6)
        settings.max_substeps = max(settings.max_substeps, substeps)
        self.world.apply_settings(settings)
        self.settings = settings

    def set_weather(self, weather: Any) -> None:
        self._found_weather = self._found_weather or self.world.get_weather()
        self.world.set_weather(weather)

    def restore(self) -> None:
        if self._found_weather is not None:
            self.world.set_weather(self._found_weather)
        if self._found_settings is not None:
            self.world.apply_settings(self._found_settings)
        self.world.get_settings()  # a round trip, so that the calls without a reply have left
