"""The life of one connection to AirSim. Its public methods are what the ground node may ask."""

import contextlib
import time
from concurrent.futures import Future

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.calibration import Calibration
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.discovery import Discovery
from carla_air_ros.aerial.drone import Aircraft
from carla_air_ros.aerial.fleet import PREFIX, Hangar
from carla_air_ros.aerial.fleet_commands import FleetCommands
from carla_air_ros.aerial.sensors.cameras import Cameras
from carla_air_ros.aerial.sensors.imu import ImuPoller
from carla_air_ros.aerial.server_threads import Use
from carla_air_ros.aerial.stepper import Stepper, step_refusal
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.geo import Geography, Reference
from carla_air_ros.link.ends import AerialEnd
from carla_air_ros.link.protocol import GroundTick, TickMode, TickReply
from carla_air_ros.messages.tf import body_transforms
from carla_air_ros.ros.fields import BadInput, stamp_of
from carla_air_ros.rpc import Connection, RemoteError
from carla_air_ros.timing.time_map import Anchor
from carla_air_ros.workers import start_thread, then

PROBE_PERIOD_S = 1.0
TICKS_UNTIL_NO_ACTOR = 20


class Session:
    """All methods run on the aerial thread, and raise `OSError` when AirSim is lost."""

    def __init__(self, context: AerialContext, link: AerialEnd) -> None:
        self._context, self._link, self._rpc = context, link, context.rpc
        p, clock_speed = context.parameters, context.airsim_settings.clock_speed
        self._stepper = Stepper(context.rpc, context.threads, clock_speed, context.journal)
        self._imus = ImuPoller(Connection(p.host_ip, p.host_port, p.timeout), p.imu_rate, clock_speed)
        self._calibration = Calibration()
        self._ticks_without_actor = 0
        self._episode: int | None = None
        self.step_refusal = step_refusal(context.airsim_settings)
        self.is_asked_to_hold = False
        self._heard_at = time.monotonic()
        self._group = context.ros.group(PREFIX)
        self._origin = self._group.create_publisher("origin_geo_point", "airsim_interfaces/msg/GPSYaw")
        self._origin.with_template({}, ("latitude", "longitude", "altitude"))
        self._time = self._group.create_publisher("time_reference", "sensor_msgs/msg/TimeReference")
        self._time.with_template({"source": "AirSim"}, ("header.stamp", "time_ref"))
        self.hangar: Hangar | None = None
        self.first: AirTick | None = None
        self.last: AirTick | None = None
        start_thread("drone IMUs", self._imus.run, context.fail)

    @property
    def fleet(self) -> list[Aircraft]:
        return list(self.hangar.fleet.values()) if self.hangar else []

    @property
    def _cameras(self) -> list[Cameras]:
        return self.hangar.cameras if self.hangar else []

    @property
    def is_held(self) -> bool:
        return self._stepper.is_held

    @property
    def lost_s(self) -> float:
        return self._stepper.lost_ns / 1e9

    def hold(self, held: bool) -> None:
        self.is_asked_to_hold = held
        if held and self.step_refusal:
            self._context.ros.warn(f"The drones fly on during a pause: {self.step_refusal}.", key="pause")
            return
        if held == self.is_held:
            return
        self._stepper.hold(held)
        self._mark_held(held)
        (self._imus.physics_runs.clear if held else self._imus.physics_runs.set)()

    def end_old_pause(self) -> None:
        """The ground node has found a dead run, which may have known AirSim by another address."""
        self._stepper.suspect_old_pause()
        self.hold(False)
        self._stepper.end_old_pause(ticks_passed=0)

    def _mark_held(self, held: bool) -> None:
        self._imus.is_stepped, self._context.ros.throttle.is_allowed = held, not held
        for aircraft in self.fleet:
            aircraft.pilot.is_held = held
        self._context.moves.end_all() if held else self._fly()  # a move cannot end while the physics is held

    def _fly(self, span_s: float | None = None) -> None:
        moves: dict[str, tuple] = {}
        for aircraft in self.fleet:
            moves |= aircraft.pilot.next_move(span_s)
        if moves:
            self._context.moves.replace(moves)
            if span_s is not None:
                self._rpc.call("ping")  # the moves have begun before the physics does

    def prepare(self, step_s: float | None) -> None:
        """The next tick waits for this: advance the physics if it is stepped, and ask for images."""
        last, fleet = self.last, self.fleet
        if step_s is not None and not self.step_refusal:
            self.hold(True)
            anchor = Anchor(last.air_ns, last.stamp_ns) if last else None
            air_ns, aim_ns = self._stepper.plan(anchor, round(step_s * 1e9))
            self._fly((aim_ns - air_ns) / 1e9)
            self._imus.physics_runs.set()
            renders = self._context.threads.has_queued + sum(bool(own.wanted()) for own in self._cameras)
            # AirSim does not confirm that a request is queued, so ask as early as the threads allow.
            for cameras in self._cameras:
                if last is not None and not cameras.is_busy and self._context.threads.has_room(Use.RENDER):
                    cameras.request(last, before_next_tick=True)
            self._stepper.advance(air_ns, aim_ns, renders)
            self._imus.physics_runs.clear()
            self._context.moves.end_all()
            for aircraft in fleet:
                aircraft.pilot.after_span()
        if last is not None:
            self._request_images(last, before_next_tick=True)
        for cameras in self._cameras:
            cameras.await_acknowledgement()

    def _request_images(self, last: AirTick, before_next_tick: bool) -> None:
        """The longest wait is served first. Questions about fields of view get the threads left over."""
        if self._context.threads.send_queued(most=1):
            self._rpc.call("ping")  # the server has that call before the tick
        for cameras in sorted(self._cameras, key=lambda c: c.asked_after_tick_id):
            cameras.request(last, before_next_tick)
        for cameras in self._cameras:
            cameras.ask_fovs(last.stamp_ns)

    def tick(self, ground: GroundTick, mode: TickMode) -> TickReply:
        """Publish a tick's data. The answer says whether the next one should be prepared."""
        if self._episode not in (None, ground.episode):
            raise ConnectionError("CARLA has begun a new episode")
        self._episode, self._heard_at = ground.episode, time.monotonic()
        self._stepper.finish()
        self._stepper.end_old_pause(ticks_passed=1)
        actor = ground.drone_pose
        hangar = self._calibrated(actor, ground.georeference, is_exact=mode is not TickMode.FOLLOWED)
        if hangar is None:
            return TickReply(needs_prepare=False)
        tick = self._publish(hangar, actor, ground)
        for aircraft in self.fleet:
            aircraft.pilot.on_tick(tick.stamp_ns / 1e9, ground.step_ns / 1e9)
        if not self.is_held:
            self._fly()
        for cameras in self._cameras if mode is TickMode.STEPPED else ():
            cameras.await_images()
        if mode is TickMode.FOLLOWED:
            self._request_images(tick, before_next_tick=False)
        self._discovery.on_tick()
        self._context.ros.report_left_out()
        return TickReply(
            self._context.threads.has_queued or any(cameras.has_calls(tick) for cameras in self._cameras)
        )

    def _calibrated(self, actor: Pose | None, georeference: Reference, is_exact: bool) -> Hangar | None:
        calibration, context = self._calibration, self._context
        if calibration.is_settled and self.hangar:
            return self.hangar
        if actor is not None:
            pawn_ned = airsim_types.pose_of(self._rpc.call("simGetVehiclePose", ""))
            calibration.add(actor.position, pawn_ned.position, is_exact)
        else:
            self._ticks_without_actor += 1
        if calibration.origin_in_map is None and self._ticks_without_actor < TICKS_UNTIL_NO_ACTOR:
            return None
        if self.hangar is None:
            self.hangar = Hangar(context, Geography(georeference))
            self._commands = FleetCommands(self._group, self.hangar.fleet, lambda: self.reset() or True)  # type: ignore[func-returns-value]
            for name in context.airsim_settings.drones:
                self.hangar.add(name)
            self._discovery = Discovery(context, self.hangar, self._welcome)
            self._welcome()
        self.hangar.calibrate(calibration.origin_in_map)
        if calibration.is_settled:
            x, y, z = self.fleet[0].drone.origin_in_map
            context.ros.info(
                f"{self.fleet[0].drone.name}'s NED origin is at ({x:.3f}, {y:.3f}, {z:.3f}) in map"
            )
        return self.hangar

    @property
    def is_measured(self) -> bool:
        return self._calibration.origin_in_map is not None

    def _welcome(self) -> None:
        """Take up the drones that have just been added."""
        self._imus.imus = [imu for aircraft in self.fleet for imu in aircraft.imus]
        self._mark_held(self.is_held)
        self._commands.offer_groups()
        if self.hangar is not None:
            self._link.announce(self.hangar.summary._replace(step_refusal=self.step_refusal))

    def _publish(self, hangar: Hangar, actor: Pose | None, ground: GroundTick) -> AirTick:
        context, rpc, fleet = self._context, self._rpc, self.fleet
        expected_air_ns = self.last.air_ns + ground.step_ns if self.last else 0
        due = [r for a in fleet for r in a.readings if r.is_due(expected_air_ns)]
        names = [aircraft.drone.spec.name for aircraft in fleet]
        states = rpc.send_all([("getMultirotorState", name) for name in names])
        pawns = rpc.send_all([("simGetVehiclePose", name) for name in names[1 if actor else 0 :]])
        samples = rpc.send_all([reading.call for reading in due])
        # An external autopilot's state is its own estimate.
        external = [
            aircraft.drone.spec.name for aircraft in fleet if aircraft.drone.spec.has_external_autopilot
        ]
        truths = dict(
            zip(external, rpc.send_all([("simGetGroundTruthKinematics", n) for n in external]), strict=True)
        )
        poses = dict(ground.body_poses)
        for aircraft, state in zip(fleet, states, strict=True):
            drone, pose, actor = aircraft.drone, actor, None  # the actor is the first drone's
            pose = pose or frames.map_from_ned_pose(
                airsim_types.pose_of(rpc.wait(pawns.pop(0))), drone.origin_in_map
            )
            estimate, truth = rpc.wait(state)["kinematics_estimated"], truths.get(drone.spec.name)
            drone.update(rpc.wait(truth) if truth else estimate, pose, self.is_held)
            poses[drone.name] = pose
        tick = AirTick(ground.id, ground.stamp_ns, states[0].result()["timestamp"], poses)
        self.first, self.last, hangar.bodies = self.first or tick, tick, dict(poses)
        context.time_map.anchor(tick.air_ns, tick.stamp_ns, ground.step_ns)
        # Until the ground node has heard of a drone, it may still publish that one's frame itself.
        transforms = [
            e
            for name in hangar.fleet
            if name not in ground.body_poses
            for e in body_transforms(name, poses[name])
        ]
        transforms += [transform for cameras in self._cameras for transform in cameras.on_tick(tick)]
        if context.tf.moving.has_subscribers:
            context.tf.publish(tick.stamp, transforms)
        context.history.add(tick.id, tick)
        for aircraft in fleet:
            aircraft.collisions.on_tick(tick)
            aircraft.drone.publish(tick)
        self._imus.flush()
        for reading, sample in zip(due, samples, strict=True):
            try:
                reading.take(tick, rpc.wait(sample))
            except RemoteError as error:
                context.ros.warn(
                    f"{reading.publisher.topic}: {error}", key=reading.publisher.topic, period_s=60.0
                )
        if self._origin.has_subscribers:
            self._origin.publish_values(*ground.origin)
        if self._time.has_subscribers:
            self._time.publish_values(*tick.stamp, *stamp_of(tick.air_ns))
        return tick

    def idle(self) -> None:
        self._rpc.receive()
        self._stepper.end_old_pause(ticks_passed=0)
        if self.is_held and not self._link.has_ground:
            self.hold(False)
        for aircraft in self.fleet:
            aircraft.pilot.send_new_order()
        if time.monotonic() > self._heard_at + PROBE_PERIOD_S:
            self._rpc.call("ping")
            self._heard_at = time.monotonic()

    def reset(self) -> None:
        """By teleport: AirSim's own `reset` can hang, and makes the drone run away."""
        if self.hangar is None:
            raise BadInput("the drones cannot be reset before their first tick")
        with self._context.publishing, self._imus.lock:
            self._context.first_tick_id = self.last.id + 1 if self.last else 0
            for aircraft in self.fleet:
                if not aircraft.drone.spec.has_external_autopilot:  # a teleport would ruin its estimate
                    aircraft.pilot.place(Motion(aircraft.drone.start))
                aircraft.cameras.reset()

    def place_bodies(self, poses: dict[str, Pose]) -> None:
        if self.hangar is not None:
            self.hangar.bodies |= poses

    def _aircraft(self, name: str) -> Aircraft:
        if self.hangar is None or name not in self.hangar.fleet:
            raise BadInput(f"there is no drone '{name}'")
        return self.hangar.fleet[name]

    def get_state(self, name: str) -> Motion:
        drone = self._aircraft(name).drone
        return drone.placed or drone.motion

    def set_state(self, name: str, motion: Motion) -> None:
        self._aircraft(name).pilot.place(motion)

    def spawn(self, name: str, pose: Pose) -> Future:
        if self.hangar is None:
            raise BadInput("the drones are not calibrated yet; let the simulation tick")
        return then(self._discovery.spawn(name, pose), lambda _: None)

    def leave(self) -> None:
        """Undo what the bridge did to AirSim."""
        with contextlib.suppress(TimeoutError):
            self._stepper.finish(timeout_s=1.0)
        self._stepper.hold(False)
        self._context.moves.end_all()
        for aircraft in self.fleet:
            aircraft.pilot.release()
        self._context.journal.note(had_control={})
        for cameras in self._cameras:
            cameras.leave()

    def close(self) -> None:
        self._imus.close()
        if self.hangar is not None:
            self.hangar.close()
        self._group.close()
        self._context.threads.close()
        self._rpc.close()
