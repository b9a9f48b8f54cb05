"""Asks CARLA for the boxes of all that stands still in the town."""

from collections.abc import Generator
from typing import Any

from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.connection import CarlaConnection
from carla_air_ros.ground.occupancy.obstacles import Solid, solid_of
from carla_air_ros.ground.sensors.static_markers import MAX_BOX_M, VEHICLE_CLASSES, level_boxes

# On a slope, the box of a flat piece rises above its own surface.
_FLOOR_CLASSES = ("Roads", "RoadLines", "Sidewalks", "Ground", "Terrain", "Water", "Sky")
_IDS_PER_CALL = 500


def _identity(box: Any) -> tuple[float, ...]:
    return (box.actor_id, *convert.vector_of(box.location), *convert.size_of(box))


def scenery_solids(connection: CarlaConnection) -> Generator[None, None, list[Solid]]:
    """The boxes of all but the floor and the actors, made in short steps.

    AirSim overwrites the classes of some meshes or of all, so a box of an unexpected class counts too.
    """
    classes = {}
    for class_name in (*_FLOOR_CLASSES, *VEHICLE_CLASSES):
        for _, box in level_boxes(connection, (class_name,)):
            classes[_identity(box)] = class_name
            yield
        yield
    boxes = [box for _, box in level_boxes(connection, ("Any",))]
    ids, movable_ids = sorted({box.actor_id for box in boxes}), set()
    for start in range(0, len(ids), _IDS_PER_CALL):
        yield
        actors = connection.world.get_actors(ids[start : start + _IDS_PER_CALL])
        movable_ids |= {actor.id for actor in actors if not actor.type_id.startswith("traffic.")}
    solids = []
    for box in boxes:
        yield
        class_name, size_m = classes.get(_identity(box), ""), convert.size_of(box)
        is_scenery = box.actor_id not in movable_ids and class_name not in _FLOOR_CLASSES
        if is_scenery and max(map(abs, size_m)) < MAX_BOX_M:
            solids.append(solid_of(convert.pose_of(box), size_m, class_name in VEHICLE_CLASSES))
    return solids
