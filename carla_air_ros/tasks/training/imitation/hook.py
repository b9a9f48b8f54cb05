"""Drives one short episode after another during a recording, and adds the teacher's lessons to it."""

from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.episodes import WEATHERS
from carla_air_ros.tasks.driving.pipeline import VehicleControl
from carla_air_ros.tasks.training.imitation.extras import CARS, Extras, walker_count
from carla_air_ros.tasks.training.imitation.staging import Stager
from carla_air_ros.tasks.training.imitation.teacher import STREAM, Teacher
from carla_air_ros.tools.lanes.route import SPACING_M
from carla_air_ros.tools.record.recorder import Recorder, RecordingHook
from carla_air_ros.tools.record.rows import Row
from carla_air_ros.tools.traffic.background import CAR_MODELS, WALKER_MODELS, Background, Look

PREFIX = "imitation_"
_LIFT_M = 0.05
_SETTLING_S = 0.25  # a teleported car drops onto its wheels, and the exposure follows the new view
_LONGEST_S, _LONGEST_STOP_S, _STANDSTILL_M_S = 20.0, 1.5, 0.2
_MOST_OFF_M = 4.0
# Rain leaves spots on the lens. Only a second round shows the first weathers with them.
_WEATHER_TURNS = WEATHERS["training"] * 2


class LessonHook(RecordingHook):
    """Lets the teacher drive for the given number of ticks, through the training weathers."""

    def __init__(self, ego: EgoVehicle, ticks: int, rng: np.random.Generator) -> None:
        self._ego, self._ticks, self._rng = ego, ticks, rng
        self._geometry, self._stager = ego.geometry, Stager(ego.network, CARS)
        self._weather, self.episodes = "", 0

    def prepare(self, recorder: Recorder) -> dict[str, Any]:
        walkers = walker_count(self._ego.network)
        self._background = Background(
            recorder.simulation,
            PREFIX,
            [Look(model) for model in self._rng.permutation(np.resize(CAR_MODELS, CARS)).tolist()],
            [Look(model) for model in self._rng.permutation(np.resize(WALKER_MODELS, walkers)).tolist()],
        )
        self._begin_episode(0)
        return {}

    def _begin_episode(self, tick: int) -> None:
        ego, rng = self._ego, self._rng
        weather = _WEATHER_TURNS[tick * len(_WEATHER_TURNS) // self._ticks]
        if weather != self._weather:
            ego.simulation.set_weather(weather)
        staging = self._stager.plan(rng)
        self._teacher = Teacher(ego.network, self._geometry, staging.route, rng)
        self._extras = Extras(ego.network, staging, rng)
        self._background.stop()
        for entity, start in zip(self._background.entities, self._extras.starts, strict=True):
            entity.teleport(_lifted(start))
        ego.car.teleport(_lifted(staging.start), staging.start_velocity)
        ego.send_control(VehicleControl())
        self._weather, self._last_index = weather, staging.last_index
        self._time_s = self._moved_s = 0.0
        self.episodes += 1

    def on_row(self, row: Row, recorder: Recorder) -> None:
        ego, step_s, progress = self._ego, recorder.simulation.step_s, self._teacher.progress
        self._time_s += step_s
        observation = ego.observe(row.stamp_ns)
        lesson = self._teacher.lesson(observation, self._time_s, step_s)
        about = {"episode": self.episodes - 1, "weather": self._weather}
        row.notes[STREAM] = {**about, "is_settled": self._time_s > _SETTLING_S, **lesson._asdict()}
        if abs(observation.speed_m_s) > _STANDSTILL_M_S:
            self._moved_s = self._time_s
        if (
            progress.index >= self._last_index
            or progress.is_lost
            or progress.off_m > _MOST_OFF_M
            or self._time_s > min(_LONGEST_S, self._moved_s + _LONGEST_STOP_S)
        ):
            return self._begin_episode(recorder.statistics.ticks)
        ego.send_control(lesson.noisy_control, observation.stamp_ns)
        bodies = observation.bodies
        cars, walkers = self._background.rows_in(bodies)
        self._background.command(
            self._extras.pedals(bodies, cars, bodies.row_of(self._geometry.actor_id), self._time_s),
            self._extras.velocities(bodies, walkers, progress.index * SPACING_M) if len(walkers) else None,
        )


def _lifted(pose: Pose) -> Pose:
    return Pose(frames.add(pose.position, (0.0, 0.0, _LIFT_M)), pose.orientation)
