"""Reads the state of all drones at a tick, and publishes it."""

import time

from carla_air_ros import frames
from carla_air_ros.aerial import replies
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.sensors.imu import ImuPoller
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.link.protocol import END_OF_ROS_TIME_NS, GroundTick
from carla_air_ros.messages.markers import LabelPublisher
from carla_air_ros.messages.tf import Transform, body_transforms
from carla_air_ros.messages.urdf import DRONE_RGB
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.rpc import PendingCall


class StatePublisher:
    """Publishes each tick's TF, odometry and sensor samples. `first` and `last` are the ticks it has done."""

    def __init__(self, context: AerialContext, group: EndpointGroup, fleet: Fleet, imus: ImuPoller) -> None:
        self._context, self._rpc, self._fleet, self._imus = context, context.rpc, fleet, imus
        self._origin = group.create_publisher("origin_geo_point", "airsim_interfaces/msg/GPSYaw")
        self._time = group.create_publisher("time_reference", "sensor_msgs/msg/TimeReference")
        self._labels = LabelPublisher(group, "labels", DRONE_RGB)
        self.first: AirTick | None = None
        self.last: AirTick | None = None

    def publish(self, ground: GroundTick) -> AirTick:
        context, rpc, drones = self._context, self._rpc, list(self._fleet)
        expected_air_ns = self.last.air_ns + ground.step_ns if self.last else 0
        due = [sensor for d in drones for sensor in d.polled_sensors if sensor.is_due(expected_air_ns)]
        # All calls are sent before any reply is awaited, so that they take one round trip.
        specs, asked_at = [drone.state.spec for drone in drones], time.monotonic()
        names = [spec.name for spec in specs]
        # The state of a drone with an external autopilot is that autopilot's estimate.
        external = [spec.name for spec in specs if spec.has_external_autopilot]
        states = self._send_for_each(
            "getMultirotorState", [s.name for s in specs if not s.has_external_autopilot]
        )
        clocks = [] if states else rpc.send_all([("getMultirotorState", names[0])], replies.clock_only)
        # CARLA's actor is the default drone's pawn.
        pawns = self._send_for_each("simGetVehiclePose", names[1:] if ground.drone_pose else names)
        samples = rpc.send_all([sensor.call for sensor in due])
        truths = self._send_for_each("simGetGroundTruthKinematics", external)

        kinematics = {name: rpc.result_or_none(call) for name, call in truths.items()}
        for name, call in states.items():
            kinematics[name] = (vehicle := rpc.result_or_none(call)) and vehicle.kinematics
        for call in clocks:
            rpc.result_or_none(call)
        clock = rpc.checker.clock
        has_time = clock.was_read_since(asked_at)
        air_ns = clock.latest_ns if has_time else max(expected_air_ns, clock.latest_ns)

        poses, outdated = dict(ground.body_poses), []
        for name, drone in zip(names, drones, strict=True):
            state, pose = drone.state, ground.drone_pose
            if name in pawns:
                pawn_ned = rpc.result_or_none(pawns[name])
                pose = pawn_ned and frames.map_from_ned_pose(pawn_ned, state.origin_in_map)
            state.is_outdated = pose is None or kinematics[name] is None
            if pose is None:
                outdated.append(state.name)
            elif not state.is_outdated:
                state.update(kinematics[name], air_ns, pose, context.hold.is_held)
            poses[state.name] = pose or state.motion.pose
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

    def _send_for_each(self, method: str, airsim_names: list[str]) -> dict[str, PendingCall]:
        if not airsim_names:
            return {}
        calls = self._rpc.send_all([(method, name) for name in airsim_names])
        return dict(zip(airsim_names, calls, strict=True))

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
