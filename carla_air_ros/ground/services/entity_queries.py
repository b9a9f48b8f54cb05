"""The `simulation_interfaces` services that list entities, and read their state, bounds and information."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.services import bounds, name_filter, results
from carla_air_ros.ground.services.results import Refused, Result, success
from carla_air_ros.link.protocol import GetState
from carla_air_ros.messages.urdf import NOMINAL_DRONE_SIZE_M
from carla_air_ros.names import MAP
from carla_air_ros.rig import kinds
from carla_air_ros.ros.fields import BadInput, Fields, find_type
from carla_air_ros.workers import finished, gathered, then

# This is None without the package. No service is offered then.
EntityCategory = find_type("simulation_interfaces/msg/EntityCategory")


def bodies_of(context: GroundContext) -> dict[str, Entity]:
    """The entities that are not drones, by name."""
    return {name: e for name, e in context.entities.roots.items() if e.is_body and e.type_id != kinds.DRONE}


def body_named(context: GroundContext, name: str) -> Entity:
    body = context.entities.roots.get(name)
    if body is None or not body.is_body or body.type_id == kinds.DRONE:
        raise Refused(Result.RESULT_NOT_FOUND, f"there is no entity '{name}'; get_entities lists them")
    return body


def has_tags(tags: list[str], wanted: Any) -> bool:
    """Whether these tags pass a `TagsFilter`."""
    if wanted.filter_mode not in (wanted.FILTER_MODE_ANY, wanted.FILTER_MODE_ALL):
        raise BadInput(f"there is no filter_mode {wanted.filter_mode}")
    combine = all if wanted.filter_mode == wanted.FILTER_MODE_ALL else any
    return not wanted.tags or combine(tag in tags for tag in wanted.tags)


def _category(entity: Entity) -> int:
    if entity.type_id.startswith("vehicle."):
        return EntityCategory.CATEGORY_ROBOT if entity.is_ego else EntityCategory.CATEGORY_DYNAMIC_OBJECT
    is_walker = entity.type_id.startswith("walker.")
    return EntityCategory.CATEGORY_HUMAN if is_walker else EntityCategory.CATEGORY_STATIC_OBJECT


class EntityQueries:
    """The server of the services that tell of entities, and of `set_entity_info`."""

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        # What users have set, by an actor's id or a drone's name.
        self._infos: dict[int | str, Fields] = {}
        group = context.ros.group()
        answers: dict[str, Callable[[Any], Fields | Future]] = {
            "get_entities": lambda r: then(
                self._find(r.filters), lambda found: success(entities=list(found))
            ),
            "get_entities_states": self._get_states,
            "get_entity_state": lambda r: then(self._state(r.entity), lambda state: success(state=state)),
            "get_entity_bounds": lambda request: success(bounds=bounds.around(self._box(request.entity))),
            "get_entity_info": lambda request: success(info=self._info(request.entity)),
            "set_entity_info": self._set_info,
        }
        for name, answer in answers.items():
            results.create_service(group, name, answer)

    def _is_drone(self, name: str) -> bool:
        return name in self._context.link.fleet_info.drones

    def _key(self, name: str) -> int | str:
        return name if self._is_drone(name) else body_named(self._context, name).id

    def _info(self, name: str) -> Fields:
        if info := self._infos.get(self._key(name)):
            return info
        if self._is_drone(name):
            category, type_id, tag = EntityCategory.CATEGORY_ROBOT, kinds.DRONE, "drone"
        else:
            body = body_named(self._context, name)
            category, type_id, tag = _category(body), body.type_id, body.type_id.split(".")[0]
        return {"category": {"category": category}, "description": type_id, "tags": [tag]}

    def _set_info(self, request: Any) -> Fields:
        info, by_id = request.info, self._context.entities.by_id
        self._infos = {key: kept for key, kept in self._infos.items() if isinstance(key, str) or key in by_id}
        self._infos[self._key(request.entity)] = {
            "category": {"category": info.category.category},
            "description": info.description,
            "tags": list(info.tags),
        }
        return success()

    def _box(self, name: str) -> bounds.Box:
        if not self._is_drone(name):
            return body_named(self._context, name).box
        drone = self._context.entities.drone  # only the default drone has a box in CARLA
        return drone.box if drone and min(drone.box[1]) > 0 else (Pose(), NOMINAL_DRONE_SIZE_M)

    def _state(self, name: str) -> Future[Fields]:
        context = self._context
        header = {"stamp": context.tick.stamp, "frame_id": context.ros.frame_names.public(MAP)}

        def state(motion: Motion) -> Fields:
            return {
                "header": header,
                "pose": motion.pose,
                "twist": {"linear": motion.velocity, "angular": motion.angular_velocity},
                "acceleration": {"linear": motion.acceleration},
            }

        if self._is_drone(name):
            return then(context.link.send(GetState(name)), state)
        return finished(state(body_named(context, name).motion(context.tick)))

    def _find(self, filters: Any, with_states: bool = False) -> Future[dict[str, Fields]]:
        """The entities that pass the filters, in the order of their names. Their states may be left empty."""
        overlaps = bounds.overlap_test(filters.bounds)
        categories = {item.category for item in filters.categories}
        infos = {
            name: self._info(name)
            for name in (*bodies_of(self._context), *self._context.link.fleet_info.drones)
        }
        names = sorted(
            name
            for name, info in infos.items()
            if (not categories or info["category"]["category"] in categories)
            and has_tags(info["tags"], filters.tags)
        )
        boxes = {name: self._box(name) for name in names} if overlaps else {}
        states = [self._state(name) if with_states or overlaps else finished({}) for name in names]

        def choose(answers: list[Any]) -> dict[str, Fields]:
            by_name = dict(zip(names, answers[1:], strict=True))
            return {
                n: by_name[n] for n in answers[0] if not overlaps or overlaps(by_name[n]["pose"], boxes[n])
            }

        return then(gathered([name_filter.matching(filters.filter, names), *states]), choose)

    def _get_states(self, request: Any) -> Future:
        found = self._find(request.filters, with_states=True)
        return then(found, lambda states: success(entities=list(states), states=list(states.values())))
