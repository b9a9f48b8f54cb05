"""Finds the sensors that a tool needs, and spawns those that the rig lacks."""

import math
from typing import Any

from carla_air_ros import frames
from carla_air_ros.client.simulation import LEAVING_S, Simulation
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Pose
from carla_air_ros.rig import kinds


def mount(x: float = 0.0, y: float = 0.0, z: float = 0.0, pitch_down_deg: float = 0.0) -> Pose:
    return Pose((x, y, z), frames.quaternion_from_rpy(0.0, math.radians(pitch_down_deg), 0.0))


class Equipment:
    """What it spawns is destroyed when the tool leaves. A vehicle of None is the world itself."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._graph = simulation, simulation.graph
        self._actor_list: Any = None

    def actors(self) -> list[Any]:
        """Each has an `id`, `parent_id`, `type` and `rolename`. A paused world is stepped for the first."""
        simulation, graph = self._simulation, self._graph
        if self._actor_list is None:
            topic = self.require(None, "sensor.pseudo.actor_list", "actor_list")
            self._actor_list = graph.follow(topic, "carla_msgs/msg/CarlaActorList")
            if not graph.spin_until(lambda: self._actor_list, 0.5) and simulation.can_step:
                simulation.pause()
                simulation.step_until(lambda: self._actor_list, topic)
        return graph.wait(lambda: self._actor_list, "the list of actors")[0].actors

    def actor_id(self, vehicle: str) -> int:
        """Of the drones, the default one alone has an actor."""
        is_drone = [vehicle] == self._simulation.drones()[:1]
        for actor in self.actors():
            if not actor.parent_id and (actor.type == kinds.DRONE if is_drone else actor.rolename == vehicle):
                return actor.id
        raise BridgeError(f"nothing can be mounted on '{vehicle}': CARLA has no actor of that role")

    def require(
        self, vehicle: str | None, type_id: str, name: str, pose: Pose | None = None, **attributes: object
    ) -> str:
        """Gives the sensor's topic, or the prefix of its topics. One of that name is used as it is."""
        topic = f"carla/{vehicle}/{name}" if vehicle else f"carla/{name}"
        if self._graph.topics(f"{topic}(/.*)?"):
            return topic
        request = {
            **{"type": type_id, "id": name, "transform": pose or Pose()},
            "attributes": [(key, str(value)) for key, value in attributes.items()],
            "attach_to": self.actor_id(vehicle) if vehicle else 0,
        }
        spawned = self._graph.call("carla/spawn_object", "carla_msgs/srv/SpawnObject", request)
        if spawned.id >= 0:
            destroy = ("carla/destroy_object", "carla_msgs/srv/DestroyObject", (spawned.id,), LEAVING_S)
            self._simulation.on_leaving(lambda: self._graph.call(*destroy))
        elif "duplicate id" not in spawned.error_string:  # else we had not discovered it yet
            raise BridgeError(f"could not spawn {topic}: {spawned.error_string}")
        self._graph.wait(lambda: self._graph.topics(f"{topic}(/.*)?"), f"the topic {topic}")
        return topic
