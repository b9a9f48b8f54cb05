"""The game thread: it ticks the world, moves the drones' pawns, and runs the sensors."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from . import rpc
from .air.fleet import Fleet
from .air.settings import AirSimSettings
from .ground import carla_types, dialects
from .ground.sensor import Capture, Payload, Sensor
from .ground.streams import SNAPSHOTS, Streams
from .ground.sync_clients import DEFAULT_STEP_S, StaleSyncClients
from .ground.world import World
from .options import Options
from .pose import Array
from .scene.camera import View
from .scene.level import Level, MapCatalog
from .scene.roads import Roads
from .scene.state import SceneState

_FREE_RUNNING_PERIOD_S = 0.05
_SHORTEST_TICK_S = 1 / 60  # with a fixed step Unreal never waits, and runs as fast as it can render


class _MeasurementJob(NamedTuple):
    """One sensor's measurement of one tick, prepared but not yet computed."""

    sensor: Sensor
    capture: Capture
    mount: Array
    measure: Callable[[], list[Payload]]


class _StreamMessage(NamedTuple):
    """A serialized message, and the sensor stream on which it is sent."""

    stream_id: int
    buffers: list[Any]


class Engine:
    """The simulation loop, which stands in for Unreal's game thread.

    `lock` guards the world. A tick holds the lock, and so does each of CARLA's calls.

    A tick runs in this order: CARLA's calls are served until the world may tick, `tick_id` increases, the
    actors move, the queued tasks run, the snapshot is sent, the sensors measure, and `ticks_ended` increases.
    So a client receives a snapshot before its tick has ended, but the client's next call is answered only
    after the end.
    """

    world: World
    fleet: Fleet
    scene: SceneState

    def __init__(self, options: Options, airsim_settings: AirSimSettings) -> None:
        self.options, self.airsim_settings = options, airsim_settings
        self.lock = threading.Condition()
        self.streams = Streams()
        self.maps = MapCatalog(options.map)
        self.tick_id = 0  # CARLA's frame number
        self.ticks_ended = 0  # Unreal's frame counter, which AirSim reads
        self._tick_ended = threading.Condition()
        self.game_paused = False
        self.is_loaded = threading.Event()  # until then the game thread serves nothing
        self.on_unload: list[Callable[[], None]] = []
        self.dialect = dialects.choose(options.dialect)
        self.sync_clients = StaleSyncClients() if options.stale_sessions else self.dialect.sync_clients()
        self._tasks: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._camera_jobs: queue.Queue[list[_MeasurementJob]] = queue.Queue(maxsize=1)
        self._random = np.random.default_rng(options.seed)
        self.configure(carla_types.DEFAULT_SETTINGS)
        self._start_episode(self._build_level(self.maps.first))
        self._map_changed = False

    def _build_level(self, name: str) -> tuple[Level, Array]:
        text, roads = self.maps.read(name)
        origin = np.array(self.options.ned_origin or _default_origin(roads))
        starts = [origin + vehicle.start[:3, 3] for vehicle in self.airsim_settings.vehicles]
        return Level(name, text, roads, starts, self.options.seed), origin

    def _start_episode(self, built: tuple[Level, Array]) -> None:
        level, origin = built
        self.world = World(level, episode_id=time.time_ns() // 1000)
        self.fleet = Fleet(self.airsim_settings, level, origin, self.options)
        self.scene = self._capture(_FREE_RUNNING_PERIOD_S)

    def load(self, name: str) -> None:
        """Load a map and start a new episode. AirSim is stopped and started again, as in CARLA-Air."""
        built = self._build_level(name)
        for sensor in self.world.all(Sensor):
            self.streams.close(sensor.stream_id)
        self.fleet.stop()
        self._start_episode(built)
        self.fleet.start()
        self._map_changed, self.game_paused = True, False
        for callback in self.on_unload:
            callback()

    def warm_up(self) -> None:
        """Compile or load the numba kernels now, so that a client's first tick does not wait for them."""
        self.fleet.update_pawns(self.world)
        scene = self._capture(_FREE_RUNNING_PERIOD_S)
        View(scene, np.eye(4), 8, 8, 90.0).picture(4)
        scene.cast(np.zeros(3), np.eye(3), np.inf)

    def start(self) -> None:
        self.fleet.start()
        rpc.spawn(self._run)
        rpc.spawn(self._run_cameras)

    def configure(self, world_settings: list[Any]) -> None:
        with self.lock:
            self._synchronous, self._fixed_delta_s = carla_types.read_timing(world_settings)
            self.world_settings = world_settings
            self.sync_clients.switch(self._synchronous)
            self.lock.notify_all()

    def cue(self) -> int:
        """Request a tick, as CARLA's `tick_cue` does, and return the id that the tick will have."""
        self.lock.notify_all()
        return self.tick_id + self.sync_clients.cue(self._fixed_delta_s)

    def client_left(self) -> None:
        with self.lock:
            self.sync_clients.on_disconnect()
            self.lock.notify_all()

    def at_next_tick(self, task: Callable[[], Any]) -> "Future[Any]":
        """Run a task on the game thread, after the actors have moved. Tasks run during a pause too."""
        future: Future[Any] = Future()
        self._tasks.put((task, future))
        return future

    def await_tick_end(self, ticks_ended: int) -> None:
        """Wait until `ticks_ended` differs from the given count. Ticks end during a pause too."""
        with self._tick_ended:
            self._tick_ended.wait_for(lambda: self.ticks_ended != ticks_ended)

    def _run(self) -> None:
        self.is_loaded.wait(self.options.load_delay)
        self.is_loaded.set()
        last = due = time.monotonic()
        sync_clients, fixed_s = self.sync_clients, None
        while True:
            with self.lock:
                while not (sync_clients.is_cued if sync_clients.is_synchronous else time.monotonic() >= due):
                    self.lock.wait(None if sync_clients.is_synchronous else due - time.monotonic())
                now = time.monotonic()
                longest_s = _SHORTEST_TICK_S if sync_clients.is_synchronous and self._fixed_delta_s else 0.4
                delta_s = float(np.float32(fixed_s or min(max(now - last, 1e-4), longest_s)))
                if sync_clients.forces_settings and sync_clients.is_synchronous:
                    step = [True, self._fixed_delta_s or DEFAULT_STEP_S]
                    self.configure([True, self.world_settings[1], step, *self.world_settings[3:]])
                # A tick's duration is fixed before its calls are served, so a new step acts one tick late.
                fixed_s = self._fixed_delta_s
                period_s = _SHORTEST_TICK_S if fixed_s else _FREE_RUNNING_PERIOD_S
                last, due = now, (due if 0 <= now - due < period_s else now) + period_s
                cameras, messages = self._run_tick(delta_s)
            # A slow reader delays the next tick, but not the calls.
            if cameras:
                self._camera_jobs.put(cameras)
            self._send(messages)
            if not sync_clients.is_synchronous:
                time.sleep(0.001)  # locks are not fair: let the calls run, even when the ticks are late

    def _run_tick(self, delta_s: float) -> tuple[list[_MeasurementJob], list[_StreamMessage]]:
        """Run one tick. Return the camera jobs that are still to render, and the other sensors' messages."""
        self._sleep_half_delay()
        snapshot, jobs = self._advance(delta_s)
        if snapshot:
            self.streams.await_snapshot_readers()
            self.streams.send(SNAPSHOTS, snapshot, self._synchronous)
        messages = [message for job in jobs if not job.sensor.is_camera for message in self._measure(job)]
        self._sleep_half_delay()
        with self._tick_ended:
            self.ticks_ended += 1
            self._tick_ended.notify_all()
        return [job for job in jobs if job.sensor.is_camera], messages

    def _sleep_half_delay(self) -> None:
        """Sleep for half of `--tick-delay`. A tick does this before its snapshot and after it."""
        if self.options.tick_delay:
            time.sleep(self.options.tick_delay / 2)

    def _capture(self, delta_s: float) -> SceneState:
        world = self.world
        lights = [light.state for light in world.signals.lights]
        bodies = world.bodies() + self.fleet.bodies()
        state = self.tick_id, world.seconds, delta_s, world.level, bodies, lights, world.weather
        return SceneState(*state, has_airsim_labels=self.airsim_settings.rewrites_labels)

    def _advance(self, delta_s: float) -> tuple[list[Any], list[_MeasurementJob]]:
        world, paused = self.world, self.game_paused
        self.sync_clients.take(delta_s)
        self.tick_id += 1
        world.seconds += delta_s
        if not paused:
            world.step(delta_s)
            self.fleet.update_pawns(world)
        scene = self.scene = self._capture(delta_s)
        for _ in range(self._tasks.qsize()):
            task, future = self._tasks.get()
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)
        if paused:  # the counters go on, but nothing is sent to the clients
            return [], []
        jobs = []
        for sensor in world.all(Sensor):
            capture = sensor.capture(scene)
            if capture and self.streams.has_readers(sensor.stream_id):
                sensor.measured_at_s = scene.seconds
                is_dropped = sensor.is_camera and self._random.random() < self.options.drop_frames
                if not is_dropped:
                    jobs.append(
                        _MeasurementJob(sensor, capture, sensor.mount, sensor.prepare(world, capture))
                    )
        payload, self._map_changed = self.dialect.snapshot(world, delta_s, self._map_changed), False
        origin = np.eye(4)
        head = (carla_types.SNAPSHOT, scene.tick_id, scene.seconds)
        return self.dialect.message(*head, origin, origin, payload), jobs

    def _run_cameras(self) -> None:
        while True:
            for job in self._camera_jobs.get():
                self._send(self._measure(job))

    def _measure(self, job: _MeasurementJob) -> list[_StreamMessage]:
        sensor, capture, mount, measure = job
        payloads = sensor.repeat(measure) if self.options.repeat_frames and sensor.is_rendered else measure()
        head = (
            carla_types.SENSOR_TYPES[sensor.description.type_id],
            capture.scene.tick_id,
            capture.scene.seconds,
        )
        return [
            _StreamMessage(sensor.stream_id, self.dialect.message(*head, capture.pose, mount, payload))
            for payload in payloads
        ]

    def _send(self, messages: list[_StreamMessage]) -> None:
        for stream_id, buffers in messages:
            self.streams.send(stream_id, buffers, self._synchronous)


def _default_origin(roads: Roads) -> list[float]:
    """A NED origin high above open ground, so that the drone does not fall into traffic."""
    centres = np.concatenate([lane.centres for lane in roads.lanes])
    x, y = 23.5, -17.25
    for _ in range(1000):  # a road may run along the very line of this search
        if np.hypot(centres[:, 0] - x, centres[:, 1] - y).min() >= 8:
            break
        x, y = x + 2.0, y - 3.0
    return [x, y, float(centres[:, 2].min()) + 24.5]
