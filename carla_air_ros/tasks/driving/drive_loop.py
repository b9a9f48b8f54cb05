"""Drives a car along one route after another, with one command per tick."""

import functools
from collections.abc import Callable

from carla_air_ros.tasks.driving import planner
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.pipeline import FULL_BRAKE, ModularPipeline, Observation, State
from carla_air_ros.tasks.driving.route_publisher import RoutePublisher
from carla_air_ros.tools.lanes.route import Route, RouteProgress

_STOPPING_S, STANDSTILL_M_S = 10.0, 0.05
_REPORT_PERIOD_NS = 10 * 10**9
_PRINT = functools.partial(print, flush=True)


class DriveLoop:
    """Follows the car along its route, and answers each tick with one command if it is the driver."""

    def __init__(
        self, ego: EgoVehicle, is_stepped: bool, is_driving: bool, show: Callable[[str], None] = _PRINT
    ) -> None:
        self._show = show
        self.allows_teleports = True
        self._ego, self._is_stepped, self._is_driving = ego, is_stepped, is_driving
        self._routes = RoutePublisher(ego)
        self._pipeline: ModularPipeline | None = None
        self._shown: tuple[State, int] | None = None
        self.worst_off_m = 0.0
        self._step_s = 0.0
        self.observation = self._observe(0)

    def _observe(self, least_ns: int) -> Observation:
        """Wait for a tick, however long another client keeps the world paused."""
        ego, has_told = self._ego, False
        while not ego.simulation.node.spin_until(lambda: ego.newest_tick(least_ns), 2.0):
            ego.require_sensors()
            if ego.simulation.is_paused and not least_ns and not has_told:
                has_told = True
                self._show("the world is paused; waiting for another client to play or step it")
        return ego.observe(least_ns)

    def advance(self) -> None:
        last = self.observation
        self.observation = self._ego.step() if self._is_stepped else self._observe(last.stamp_ns + 1)
        self._step_s = (self.observation.stamp_ns - last.stamp_ns) / 1e9
        if not self.allows_teleports:
            self._ego.require_driven(last, self.observation)

    def begin(self, route: Route) -> None:
        self._routes.begin(route, self.observation)
        self._pipeline, self.worst_off_m = None, 0.0
        x, y, _ = route.points[-1]
        turns = ", ".join(passage.command.value for passage in route.passages) or "none"
        self._show(f"route of {route.length_m:.0f} m to ({x:.1f}, {y:.1f}); junctions: {turns}")

    def plan(self, x: float, y: float) -> Route:
        return planner.plan(self._ego.network, self.observation.position, self.observation.yaw_rad, x, y)

    def answer(self) -> bool:
        """Answer the last tick, and return whether the car has just arrived."""
        control, has_arrived = FULL_BRAKE, False
        if (last := self._routes.progress) is not None:
            progress = self._routes.update(last, self.observation)
            self.worst_off_m = max(self.worst_off_m, last.off_m)
            if has_arrived := progress.has_arrived:
                self._routes.end(self.observation)
            elif self._is_driving:
                if self._pipeline is None or progress is not last:
                    self._pipeline = ModularPipeline(self._ego.network, self._ego.geometry, progress)
                control = self._pipeline.control(self.observation, self._step_s)
                self._report(self._pipeline.state, progress)
        if self._is_driving:
            self._ego.send_control(control, self.observation.stamp_ns)
        return has_arrived

    def _report(self, state: State, progress: RouteProgress) -> None:
        now_ns = self.observation.stamp_ns
        if not self._shown or state is not self._shown[0] or now_ns >= self._shown[1] + _REPORT_PERIOD_NS:
            self._shown = (state, now_ns)
            speed_km_h = 3.6 * self.observation.speed_m_s
            self._show(f"{state.value:<15}{speed_km_h:5.1f} km/h {progress.left_m:6.0f} m to go")

    @property
    def left_m(self) -> float | None:
        """The length of the rest of the route, or None without a route."""
        return None if (progress := self._routes.progress) is None else progress.left_m

    @property
    def standstill_cause(self) -> str:
        if not self._is_driving:
            return "no node drives it along the route"
        if self._pipeline is not None and self._pipeline.state is State.HAZARD_STOP:
            return "a vehicle or a walker is in its way"
        return "it is stuck, or something else controls it"

    def withdraw(self) -> None:
        """End a drive that has not arrived, and clear its published route."""
        self._routes.withdraw()

    def stop(self) -> None:
        self._routes.end(self.observation)
        end_ns = self.observation.stamp_ns + _STOPPING_S * 1e9
        while (
            self._is_driving
            and abs(self.observation.speed_m_s) > STANDSTILL_M_S
            and self.observation.stamp_ns < end_ns
        ):
            self.answer()
            self.advance()
