"""The `ExternalCameras` of AirSim's settings, which are fixed in the world."""

from carla_air_ros.aerial.sensors.cameras import Cameras
from carla_air_ros.aerial.sensors.carrier import EXTERNAL, WorldCarrier
from carla_air_ros.aerial.stage import Stage


class ExternalCameras(Cameras):
    """The cameras that no drone carries. Without any in the settings, it does nothing."""

    def __init__(self, stage: Stage, prefix: str) -> None:
        group = stage.hub.group(f"{prefix}/{EXTERNAL}")
        super().__init__(stage, WorldCarrier(stage.settings.external_cameras, group))

    def close(self) -> None:
        super().close()
        self.carrier.group.close()
