"""The `ExternalCameras` of AirSim's settings, which are fixed in the world."""

from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.sensors.cameras import Cameras
from carla_air_ros.aerial.sensors.carrier import EXTERNAL, WorldCarrier


class ExternalCameras(Cameras):
    """The cameras that no drone carries. Without any in the settings, it does nothing."""

    def __init__(self, context: AerialContext, prefix: str) -> None:
        group = context.ros.group(f"{prefix}/{EXTERNAL}")
        super().__init__(context, WorldCarrier(context.airsim_settings.external_cameras, group))

    def close(self) -> None:
        super().close()
        self.carrier.group.close()
