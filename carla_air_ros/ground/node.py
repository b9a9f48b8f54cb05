"""The ground node."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Collection, Sequence
from typing import Any

from carla_air_ros import parameters, protocol_version
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.actor_tracker import ActorTracker
from carla_air_ros.ground.background_traffic import BackgroundTraffic
from carla_air_ros.ground.client import connection, maps, world_changes
from carla_air_ros.ground.client.ownership import Ownership
from carla_air_ros.ground.client.rpc_port import RpcPort, explain, is_dead
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.traffic_manager import TrafficManager
from carla_air_ros.ground.client.weather import weather_preset
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.health import DiagnosticTask
from carla_air_ros.ground.sensors.faults import serve_sensor_faults
from carla_air_ros.ground.services.background_control import BackgroundControl
from carla_air_ros.ground.services.describe import DescribeService
from carla_air_ros.ground.services.entities import EntityServices
from carla_air_ros.ground.services.entity_queries import EntityQueries
from carla_air_ros.ground.services.objects import ObjectServices
from carla_air_ros.ground.services.routes import Routes
from carla_air_ros.ground.services.simulation_control import SimulationControl
from carla_air_ros.ground.services.traffic_lights import TrafficLightControl
from carla_air_ros.ground.services.world_commands import WorldCommands
from carla_air_ros.ground.services.world_queries import WorldQueries
from carla_air_ros.ground.tick_driver import TickDriver
from carla_air_ros.link.ends import GroundEnd
from carla_air_ros.link.protocol import EndOldPause
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.rig import objects
from carla_air_ros.ros.diagnostics import Diagnostics, Level, StatusReport, TimeMode
from carla_air_ros.ros.node import BridgeNode
from carla_air_ros.timing.follow import follow
from carla_air_ros.timing.loop import TickLoop

AERIAL_START_S = 5.0
EXIT_POLL_S = 0.1


def _check(p: GroundParameters) -> None:
    if p.lockstep and not p.ticks:
        given = "passive:=true" if p.passive else "synchronous_mode:=false"
        raise ConfigError(f"lockstep needs the bridge to tick, so it cannot be combined with {given}")
    if p.ticks and p.fixed_delta_seconds < 0.001:
        raise ConfigError("parameter fixed_delta_seconds must be at least 0.001 with synchronous_mode")
    if 0 < p.max_substep_delta_time * connection.MAX_SUBSTEPS < p.fixed_delta_seconds:
        raise ConfigError(
            f"fixed_delta_seconds ({p.fixed_delta_seconds:g}) is more than {connection.MAX_SUBSTEPS} times "
            f"max_substep_delta_time ({p.max_substep_delta_time:g}), and CARLA allows only that many "
            "substeps per tick. Lower the first, or raise the second."
        )
    if p.passive and p.town:
        raise ConfigError("a passive bridge loads no map: leave the parameter town empty")
    if p.town.lower().endswith(".xodr"):
        maps.read_opendrive(p.town)
    if p.weather:
        weather_preset(p.weather)


class CarlaNode(BridgeNode[GroundParameters]):
    """The ground node, which bridges CARLA. The options are those of `rclpy.node.Node`.

    A bad parameter or rig raises `ConfigError` at once. Later failures are raised from the executor's
    `spin`, as `BridgeError`. `destroy_node` leaves the world as it was found.
    """

    def __init__(self, node_name: str = "carla_ros_bridge", **options: Any) -> None:
        super().__init__(node_name, GroundParameters, options)

    def _set_up(self) -> None:
        p = self._params
        _check(p)
        if not p.synchronous_mode and "fixed_delta_seconds" not in parameters.given(self):
            # With a fixed step the server never waits, and its time would outrun the drones'.
            self._params = p = dataclasses.replace(p, fixed_delta_seconds=0.0)
        self._rig = self._read_rig()
        parameters.warn_of_unused(self)
        self.link = GroundEnd(self._ros)
        self._is_world_changed = False
        self._port: RpcPort | None = None
        self._connection: connection.CarlaConnection | None = None  # once the world is set up
        self._diagnostic_task: DiagnosticTask | None = None
        self._set_absent(f"CARLA at {p.host}:{p.port} has not answered yet.")
        self._diagnostics = Diagnostics(
            self._ros.group(),
            f"CARLA {p.host}:{p.port}",
            self._diagnose,
            lambda: TimeMode(p.ticks, p.lockstep, self.link.fleet_info.step_refusal),
        )

    def _check_changes(self, changed: GroundParameters, names: Collection[str]) -> None:
        if changed.weather:
            weather_preset(changed.weather)
        if "real_time_factor" in names and not changed.ticks:
            raise ConfigError(
                "parameter real_time_factor has no effect, because the bridge does not tick the world"
            )

    def _apply_changes(self, names: Collection[str]) -> None:
        if "weather" in names and self._params.weather and self._connection is not None:
            self._connection.set_weather(weather_preset(self._params.weather))

    def _read_rig(self) -> objects.Rig:
        rig = objects.load(self._params.objects_definition_file)
        for warning in rig.warnings:
            self.get_logger().warning(warning)
        for spec in rig.objects:
            name = f"spawn_point_{spec.name}"
            text = parameters.declare(self, name, "", "x,y,z,roll,pitch,yaw in place of the rig's.")
            spec.pose = objects.pose_from_text(str(text), f"parameter {name}") or spec.pose
        return rig

    def _run(self) -> None:
        p = self._params
        try:
            with contextlib.ExitStack() as undo:
                port = self._port = undo.enter_context(contextlib.closing(RpcPort(self._ros, p)))
                if port.wait_for_server(self._set_absent):
                    self._serve(port, undo)
        except InterruptedError:  # the node was closed during its start
            pass
        except (RuntimeError, OSError) as error:
            self._set_absent(text := explain(error, p))
            raise BridgeError(text) from None

    def _set_absent(self, reason: str) -> None:
        self._absence = StatusReport("connection", {}, reason, is_logged=True, level=Level.ERROR)
        self._diagnostic_task = None

    def _on_displaced(self) -> None:
        self.link.is_displaced = True

    def _acquire(self, ownership: Ownership, journal: RecoveryJournal) -> None:
        """Become the world's owner. A passive bridge does that only to clean up after a dead one."""
        dead_runs = journal.dead_runs()
        if not self._params.passive:
            journal.note(run=ownership.claim.run)
            try:
                ownership.acquire(dead_runs)
            except ConfigError:
                self._on_displaced()
                raise
        elif dead_runs and ownership.is_held_by(dead_runs):
            with contextlib.suppress(ConfigError):
                ownership.acquire(dead_runs)
        self.link.is_displaced = False

    def _release(self, ownership: Ownership, journal: RecoveryJournal) -> None:
        """Give up the world, unless something is left to undo. The next start then finds what that is."""
        is_restored = not (self._is_world_changed or ownership.inherited_text)
        journal.close(is_settled=ownership.is_displaced or (is_restored and ownership.release()))

    def _serve(self, port: RpcPort, undo: contextlib.ExitStack) -> None:
        ros, p = self._ros, self._params
        if doubt := protocol_version.require_match(p.host, p.port, p.timeout, port.first):
            ros.log.warn(doubt)
        starting = f"CARLA at {p.host}:{p.port} answers, and the bridge is still setting up the world."
        self._absence = StatusReport("connection", {}, starting, is_logged=True)
        journal = RecoveryJournal("carla", f"{p.host}:{p.port}", ros.log.warn)
        ownership = Ownership(ros, p, port, self._on_displaced)
        undo.callback(self._release, ownership, journal)
        undo.push(lambda kind, error, _: ownership.blame_takeover(error))
        self._acquire(ownership, journal)
        server = connection.CarlaConnection(ros, p, port, journal, ownership, self._release_drones)
        context = GroundContext(
            ros, p, self.link, server, TrafficManager(ros, p, server.map), Tick(server.world.get_snapshot())
        )
        undo.callback(context.samples.threads.close)
        actor_factory = ActorFactory(context)
        self._is_world_changed = True
        undo.push(lambda kind, error, _: self._leave(context, actor_factory, journal, error))
        for spec in self._rig.objects:
            actor_factory.validate(spec)
        if not p.passive:
            server.apply_settings()
        self._connection = server
        self._apply_changes(["weather"])
        context.tick = Tick(server.world.get_snapshot())
        tracker = ActorTracker(context, actor_factory)
        tracker.spawn_rig(self._rig.objects)
        driver = TickDriver(context, tracker)
        traffic = BackgroundTraffic(context, actor_factory)
        loop = TickLoop(driver, ros.work_queue, self.link, p, driver.waits) if p.ticks else None
        self._servers = [
            WorldCommands(context),
            BackgroundControl(context),
            serve_sensor_faults(context),
            Routes(context),
            DescribeService(context),
            ObjectServices(context, actor_factory, tracker),
            EntityQueries(context),
            WorldQueries(context),
            EntityServices(context, actor_factory, loop),
            SimulationControl(context, actor_factory, loop, traffic, TrafficLightControl(context)),
        ]
        self._diagnostic_task = DiagnosticTask(context, driver, tracker)
        ros.log.info(f"connected to CARLA at {p.host}:{p.port}, on {server.map.name}")
        loop.run() if loop else follow(driver, ros.work_queue, self.link)

    def _release_drones(self, controlled: Sequence[str]) -> bool:
        link, deadline = self.link, time.monotonic() + AERIAL_START_S
        while (
            not link.fleet_info.connected and time.monotonic() < deadline and not self._ros.work_queue.closed
        ):
            self._ros.work_queue.run_until(time.monotonic() + 0.05)
        link.wait(link.send(EndOldPause(tuple(controlled))), self._params.timeout)
        return link.fleet_info.connected

    def _leave(
        self,
        context: GroundContext,
        actor_factory: ActorFactory,
        journal: RecoveryJournal,
        error: BaseException | None,
    ) -> None:
        self._is_world_changed = not _restore(context, actor_factory, journal, error)

    def _await_thread(self, thread: threading.Thread, timeout_s: float) -> None:
        """A call that the server's end has cut off waits for its whole timeout, so it is not waited for."""
        deadline = time.monotonic() + timeout_s
        while thread.is_alive() and time.monotonic() < deadline:
            thread.join(EXIT_POLL_S)
            if self._is_world_changed and self._port and self._port.has_server_ended():
                break

    def _left_undone(self) -> str:
        p = self._params
        if not self._is_world_changed or is_dead(p):
            return ""
        return (
            f"CARLA at {p.host}:{p.port} is silent, so the world is not restored. The next start of the "
            "bridge will restore it."
        )

    def _diagnose(self) -> list[StatusReport]:
        if (task := self._diagnostic_task) is None:
            return [self._absence]
        self._diagnostics.stamp_ns = task.stamp_ns
        return task.diagnose()


def _restore(
    context: GroundContext, actor_factory: ActorFactory, journal: RecoveryJournal, error: BaseException | None
) -> bool:
    """Undo what the bridge did. False if the server is silent, which leaves that to the next start."""
    connection = context.connection
    is_same_world = connection.is_same_episode
    context.traffic_manager.close(
        grace_s=2.0 if is_same_world and not isinstance(error, RuntimeError | OSError) else 0.0
    )
    if not is_same_world:  # a map load can keep the settings; a server that has restarted does not answer
        connection.client.set_timeout(1.0)
        with contextlib.suppress(RuntimeError):
            if not connection.ownership.is_displaced:
                world_changes.restore_after_map_load(connection.world, journal.entries)
    elif isinstance(error, RuntimeError | OSError):
        return False
    else:
        connection.probe()  # Ctrl+C may have reached the server too
        with contextlib.suppress(BridgeError):
            connection.ownership.require()
        if connection.ownership.is_displaced:  # the settings and the weather are the successor's now
            connection.world_changes.destroy_remaining(connection.client)
        else:
            actor_factory.remove_all()
            world_changes.restore(connection.world, journal.entries)
    return True
