"""The base of the sensors whose noise only the server can make: the lidar and the radar."""

import random

from carla_air_ros.ground.entities import Origin
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.ground.sensors.twin import destroy_twin, spawn_twin
from carla_air_ros.parameters import MAX_SEED
from carla_air_ros.rig.objects import ObjectSpec


class ReseededSensor(Sensor):
    """A sensor that takes its samples from a new twin after each reset, if it was given a `noise_seed`.

    CARLA seeds a sensor only when it spawns it. The sensor's own actor keeps its id and carries the twin, and
    costs the server nothing while nobody listens to it.
    """

    _needs_twin = False

    def restart(self) -> None:
        entity = self.entity
        self._needs_twin = entity.origin is not Origin.FOREIGN and (
            "noise_seed" in entity.asked.keys() & entity.attributes.keys()
        )

    def poll(self) -> None:
        if self._needs_twin and self.has_subscribers:
            self._needs_twin = False
            self.close()
            entity = self.entity
            seed = random.Random(f"{self.context.seed} {entity.attributes['noise_seed']}").randrange(MAX_SEED)
            attributes = {key: text for key, text in entity.asked.items() if key != "role_name"}
            attributes["noise_seed"] = str(seed)
            spec = ObjectSpec(entity.type_id, "twin", entity.path, attributes=attributes)
            self._source = spawn_twin(self.context, entity, spec)
            self.on_new_twin()
        super().poll()

    def on_new_twin(self) -> None:
        """Forget what was known of the sensor's state in the server."""

    def close(self) -> None:
        super().close()
        if self._source is not self.entity.actor:
            destroy_twin(self.context, self._source)
            self._source = self.entity.actor
