"""`carla/set_route`: a route or a speed for a car or a walker that the bridge has spawned."""

from carla_air_ros.ground.background_traffic import SidewalkFollower
from carla_air_ros.ground.context import GroundContext, claim_topic
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.vehicles.commands import VehicleCommands
from carla_air_ros.ground.vehicles.route import Point
from carla_air_ros.ground.vehicles.route_followers import CarRoute, RouteFollower, WalkerRoute
from carla_air_ros.names import suggestion
from carla_air_ros.rig.reserved_names import ROUTE_TOPIC
from carla_air_ros.ros.fields import MAX_MAGNITUDE
from carla_air_ros.ros.json_command import JsonCommand, offer_service, offer_topic

MAX_POINTS, MAX_BYTES = 2000, 192 * 1024
TOP_SPEEDS_M_S = {"vehicle": 70.0, "walker": 10.0}


def _points(command: JsonCommand) -> list[Point]:
    items = command.values["points"]
    if not isinstance(items, list) or not 1 <= len(items) <= MAX_POINTS:
        command.refuse(f"'points' must be a list of 1 to {MAX_POINTS} points, such as [[10, 2], [30, 5.5]]")
    for number, item in enumerate(items, 1):
        if not (
            isinstance(item, list)
            and len(item) in (2, 3)
            and all(type(value) in (int, float) and abs(value) <= MAX_MAGNITUDE for value in item)
        ):
            command.refuse(f"point {number} must be x and y in map, as finite numbers, not {item!r:.60}")
    return [(float(x), float(y)) for x, y, *_ in items]


class Routes:
    """The server of the topic, and of the Python client's form of it."""

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        group = context.ros.group("carla")
        offer_service(group, ROUTE_TOPIC, "the route", self._on_command, MAX_BYTES)
        if claim_topic(context, ROUTE_TOPIC):
            offer_topic(group, ROUTE_TOPIC, "the route", self._on_command, MAX_BYTES)

    def _find(self, command: JsonCommand) -> Entity:
        name, roots = command.text("name"), self._context.entities.roots
        if (entity := roots.get(name)) is None:
            command.refuse(f"there is no car or walker '{name[:60]}'{suggestion(name, roots)}")
        if not entity.type_id.startswith(("vehicle.", "walker.")):
            command.refuse(f"'{name}' is no car or walker, but of the type {entity.type_id}")
        if entity.origin is Origin.FOREIGN and not entity.is_ego:
            command.refuse(f"another client has spawned '{name}', and leads it")
        return entity

    def _on_command(self, command: JsonCommand) -> None:
        command.allow_only(("name", "points", "speed_m_s", "end"))
        entity = self._find(command)
        if "end" in command.values:
            if command.values["end"] is not True or len(command.values) > 2:
                command.refuse("'end' must be true, and goes only with 'name'")
            return self._end(entity)
        speed_m_s = command.within("speed_m_s", 0.0, TOP_SPEEDS_M_S[entity.type_id.partition(".")[0]])
        if "points" in command.values:
            self._follow(entity, _points(command), speed_m_s)
        elif not self._set_speed(entity, speed_m_s):
            command.refuse(f"'{entity.name}' has no route and is not part of the traffic; give it points")

    def _follow(self, entity: Entity, points: list[Point], speed_m_s: float) -> None:
        for plugin in entity.plugins:
            if isinstance(plugin, VehicleCommands):
                plugin.give_way_to_route()
        kind = CarRoute if entity.type_id.startswith("vehicle.") else WalkerRoute
        self._context.entities.set_route(entity, kind(self._context, entity, points, speed_m_s))

    def _set_speed(self, entity: Entity, speed_m_s: float) -> bool:
        """Change the speed on the way that the body has. False if it has none."""
        if isinstance(route := entity.route, RouteFollower):
            if route.has_points:
                route.speed_m_s = speed_m_s
                return True
            route.end()
        if sidewalk := _sidewalk_follower(entity):
            sidewalk.set_speed(speed_m_s)
        elif not self._context.traffic_manager.drives(entity.id):
            return False
        elif speed_m_s:
            self._context.traffic_manager.set_speed(entity.id, speed_m_s)
        else:  # the Traffic Manager divides by its speed
            self._follow(entity, [], 0.0)
        return True

    def _end(self, entity: Entity) -> None:
        if isinstance(entity.route, RouteFollower):
            entity.route.end()
        if sidewalk := _sidewalk_follower(entity):
            sidewalk.set_speed(None)
        self._context.traffic_manager.set_speed(entity.id, None)


def _sidewalk_follower(entity: Entity) -> SidewalkFollower | None:
    return next((plugin for plugin in entity.plugins if isinstance(plugin, SidewalkFollower)), None)
