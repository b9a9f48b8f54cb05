"""The ground side at each tick: clock, frames, state, and the wait for its sensors."""

import math
import time
from collections.abc import Callable
from typing import Any

from carla_air_ros.errors import BridgeError
from carla_air_ros.ground.entities import Entity, Part
from carla_air_ros.ground.external import ExternalState
from carla_air_ros.ground.frame_tree import FrameTree
from carla_air_ros.ground.population import Population
from carla_air_ros.ground.pseudo import Odometry
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.ground.stage import Stage
from carla_air_ros.ground.tick import Tick
from carla_air_ros.ground.ticker import Ticker
from carla_air_ros.ground.vehicle_commands import VehicleCommands
from carla_air_ros.ground.walker_ai import WalkerAi
from carla_air_ros.messages.outlet import latched
from carla_air_ros.rig import kinds

SENSOR_WAIT_S = 1.0
PROBE_PERIOD_S = 1.0


class World:
    def __init__(self, stage: Stage, population: Population) -> None:
        self._stage, self._population = stage, population
        self._frames = FrameTree(stage)
        self._clock = (
            stage.hub.group().outlet("clock", "rosgraph_msgs/msg/Clock").with_template({}, ("clock",))
        )
        group, carla_map = stage.hub.group("carla"), stage.simulator.map
        self._status = group.outlet("status", "carla_msgs/msg/CarlaStatus")
        slots = ("frame", "fixed_delta_seconds", "synchronous_mode", "synchronous_mode_running")
        self._status.with_template({}, slots)
        info = group.outlet("world_info", "carla_msgs/msg/CarlaWorldInfo", latched())
        info.send((carla_map.name, carla_map.to_opendrive()))
        self._ticker: Ticker | None = None
        self._version = -1
        self._parts: list[Part] = []
        self._sensors: list[Sensor] = []
        self._feeds: list[ExternalState] = []
        self._active_feeds: list[ExternalState] = []
        self._walker_ais: list[WalkerAi] = []
        self._placeable: list[Entity] = []
        self._drone: Entity | None = None
        self._heard_at = time.monotonic()
        self.is_running = True
        self.is_stalled = False  # the server answers, but its ticks do not come

    def parts(self) -> list[Part]:
        entities = self._stage.entities
        if self._version != entities.version:
            self._version = entities.version
            self._parts = [part for entity in entities for part in entity.parts]
            self._parts.sort(key=lambda part: not isinstance(part, Odometry))  # planners wait for it
            self._sensors = [part for part in self._parts if isinstance(part, Sensor)]
            self._feeds = [part for part in self._parts if isinstance(part, ExternalState)]
            self._walker_ais = [part for part in self._parts if isinstance(part, WalkerAi)]
            self._placeable = [entity for entity in entities if entity.is_body]
            self._drone = next((entity for entity in entities if entity.type_id == kinds.DRONE), None)
        return self._parts

    def all_commanded(self) -> bool:
        return all(part.is_commanded for part in self.parts() if isinstance(part, VehicleCommands))

    def before_tick(self, is_awaited: bool) -> None:
        stage = self._stage
        stage.hub.backoff.is_allowed = not is_awaited
        if is_awaited:
            stage.autopilot.await_start()
        for part in self.parts():
            part.poll()
            part.before_tick(stage.tick)
        self._active_feeds = [feed for feed in self._feeds if feed.is_active]
        for feed in self._active_feeds:
            feed.ask(stage.tick)
        for feed in self._active_feeds:
            feed.write(stage.tick)
        if is_awaited:  # also lest the cue overtake a command, which another of the server's threads reads
            stage.simulator.await_frame_end()

    def tick(self) -> dict[str, Any] | None:
        stage, simulator = self._stage, self._stage.simulator
        if not stage.autopilot.wait():
            simulator.probe()
        if (opening_s := stage.streams_open_at - time.monotonic()) > 0:
            time.sleep(opening_s)
        self._ticker = self._ticker or Ticker(simulator, stage.parameters.timeout)
        # CARLA-Air keeps waiting for our ticks when another client changes the settings. Only the step tells.
        is_unasked = self._ticker.discard_waiting()
        if (is_unasked or not self._is_own_step(stage.tick.step_s)) and self._keep_settings(is_unasked):
            return self.take(self._ticker.last)  # a step of the drones may have paused the game already
        snapshot = self._ticker.tick(lambda: stage.hub.inbox.closed)
        if snapshot is None:
            simulator.probe()
            simulator.port.knock()
        self.is_stalled = snapshot is None
        return None if snapshot is None else self.take(snapshot)

    def _is_own_step(self, step_s: float) -> bool:
        return math.isclose(step_s, self._stage.parameters.fixed_delta_seconds, rel_tol=1e-5)

    def _keep_settings(self, is_unasked: bool) -> bool:
        """Whether the server had let go of the ticks, though its settings were right."""
        stage, simulator = self._stage, self._stage.simulator
        self._check_episode(simulator.world.get_snapshot().id)
        found, is_let_go = simulator.world.get_settings(), False
        if not (found.synchronous_mode and found.fixed_delta_seconds == simulator.own_step_s):
            stage.hub.warn("another client switched synchronous mode off, or changed the step; undoing that")
            simulator.apply_settings()
        elif is_let_go := is_unasked and not self.is_stalled:
            stage.hub.warn(
                "CARLA has ticked unasked; taking the ticks back. Another client has ticked, or has left.",
                key="unasked",
            )
            simulator.retake_ticks()
        if self._ticker:
            self._ticker.discard_waiting()
        return is_let_go

    def listen(self, take: Callable[[Any], None]) -> None:
        """Have each snapshot of a world that others tick passed on, from a thread of the carla module."""
        self._stage.simulator.world.on_tick(take)

    def take(self, snapshot: Any) -> dict[str, Any]:
        stage = self._stage
        self._check_episode(snapshot.id)
        last, tick = stage.tick, Tick(snapshot)
        for feed in self._active_feeds:
            feed.impose(tick)
        stage.tick, self._heard_at = tick, time.monotonic()
        self._clock.send_values(*tick.stamp)
        self._population.follow(tick)
        parts = self.parts()
        for walker_ai in self._walker_ais:
            walker_ai.impose(tick, last)
        self._frames.publish(tick, last)
        for part in parts:
            part.on_tick(tick)
        for entity in self._placeable:
            entity.placed = None if entity.is_seen else entity.placed
        self.publish_status()
        stage.history.add(tick.frame, tick)  # only now may sensors follow, with their frames in place
        stage.autopilot.step(tick)
        stage.hub.report_left_out()
        drone = tick.motion(self._drone.id) if self._drone else None
        return {
            "episode": stage.simulator.episode,
            "frame": tick.frame,
            "stamp_ns": tick.stamp_ns,
            "step_ns": round(tick.step_s * 1e9),
            "origin": stage.simulator.geography.origin,
            "georeference": stage.simulator.geography.reference,
            "drone": drone.pose if drone else None,
            "bodies": self._frames.poses,
        }

    def _check_episode(self, episode: int) -> None:
        if episode != self._stage.simulator.episode:
            p = self._stage.parameters
            raise BridgeError(f"CARLA at {p.host}:{p.port} has begun a new episode; start the bridge again")

    def publish_status(self) -> None:
        if self._status.wanted:
            settings = self._stage.simulator.settings
            is_synchronous = settings.synchronous_mode
            timing = (settings.fixed_delta_seconds or 0.0, is_synchronous, is_synchronous and self.is_running)
            self._status.send_values(self._stage.tick.frame, *timing)

    def set_running(self, is_running: bool) -> None:
        self.is_running = is_running
        self.publish_status()

    def await_sensors(self) -> None:
        self.parts()
        tick, done = self._stage.tick, self._stage.sample_done
        with done:
            if not done.wait_for(lambda: not any(s.owes(tick) for s in self._sensors), SENSOR_WAIT_S):
                for sensor in self._sensors:
                    if sensor.owes(tick):
                        sensor.give_up(tick)

    def idle(self) -> None:
        for part in self.parts():
            part.poll()
        if self._ticker and self._ticker.discard_waiting():
            self._keep_settings(is_unasked=True)
        if time.monotonic() > self._heard_at + PROBE_PERIOD_S:
            simulator = self._stage.simulator
            self._check_episode(simulator.world.get_snapshot().id)
            simulator.probe()
            self._heard_at = time.monotonic()
