"""Runs and scores one episode after another in a world that it steps. It counts time in ticks."""

import time

import numpy as np

from carla_air_ros.client import stamp_ns
from carla_air_ros.tasks.driving import infractions
from carla_air_ros.tasks.driving.drivers import ScoredDriver
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.episodes import Episode
from carla_air_ros.tasks.driving.pipeline import FULL_BRAKE
from carla_air_ros.tasks.driving.results import Event, Outcome, RouteRecord
from carla_air_ros.tasks.driving.route_publisher import RoutePublisher
from carla_air_ros.tasks.driving.traffic import Traffic
from carla_air_ros.tools.lanes.route import Route

_AFTER_TICKS, _AFTER_WALL_S = 3, 0.05
_ROUTE_STRIDE, _TRACK_PERIOD_S = 8, 1.0
_REPORT_PERIOD_WALL_S = 15.0


def _subsampled(points: np.ndarray, stride: int) -> list[tuple[float, float]]:
    return [(x, y) for x, y in np.vstack([points[:-1:stride], points[-1]])[:, :2].round(2).tolist()]


class Scorer:
    """Runs episodes, and counts their infractions.

    When the connection ends, the car is put back at rest, and the weather is restored.
    """

    def __init__(self, ego: EgoVehicle) -> None:
        self._ego, simulation = ego, ego.simulation
        self._routes, self._surfaces = RoutePublisher(ego), infractions.Surfaces(ego.network)
        self._collisions = ego.car.require_sensor("sensor.other.collision", "collision")
        self._collisions.enable()
        ego.borrow()
        simulation.on_exit(self._routes.withdraw)  # or a stack would drive on along an interrupted route

    def run(
        self, episode: Episode, route: Route, driver: ScoredDriver, traffic: Traffic | None = None
    ) -> Outcome:
        ego, step_s = self._ego, self._ego.simulation.step_s
        ego.simulation.set_weather(episode.weather)
        others = traffic.begin_episode(route, episode.number) if traffic else {}
        ego.place_all({ego.car: route.pose_at(0), **others})
        observation = ego.step()
        half_size_m = observation.bodies.half_sizes_m[observation.bodies.row_of(ego.geometry.actor_id)]
        progress = self._routes.begin(route, observation)
        driver.begin(observation, progress)
        ticks_by_stamp: dict[int, int] = {}
        are_walkers: dict[int, bool] = {}
        track, faults, reported_at = [observation.position], [], time.monotonic()
        while not route.is_at_goal(observation.position) and len(track) * step_s <= route.time_budget_s:
            progress = self._routes.update(progress, observation)
            if traffic:
                traffic.command(observation.bodies)
            driver.act(observation, progress)
            before, observation = observation, ego.step()
            ego.require_driven(before, observation)
            tick = ticks_by_stamp[observation.stamp_ns] = len(track)
            track.append(observation.position)
            bodies = observation.bodies
            are_walkers.update(zip(bodies.ids.tolist(), bodies.are_walkers.tolist(), strict=True))
            kinds = self._surfaces.faults(observation.position, observation.yaw_rad, half_size_m)
            faults += [(tick, kind, 0) for kind in kinds]
            hit = infractions.walkers_hit(bodies, bodies.row_of(ego.geometry.actor_id))
            faults += [(tick, infractions.PEDESTRIAN, walker_id) for walker_id in hit]
            if time.monotonic() > reported_at + _REPORT_PERIOD_WALL_S:
                reported_at = time.monotonic()
                print(
                    f"    {tick * step_s:.0f} s of {route.time_budget_s:.0f}, {progress.left_m:.0f} m to go",
                    flush=True,
                )
        self._routes.end(observation)
        faults += self._collisions_in(ticks_by_stamp, are_walkers)
        return _outcome(episode, route, np.array(track), infractions.counted(faults, step_s), step_s)

    def _collisions_in(
        self, ticks_by_stamp: dict[int, int], are_walkers: dict[int, bool]
    ) -> list[tuple[int, str, int]]:
        simulation = self._ego.simulation
        self._ego.send_control(FULL_BRAKE)
        for _ in range(_AFTER_TICKS):  # a step does not wait for events
            simulation.step()
        simulation.node.spin_until(lambda: False, _AFTER_WALL_S)
        kinds = {None: infractions.STATIC, False: infractions.CAR, True: infractions.PEDESTRIAN}
        return [
            (
                ticks_by_stamp[stamp_ns(event)],
                kinds[are_walkers.get(event.other_actor_id)],
                event.other_actor_id,
            )
            for event in self._collisions.read()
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
            points=_subsampled(route.points, _ROUTE_STRIDE),
        ),
        track=_subsampled(track, max(1, round(_TRACK_PERIOD_S / step_s))),
    )
