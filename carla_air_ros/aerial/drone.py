"""One drone, put together from its state, its controller, its sensors and its topics."""

import importlib
from collections.abc import Callable

from carla_air_ros import frames
from carla_air_ros.aerial.actions import DroneActions
from carla_air_ros.aerial.commands import DroneCommands, Locator
from carla_air_ros.aerial.context import TOPIC_PREFIX, AerialContext
from carla_air_ros.aerial.drone_client import DroneClient
from carla_air_ros.aerial.drone_state import DroneState
from carla_air_ros.aerial.flight_controller import FlightController, FlightListener
from carla_air_ros.aerial.flight_state import FlightState
from carla_air_ros.aerial.sensors.base import DroneSensor, PolledSensor
from carla_air_ros.aerial.sensors.camera_parent import DroneParent
from carla_air_ros.aerial.sensors.camera_set import CameraSet
from carla_air_ros.aerial.sensors.imu import Imu
from carla_air_ros.aerial.status import DroneStatus
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.link.protocol import DroneShape
from carla_air_ros.messages import urdf
from carla_air_ros.messages.motion import NavSatFixPublisher, OdometryPublisher
from carla_air_ros.names import MAP
from carla_air_ros.rig.kinds import AIRSIM_KINDS
from carla_air_ros.rig.settings import IMPLICIT_SENSORS
from carla_air_ros.ros.fields import Stamp


def _sensor_class(kind: str) -> type[DroneSensor]:
    module, name = AIRSIM_KINDS[kind].plugin.rsplit(".", 1)
    return getattr(importlib.import_module(f"{__package__}.sensors.{module}"), name)


class Drone(FlightListener):
    """One drone with everything that the bridge runs for it."""

    def __init__(
        self, context: AerialContext, state: DroneState, locate: Locator, on_new_order: Callable[[], None]
    ) -> None:
        self._on_new_order = on_new_order
        self.state, self._rpc, name = state, context.rpc, state.name
        group = self._group = context.ros.group(f"{TOPIC_PREFIX}/{name}")
        self._odometry = OdometryPublisher(group, "odometry", MAP, name)
        self._odometry_ned = OdometryPublisher(
            group, "odom_local_ned", f"{name}/odom_ned", f"{name}/base_frd"
        )
        self._fix = NavSatFixPublisher(group, "global_gps", name)
        self._description = urdf.DescriptionPublisher(group, name)
        self._described: list[DroneShape | None] = []
        self.client = DroneClient(state, context.rpc, context.moves, context.journal)
        clock_speed = context.airsim_settings.clock_speed
        self.controller = FlightController(
            state, self.client, context.hold, context.history, context.parameters, clock_speed
        )
        self.cameras = CameraSet(context, DroneParent(state, group))
        self._sensors = [
            _sensor_class(spec.kind)(state, group, spec, context.time_map)
            for spec in (*IMPLICIT_SENSORS, *state.spec.sensors)
        ]
        self.polled_sensors = [sensor for sensor in self._sensors if isinstance(sensor, PolledSensor)]
        self._calling_sensors = [s for s in self._sensors if type(s).on_tick is not DroneSensor.on_tick]
        self.fallible_sensors = [sensor for sensor in self._sensors if not sensor.is_ground_truth]
        self.imus = [sensor for sensor in self._sensors if isinstance(sensor, Imu)]
        self._commands = DroneCommands(
            group, self.controller, locate, context.parameters.enable_stamped_cmd_vel
        )
        self._actions = DroneActions(group, self.controller, locate)
        self._status = DroneStatus(group, self.controller, self.client)
        self.controller.listener = self

    @property
    def has_sensor_subscribers(self) -> bool:
        """Whether anyone reads one of AirSim's sensors, other than a camera."""
        return any(sensor.publisher.has_subscribers for sensor in self._sensors)

    def on_tick(self, now_s: float, state: FlightState | None) -> None:
        self._commands.watch.check(now_s)
        self._actions.on_tick(now_s)
        self._status.on_tick(now_s, state)

    def on_new_order(self) -> None:
        self._on_new_order()

    def on_commands_ended(self) -> None:
        self._commands.watch.reset()

    def describe(self, shape: DroneShape | None) -> None:
        """Publish the URDF for a new shape. Only the default drone has a box in CARLA, so all use that."""
        if self._described == [shape]:
            return
        self._described = [shape]
        is_known = shape is not None and min(shape.size_m) > 0
        box = (shape.box_in_body, shape.size_m) if shape and is_known else (Pose(), urdf.NOMINAL_DRONE_SIZE_M)
        fixed = [urdf.Mount(*transform) for transform in self.state.sensor_frames.static_transforms]
        mounts = [*fixed, *self.cameras.mounts, *(shape.mounts if shape else ())]
        self._description.publish(urdf.drone_visuals(box), mounts)

    def publish_odometry(self, stamp: Stamp) -> None:
        if self._odometry.publisher.has_subscribers:
            self._odometry.publish(stamp, self.state.motion)

    def publish(self, tick: AirTick) -> None:
        """Publish the drone's events and its other ground truth, once its state is that of this tick."""
        for sensor in self._calling_sensors:
            sensor.on_tick(tick, self._rpc)
        if self.state.is_outdated:
            return
        state, stamp, motion = self.state, tick.stamp, self.state.motion
        if self._odometry_ned.publisher.has_subscribers:
            pose_ned = frames.ned_from_map_pose(motion.pose, state.origin_in_map)
            self._odometry_ned.publish(stamp, Motion(pose_ned, *map(frames.ned_from_map_vector, motion[1:])))
        if self._fix.publisher.has_subscribers:
            self._fix.publish(stamp, state.geography.fix(motion.pose.position))

    def close(self) -> None:
        self.controller.close()
        self.cameras.close()
        self._group.close()
