"""A camera that the bridge needs for itself. It has no entity, no topic and no frame."""

from typing import Any

from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.sample_sync import SAMPLE_WAIT_S
from carla_air_ros.ground.sensors.base import MAX_WAITING_SAMPLES
from carla_air_ros.ground.sensors.twin import destroy_twin, spawn_twin
from carla_air_ros.rig.kinds import LENS_PREFIXES
from carla_air_ros.rig.objects import ObjectSpec
from carla_air_ros.timing.history import History


class HiddenCamera:
    """A twin of a camera, of another type. It sits at that camera, and keeps its last samples by tick."""

    def __init__(self, context: GroundContext, type_id: str, camera: Entity, place: str) -> None:
        self._context, connection = context, context.connection
        attributes = {key: text for key, text in camera.attributes.items() if key.startswith(LENS_PREFIXES)}
        # CARLA counts `sensor_tick` from a sensor's spawning, so a later twin must sample at every tick.
        if context.parameters.ticks and camera.first_tick_id == connection.world.get_snapshot().frame:
            attributes["sensor_tick"] = camera.attributes["sensor_tick"]
        self._actor = spawn_twin(context, camera, ObjectSpec(type_id, "labels", place, attributes=attributes))
        self._samples: History[Any] | None = None
        self._overdue_after: int | None = None

    def listen(self) -> None:
        samples = self._samples = History(MAX_WAITING_SAMPLES + 2)
        self._overdue_after = None
        self._actor.listen(lambda data: samples.add(data.frame, data))
        self._context.samples.note_new_stream()

    def stop(self) -> None:
        if self._samples is not None:
            self._samples = None
            self._actor.stop()

    def sample(self, tick_id: int) -> Any:
        """Wait for a tick's sample, or return None. A silent camera is waited for only once."""
        if (samples := self._samples) is None:
            return None
        data = samples.wait_for(
            tick_id, 0 if samples.latest_tick_id == self._overdue_after else SAMPLE_WAIT_S
        )
        if samples.latest_tick_id < tick_id:
            self._overdue_after = samples.latest_tick_id
        return data

    def destroy(self) -> None:
        self.stop()
        destroy_twin(self._context, self._actor)
