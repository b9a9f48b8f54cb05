"""CARLA's calls about the episode, the map and the weather. Each method has its call's name."""

from typing import Any

import numpy as np

from ..engine import Engine
from ..options import Refusal
from ..pose import finite, make_pose
from ..scene.state import airsim_label
from . import carla_types, navigation
from .streams import SNAPSHOTS

_ANY_TAG = 255


class WorldCalls:
    """The calls about the episode, the map and the weather."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._traffic_managers: dict[int, str] = {}

    def _label(self, tag: int) -> int:
        return airsim_label(tag) if self._engine.airsim_settings.rewrites_labels else tag

    def version(self) -> str:
        return self._engine.dialect.version

    def get_episode_info(self) -> list[Any]:
        return [self._engine.world.episode_id, [carla_types.token(SNAPSHOTS, self._engine.streams.port)]]

    def get_sensor_token(self, stream_id: int) -> list[bytes]:
        if stream_id == SNAPSHOTS:
            self._engine.streams.expect_snapshot_reader()
        return [carla_types.token(stream_id, self._engine.streams.port)]

    def is_sensor_enabled_for_ros(self, stream_id: int) -> bool:
        return False

    def get_episode_settings(self) -> list[Any]:
        return self._engine.world_settings

    def set_episode_settings(self, settings: list[Any]) -> int:
        self._engine.configure(settings)
        return self._engine.tick_id

    def tick_cue(self) -> int:
        return self._engine.cue()

    def get_map_info(self) -> list[Any]:
        level = self._engine.world.level
        return [
            f"Carla/Maps/{level.name}",
            [carla_types.transform(pose) for pose in level.roads.spawn_points],
        ]

    def get_map_data(self) -> str:
        return self._engine.world.level.opendrive

    def get_required_files(self, folder: str) -> list[str]:
        return list(navigation.files(self._engine.world.level)) if folder == "Nav" else []

    def request_file(self, name: str) -> bytes:
        files = navigation.files(self._engine.world.level)
        if name not in files:
            raise Refusal(f"the sandbox has no file '{name}'")
        return files[name]

    def get_available_maps(self) -> list[str]:
        return [f"/Game/Carla/Maps/{name}" for name in self._engine.maps.names()]

    def load_new_episode(self, name: str, reset_settings: bool, layers: int) -> None:
        is_fragile = self._engine.options.fragile_loads
        if is_fragile and carla_types.read_timing(self._engine.world_settings)[0]:
            raise Refusal("CARLA-Air would hang: it loads no map in synchronous mode")
        self._engine.load(name.rpartition("/")[2] or self._engine.world.level.name)
        if reset_settings:
            self._engine.configure(carla_types.DEFAULT_SETTINGS)
        if is_fragile:
            raise Refusal("time-out while waiting for the map")

    def copy_opendrive_to_file(self, text: str, parameters: list[Any]) -> None:
        self._engine.maps.uploaded = text

    def load_map_layer(self, layers: int) -> None:
        """Nothing happens, as in those of CARLA's towns that have no layers."""

    def unload_map_layer(self, layers: int) -> None:
        """Nothing happens, as in those of CARLA's towns that have no layers."""

    def start_recorder(self, name: str, *_: Any) -> str:
        """Answers as CARLA does when it cannot write the file."""
        print(
            f"sandbox: {name[:80]!a} is not written: the sandbox does not have CARLA's recorder", flush=True
        )
        return ""

    def stop_recorder(self) -> None:
        pass

    def replay_file(self, name: str, *_: Any) -> str:
        """Answers as CARLA does when it cannot read the file: with a text, and no error."""
        answer = f"{name[:80]!a} is not replayed: the sandbox does not have CARLA's recorder"
        print(f"sandbox: {answer}", flush=True)
        return answer

    def query_lights_state(self, client: str) -> list[Any]:
        return []  # street lamps that a client could switch

    def get_weather_parameters(self) -> list[float]:
        return [float(number) for number in self._engine.world.weather]

    def set_weather_parameters(self, weather: list[float]) -> None:
        self._engine.world.weather = tuple(finite(weather).reshape(14).tolist())

    def get_imui_gravity(self) -> float:
        return self._engine.world.imu_gravity

    def set_imui_gravity(self, gravity: float) -> None:
        self._engine.world.imu_gravity = float(finite(gravity))

    def get_environment_objects(self, tag: int) -> list[Any]:
        return [
            [
                carla_types.transform(piece.pose),
                carla_types.world_box(piece.pose, piece.half),
                number,
                piece.name,
                piece.tag,
            ]
            for number, piece in enumerate(self._engine.world.level.scenery.pieces, 1)
            if tag in (_ANY_TAG, piece.tag)
        ]

    def get_all_level_BBs(self, tag: int) -> list[Any]:
        scenery = self._engine.world.level.scenery
        return [
            carla_types.world_box(piece.pose, piece.half, number)
            for number, piece in zip(scenery.unreal_ids.tolist(), scenery.pieces, strict=True)
            if tag in (_ANY_TAG, self._label(piece.tag))
        ] + [
            carla_types.world_box(actor.pose @ make_pose(actor.box_centre), actor.box_half, actor.id)
            for actor in self._engine.world.actors.values()
            if actor.parts is not None and tag in (_ANY_TAG, actor.tag)
        ]

    def project_point(self, start: list[float], direction: list[float], range_m: float) -> list[Any]:
        scene, ray = self._engine.scene, finite(direction, 3) / (np.linalg.norm(direction) or 1)
        (distance,), (face,) = scene.cast(finite(start, 3), ray[None], float(range_m))
        if face < 0:
            return [False, [[0.0, 0.0, 0.0], 0]]
        return [True, [(start + distance * ray).tolist(), int(scene.tags[face])]]

    def cast_ray(self, start: list[float], end: list[float]) -> list[Any]:
        """The first surface only."""
        way = finite(end, 3) - start
        hit, point = self.project_point(start, way.tolist(), float(np.linalg.norm(way)))
        return [point] if hit else []

    def draw_debug_shape(self, shape: list[Any]) -> None:
        self._engine.world.debug_shapes.append(shape)

    def sandbox_debug_shapes(self) -> list[Any]:
        return list(self._engine.world.debug_shapes)

    def is_traffic_manager_running(self, port: int) -> bool:
        return port in self._traffic_managers

    def get_traffic_manager_running(self, port: int) -> list[Any]:
        return [self._traffic_managers[port], port] if port in self._traffic_managers else ["", 0]

    def add_traffic_manager_running(self, address: list[Any]) -> bool:
        host, port = address
        if port in self._traffic_managers:
            return False
        self._traffic_managers[port] = host
        return True

    def destroy_traffic_manager(self, port: int) -> bool:
        return self._traffic_managers.pop(port, None) is not None
