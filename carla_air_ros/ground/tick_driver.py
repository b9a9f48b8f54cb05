"""What the ground node does at each tick, in order."""

import time
from collections.abc import Callable
from typing import Any

from carla_air_ros.ground.actor_tracker import ActorTracker
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.ticker import Ticker
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.frame_tree import FrameTree
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.riding_sensors import RidingSensors
from carla_air_ros.ground.scene.descriptions import RobotDescriptions
from carla_air_ros.ground.scene.publisher import ScenePublisher
from carla_air_ros.ground.world_status import WorldStatus
from carla_air_ros.link.protocol import GroundTick
from carla_air_ros.timing.loop import GroundSide
from carla_air_ros.timing.waits import Wait, WaitTimes

PROBE_PERIOD_S = 1.0
LONGEST_PREDICTION_S = 0.2


class TickDriver(GroundSide):
    """The pipeline of one tick: it applies the commands, ticks CARLA, and has everything published."""

    def __init__(self, context: GroundContext, tracker: ActorTracker) -> None:
        self._context, self._tracker = context, tracker
        self._frame_tree = FrameTree(context)
        self._riding = RidingSensors(context)
        self._tick_gap_s = 0.0  # in wall time, between the last two ticks
        self._descriptions = RobotDescriptions(context)
        self._scene = ScenePublisher(context, self._descriptions)
        self._status = WorldStatus(context.ros, context.connection)
        self._ticker: Ticker | None = None  # only where the bridge ticks, from its first tick on
        self._answered_at = time.monotonic()
        self._is_awaited = False
        context.ros.throttle.is_lossless = lambda: self._is_awaited
        self.is_running = True
        self.pauses = 0
        self.waits = WaitTimes()

    @property
    def is_stalled(self) -> bool:
        return self._ticker is not None and self._ticker.is_stalled

    def all_commanded(self) -> bool:
        return all(plugin.is_commanded for entity in self._context.entities for plugin in entity.plugins)

    def _keep_ownership(self) -> None:
        connection = self._context.connection
        connection.ownership.require()
        connection.world_changes.note_controlled(self._context.link.fleet_info.controlled)

    def before_tick(self, is_awaited: bool) -> None:
        context, last, plugins = self._context, self._context.tick, self._context.entities.plugins_with
        self._is_awaited = is_awaited
        self._keep_ownership()
        if is_awaited:
            context.traffic_manager.await_start()
        for plugin in plugins(ActorPlugin.poll):
            plugin.poll()
        if is_awaited:
            context.samples.wait_longer_for_streams(context.connection.await_tick_end)
        for plugin in plugins(ActorPlugin.before_tick):
            plugin.before_tick(last)
        for plugin in plugins(ActorPlugin.request_state):
            plugin.request_state(last)
        for plugin in plugins(ActorPlugin.apply_state):
            with self.waits.measure(Wait.EXTERNAL_STATE):
                plugin.apply_state(last)
        if not context.parameters.ticks:  # nothing announces another client's tick
            self._riding.move(ahead_s=min(self._tick_gap_s, LONGEST_PREDICTION_S))
        if (
            is_awaited
        ):  # this also keeps the tick from overtaking a command on another of the server's threads
            context.connection.await_tick_end()

    def tick(self) -> GroundTick | None:
        context = self._context
        if not context.traffic_manager.wait():
            context.connection.probe()
        context.samples.wait_for_streams()
        # Samples of another client's ticks would fill the sensors' queues.
        context.samples.threads.release(context.connection.world.get_snapshot().frame)
        self._ticker = self._ticker or Ticker(context.ros, context.connection, context.parameters)
        context.connection.ownership.require()
        with self.waits.measure(Wait.AERIAL_NODE):
            self._riding.move(ahead_s=0.0)
        snapshot = self._ticker.tick(context.tick.step_s)
        return None if snapshot is None else self.publish(snapshot)

    def listen(self, on_snapshot: Callable[[Any], None]) -> None:
        self._context.connection.world.on_tick(on_snapshot)

    def publish(self, snapshot: Any) -> GroundTick:
        context, connection, entities = self._context, self._context.connection, self._context.entities
        connection.require_same_episode(snapshot)
        connection.ownership.require()
        last, tick = context.tick, Tick(snapshot)
        context.tick, self._answered_at = tick, time.monotonic()
        self._tick_gap_s = tick.received_at - last.received_at
        self._status.publish_clock(tick)
        context.ros.faults.on_tick(tick.stamp_ns)
        self._tracker.update(tick)
        self._riding.amend_tick(tick)
        for plugin in entities.plugins_with(ActorPlugin.amend_tick):
            plugin.amend_tick(tick, last)
        for plugin in entities.plugins_with(ActorPlugin.publish_first):
            plugin.publish_first(tick)
        self._frame_tree.publish(tick, last)
        for plugin in entities.plugins_with(ActorPlugin.on_tick):
            plugin.on_tick(tick)
        entities.end_tick()
        self._status.publish_status(tick, self.is_running)
        context.samples.release(tick)  # only now, with their frames in TF
        self._descriptions.update(self._frame_tree.mounts)
        self._scene.update()
        for actor_id in context.traffic_manager.step(tick):
            context.ros.log.warn(
                f"{entities.by_id[actor_id].path} has reached a dead end, so the autopilot stops it. Publish "
                "false on its enable_autopilot and drive it yourself, or move it elsewhere."
            )
        context.ros.types.report_left_out()
        drone = tick.motion(entities.drone.id) if entities.drone else None
        return GroundTick(
            episode=connection.episode,
            id=tick.id,
            stamp_ns=tick.stamp_ns,
            step_ns=round(tick.step_s * 1e9),
            origin=connection.geography.origin,
            georeference=connection.geography.reference,
            drone_pose=drone.pose if drone else None,
            body_poses=self._frame_tree.poses,
            real_time_factor=context.parameters.real_time_factor,
            drone_shape=self._descriptions.drone_shape,
            riding_poses=self._riding.poses_in_map(tick),
        )

    def set_running(self, is_running: bool) -> None:
        self.is_running = is_running
        self.pauses += not is_running
        self._status.publish_status(self._context.tick, is_running)

    def await_sensors(self) -> None:
        context = self._context
        context.samples.wait_for_samples(context.entities.plugins_with(ActorPlugin.is_pending), context.tick)
        context.ros.faults.await_released()

    def idle(self) -> None:
        self._keep_ownership()
        for plugin in self._context.entities.plugins_with(ActorPlugin.poll):
            plugin.poll()
        self._scene.update()
        if self._ticker is not None:
            self._ticker.idle()
        if time.monotonic() > self._answered_at + PROBE_PERIOD_S:
            connection = self._context.connection
            connection.require_same_episode(connection.world.get_snapshot())
            connection.probe()
            self._answered_at = time.monotonic()
