"""The ground node."""

import contextlib
import dataclasses
import time
from typing import Any

from carla_air_ros import parameters
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.actor_tracker import ActorTracker
from carla_air_ros.ground.background_traffic import spawn_background
from carla_air_ros.ground.client import connection, maps, world_changes
from carla_air_ros.ground.client.rpc_port import RpcPort, is_dead
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.traffic_manager import TrafficManager
from carla_air_ros.ground.client.weather import weather_preset
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.health import DiagnosticTask
from carla_air_ros.ground.services.background_control import BackgroundControl
from carla_air_ros.ground.services.describe import DescribeService
from carla_air_ros.ground.services.entities import EntityServices
from carla_air_ros.ground.services.objects import ObjectServices
from carla_air_ros.ground.services.simulation_control import SimulationControl
from carla_air_ros.ground.services.world_commands import WorldCommands
from carla_air_ros.ground.tick_driver import TickDriver
from carla_air_ros.link.ends import GroundEnd
from carla_air_ros.link.protocol import EndOldPause
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.rig import objects
from carla_air_ros.ros.diagnostics import Diagnostics, StatusReport
from carla_air_ros.ros.node import BridgeNode
from carla_air_ros.timing.follow import follow
from carla_air_ros.timing.loop import TickLoop

AERIAL_START_S = 5.0


def _check(p: GroundParameters) -> None:
    if p.lockstep and not p.ticks:
        raise ConfigError("lockstep needs the bridge to tick: passive:=false and synchronous_mode:=true")
    if p.ticks and p.fixed_delta_seconds < 0.001:
        raise ConfigError("parameter fixed_delta_seconds must be at least 0.001 with synchronous_mode")
    if 0 < p.max_substep_delta_time * connection.MAX_SUBSTEPS < p.fixed_delta_seconds:
        raise ConfigError(
            f"CARLA allows {connection.MAX_SUBSTEPS} substeps per tick: lower fixed_delta_seconds"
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
        if not p.synchronous_mode and "fixed_delta_seconds" not in self._parameter_overrides:
            # With a fixed step the server never waits, and its time would outrun the drones'.
            self._params = p = dataclasses.replace(p, fixed_delta_seconds=0.0)
        self._rig = self._read_rig()
        parameters.warn_of_unused(self)
        self.link = GroundEnd(self._ros)
        self._is_world_changed = False
        self._diagnostic_task: DiagnosticTask | None = None
        self._diagnostics = Diagnostics(self._ros.group(), f"CARLA {p.host}:{p.port}", self._diagnose)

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
                port = undo.enter_context(contextlib.closing(RpcPort(self._ros, p)))
                if port.wait_for_server():
                    self._serve(port, undo)
        except (RuntimeError, OSError) as error:
            raise BridgeError(f"lost CARLA at {p.host}:{p.port}: {error}") from None

    def _serve(self, port: RpcPort, undo: contextlib.ExitStack) -> None:
        ros, p = self._ros, self._params
        journal = RecoveryJournal("carla", f"{p.host}:{p.port}", ros.log.warn)
        undo.callback(lambda: journal.close(is_settled="episode" not in journal.entries))
        server = connection.CarlaConnection(ros, p, port, journal, self._release_drones)
        context = GroundContext(
            ros, p, self.link, server, TrafficManager(ros, p), Tick(server.world.get_snapshot())
        )
        actor_factory = ActorFactory(context)
        self._is_world_changed = True
        undo.push(lambda kind, error, _: self._leave(context, actor_factory, journal, error))
        for spec in self._rig.objects:
            actor_factory.validate(spec)
        if not p.passive:
            server.apply_settings()
        if p.weather:
            server.set_weather(weather_preset(p.weather))
        context.tick = Tick(server.world.get_snapshot())
        tracker = ActorTracker(context, actor_factory)
        driver = TickDriver(context, tracker)
        tracker.spawn_rig(self._rig.objects)
        spawn_background(context, actor_factory)
        loop = TickLoop(driver, ros.work_queue, self.link, p) if p.ticks else None
        self._servers = [
            WorldCommands(context),
            BackgroundControl(context),
            DescribeService(context),
            ObjectServices(context, actor_factory, tracker),
            EntityServices(context, actor_factory, loop),
            SimulationControl(context, actor_factory, loop),
        ]
        self._diagnostic_task = DiagnosticTask(context, driver, tracker)
        ros.log.info(f"connected to CARLA at {p.host}:{p.port}, on {server.map.name}")
        loop.run() if loop else follow(driver, ros.work_queue, self.link)

    def _release_drones(self) -> None:
        link, deadline = self.link, time.monotonic() + AERIAL_START_S
        while (
            not link.fleet_info.connected and time.monotonic() < deadline and not self._ros.work_queue.closed
        ):
            self._ros.work_queue.run_until(time.monotonic() + 0.05)
        link.wait(link.send(EndOldPause()), self._params.timeout)

    def _leave(
        self,
        context: GroundContext,
        actor_factory: ActorFactory,
        journal: RecoveryJournal,
        error: BaseException | None,
    ) -> None:
        self._is_world_changed = not _restore(context, actor_factory, journal, error)

    def _left_undone(self) -> str:
        p = self._params
        if not self._is_world_changed or is_dead(p):
            return ""
        return (
            f"CARLA at {p.host}:{p.port} is silent, so the world is not restored. The next start does that."
        )

    def _diagnose(self) -> list[StatusReport]:
        p = self._params
        if self._diagnostic_task is None:
            return [
                StatusReport("connection", {}, f"CARLA at {p.host}:{p.port} is not ready. Start it.", True)
            ]
        self._diagnostics.stamp_ns = self._diagnostic_task.stamp_ns
        return self._diagnostic_task.diagnose()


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
            world_changes.restore_after_map_load(connection.world, journal.entries)
    elif isinstance(error, RuntimeError | OSError):
        return False
    else:
        connection.probe()  # Ctrl+C may have reached the server too
        actor_factory.remove_all()
        world_changes.restore(connection.world, journal.entries)
    journal.close(is_settled=True)
    return True
