"""One connection to AirSim: it builds the parts, and passes the ground node's requests on to them."""

import contextlib
import time
from concurrent.futures import Future

from carla_air_ros.aerial.calibration import Calibration
from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.aerial.context import TOPIC_PREFIX, AerialContext
from carla_air_ros.aerial.discovery import Discovery
from carla_air_ros.aerial.drone_client import check_state
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.fleet_commands import FleetCommands
from carla_air_ros.aerial.parking import Parking
from carla_air_ros.aerial.physics import PhysicsControl
from carla_air_ros.aerial.reply_checker import ReplyError
from carla_air_ros.aerial.sensors.image_scheduler import ImageScheduler
from carla_air_ros.aerial.sensors.imu import ImuPoller
from carla_air_ros.aerial.spawner import Spawner
from carla_air_ros.aerial.state_publisher import StatePublisher
from carla_air_ros.aerial.wind import Wind
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.geo import Geography
from carla_air_ros.link.ends import AerialEnd
from carla_air_ros.link.protocol import AerialApi, FleetInfo, GroundTick, TickMode, TickReply
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.ros.sensor_faults import SensorFaults
from carla_air_ros.workers import start_thread

CLOCK_READ_PERIOD_S = 1.0


class NewEpisode(ConnectionError):
    """The end of a session because CARLA's ticks have begun anew. AirSim is not lost."""


