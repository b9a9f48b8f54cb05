"""The life of one connection to AirSim. Its public methods are what the ground node may ask."""

import contextlib
import time
from concurrent.futures import Future
from typing import Any

from carla_air_ros import frames
from carla_air_ros.aerial import wire
from carla_air_ros.aerial.aircraft import Aircraft
from carla_air_ros.aerial.calibration import Calibration
from carla_air_ros.aerial.fleet_commands import FleetCommands
from carla_air_ros.aerial.hangar import PREFIX, Hangar
from carla_air_ros.aerial.sensors.cameras import Cameras
from carla_air_ros.aerial.sensors.imu import ImuPoller
from carla_air_ros.aerial.stage import Stage
from carla_air_ros.aerial.stepper import Stepper
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.geo import Fix, Geography
from carla_air_ros.messages.fields import BadInput, stamp_of
from carla_air_ros.messages.tf import body_edges
from carla_air_ros.rpc import Connection, RemoteError
from carla_air_ros.timing.link import AerialEnd, motion_from, pose_from
from carla_air_ros.timing.time_map import Anchor
from carla_air_ros.workers import start_thread, then

ROLL_CALL_PERIOD_S = 2.0
PROBE_PERIOD_S = 1.0
TICKS_UNTIL_NO_ACTOR = 20


