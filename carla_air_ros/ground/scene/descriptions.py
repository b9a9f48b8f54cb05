"""`robot_description` of each ego car, and the shape of the drone for the aerial node's URDFs."""

import contextlib

from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.vehicles.status import VehicleStatus
from carla_air_ros.link.protocol import DroneShape
from carla_air_ros.messages import urdf
from carla_air_ros.rig import kinds
from carla_air_ros.rig.reserved_names import DESCRIPTION_TOPIC

_UNPAINTED_RGB = (0.2, 0.4, 0.8)


def paint_of(vehicle: Entity) -> urdf.Rgb:
    """The colour of a vehicle's attribute, which not every blueprint has."""
    with contextlib.suppress(ValueError):
        red, green, blue = (int(byte) % 256 / 255 for byte in vehicle.attributes.get("color", "").split(","))
        return red, green, blue
    return _UNPAINTED_RGB


class RobotDescriptions:
    """Keeps each ego car's URDF equal to its box, its wheels and its TF frames."""

    def __init__(self, context: GroundContext) -> None:
        self._entities = context.entities
        self._mounts: list[urdf.Mount] | None = None
        self._without_wheels: list[VehicleStatus] = []
        self.cars: dict[Entity, urdf.DescriptionPublisher] = {}
        self.drone_shape: DroneShape | None = None

    def update(self, mounts: list[urdf.Mount]) -> None:
        """`mounts` is a new list whenever an entity has come or gone."""
        if mounts is self._mounts and not any(status.wheels for status in self._without_wheels):
            return
        self._mounts, known, self.cars = mounts, self.cars, {}
        statuses = {
            entity: plugin
            for entity in self._entities.movers
            for plugin in entity.plugins
            if isinstance(plugin, VehicleStatus)
        }
        self._without_wheels = [status for status in statuses.values() if not status.wheels]
        for car, status in statuses.items():
            if publisher := known.get(car) or self._create_publisher(car):
                self.cars[car] = publisher
                publisher.publish(urdf.car_visuals(car.box, paint_of(car), status.wheels), mounts)
        self.drone_shape = None
        if drone := self._entities.drone:
            drones = (e for e in self._entities.roots.values() if e.type_id == kinds.DRONE)
            riding = (mount for each in drones for mount in urdf.mounts_under(each.path, mounts))
            self.drone_shape = DroneShape(*drone.box, tuple(riding))

    def _create_publisher(self, car: Entity) -> urdf.DescriptionPublisher | None:
        if car.group is None or not self._entities.names.claim_topic(
            f"{car.path}/{DESCRIPTION_TOPIC}", car.path
        ):
            return None
        return urdf.DescriptionPublisher(car.group, car.link_frame)
