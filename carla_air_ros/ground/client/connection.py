"""The connection to CARLA, and the world settings that the bridge applies."""

import contextlib
import math
from typing import Any

import carla
import numpy as np

from carla_air_ros.errors import BridgeError
from carla_air_ros.geo import Geography, Reference, reference_of
from carla_air_ros.ground.client import maps, world_changes
from carla_air_ros.ground.client.leftovers import Leftovers, ReleaseDrones
from carla_air_ros.ground.client.ownership import Ownership
from carla_air_ros.ground.client.rpc_port import RpcPort
from carla_air_ros.ground.client.weather import set_weather, weather_preset
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.ros.endpoints import NodeInterface

CLIENT_REGISTRATIONS = 3
RETAKING_S = 0.5
MAX_SUBSTEPS = 16


class CarlaConnection:
    """A connected `carla.Client` with its world. Its calls raise `RuntimeError` if the server is silent."""

    def __init__(
        self,
        ros: NodeInterface,
        parameters: GroundParameters,
        port: RpcPort,
        journal: RecoveryJournal,
        ownership: Ownership,
        release_drones: ReleaseDrones,
    ) -> None:
        self._ros, self._parameters, self.port, self.ownership = ros, parameters, port, ownership
        # A tick request asks for the step as a double, and the server adds it as a float32. If that is less,
        # a second tick follows.
        self.own_step_s = min(
            parameters.fixed_delta_seconds, float(np.float32(parameters.fixed_delta_seconds))
        )
        self.client = carla.Client(parameters.host, parameters.port)
        self.client.set_timeout(parameters.timeout)
        server, client = self.client.get_server_version(), self.client.get_client_version()
        if server != client and not hasattr(carla.VehicleControl, "timestamp"):  # CARLA-Air's are git hashes
            ros.log.warn(
                f"the server's version is {server}, and the carla module's is {client}. If calls fail, "
                "install the module of the server's version."
            )
        self.world = self.client.get_world()
        for _ in range(0 if parameters.passive else CLIENT_REGISTRATIONS):
            port.register_client(self.client.get_server_version)
        Leftovers(ros, self.client, ownership, release_drones).clean_up(journal)
        journal.on_note = ownership.store
        journal.note()
        if parameters.passive:  # it owned the world only to clean up
            ownership.release()
        self.map = self.world.get_map()
        if parameters.town:
            self.world, self.map = maps.load(self.client, self.world, self.map, parameters, ros.log)
        self.episode: int = self.world.id
        self.world_changes = world_changes.WorldChanges(journal, self.world, ownership, parameters.ticks)
        self.geography = Geography(self._read_reference())
        self.blueprints = self.world.get_blueprint_library()
        self.world_settings = self.world.get_settings()
        self._has_set_weather = False  # since the last reset

    def _read_reference(self) -> Reference:
        try:
            return reference_of(self.map.to_opendrive())
        except ValueError as error:
            self._ros.log.warn(
                f"the map's geoReference cannot be used ({error}), so map's origin is at 0° N, 0° E. "
                "Correct the geoReference in the OpenDRIVE file."
            )
            return Reference()

    @property
    def is_same_episode(self) -> bool:
        return self.world.get_snapshot().id == self.episode

    def probe(self) -> None:
        """Raise an error if the server is silent, and at once if it is dead."""
        self.port.check()
        self.world_settings = self.world.get_settings()

    def require_same_episode(self, snapshot: Any) -> None:
        if snapshot.id != self.episode:
            p = self._parameters
            raise BridgeError(
                f"CARLA at {p.host}:{p.port} has begun a new episode, because it has restarted or loaded a "
                "map. Start the bridge again."
            )

    def await_tick_end(self) -> None:
        """Return when the server has finished the last tick. It answers this call only between ticks.

        A snapshot leaves in the middle of its tick. A step of the drones would mistake that tick's end for
        the end of its own.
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
        self.world_changes.apply_settings(settings)
        self.world_settings = settings

    def retake_ticks(self) -> None:
        """Make the server wait for our ticks again, when it has forgotten which client it waits for."""
        self.port.register_client(self.client.get_server_version)
        with contextlib.suppress(RuntimeError):  # the module goes on to tick, which a paused game ignores
            self.world.apply_settings(self.world_settings, RETAKING_S)

    def set_weather(self, weather: Any) -> None:
        self.world_changes.save_weather()
        set_weather(self.world, weather)
        self._has_set_weather = True

    def restore_weather(self) -> None:
        """Undo the bridge's changes: set the parameter's weather, or else the one that the bridge found."""
        if self._has_set_weather:
            name = self._parameters.weather
            self.set_weather(weather_preset(name) if name else self.world_changes.saved_weather)
            self._has_set_weather = False
