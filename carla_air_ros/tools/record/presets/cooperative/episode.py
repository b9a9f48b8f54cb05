"""Sets up one episode, and moves its cars, walkers and drones at each tick."""

from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import Entity, ObjectDecoder
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Pose
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.record.presets.cooperative.agents import Agents
from carla_air_ros.tools.record.presets.cooperative.convoy import convoy_limits_m_s
from carla_air_ros.tools.record.presets.cooperative.plan import Plan
from carla_air_ros.tools.record.presets.cooperative.stations import CarStates
from carla_air_ros.tools.record.presets.escort import recorded_motion
from carla_air_ros.tools.record.presets.weather import set_preset
from carla_air_ros.tools.record.recorder import Recorder, RecordingHook
from carla_air_ros.tools.record.rows import Row
from carla_air_ros.tools.record.streams import OBJECTS
from carla_air_ros.tools.traffic.background import Background, rows_of
from carla_air_ros.tools.traffic.drivers import BriskDrivers
from carla_air_ros.tools.traffic.hazards import Bodies
from carla_air_ros.tools.traffic.walkers import giving_way

PREFIX = "episode_"  # of the other cars' and the walkers' names
# A teleported car drops onto its wheels, and the cameras' exposure follows the new weather.
SETTLING_S, _DROP_M = 0.4, 0.15


class EpisodeHook(RecordingHook):
    """Puts everything at its start, at rest, and then drives the cars and flies the drones by the plan."""

    def __init__(self, network: LaneNetwork, agents: Agents, plan: Plan, attribute: dict[str, Any]) -> None:
        self._agents, self._plan, self._attribute = agents, plan, attribute
        self._drivers, self._decoder = BriskDrivers(network, plan.routes, plan.speeds_m_s), ObjectDecoder()
        self._car_ids = {car.name: car.actor_id for car in agents.cars}
        self._background: Background | None = None
        self._start_ns: int | None = None

    def _place_drones(self) -> None:
        count = len(self._agents.cars)
        starts = np.array([route.points[0] for route in self._plan.routes[:count]])
        at_rest = CarStates(np.zeros(count), starts, np.zeros(count))
        for drone, station in zip(self._agents.drones, self._plan.stations, strict=True):
            drone.set_velocity(0.0, 0.0, 0.0)  # a first command waits for discovery
            drone.teleport(station.target(0.0, at_rest).pose)

    def prepare(self, recorder: Recorder) -> dict[str, Any]:
        simulation, plan, cars = recorder.simulation, self._plan, self._agents.cars
        set_preset(simulation, self._attribute["weather"])
        self._background = Background(simulation, PREFIX, plan.other_cars, plan.walker_looks)
        starts = [route.start_on_road for route in plan.routes] + plan.walkers.starts
        bodies: list[Entity] = [*cars, *self._background.entities]
        for car in cars:
            car.set_pedals(brake=1.0)
        self._background.stop()
        for body, (position, orientation) in zip(bodies, starts, strict=True):
            body.teleport(Pose(frames.add(position, (0.0, 0.0, _DROP_M)), orientation))
        self._place_drones()
        recorder.catch_up(max(round(SETTLING_S / simulation.step_s), 2))
        return {"episode": self._attribute}

    def on_row(self, row: Row, recorder: Recorder) -> None:
        agents, plan, count = self._agents, self._plan, len(self._agents.cars)
        _, raw = recorder.aligner.latest_raw(OBJECTS)
        if raw is None or self._background is None:
            raise BridgeError(f"no message has come on {OBJECTS}")
        bodies = Bodies.of(self._decoder.decode(raw))
        own, (others, walkers) = rows_of(bodies, self._car_ids), self._background.rows_in(bodies)
        if plan.junction is None:
            self._drivers.most_m_s[:count] = convoy_limits_m_s(self._drivers.driven_m[:count])
        pedals = self._drivers.control(bodies, np.concatenate([own, others]))
        for car, (throttle, steer, brake) in zip(agents.cars, pedals[:count].tolist(), strict=True):
            car.set_pedals(throttle=throttle, steer=steer, brake=brake)
        velocities = (
            giving_way(bodies.positions[walkers], plan.walkers.velocities(bodies, walkers))
            if len(walkers)
            else None
        )
        self._background.command(pedals[count:], velocities)
        if self._start_ns is None:
            self._start_ns = row.stamp_ns
        speeds_m_s = np.linalg.norm(bodies.velocities[own], axis=1)
        cars = CarStates(self._drivers.driven_m[:count], bodies.positions[own], speeds_m_s)
        for drone, station in zip(agents.drones, plan.stations, strict=True):
            target = station.target((row.stamp_ns - self._start_ns) / 1e9, cars)
            drone.set_velocity(
                *target.command(recorded_motion(recorder, f"airsim_node/{drone.name}/odometry"))
            )

    @property
    def driven_m(self) -> list[float]:
        """How far each of the agents' cars has come."""
        return self._drivers.driven_m[: len(self._agents.cars)].tolist()

    def clear_away(self) -> None:
        """Stop the agents, and destroy the other cars and the walkers."""
        for car in self._agents.cars:
            car.set_pedals(brake=1.0)
        for drone in self._agents.drones:
            drone.stop()
        for entity in self._background.entities if self._background else ():
            entity.destroy()
