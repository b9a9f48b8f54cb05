"""The plugins that lead a car or a walker along a route. They heed neither lights nor other road users."""

import math
from collections.abc import Sequence

import carla

from carla_air_ros import frames
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.vehicles import route
from carla_air_ros.ground.vehicles.ackermann_controller import AckermannController, Target
from carla_air_ros.ground.vehicles.controls import Controls
from carla_air_ros.ground.vehicles.route import Point, Route
from carla_air_ros.ground.vehicles.status import chassis_of

CAR_ARRIVED_M, WALKER_ARRIVED_M = 0.3, 0.02
WALKER_LOOK_AHEAD_M = 0.3


class RouteFollower(ActorPlugin):
    """The base of both plugins. The route begins where the body is, and the body stays at its end."""

    def __init__(
        self, context: GroundContext, entity: Entity, points: Sequence[Point], speed_m_s: float
    ) -> None:
        self._context, self._entity, self.speed_m_s = context, entity, speed_m_s
        self.has_points = bool(points)
        self._route = Route([entity.motion(context.tick).pose.position[:2], *points])

    def end(self) -> None:
        """Give the body back to what led it before, or else stop it."""
        self._context.entities.set_route(self._entity, None)


class WalkerRoute(RouteFollower):
    """The plugin that walks a walker along a route."""

    def before_tick(self, last: Tick) -> None:
        x, y, _ = self._entity.motion(last).pose.position
        look_ahead_m = WALKER_LOOK_AHEAD_M + self.speed_m_s * last.step_s
        self._route.advance((x, y), 2 * look_ahead_m)
        goal_x, goal_y = self._route.ahead(min(look_ahead_m, self._route.remaining_m))
        control, distance_m = carla.WalkerControl(), math.hypot(goal_x - x, goal_y - y)
        is_near_end = self._route.remaining_m <= look_ahead_m
        if distance_m > (WALKER_ARRIVED_M if is_near_end else 0.0):
            direction = convert.to_vector(((goal_x - x) / distance_m, (goal_y - y) / distance_m, 0.0))
            most_m_s = distance_m / last.step_s if is_near_end and last.step_s else math.inf
            control = carla.WalkerControl(direction, min(self.speed_m_s, most_m_s))
        self._entity.actor.apply_control(control)

    def end(self) -> None:
        super().end()
        self._entity.actor.apply_control(carla.WalkerControl())

    def reset(self) -> None:
        self.end()


class CarRoute(RouteFollower):
    """The plugin that drives a car along a route, by pure pursuit. It takes the car off autopilot."""

    def __init__(
        self, context: GroundContext, entity: Entity, points: Sequence[Point], speed_m_s: float
    ) -> None:
        super().__init__(context, entity, points, speed_m_s)
        self._controls = next(plugin for plugin in entity.plugins if isinstance(plugin, Controls))
        before = entity.route if isinstance(entity.route, CarRoute) else None
        self._controller: AckermannController | None = before._controller if before else None
        self._had_autopilot: bool = (
            before._had_autopilot if before else context.traffic_manager.drives(entity.id)
        )
        context.traffic_manager.release(entity.id)

    def before_tick(self, last: Tick) -> None:
        motion = self._entity.motion(last)
        (position, orientation), brakes = motion.pose, carla.VehicleControl(brake=1.0)
        speed_m_s = frames.unrotate(orientation, motion.velocity)[0]
        if self._controller is None:
            if (physics := self._controls.read_physics()) is None:
                return self._controls.apply(brakes)
            self._controller = AckermannController(chassis_of(physics, self._entity, motion.pose), speed_m_s)
        look_ahead_m = route.look_ahead_m(speed_m_s)
        self._route.advance(position[:2], 2 * look_ahead_m + abs(speed_m_s) * last.step_s)
        if self._route.remaining_m < CAR_ARRIVED_M:
            return self._controls.apply(brakes)
        goal = frames.unrotate(
            orientation, frames.subtract((*self._route.ahead(look_ahead_m), position[2]), position)
        )
        target = Target(
            min(self.speed_m_s, route.stopping_speed_m_s(self._route.remaining_m)),
            route.pursuit_rad(goal[:2], self._controller.wheelbase_m),
        )
        yaw_rate = frames.unrotate(orientation, motion.angular_velocity)[2]
        throttle, brake, steer, _ = self._controller.pedals(target, speed_m_s, yaw_rate, last.step_s)
        self._controls.apply(carla.VehicleControl(throttle, frames.carla_from_ros_yaw(steer), brake))

    def end(self) -> None:
        super().end()
        if self._had_autopilot:
            self._context.traffic_manager.take(self._entity.id, self._entity.origin is not Origin.BACKGROUND)
        else:
            self._controls.apply(carla.VehicleControl(brake=1.0))

    def reset(self) -> None:
        super().end()
        if self._entity.origin is Origin.BACKGROUND:
            self._context.traffic_manager.take(self._entity.id)
