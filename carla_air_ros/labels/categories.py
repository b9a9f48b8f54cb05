"""Which category an actor or a piece of scenery has."""

from carla_air_ros.labels.schema import Category

_BY_NAME = {category.name.lower(): category for category in Category}
# CARLA's change log spells a bicycle so.
_BY_BASE_TYPE = {**_BY_NAME, "bycicle": Category.BICYCLE}


def category_named(name: str) -> Category:
    """The category of a marker's `text`, or of one of CARLA's classes. A train is an other vehicle."""
    return _BY_NAME.get(name.lower(), Category.OTHER_VEHICLE)


def category_of_actor(type_id: str, attributes: dict[str, str]) -> Category:
    """The category of a vehicle, a walker or the default drone."""
    if type_id.startswith("walker."):
        return Category.WALKER
    if not type_id.startswith("vehicle."):
        return Category.DRONE
    if base_type := attributes.get("base_type", "").strip().lower():
        return _BY_BASE_TYPE.get(base_type, Category.OTHER_VEHICLE)
    # Released blueprints without a base type: the Mini Cooper S, the BMW Gran Tourer and the Kawasaki Ninja.
    return Category.MOTORCYCLE if attributes.get("number_of_wheels") == "2" else Category.CAR
