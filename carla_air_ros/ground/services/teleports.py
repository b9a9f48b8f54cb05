"""What must follow when a service has teleported bodies."""

from collections.abc import Iterable

from carla_air_ros.ground.context import GroundContext
from carla_air_ros.link.protocol import PlaceBodies


def announce_teleports(context: GroundContext, drone_names: Iterable[str] = ()) -> None:
    """Tell these drones' CARLA sensors and the aerial node of a teleport.

    A sensor must not join data from two places. A drone's command may name a car's frame before
    the next tick.
    """
    for drone in filter(None, map(context.entities.roots.get, drone_names)):
        drone.note_teleport(context.tick)
    egos = (entity for entity in context.entities.roots.values() if entity.is_ego)
    context.link.send(PlaceBodies({ego.name: ego.placed.pose for ego in egos if ego.placed}))