class Session(AerialApi):
    """The implementation of `AerialApi` for one connection to AirSim.

    All methods run on the aerial thread, and raise `OSError` when AirSim is lost.
    A request whose own call has failed raises `ReplyError`, and the session goes on.
    """

    def __init__(self, context: AerialContext, link: AerialEnd, episode: int | None) -> None:
        self._context, self._link, self.hold_state = context, link, context.hold
        self.checker = context.rpc.checker
        p, threads, work_queue = context.parameters, context.threads, context.ros.work_queue
        imu_rpc = AirSimConnection(p.host_ip, p.host_port, self.checker)
        self._imus = ImuPoller(imu_rpc, context.hold, p.imu_rate, context.airsim_settings.clock_speed)
        self._group = context.ros.group(TOPIC_PREFIX)
        self.fleet = fleet = Fleet(context)
        self.calibration = Calibration()
        self._images = ImageScheduler(context.rpc, threads, fleet.camera_sets)
        self.publisher = StatePublisher(context, self._group, fleet, self._imus)
        self.parking = Parking(context, fleet, self.publisher)
        self.physics = PhysicsControl(context, fleet, self._images, self.parking)
        self._commands = FleetCommands(self._group, fleet, self.reset)
        self._discovery = Discovery(threads, work_queue, fleet, self._register_drones)
        self._spawner = Spawner(threads, work_queue, fleet, self._register_drones)
        self.wind, self._faults = Wind(context, self._group), context.ros.faults
        self._fault_server = SensorFaults(self._group, fleet.sensor_topics)
        self.episode = episode  # of the last tick, which may have come before this connection
        self.tick_mode: TickMode | None = None  # of the last tick
        self.real_time_factor = 1.0
        self._announced = FleetInfo()
        self.ticked_at = self._heard_at = time.monotonic()
        start_thread("drone IMUs", self._imus.run, context.fail)

    # AerialApi

    def hold(self, held: bool) -> None:
        self.physics.hold(held)

    def end_old_pause(self, controlled: tuple[str, ...]) -> None:
        journal = self._context.journal
        journal.note(had_control=journal.entries.get("had_control", {}) | dict.fromkeys(controlled, False))
        self.physics.end_old_pause()

    def prepare(self, step_s: float | None) -> None:
        last = self.publisher.last
        if step_s is not None and not self.hold_state.refusal:
            self.physics.step(last, step_s)
        if last is not None:
            self._images.request(last, before_next_tick=True)
        self._images.await_acknowledgements()

    def tick(self, ground: GroundTick, mode: TickMode) -> TickReply:
        if self.tick_mode is None:
            self._begin(ground)
        if self.episode != ground.episode:
            raise NewEpisode("CARLA has begun a new episode")
        if (last := self.publisher.last) and (ground.id < last.id or ground.stamp_ns < last.stamp_ns):
            raise NewEpisode("the ground node's ticks have gone back in time")
        self._heard_at, self.tick_mode = time.monotonic(), mode
        self.real_time_factor = ground.real_time_factor
        self.physics.before_reading()
        self._faults.on_tick(ground.stamp_ns)
        self.wind.on_tick(ground.stamp_ns)
        if not (self.calibration.is_settled and self.fleet.drones):
            with contextlib.suppress(ReplyError):  # the next tick tries again
                self._calibrate(ground, is_exact=mode is not TickMode.FOLLOWED)
        if not self.fleet.drones:
            self.physics.finish_step()
            return TickReply(needs_prepare=False)
        tick = self.publisher.publish(ground)
        self.parking.on_tick(last, tick)
        self.physics.finish_step()
        self.ticked_at = self._heard_at
        self._context.threads.on_tick(is_own_tick=mode is not TickMode.FOLLOWED)
        self.physics.on_tick(tick.stamp_ns / 1e9, ground.step_ns / 1e9)
        if mode is TickMode.STEPPED:
            self._images.await_images()
            self._faults.await_released()
        elif mode is TickMode.FOLLOWED:
            self._images.request(tick, before_next_tick=False)
        self._discovery.poll_vehicle_list(skipped_s=ground.step_ns / 1e9 if self.parking.is_parked else 0.0)
        self._context.ros.types.report_left_out()
        return TickReply(needs_prepare=self._images.has_calls(tick))

    def predict_motions(self, names: tuple[str, ...], ahead_s: float) -> dict[str, Motion]:
        rpc, states = self._context.rpc, [self.fleet.drones[n].state for n in names if n in self.fleet.drones]
        ahead_s *= 0.0 if self.hold_state.is_held else self._context.airsim_settings.clock_speed
        calls = rpc.send_all([("simGetGroundTruthKinematics", state.spec.name) for state in states])
        return {
            state.name: state.predicted(kinematics, ahead_s)
            for state, call in zip(states, calls, strict=True)
            if (kinematics := rpc.result_or_none(call)) is not None
        }

    def reset(self) -> None:
        if not self.fleet.drones:
            raise BadInput(
                "the drones cannot be reset before their origin in map is measured, which takes a few ticks"
            )
        last = self.publisher.last
        self.wind.reset()
        with self._imus.lock:
            try:
                self.fleet.reset(first_tick_id=last.id + 1 if last else 0)
            finally:  # only now has the last sample from before the reset come
                self._faults.clear()
        self.physics.send_new_orders()

    def place_bodies(self, poses: dict[str, Pose]) -> None:
        self.fleet.set_vehicle_poses(poses, keeps_others=True)

    def get_state(self, name: str) -> Motion:
        return self.fleet.get(name).state.latest_visible

    def set_state(self, name: str, motion: Motion) -> None:
        check_state(motion)
        self.fleet.get(name).controller.place(motion)
        self.physics.send_new_orders()

    def spawn(self, name: str, pose: Pose) -> Future[None]:
        return self._spawner.spawn(name, pose)

    # The session's own life

    def _begin(self, first: GroundTick) -> None:
        """The winds and the faults of an earlier connection go on, unless their clock has ended."""
        if self.episode not in (None, first.episode) or first.stamp_ns < self._faults.now_ns:
            self._faults.clear()
            self._faults.on_tick(first.stamp_ns)
            self.wind.reset()
        self.episode = first.episode

    def _calibrate(self, ground: GroundTick, is_exact: bool) -> None:
        """Refine the NED origins. The drones get their topics as soon as they can be placed in `map`."""
        self.calibration.measure(self._context.rpc, ground.drone_pose, is_exact)
        if not self.calibration.can_place_drones:
            return
        if not self.fleet.drones:
            self.fleet.populate(Geography(ground.georeference))
            self._discovery.start()
            self._register_drones()
        self.fleet.set_origins(self.calibration.origin_in_map)
        if self.calibration.is_settled:
            name, (x, y, z) = self.fleet.default.name, self.fleet.default.origin_in_map
            self._context.ros.log.info(f"{name}'s NED origin is at ({x:.3f}, {y:.3f}, {z:.3f}) in map")

    def _register_drones(self) -> None:
        """Tell the other parts and the ground node of the drones that have just been added."""
        self._imus.set_imus([imu for drone in self.fleet for imu in drone.imus])
        self.physics.restart_moves()
        self._commands.update_endpoints()
        self._announce()

    def _announce(self) -> None:
        self._announced = self.fleet.info
        self._link.announce(self._announced)

    def idle(self) -> None:
        """Do what cannot wait for a tick, and notice a lost connection while no ticks come."""
        rpc = self._context.rpc
        rpc.receive()
        self.physics.idle(self._link.has_ground)
        if self.fleet.drones and self.fleet.controlled != self._announced.controlled:
            self._announce()
        self._context.threads.idle()
        self.publisher.update_labels()
        if time.monotonic() > self._heard_at + CLOCK_READ_PERIOD_S:
            rpc.now_air_ns()  # the older the last reading is, the less it says about the next
            self._heard_at = time.monotonic()

    def restore(self) -> None:
        """Undo what the bridge did to AirSim."""
        self.physics.restore()
        self.fleet.restore()
        self.wind.reset()

    def close(self) -> None:
        self._imus.close()
        self.fleet.close()
        self._group.close()
        self._context.threads.close()
        self._context.rpc.close()
