"""The game thread: it ticks the world, moves the visible drones to their physics, and feeds the sensors."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from . import rpc
from .air.fleet import Fleet
from .air.settings import Settings
from .ground import carla_types, dialects
from .ground.sensor import Payload, Sensor, Shot
from .ground.streams import SNAPSHOTS, Streams
from .ground.sync_clients import DEFAULT_STEP_S, StaleTurns
from .ground.world import World
from .options import Options
from .pose import Array
from .scene.camera import View
from .scene.frame import Frame
from .scene.level import Atlas, Level
from .scene.roads import Roads

_FREE_RUNNING_PERIOD_S = 0.05
_FASTEST_FRAME_S = 1 / 60  # with a fixed step Unreal never waits, and runs as fast as it can render


class _Job(NamedTuple):
    sensor: Sensor
    shot: Shot
    mount: Array
    measure: Callable[[], list[Payload]]


class _Message(NamedTuple):
    stream_id: int
    buffers: list[Any]


class Engine:
    """Unreal's game thread. `lock` guards the world: a frame holds it, and so does each of CARLA's calls.

    A frame goes in this order: CARLA's calls are served until the world may tick, `frame_number` moves,
    the actors move, the errands run, the snapshot leaves, the sensors measure, and `frames_ended` moves.
    So a client hears of a frame before it has ended, but its next call is answered only after that.
    """

    world: World
    fleet: Fleet
    frame: Frame

    def __init__(self, options: Options, airsim: Settings) -> None:
        self.options, self.airsim = options, airsim
        self.lock = threading.Condition()
        self.streams = Streams()
        self.atlas = Atlas(options.map)
        self.frame_number = 0  # CARLA's counter
        self.frames_ended = 0  # Unreal's counter, which AirSim reads
        self._frame_ended = threading.Condition()
        self.game_paused = False
        self.is_loaded = threading.Event()  # until then the game thread serves nothing
        self.on_unload: list[Callable[[], None]] = []
        self.dialect = dialects.choose(options.dialect)
        self.turns = StaleTurns() if options.stale_sessions else self.dialect.turns()
        self._errands: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._camera_jobs: queue.Queue[list[_Job]] = queue.Queue(maxsize=1)
        self._random = np.random.default_rng(options.seed)
        self.configure(carla_types.DEFAULT_SETTINGS)
        self._enter(self._build(self.atlas.first))
        self._map_changed = False

    def _build(self, name: str) -> tuple[Level, Array]:
        text = self.atlas.text(name)
        roads = Roads(name, text)
        origin = np.array(self.options.ned_origin or _default_origin(roads))
        starts = [origin + vehicle.start[:3, 3] for vehicle in self.airsim.vehicles]
        return Level(name, text, roads, starts, self.options.seed), origin

    def _enter(self, built: tuple[Level, Array]) -> None:
        level, origin = built
        self.world = World(level, episode_id=time.time_ns() // 1000)
        self.fleet = Fleet(self.airsim, level, origin, self.options)
        self.frame = self._capture(_FREE_RUNNING_PERIOD_S)

    def load(self, name: str) -> None:
        """Start a new episode. AirSim goes down with the old one, and comes up anew."""
        built = self._build(name)
        for sensor in self.world.all(Sensor):
            self.streams.close(sensor.stream_id)
        self.fleet.stop()
        self._enter(built)
        self.fleet.start()
        self._map_changed, self.game_paused = True, False
        for callback in self.on_unload:
            callback()

    def warm_up(self) -> None:
        """Compile or load the kernels now, and not during someone's first tick."""
        self.fleet.show(self.world)
        frame = self._capture(_FREE_RUNNING_PERIOD_S)
        View(frame, np.eye(4), 8, 8, 90.0).picture(4)
        frame.cast(np.zeros(3), np.eye(3), np.inf)

    def start(self) -> None:
        self.fleet.start()
        rpc.spawn(self._run)
        rpc.spawn(self._run_cameras)

    def configure(self, settings: list[Any]) -> None:
        with self.lock:
            self._synchronous, self._fixed_delta_s = carla_types.read_timing(settings)
            self.settings = settings
            self.turns.switch(self._synchronous)
            self.lock.notify_all()

    def cue(self) -> int:
        """Ask for a tick, and return the number that its frame will have."""
        self.lock.notify_all()
        return self.frame_number + self.turns.cue(self._fixed_delta_s)

    def client_left(self) -> None:
        with self.lock:
            self.turns.leave()
            self.lock.notify_all()

    def at_next_tick(self, errand: Callable[[], Any]) -> "Future[Any]":
        """Run something on the game thread, once the next frame stands. That happens even in a pause."""
        future: Future[Any] = Future()
        self._errands.put((errand, future))
        return future

    def await_frame_end(self, frames_ended: int) -> None:
        """Return once `frames_ended` is no longer this. Frames end even in a pause."""
        with self._frame_ended:
            self._frame_ended.wait_for(lambda: self.frames_ended != frames_ended)

    def _run(self) -> None:
        self.is_loaded.wait(self.options.load_delay)
        self.is_loaded.set()
        last = due = time.monotonic()
        turns, fixed_s = self.turns, None
        while True:
            with self.lock:
                while not (turns.is_cued if turns.is_synchronous else time.monotonic() >= due):
                    self.lock.wait(None if turns.is_synchronous else due - time.monotonic())
                now = time.monotonic()
                longest_s = _FASTEST_FRAME_S if turns.is_synchronous and self._fixed_delta_s else 0.4
                delta_s = float(np.float32(fixed_s or min(max(now - last, 1e-4), longest_s)))
                if turns.insists and turns.is_synchronous:
                    step = [True, self._fixed_delta_s or DEFAULT_STEP_S]
                    self.configure([True, self.settings[1], step, *self.settings[3:]])
                # A frame's time is settled before its calls are served, so a new step acts a frame late.
                fixed_s = self._fixed_delta_s
                period_s = _FASTEST_FRAME_S if fixed_s else _FREE_RUNNING_PERIOD_S
                last, due = now, (due if 0 <= now - due < period_s else now) + period_s
                cameras, messages = self._run_frame(delta_s)
            # A slow reader holds up the next frame, but not the calls.
            if cameras:
                self._camera_jobs.put(cameras)
            self._send(messages)
            if not turns.is_synchronous:
                time.sleep(0.001)  # locks are not fair: let the calls in, however late we are

    def _run_frame(self, delta_s: float) -> tuple[list[_Job], list[_Message]]:
        """Returns the pictures that are still to be rendered, and the other sensors' data."""
        self._linger()
        snapshot, jobs = self._tick(delta_s)
        if snapshot:
            self.streams.await_snapshot_readers()
            self.streams.send(SNAPSHOTS, snapshot, self._synchronous)
        messages = [message for job in jobs if not job.sensor.is_camera for message in self._measure(job)]
        self._linger()
        with self._frame_ended:
            self.frames_ended += 1
            self._frame_ended.notify_all()
        return [job for job in jobs if job.sensor.is_camera], messages

    def _linger(self) -> None:
        """A slow frame spends half of its time before the snapshot, and half after."""
        if self.options.tick_delay:
            time.sleep(self.options.tick_delay / 2)

    def _capture(self, delta_s: float) -> Frame:
        world = self.world
        lights = [light.state for light in world.signals.lights]
        bodies = world.bodies() + self.fleet.bodies()
        state = self.frame_number, world.seconds, delta_s, world.level, bodies, lights, world.weather
        return Frame(*state, has_airsim_labels=self.airsim.rewrites_labels)

    def _tick(self, delta_s: float) -> tuple[list[Any], list[_Job]]:
        world, paused = self.world, self.game_paused
        self.turns.take(delta_s)
        self.frame_number += 1
        world.seconds += delta_s
        if not paused:
            world.step(delta_s)
            self.fleet.show(world)
        frame = self.frame = self._capture(delta_s)
        for _ in range(self._errands.qsize()):
            errand, future = self._errands.get()
            try:
                future.set_result(errand())
            except Exception as error:
                future.set_exception(error)
        if paused:  # the counters run on, but nobody hears of it
            return [], []
        jobs = []
        for sensor in world.all(Sensor):
            shot = sensor.shot(frame)
            if shot and self.streams.has_readers(sensor.stream_id):
                sensor.measured_at_s = frame.seconds
                lost = sensor.is_camera and self._random.random() < self.options.drop_frames
                jobs += [] if lost else [_Job(sensor, shot, sensor.mount, sensor.prepare(world, shot))]
        payload, self._map_changed = self.dialect.snapshot(world, delta_s, self._map_changed), False
        origin = np.eye(4)
        return self.dialect.message(
            carla_types.SNAPSHOT, frame.number, frame.seconds, origin, origin, payload
        ), jobs

    def _run_cameras(self) -> None:
        while True:
            for job in self._camera_jobs.get():
                self._send(self._measure(job))

    def _measure(self, job: _Job) -> list[_Message]:
        sensor, shot, mount, measure = job
        payloads = sensor.repeated or measure()
        if self.options.repeat_frames and sensor.is_rendered:
            sensor.repeated = payloads
        head = (carla_types.SENSOR_TYPES[sensor.description.type_id], shot.frame.number, shot.frame.seconds)
        return [
            _Message(sensor.stream_id, self.dialect.message(*head, shot.pose, mount, payload))
            for payload in payloads
        ]

    def _send(self, messages: list[_Message]) -> None:
        for stream_id, buffers in messages:
            self.streams.send(stream_id, buffers, self._synchronous)


def _default_origin(roads: Roads) -> list[float]:
    """High over open ground, so that the drone does not fall into traffic."""
    centres = np.concatenate([lane.centres for lane in roads.lanes])
    x, y = 23.5, -17.25
    while np.hypot(centres[:, 0] - x, centres[:, 1] - y).min() < 8:
        x, y = x + 2.0, y - 3.0
    return [x, y, float(centres[:, 2].min()) + 24.5]
