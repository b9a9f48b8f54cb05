"""Reads the state of all drones at a tick, and publishes it."""

from concurrent.futures import Future

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.sensors.imu import ImuPoller
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.link.protocol import GroundTick
from carla_air_ros.messages.tf import body_transforms
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.rpc import RemoteError


class StatePublisher:
    """Publishes each tick's TF, odometry and sensor samples. `first` and `last` are the ticks it has done."""

    def __init__(self, context: AerialContext, group: EndpointGroup, fleet: Fleet, imus: ImuPoller) -> None:
        self._context, self._rpc, self._fleet, self._imus = context, context.rpc, fleet, imus
        self._origin = group.create_publisher("origin_geo_point", "airsim_interfaces/msg/GPSYaw")
        self._time = group.create_publisher("time_reference", "sensor_msgs/msg/TimeReference")
        self.first: AirTick | None = None
        self.last: AirTick | None = None

    def publish(self, ground: GroundTick) -> AirTick:
        context, rpc, drones = self._context, self._rpc, list(self._fleet)
        expected_air_ns = self.last.air_ns + ground.step_ns if self.last else 0
        due = [sensor for d in drones for sensor in d.polled_sensors if sensor.is_due(expected_air_ns)]
        # All calls are sent before any reply is awaited, so that they take one round trip.
        names = [drone.state.spec.name for drone in drones]
        states = self._send_for_each("getMultirotorState", names)
        # CARLA's actor is the default drone's pawn.
        pawns = self._send_for_each("simGetVehiclePose", names[1:] if ground.drone_pose else names)
        samples = rpc.send_all([sensor.call for sensor in due])
        # The state of a drone with an external autopilot is that autopilot's estimate.
        external = [drone.state.spec.name for drone in drones if drone.state.spec.has_external_autopilot]
        truths = self._send_for_each("simGetGroundTruthKinematics", external)

        poses = dict(ground.body_poses)
        for name, drone in zip(names, drones, strict=True):
            state, pose = drone.state, ground.drone_pose
            if pose is None or name in pawns:
                pawn_ned = airsim_types.pose_of(rpc.wait(pawns[name]))
                pose = frames.map_from_ned_pose(pawn_ned, state.origin_in_map)
            estimate = rpc.wait(states[name])["kinematics_estimated"]
            state.update(rpc.wait(truths[name]) if name in truths else estimate, pose, context.hold.is_held)
            poses[state.name] = pose
        tick = AirTick(ground.id, ground.stamp_ns, states[names[0]].result()["timestamp"], poses)
        self.first, self.last = self.first or tick, tick
        self._fleet.set_vehicle_poses(poses)
        context.time_map.anchor(tick.air_ns, tick.stamp_ns, ground.step_ns)

        self._publish_transforms(tick, ground)
        context.history.add(tick.id, tick)
        for drone in drones:
            drone.publish(tick)
        self._imus.flush()
        for sensor, sample in zip(due, samples, strict=True):
            try:
                sensor.on_sample(tick, rpc.wait(sample))
            except RemoteError as error:
                topic = sensor.publisher.topic
                context.ros.log.warn(f"{topic}: {error}", key=topic, period_s=60.0)
        if self._origin.has_subscribers:
            latitude, longitude, altitude = ground.origin
            self._origin.publish_packed({"latitude": latitude, "longitude": longitude, "altitude": altitude})
        if self._time.has_subscribers:
            time_ref = stamp_of(tick.air_ns)
            self._time.publish_packed(
                {"header": {"stamp": tick.stamp}, "time_ref": time_ref, "source": "AirSim"}
            )
        return tick

    def _send_for_each(self, method: str, airsim_names: list[str]) -> dict[str, Future]:
        calls = self._rpc.send_all([(method, name) for name in airsim_names])
        return dict(zip(airsim_names, calls, strict=True))

    def _publish_transforms(self, tick: AirTick, ground: GroundTick) -> None:
        transforms = []
        for name in self._fleet.drones:
            if name not in ground.body_poses:  # the ground node publishes it, until it has heard of the drone
                transforms += body_transforms(name, tick.poses[name])
        for cameras in self._fleet.camera_sets():
            transforms += cameras.on_tick(tick)
        if self._context.tf.moving.has_subscribers:
            self._context.tf.publish(tick.stamp, transforms)
