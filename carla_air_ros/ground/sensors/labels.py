"""The pseudo sensor that publishes the labels of a camera's images."""

import contextlib

import numpy as np

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.sample_sync import TICKS_KEPT
from carla_air_ros.ground.sensors.camera import Camera, write_depth_m
from carla_air_ros.ground.sensors.hidden_camera import HiddenCamera
from carla_air_ros.ground.sensors.labelled_objects import LabelledObjects
from carla_air_ros.labels.camera import label_image
from carla_air_ros.labels.schema import drone_id
from carla_air_ros.messages.detections import LabelPublishers
from carla_air_ros.rig import kinds
from carla_air_ros.ros.drops import DropCause
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.timing.history import History

_NO_IMAGES = DropCause(
    "the instance or depth image from which the labels are made did not arrive",
    "If this goes on, destroy the labels sensor and spawn it again.",
)


class Labels(ActorPlugin):
    """Labels each image of its parent camera, with a hidden instance camera and a hidden depth camera.

    The camera calls `follow` with each sample. So labels have the image's stamp, and a step waits for them.
    """

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        place, parent = f"object '{entity.path}'", entity.parent or entity
        camera = next((plugin for plugin in parent.plugins if isinstance(plugin, Camera)), None)
        if camera is None:
            raise ConfigError(
                f"{place}: the bridge does not read this camera; set register_all_sensors:=true"
            )
        self._context, self._camera = context, camera
        self._size = (camera.optics.height, camera.optics.width)
        self._k = np.reshape(camera.optics.calibration()["k"], (3, 3))
        carrier = parent.root
        self._own_id = drone_id(carrier.name) if carrier.type_id == kinds.DRONE else carrier.id
        self._publishers = LabelPublishers(group, parent.path, camera.optics.width, camera.optics.height)
        self._objects: LabelledObjects | None = None  # only while someone reads
        self._scenes: History[tuple[np.ndarray, Pose]] = History(TICKS_KEPT)
        with contextlib.ExitStack() as undo:
            instance = HiddenCamera(context, "sensor.camera.instance_segmentation", parent, place)
            undo.callback(instance.destroy)
            self._twins = (instance, HiddenCamera(context, "sensor.camera.depth", parent, place))
            undo.pop_all()
        camera.followers += (self,)

    @property
    def has_subscribers(self) -> bool:
        return any(publisher.has_subscribers for publisher in self._publishers.all)

    @property
    def needs_drone_poses(self) -> bool:  # type: ignore[override]
        return self._objects is not None

    def poll(self) -> None:
        if (wanted := self.has_subscribers) == (self._objects is not None):
            return
        self._objects = LabelledObjects(self._context) if wanted else None
        for twin in self._twins:
            if wanted:
                twin.listen()
            else:
                twin.stop()

    def on_tick(self, tick: Tick) -> None:
        if self._objects is not None and (motion := tick.motion(self._camera.entity.id)):
            optical_in_map = frames.compose(motion.pose, frames.OPTICAL_IN_LINK)
            self._scenes.add(tick.id, (self._objects.at(tick), optical_in_map))

    def follow(self, tick: Tick) -> None:
        if (scene := self._scenes.wait_for(tick.id, 0)) is None:  # nobody read the labels at that tick
            return
        instance, depth = (twin.sample(tick.id) for twin in self._twins)
        if instance is None or depth is None:
            for publisher in self._publishers.all:
                if publisher.has_subscribers:
                    publisher.drop(_NO_IMAGES)
            return
        depth_m = np.empty(self._size, np.float32)
        write_depth_m(np.frombuffer(depth.raw_data, np.uint8), depth_m.reshape(-1))
        bgra = np.frombuffer(instance.raw_data, np.uint8).reshape(*self._size, 4)
        self._publishers.publish(
            tick.stamp, *scene, *label_image(*scene, self._k, bgra, depth_m, self._own_id)
        )

    def close(self) -> None:
        self._camera.followers = tuple(other for other in self._camera.followers if other is not self)
        for twin in self._twins:
            twin.destroy()
