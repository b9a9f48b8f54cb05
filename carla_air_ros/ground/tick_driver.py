"""The ground side at each tick: clock, frames, state, and the wait for its sensors."""

import math
import time
from collections.abc import Callable
from typing import Any

from carla_air_ros.errors import BridgeError
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.ticker import Ticker
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import ActorPlugin, Entity
from carla_air_ros.ground.frame_tree import FrameTree
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.ground.sensors.pseudo import Odometry
from carla_air_ros.ground.vehicles.commands import VehicleCommands
from carla_air_ros.ground.vehicles.external_state import ExternalState
from carla_air_ros.ground.vehicles.walker_ai import WalkerAi
from carla_air_ros.link.protocol import GroundTick
from carla_air_ros.rig import kinds
from carla_air_ros.ros.publisher import latched_qos

SENSOR_WAIT_S = 1.0
PROBE_PERIOD_S = 1.0


class TickDriver:
    def __init__(self, context: GroundContext, actor_factory: ActorFactory) -> None:
        self._context, self._actor_factory = context, actor_factory
        self._frames = FrameTree(context)
        self._clock = (
            context.ros.group()
            .create_publisher("clock", "rosgraph_msgs/msg/Clock")
            .with_template({}, ("clock",))
        )
        group, carla_map = context.ros.group("carla"), context.connection.map
        self._status = group.create_publisher("status", "carla_msgs/msg/CarlaStatus")
        slots = ("frame", "fixed_delta_seconds", "synchronous_mode", "synchronous_mode_running")
        self._status.with_template({}, slots)
        info = group.create_publisher("world_info", "carla_msgs/msg/CarlaWorldInfo", latched_qos())
        info.publish((carla_map.name, carla_map.to_opendrive()))
        self._ticker: Ticker | None = None
        self._version = -1
        self._plugins: list[ActorPlugin] = []
        self._sensors: list[Sensor] = []
        self._feeds: list[ExternalState] = []
        self._active_feeds: list[ExternalState] = []
        self._walker_ais: list[WalkerAi] = []
        self._placeable: list[Entity] = []
        self._drone: Entity | None = None
        self._heard_at = time.monotonic()
        self._is_awaited = False
        context.ros.throttle.is_lossless = lambda: self._is_awaited
        self.is_running = True
        self.is_stalled = False  # the server answers, but its ticks do not come

    def plugins(self) -> list[ActorPlugin]:
        entities = self._context.entities
        if self._version != entities.version:
            self._version = entities.version
            self._plugins = [plugin for entity in entities for plugin in entity.plugins]
            self._plugins.sort(key=lambda plugin: not isinstance(plugin, Odometry))  # planners wait for it
            self._sensors = [plugin for plugin in self._plugins if isinstance(plugin, Sensor)]
            self._feeds = [plugin for plugin in self._plugins if isinstance(plugin, ExternalState)]
            self._walker_ais = [plugin for plugin in self._plugins if isinstance(plugin, WalkerAi)]
            self._placeable = [entity for entity in entities if entity.is_body]
            self._drone = next((entity for entity in entities if entity.type_id == kinds.DRONE), None)
        return self._plugins

    def all_commanded(self) -> bool:
        return all(plugin.is_commanded for plugin in self.plugins() if isinstance(plugin, VehicleCommands))

    def before_tick(self, is_awaited: bool) -> None:
        context = self._context
        self._is_awaited = is_awaited
        if is_awaited:
            context.traffic_manager.await_start()
        for plugin in self.plugins():
            plugin.poll()
            plugin.before_tick(context.tick)
        self._active_feeds = [feed for feed in self._feeds if feed.is_active]
        for feed in self._active_feeds:
            feed.ask(context.tick)
        for feed in self._active_feeds:
            feed.write(context.tick)
        if is_awaited:  # also lest the cue overtake a command, which another of the server's threads reads
            context.connection.await_frame_end()

    def tick(self) -> GroundTick | None:
        context, connection = self._context, self._context.connection
        if not context.traffic_manager.wait():
            connection.probe()
        if (opening_s := context.streams_open_at - time.monotonic()) > 0:
            time.sleep(opening_s)
        self._ticker = self._ticker or Ticker(connection, context.parameters.timeout)
        # CARLA-Air keeps waiting for our ticks when another client changes the settings. Only the step tells.
        is_unasked = self._ticker.discard_waiting()
        if (is_unasked or not self._is_own_step(context.tick.step_s)) and self._keep_settings(is_unasked):
            return self.take(self._ticker.last)  # a step of the drones may have paused the game already
        snapshot = self._ticker.tick(lambda: context.ros.work_queue.closed)
        if snapshot is None:
            connection.probe()
            connection.port.knock()
        self.is_stalled = snapshot is None
        return None if snapshot is None else self.take(snapshot)

    def _is_own_step(self, step_s: float) -> bool:
        return math.isclose(step_s, self._context.parameters.fixed_delta_seconds, rel_tol=1e-5)

    def _keep_settings(self, is_unasked: bool) -> bool:
        """Whether the server had let go of the ticks, though its settings were right."""
        context, connection = self._context, self._context.connection
        self._check_episode(connection.world.get_snapshot().id)
        found, is_let_go = connection.world.get_settings(), False
        if not (found.synchronous_mode and found.fixed_delta_seconds == connection.own_step_s):
            context.ros.warn(
                "another client switched synchronous mode off, or changed the step; undoing that"
            )
            connection.apply_settings()
        elif is_let_go := is_unasked and not self.is_stalled:
            context.ros.warn(
                "CARLA has ticked unasked; taking the ticks back. Another client has ticked, or has left.",
                key="unasked",
            )
            connection.retake_ticks()
        if self._ticker:
            self._ticker.discard_waiting()
        return is_let_go

    def listen(self, take: Callable[[Any], None]) -> None:
        """Have each snapshot of a world that others tick passed on, from a thread of the carla module."""
        self._context.connection.world.on_tick(take)

    def take(self, snapshot: Any) -> GroundTick:
        context = self._context
        self._check_episode(snapshot.id)
        last, tick = context.tick, Tick(snapshot)
        for feed in self._active_feeds:
            feed.impose(tick)
        context.tick, self._heard_at = tick, time.monotonic()
        self._clock.publish_values(*tick.stamp)
        self._actor_factory.follow(tick)
        plugins = self.plugins()
        for walker_ai in self._walker_ais:
            walker_ai.impose(tick, last)
        self._frames.publish(tick, last)
        for plugin in plugins:
            plugin.on_tick(tick)
        for entity in self._placeable:
            entity.placed = None if entity.is_seen else entity.placed
        self.publish_status()
        context.history.add(tick.id, tick)  # only now may sensors follow, with their frames in place
        context.traffic_manager.step(tick)
        context.ros.report_left_out()
        drone = tick.motion(self._drone.id) if self._drone else None
        return GroundTick(
            episode=context.connection.episode,
            id=tick.id,
            stamp_ns=tick.stamp_ns,
            step_ns=round(tick.step_s * 1e9),
            origin=context.connection.geography.origin,
            georeference=context.connection.geography.reference,
            drone_pose=drone.pose if drone else None,
            body_poses=self._frames.poses,
        )

    def _check_episode(self, episode: int) -> None:
        if episode != self._context.connection.episode:
            p = self._context.parameters
            raise BridgeError(f"CARLA at {p.host}:{p.port} has begun a new episode; start the bridge again")

    def publish_status(self) -> None:
        if self._status.has_subscribers:
            settings = self._context.connection.world_settings
            is_synchronous = settings.synchronous_mode
            timing = (settings.fixed_delta_seconds or 0.0, is_synchronous, is_synchronous and self.is_running)
            self._status.publish_values(self._context.tick.id, *timing)

    def set_running(self, is_running: bool) -> None:
        self.is_running = is_running
        self.publish_status()

    def await_sensors(self) -> None:
        self.plugins()
        tick, done = self._context.tick, self._context.sample_done
        with done:
            if not done.wait_for(lambda: not any(s.is_pending(tick) for s in self._sensors), SENSOR_WAIT_S):
                for sensor in self._sensors:
                    if sensor.is_pending(tick):
                        sensor.give_up(tick)

    def idle(self) -> None:
        for plugin in self.plugins():
            plugin.poll()
        if self._ticker and self._ticker.discard_waiting():
            self._keep_settings(is_unasked=True)
        if time.monotonic() > self._heard_at + PROBE_PERIOD_S:
            connection = self._context.connection
            self._check_episode(connection.world.get_snapshot().id)
            connection.probe()
            self._heard_at = time.monotonic()
