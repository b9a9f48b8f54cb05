"""Runs and scores one episode after another in a world that it steps. It counts time in ticks."""

import json
import math
import time
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client.node import stamp_ns
from carla_air_ros.client.simulation import LEAVING_S
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import pose_of
from carla_air_ros.tasks.driving import infractions
from carla_air_ros.tasks.driving.car import Car
from carla_air_ros.tasks.driving.driver import FULL_BRAKE, Sight
from carla_air_ros.tasks.driving.episodes import Episode
from carla_air_ros.tasks.driving.guide import Guide
from carla_air_ros.tasks.driving.pilots import Pilot
from carla_air_ros.tasks.driving.planner import Route
from carla_air_ros.tasks.driving.results import Event, Outcome, RouteRecord
from carla_air_ros.tasks.driving.traffic import Traffic

_SETTLING_S, _DROP_M, _LIFT_M = 0.6, 0.3, 0.02
_AFTER_TICKS, _AFTER_WALL_S = 3, 0.05
_ROUTE_STRIDE, _TRACK_PERIOD_S = 8, 1.0
_EVENTS_KEPT = 1000
_REPORT_PERIOD_WALL_S = 15.0


def _thinned(points: np.ndarray, stride: int) -> list[tuple[float, float]]:
    return [(x, y) for x, y in np.vstack([points[:-1:stride], points[-1]])[:, :2].round(2).tolist()]


class Referee:
    """On leaving, the car is put back at rest, and the weather is restored."""

    def __init__(self, car: Car) -> None:
        self._car, simulation, graph = car, car.simulation, car.simulation.graph
        self._guide, self._surfaces = Guide(car), infractions.Surfaces(car.network)
        self._collisions: list[Any] = []
        topic = car.equipment.require(car.name, "sensor.other.collision", "collision")
        event = "carla_msgs/msg/CarlaCollisionEvent"
        graph.subscribe(topic, event, lambda message: self._collisions.append(message), _EVENTS_KEPT)
        self._set_weather = simulation.commander("carla/set_weather", "std_msgs/msg/String")
        weather = json.loads(graph.call("carla/describe", "std_srvs/srv/Trigger").message)["weather"]
        found = pose_of(simulation.state(car.name).pose)

        def put_back() -> None:
            self._guide.withdraw()  # or a stack would drive on along an interrupted route
            self._set_weather((json.dumps(weather),))
            car.press(FULL_BRAKE)
            simulation.request("set_entity_state", {"entity": car.name, "state": {"pose": found}}, LEAVING_S)

        simulation.on_leaving(put_back)

    def _line_up(self, starts: dict[str, Pose]) -> Sight:
        """Twice: the wheels take a while to straighten, and nothing of the last episode may be left."""
        simulation = self._car.simulation
        for height_m, ticks in ((_DROP_M, math.ceil(_SETTLING_S / simulation.step_s)), (_LIFT_M, 1)):
            for name, (position, orientation) in starts.items():
                simulation.place(name, Pose(frames.add(position, (0.0, 0.0, height_m)), orientation))
            self._car.press(FULL_BRAKE)
            simulation.step(ticks)
        return self._car.look(simulation.now_ns)

    def run(self, episode: Episode, route: Route, pilot: Pilot, traffic: Traffic | None = None) -> Outcome:
        car, step_s = self._car, self._car.simulation.step_s
        self._set_weather((episode.weather,))
        others = traffic.cast(route, episode.number) if traffic else {}
        sight = self._line_up({car.name: route.pose_at(0), **others})
        half_size_m = sight.bodies.half_sizes_m[sight.bodies.row_of(car.chassis.actor_id)]
        progress = self._guide.take(route, sight)
        pilot.begin(sight, progress)
        ticks_by_stamp: dict[int, int] = {}
        are_walkers: dict[int, bool] = {}
        track, faults, reported_at = [sight.position], [], time.monotonic()
        while not route.is_at_goal(sight.position) and len(track) * step_s <= route.time_budget_s:
            progress = self._guide.update(progress, sight)
            if traffic:
                traffic.command(sight.bodies)
            pilot.act(sight, progress)
            sight = car.step()
            tick = ticks_by_stamp[sight.stamp_ns] = len(track)
            track.append(sight.position)
            are_walkers.update(zip(sight.bodies.ids.tolist(), sight.bodies.are_walkers.tolist(), strict=True))
            kinds = self._surfaces.faults(sight.position, sight.yaw_rad, half_size_m)
            faults += [(tick, kind, 0) for kind in kinds]
            hit = infractions.walkers_hit(sight.bodies, sight.bodies.row_of(car.chassis.actor_id))
            faults += [(tick, infractions.PEDESTRIAN, walker_id) for walker_id in hit]
            if time.monotonic() > reported_at + _REPORT_PERIOD_WALL_S:
                reported_at = time.monotonic()
                print(
                    f"    {tick * step_s:.0f} s of {route.time_budget_s:.0f}, {progress.left_m:.0f} m to go",
                    flush=True,
                )
        self._guide.drop(sight)
        faults += self._collisions_in(ticks_by_stamp, are_walkers)
        return _outcome(episode, route, np.array(track), infractions.counted(faults, step_s), step_s)

    def _collisions_in(self, ticks_by_stamp: dict[int, int], are_walkers: dict[int, bool]) -> list[Any]:
        simulation = self._car.simulation
        self._car.press(FULL_BRAKE)
        for _ in range(_AFTER_TICKS):  # a step does not wait for events
            simulation.step()
        simulation.graph.spin_until(lambda: False, _AFTER_WALL_S)
        events, self._collisions = self._collisions, []
        kinds = {None: infractions.STATIC, False: infractions.CAR, True: infractions.PEDESTRIAN}
        return [
            (
                ticks_by_stamp[stamp_ns(event)],
                kinds[are_walkers.get(event.other_actor_id)],
                event.other_actor_id,
            )
            for event in events
            if stamp_ns(event) in ticks_by_stamp
        ]


def _outcome(
    episode: Episode, route: Route, track: np.ndarray, counted: list[tuple[int, str]], step_s: float
) -> Outcome:
    return Outcome(
        **episode._asdict(),
        success=route.is_at_goal(track[-1]),
        time_s=round((len(track) - 1) * step_s, 3),
        time_budget_s=round(route.time_budget_s, 3),
        distance_m=round(float(np.linalg.norm(np.diff(track[:, :2], axis=0), axis=1).sum()), 2),
        infractions={kind: sum(kind == found for _, found in counted) for kind in infractions.KINDS},
        events=[
            Event(kind=kind, time_s=round(tick * step_s, 3), place=track[tick, :2].round(2).tolist())
            for tick, kind in counted
        ],
        route=RouteRecord(
            length_m=round(route.length_m, 2),
            commands=[passage.command.value for passage in route.passages],
            points=_thinned(route.points, _ROUTE_STRIDE),
        ),
        track=_thinned(track, max(1, round(_TRACK_PERIOD_S / step_s))),
    )
