"""What must follow when a service has teleported bodies."""

from carla_air_ros.ground.context import GroundContext
from carla_air_ros.link.protocol import PlaceBodies


def announce_teleports(context: GroundContext, default_drone_too: bool) -> None:
    """Tell the drone's CARLA sensors and the aerial node of a teleport.

    A sensor must not join data from two places. A drone's command may name a car's frame before
    the next tick.
    """
    if default_drone_too and (drone := context.entities.drone):
        drone.note_teleport(context.tick)
    egos = (entity for entity in context.entities.roots.values() if entity.is_ego)
    context.link.send(PlaceBodies({ego.name: ego.placed.pose for ego in egos if ego.placed}))