class Session:
    """All methods run on the aerial thread, and raise `OSError` when AirSim is lost."""

    def __init__(self, stage: Stage, link: AerialEnd) -> None:
        self._stage, self._link, self._rpc = stage, link, stage.rpc
        p, clock_speed = stage.parameters, stage.settings.clock_speed
        self._stepper = Stepper(stage.rpc, clock_speed, stage.ledger)
        self._imus = ImuPoller(Connection(p.host_ip, p.host_port, p.timeout), p.imu_rate, clock_speed)
        self._calibration = Calibration()
        self._ticks_without_actor = 0
        self._episode: int | None = None
        self._roll_call: Future | None = None
        self._roll_call_at = self._heard_at = time.monotonic()
        self._group = stage.hub.group(PREFIX)
        self._origin = self._group.outlet("origin_geo_point", "airsim_interfaces/msg/GPSYaw")
        self._origin.with_template({}, ("latitude", "longitude", "altitude"))
        self._time = self._group.outlet("time_reference", "sensor_msgs/msg/TimeReference")
        self._time.with_template({"source": "AirSim"}, ("header.stamp", "time_ref"))
        self.hangar: Hangar | None = None
        self.first: AirTick | None = None
        self.last: AirTick | None = None
        start_thread("drone IMUs", self._imus.run, stage.fail)

    @property
    def fleet(self) -> list[Aircraft]:
        return list(self.hangar.fleet.values()) if self.hangar else []

    @property
    def _cameras(self) -> list[Cameras]:
        return self.hangar.cameras if self.hangar else []

    @property
    def is_held(self) -> bool:
        return self._stepper.is_held

    def hold(self, held: bool) -> bool:
        self._stepper.hold(held)
        self._mark_held(held)
        (self._imus.physics_runs.clear if held else self._imus.physics_runs.set)()
        return True

    def end_old_pause(self) -> bool:
        """The ground node has found a dead run, which may have known AirSim by another address."""
        self._stepper.suspect_old_pause()
        self.hold(False)
        self._stepper.end_old_pause(ticks_passed=0)
        return True

    def _mark_held(self, held: bool) -> None:
        self._imus.is_stepped, self._stage.hub.backoff.is_allowed = held, not held
        for aircraft in self.fleet:
            aircraft.pilot.is_held = held
            if not held:
                aircraft.pilot.act()

    def prepare(self, step_s: float | None) -> bool:
        """The next tick waits for this: advance the physics if it is stepped, and ask for images."""
        last, fleet = self.last, self.fleet
        if step_s is not None:
            self.hold(True)
            for aircraft in fleet:
                aircraft.pilot.act(step_s)
            self._imus.physics_runs.set()
            self._stepper.advance(Anchor(last.air_ns, last.stamp_ns) if last else None, round(step_s * 1e9))
            self._imus.physics_runs.clear()
        if last is not None:
            self._request_images(last, before_next_tick=True)
        for cameras in self._cameras:
            cameras.await_acknowledgement()
        return True

    def _request_images(self, last: AirTick, before_next_tick: bool) -> None:
        """The longest wait is served first. Questions about fields of view get the threads left over."""
        self._stage.threads.send_queued(most=1)
        for cameras in sorted(self._cameras, key=lambda c: c.asked_after_frame):
            cameras.request(last, before_next_tick)
        for cameras in self._cameras:
            cameras.ask_fovs(last.stamp_ns)

    def tick(self, stepped: bool, episode: int, is_followed: bool = False, **ground: Any) -> bool:
        """Publish a tick's data. The answer says whether the next one should be prepared."""
        if self._episode not in (None, episode):
            raise ConnectionError("CARLA has begun a new episode")
        self._episode, self._heard_at = episode, time.monotonic()
        self._stepper.finish()
        self._stepper.end_old_pause(ticks_passed=1)
        actor = pose_from(ground["drone"]) if ground["drone"] else None
        hangar = self._calibrated(actor, Fix(*ground["origin"]), is_exact=not is_followed)
        if hangar is None:
            return False
        tick = self._publish(hangar, actor, ground)
        for aircraft in self.fleet:
            aircraft.pilot.now_s = tick.stamp_ns / 1e9
            if not stepped:
                aircraft.pilot.act()
        for cameras in self._cameras if stepped else ():
            cameras.await_images()
        if is_followed:
            self._request_images(tick, before_next_tick=False)
        self._call_roll(hangar)
        self._stage.hub.report_left_out()
        return self._stage.threads.has_queued or any(cameras.has_calls(tick) for cameras in self._cameras)

    def _calibrated(self, actor: Pose | None, map_origin: Fix, is_exact: bool) -> Hangar | None:
        calibration, stage = self._calibration, self._stage
        if calibration.is_settled and self.hangar:
            return self.hangar
        if actor is not None:
            pawn_ned = wire.pose_of(self._rpc.call("simGetVehiclePose", ""))
            calibration.add(actor.position, pawn_ned.position, is_exact)
        else:
            self._ticks_without_actor += 1
        if calibration.origin_in_map is None and self._ticks_without_actor < TICKS_UNTIL_NO_ACTOR:
            return None
        if self.hangar is None:
            self.hangar = Hangar(stage, Geography(map_origin))
            self._commands = FleetCommands(self._group, self.hangar.fleet, self.reset)
            for name in stage.settings.drones:
                self.hangar.add(name)
            self._welcome(self.hangar)
        self.hangar.calibrate(calibration.origin_in_map)
        if calibration.is_settled:
            x, y, z = self.fleet[0].drone.origin_in_map
            stage.hub.info(
                f"{self.fleet[0].drone.name}'s NED origin is at ({x:.3f}, {y:.3f}, {z:.3f}) in map"
            )
        return self.hangar

    @property
    def is_measured(self) -> bool:
        return self._calibration.origin_in_map is not None

    def _welcome(self, hangar: Hangar) -> None:
        """Take up the drones that have just been added."""
        self._imus.imus = [imu for aircraft in self.fleet for imu in aircraft.imus]
        self._mark_held(self.is_held)
        self._commands.offer_groups()
        self._link.announce(hangar.summary)

    def _publish(self, hangar: Hangar, actor: Pose | None, ground: dict[str, Any]) -> AirTick:
        stage, rpc, fleet = self._stage, self._rpc, self.fleet
        due = [r for a in fleet for r in a.readings if r.is_due(self.last.air_ns if self.last else 0)]
        names = [aircraft.drone.spec.name for aircraft in fleet]
        states = rpc.send_all([("getMultirotorState", name) for name in names])
        pawns = rpc.send_all([("simGetVehiclePose", name) for name in names[1 if actor else 0 :]])
        samples = rpc.send_all([reading.call for reading in due])
        poses = {name: pose_from(pose) for name, pose in ground["bodies"].items()}
        for aircraft, state in zip(fleet, states, strict=True):
            drone, pose, actor = aircraft.drone, actor, None  # the actor is the first drone's
            pose = pose or frames.map_from_ned_pose(wire.pose_of(rpc.wait(pawns.pop(0))), drone.origin_in_map)
            drone.update(rpc.wait(state), pose)
            poses[drone.name] = pose
        tick = AirTick(ground["frame"], ground["stamp_ns"], states[0].result()["timestamp"], poses)
        self.first, self.last, hangar.bodies = self.first or tick, tick, dict(poses)
        stage.time_map.anchor(tick.air_ns, tick.stamp_ns, ground["step_ns"])
        # Until the ground node has heard of a drone, it may still publish that one's frame itself.
        edges = [
            e for name in hangar.fleet if name not in ground["bodies"] for e in body_edges(name, poses[name])
        ]
        edges += [edge for cameras in self._cameras for edge in cameras.on_tick(tick)]
        if stage.tree.moving.wanted:
            stage.tree.send(tick.stamp, edges)
        stage.history.add(tick.frame, tick)
        for aircraft, state in zip(fleet, states, strict=True):
            aircraft.drone.publish(tick, state.result())
        self._imus.flush()
        for reading, sample in zip(due, samples, strict=True):
            try:
                reading.take(tick, rpc.wait(sample))
            except RemoteError as error:
                stage.hub.warn(f"{reading.outlet.topic}: {error}", key=reading.outlet.topic, period_s=60.0)
        if self._origin.wanted:
            self._origin.send_values(*ground["origin"])
        if self._time.wanted:
            self._time.send_values(*tick.stamp, *stamp_of(tick.air_ns))
        return tick

    def _call_roll(self, hangar: Hangar) -> None:
        """Find the drones that other clients add. The call is answered at the next tick."""
        if self._roll_call is not None and self._roll_call.done():
            names, self._roll_call = self._roll_call.result(), None
            if new := set(names) - {aircraft.drone.spec.name for aircraft in self.fleet}:
                for name in sorted(new):
                    hangar.add_later(name)
                self._welcome(hangar)
        elif self._roll_call is None and time.monotonic() >= self._roll_call_at:
            self._roll_call = self._rpc.send("listVehicles")
            self._roll_call_at = time.monotonic() + ROLL_CALL_PERIOD_S

    def idle(self) -> None:
        self._rpc.receive()
        self._stepper.end_old_pause(ticks_passed=0)
        if self.is_held and not self._link.has_ground:
            self.hold(False)
        if time.monotonic() > self._heard_at + PROBE_PERIOD_S:
            self._rpc.call("ping")
            self._heard_at = time.monotonic()

    def reset(self) -> bool:
        """By teleport: AirSim's own `reset` can hang, and makes the drone run away."""
        if self.hangar is None:
            raise BadInput("the drones cannot be reset before their first tick")
        with self._stage.publishing, self._imus.lock:
            self._stage.first_frame = self.last.frame + 1 if self.last else 0
            for aircraft in self.fleet:
                aircraft.pilot.place(Motion(aircraft.drone.start))
                aircraft.cameras.reset()
        return True

    def place_bodies(self, bodies: dict[str, Any]) -> bool:
        if self.hangar is not None:
            self.hangar.bodies |= {name: pose_from(pose) for name, pose in bodies.items()}
        return True

    def _aircraft(self, name: str) -> Aircraft:
        if self.hangar is None or name not in self.hangar.fleet:
            raise BadInput(f"there is no drone '{name}'")
        return self.hangar.fleet[name]

    def get_state(self, name: str) -> Motion:
        drone = self._aircraft(name).drone
        return drone.placed or drone.motion

    def set_state(self, name: str, motion: Any) -> bool:
        self._aircraft(name).pilot.place(motion_from(motion))
        return True

    def spawn(self, name: str, pose: Any) -> Future:
        """It hovers where it was asked for."""
        if (hangar := self.hangar) is None:
            raise BadInput("the drones are not calibrated yet; let the simulation tick")
        default, start = self.fleet[0].drone, pose_from(pose)
        player_start = frames.add(
            default.origin_in_map, frames.map_from_ned_vector(default.spec.start_ned.position), -1.0
        )
        pose_ned = wire.to_pose(frames.ned_from_map_pose(start, player_start))
        added = self._rpc.send("simAddVehicle", name, "simpleflight", pose_ned, "")

        def settle() -> bool:
            if not added.result():
                raise RemoteError(f"AirSim refused to add '{name}'")
            aircraft = hangar.add_later(name)
            aircraft.drone.start = start
            self._welcome(hangar)
            aircraft.pilot.place(Motion(start))
            return True

        done: Future = Future()
        added.add_done_callback(lambda _: then(self._stage.hub.inbox.submit(settle), bool, done))
        return done

    def leave(self) -> None:
        """Undo what the bridge did to AirSim."""
        with contextlib.suppress(TimeoutError):
            self._stepper.finish(timeout_s=1.0)
        self._stepper.hold(False)
        for aircraft in self.fleet:
            aircraft.pilot.release()
        self._stage.ledger.note(had_control={})
        for cameras in self._cameras:
            cameras.leave()

    def close(self) -> None:
        self._imus.close()
        if self.hangar is not None:
            self.hangar.close()
        self._group.close()
        self._stage.threads.close()
        self._rpc.close()
