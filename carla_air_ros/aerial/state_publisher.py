"""Reads the state of all drones at a tick, and publishes it."""

import time

from carla_air_ros import frames
from carla_air_ros.aerial import replies
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.drone import Drone
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.samples import VehicleState
from carla_air_ros.aerial.sensors.imu import ImuPoller
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose
from carla_air_ros.link.protocol import END_OF_ROS_TIME_NS, GroundTick
from carla_air_ros.messages.markers import LabelPublisher
from carla_air_ros.messages.tf import Transform, body_transforms
from carla_air_ros.messages.urdf import DRONE_RGB
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.rpc import Call


class StatePublisher:
    """Publishes each tick's TF, odometry and sensor samples. `first` and `last` are the ticks it has done."""

    def __init__(self, context: AerialContext, group: EndpointGroup, fleet: Fleet, imus: ImuPoller) -> None:
        self._context, self._rpc, self._fleet, self._imus = context, context.rpc, fleet, imus
        self._origin = group.create_publisher("origin_geo_point", "airsim_interfaces/msg/GPSYaw")
        self._time = group.create_publisher("time_reference", "sensor_msgs/msg/TimeReference")
        self._labels = LabelPublisher(group, "labels", DRONE_RGB)
        self.first: AirTick | None = None
        self.last: AirTick | None = None

    @property
    def has_time_subscribers(self) -> bool:
        return self._time.has_subscribers

    def publish(self, ground: GroundTick) -> AirTick:
        context, rpc, drones = self._context, self._rpc, list(self._fleet)
        expected_air_ns = self.last.air_ns + ground.step_ns if self.last else 0
        asked_at, clock = time.monotonic(), rpc.checker.clock
        poses, outdated = self._read_and_publish_odometry(drones, ground, asked_at, expected_air_ns)
        # The sensors' replies come while the rest is published.
        due = [sensor for d in drones for sensor in d.polled_sensors if sensor.is_due(expected_air_ns)]
        samples = rpc.send_all([sensor.call for sensor in due])
        has_time, air_ns = clock.was_read_since(asked_at), self._air_ns(asked_at, expected_air_ns)
        tick = AirTick(ground.id, ground.stamp_ns, air_ns, poses, frozenset(outdated))
        self.first, self.last = self.first or tick, tick
        self._fleet.set_vehicle_poses(poses)
        if has_time:
            context.time_map.anchor(tick.air_ns, tick.stamp_ns, ground.step_ns)

        self._publish_transforms(tick, ground)
        context.history.add(tick.id, tick)
        for drone in drones:
            drone.publish(tick)
            drone.describe(ground.drone_shape)
        self._imus.flush()
        for sensor, call in zip(due, samples, strict=True):
            if (sample := rpc.result_or_none(call)) is not None:
                sensor.on_sample(tick, sample)
        if self._origin.has_subscribers:
            latitude, longitude, altitude = ground.origin
            self._origin.publish_packed({"latitude": latitude, "longitude": longitude, "altitude": altitude})
        if has_time and self._time.has_subscribers and 0 <= air_ns - clock.offset_ns < END_OF_ROS_TIME_NS:
            time_ref = stamp_of(air_ns - clock.offset_ns)
            self._time.publish_packed(
                {"header": {"stamp": tick.stamp}, "time_ref": time_ref, "source": "AirSim"}
            )
        self.update_labels()
        return tick

    def update_labels(self) -> None:
        if (tick := self.last) is not None:
            drones = self._fleet.drones
            self._labels.update(tick.id, lambda: {n: pose for n, pose in tick.poses.items() if n in drones})

    def _air_ns(self, asked_at: float, expected_air_ns: int) -> int:
        clock = self._rpc.checker.clock
        return clock.latest_ns if clock.was_read_since(asked_at) else max(expected_air_ns, clock.latest_ns)

    def _read_and_publish_odometry(
        self, drones: list[Drone], ground: GroundTick, asked_at: float, expected_air_ns: int
    ) -> tuple[dict[str, Pose], list[str]]:
        """Ask for all states in one write, and publish each drone's odometry as soon as its replies are in.

        Returns the poses of all bodies, and the names of the drones whose poses could not be read.
        """
        rpc, is_held, stamp = self._rpc, self._context.hold.is_held, stamp_of(ground.stamp_ns)
        specs = [drone.state.spec for drone in drones]
        # The state of a drone with an external autopilot is that autopilot's estimate.
        lacks_clock = all(spec.has_external_autopilot for spec in specs)
        clocks = (
            rpc.send_all([("getMultirotorState", specs[0].name)], replies.clock_only) if lacks_clock else []
        )
        # CARLA's actor is the default drone's pawn.
        known_poses = [ground.drone_pose, *[None] * (len(drones) - 1)]
        calls: list[Call] = []
        for spec, pose in zip(specs, known_poses, strict=True):
            method = "simGetGroundTruthKinematics" if spec.has_external_autopilot else "getMultirotorState"
            calls.append((method, spec.name))
            if pose is None:
                calls.append(("simGetVehiclePose", spec.name))
        results = map(rpc.result_or_none, rpc.send_all(calls))
        for call in clocks:
            rpc.result_or_none(call)

        poses, outdated = dict(ground.body_poses), []
        for drone, pose in zip(drones, known_poses, strict=True):
            state, kinematics = drone.state, next(results)
            if isinstance(kinematics, VehicleState):
                air_ns, kinematics = kinematics
            else:
                air_ns = self._air_ns(asked_at, expected_air_ns)
            if pose is None and (pawn_ned := next(results)) is not None:
                pose = frames.map_from_ned_pose(pawn_ned, state.origin_in_map)
            state.is_outdated = pose is None or kinematics is None
            if pose is None:
                outdated.append(state.name)
            elif kinematics is not None:
                state.update(kinematics, air_ns, pose, is_held)
                drone.publish_odometry(stamp)
            poses[state.name] = pose or state.motion.pose
        return poses, outdated

    def _publish_transforms(self, tick: AirTick, ground: GroundTick) -> None:
        transforms = []
        for name in self._fleet.drones:
            # The ground node publishes a drone's transform, until that node has heard of the drone.
            if name not in ground.body_poses and name not in tick.outdated:
                transforms += body_transforms(name, tick.poses[name])
        for frame, pose in (ground.riding_poses or {}).items():
            # This is the true pose, even if the drone was not where the sensor expected it.
            if (name := frame.partition("/")[0]) in self._fleet.drones and name not in tick.outdated:
                transforms.append(Transform(name, frame, frames.relative(tick.poses[name], pose)))
        for cameras in self._fleet.camera_sets():
            transforms += cameras.on_tick(tick)
        if self._context.tf.moving.has_subscribers:
            self._context.tf.publish(tick.stamp, transforms)
