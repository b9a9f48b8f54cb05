"""The boxes of everything that a camera's labels can show."""

import numpy as np

from carla_air_ros import frames
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick, offset_poses
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.sensors.static_markers import numbered_parked_boxes
from carla_air_ros.labels.categories import category_named, category_of_actor
from carla_air_ros.labels.drones import drone_objects
from carla_air_ros.labels.schema import OBJECT_3D
from carla_air_ros.rig import kinds


class LabelledObjects:
    """The source of each tick's `OBJECT_3D` rows, without velocities. It runs on the thread that ticks."""

    def __init__(self, context: GroundContext) -> None:
        self._entities, self._version = context.entities, -1
        rows = [
            (
                number,
                category_named(name),
                *convert.pose_of(box),
                convert.size_of(box),
                frames.ZERO,
                True,
                False,
            )
            for name, number, box in numbered_parked_boxes(context.connection)
        ]
        self._parked = np.array(rows, OBJECT_3D)
        self._parked["size"] = np.abs(self._parked["size"])  # a mirrored mesh has a negative size

    def _list_actors(self) -> None:
        movers = self._entities.movers
        self._shown = [index for index, body in enumerate(movers) if body.type_id != kinds.DRONE]
        rows = [
            (b.id, category_of_actor(b.type_id, b.attributes), *b.box[0], b.box[1], frames.ZERO, False, False)
            for b in map(movers.__getitem__, self._shown)
        ]
        self._actors = np.array(rows, OBJECT_3D)  # with their centres in their bodies

    def at(self, tick: Tick) -> np.ndarray:
        entities = self._entities
        if self._version != entities.version:
            self._version = entities.version
            self._list_actors()
        actors = self._actors.copy()
        poses = offset_poses(tick.motions(entities.mover_ids)[self._shown], actors["centre"])
        actors["centre"], actors["orientation"] = poses[:, :3], poses[:, 3:]
        tables = [actors, self._parked]
        if entities.drone is not None:
            drones = tick.drone_poses
            tables.append(
                drone_objects(drones, drones.values(), [frames.ZERO] * len(drones), entities.drone.box)
            )
        return np.concatenate(tables)
