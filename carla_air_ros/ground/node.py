"""The ground node."""

import contextlib
import dataclasses
import time
from typing import Any

from carla_air_ros import parameters
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ground import borrowed, simulator
from carla_air_ros.ground.autopilot import Autopilot
from carla_air_ros.ground.background import spawn_background
from carla_air_ros.ground.crowd import Crowd
from carla_air_ros.ground.description import Description
from carla_air_ros.ground.entity_services import EntityServices
from carla_air_ros.ground.health import Examiner
from carla_air_ros.ground.inputs import Inputs
from carla_air_ros.ground.object_services import ObjectServices
from carla_air_ros.ground.playback import Playback
from carla_air_ros.ground.population import Population
from carla_air_ros.ground.port import Port, is_dead
from carla_air_ros.ground.stage import Stage
from carla_air_ros.ground.tick import Tick
from carla_air_ros.ground.world import World
from carla_air_ros.ledger import Ledger
from carla_air_ros.messages.diagnostics import Diagnostics, Health
from carla_air_ros.messages.node import BridgeNode
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.rig import objects
from carla_air_ros.timing.follow import follow
from carla_air_ros.timing.link import GroundEnd
from carla_air_ros.timing.loop import TickLoop, wait_for

AERIAL_START_S = 5.0


def _check(p: GroundParameters) -> None:
    if p.lockstep and not p.ticks:
        raise ConfigError("lockstep needs the bridge to tick: passive:=false and synchronous_mode:=true")
    if p.ticks and p.fixed_delta_seconds < 0.001:
        raise ConfigError("parameter fixed_delta_seconds must be at least 0.001 with synchronous_mode")
    if 0 < p.max_substep_delta_time * simulator.MAX_SUBSTEPS < p.fixed_delta_seconds:
        raise ConfigError(f"CARLA allows {simulator.MAX_SUBSTEPS} substeps a tick: lower fixed_delta_seconds")
    if p.passive and p.town:
        raise ConfigError("a passive bridge loads no map: leave the parameter town empty")
    if p.town.lower().endswith(".xodr"):
        simulator.read_opendrive(p.town)
    if p.weather:
        simulator.weather_preset(p.weather)


class CarlaNode(BridgeNode[GroundParameters]):
    """Bridges CARLA. The options are those of `rclpy.node.Node`.

    A bad parameter or rig raises `ConfigError` at once. Later failures are raised from the executor's
    `spin`, as `BridgeError`. `destroy_node` leaves the world as it was found.
    """

    def __init__(self, node_name: str = "carla_ros_bridge", **options: Any) -> None:
        super().__init__(node_name, GroundParameters, options)

    def _set_up(self) -> None:
        p = self._settings
        _check(p)
        if not p.synchronous_mode and "fixed_delta_seconds" not in self._parameter_overrides:
            # With a fixed step the server never waits, and its time would outrun the drones'.
            self._settings = p = dataclasses.replace(p, fixed_delta_seconds=0.0)
        self._rig = self._read_rig()
        parameters.warn_of_unused(self)
        self._link = GroundEnd(self._hub)
        self._is_world_changed = False
        self._examiner: Examiner | None = None
        self._diagnostics = Diagnostics(self._hub.group(), f"CARLA {p.host}:{p.port}", self._examine)

    def _read_rig(self) -> objects.Rig:
        rig = objects.load(self._settings.objects_definition_file)
        for warning in rig.warnings:
            self.get_logger().warning(warning)
        for spec in rig.objects:
            name = f"spawn_point_{spec.name}"
            text = parameters.declare(self, name, "", "x,y,z,roll,pitch,yaw in place of the rig's.")
            spec.pose = objects.pose_from_text(str(text), f"parameter {name}") or spec.pose
        return rig

    def _run(self) -> None:
        p = self._settings
        try:
            with contextlib.ExitStack() as undo:
                port = undo.enter_context(contextlib.closing(Port(self._hub, p)))
                if port.wait_for_server():
                    self._serve(port, undo)
        except (RuntimeError, OSError) as error:
            raise BridgeError(f"lost CARLA at {p.host}:{p.port}: {error}") from None

    def _serve(self, port: Port, undo: contextlib.ExitStack) -> None:
        hub, p = self._hub, self._settings
        ledger = Ledger("carla", f"{p.host}:{p.port}", hub.warn)
        undo.callback(lambda: ledger.close(is_settled="episode" not in ledger.entries))
        server = simulator.Simulator(hub, p, port, ledger, self._release_drones)
        stage = Stage(hub, p, self._link, server, Autopilot(hub, p), Tick(server.world.get_snapshot()))
        population = Population(stage)
        self._is_world_changed = True
        undo.push(lambda kind, error, _: self._leave(stage, population, ledger, error))
        for spec in self._rig.objects:
            population.vet(spec)
        if not p.passive:
            server.apply_settings()
        if p.weather:
            server.set_weather(simulator.weather_preset(p.weather))
        stage.tick = Tick(server.world.get_snapshot())
        world = World(stage, population)
        population.spawn_rig(self._rig.objects)
        spawn_background(stage, population)
        loop = TickLoop(world, hub.inbox, self._link, p) if p.ticks else None
        Inputs(stage)
        Crowd(stage)
        Description(stage)
        ObjectServices(stage, population)
        EntityServices(stage, population, loop)
        Playback(stage, population, loop)
        self._examiner = Examiner(stage, world, population)
        hub.info(f"connected to CARLA at {p.host}:{p.port}, on {server.map.name}")
        loop.run() if loop else follow(world, hub.inbox, self._link)

    def _release_drones(self) -> None:
        link, deadline = self._link, time.monotonic() + AERIAL_START_S
        while not link.fleet.connected and time.monotonic() < deadline and not self._hub.inbox.closed:
            self._hub.inbox.run_until(time.monotonic() + 0.05)
        wait_for(link, link.ask("end_old_pause"), self._settings.timeout)

    def _leave(
        self, stage: Stage, population: Population, ledger: Ledger, error: BaseException | None
    ) -> None:
        self._is_world_changed = not _restore(stage, population, ledger, error)

    def _left_undone(self) -> str:
        p = self._settings
        if not self._is_world_changed or is_dead(p):
            return ""
        return (
            f"CARLA at {p.host}:{p.port} is silent, so the world is not restored. The next start does that."
        )

    def _examine(self) -> list[Health]:
        p = self._settings
        if self._examiner is None:
            return [Health("connection", {}, f"CARLA at {p.host}:{p.port} is not ready. Start it.", True)]
        self._diagnostics.stamp_ns = self._examiner.stamp_ns
        return self._examiner.examine()


def _restore(stage: Stage, population: Population, ledger: Ledger, error: BaseException | None) -> bool:
    """Undo what the bridge did. False if the server is silent, which leaves that to the next start."""
    simulator = stage.simulator
    is_same_world = simulator.is_same_episode
    stage.autopilot.close(
        grace_s=2.0 if is_same_world and not isinstance(error, RuntimeError | OSError) else 0.0
    )
    if not is_same_world:  # a map load can keep the settings; a server that has restarted does not answer
        simulator.client.set_timeout(1.0)
        with contextlib.suppress(RuntimeError):
            borrowed.restore_after_map_load(simulator.world, ledger.entries)
    elif isinstance(error, RuntimeError | OSError):
        return False
    else:
        simulator.probe()  # Ctrl+C may have reached the server too
        population.remove_all()
        borrowed.restore(simulator.world, ledger.entries)
    ledger.close(is_settled=True)
    return True
