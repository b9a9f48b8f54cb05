"""Bodies' boxes, corrected where those of the server are not the body's own."""

from carla_air_ros.frames import Pose, Vector

_WALKER_PER_HEIGHT = (0.27, 0.3)  # length and width: 0.5 by 0.56 m for an adult
_WHEELCHAIR_M = (1.1, 0.7)
_BICYCLE_M, _MOTORCYCLE_M = (1.7, 0.6), (2.2, 0.85)
_COLLAPSED_M = 0.2


def body_box(type_id: str, attributes: dict[str, str], pose: Pose, size: Vector) -> tuple[Pose, Vector]:
    """The box's pose in the body, and its full size. The server's height is always right."""
    height_m = size[2]
    if type_id.startswith("walker."):  # the server bounds its momentary pose along the world's axes
        if attributes.get("use_wheelchair", "").lower() == "true":
            return pose, (*_WHEELCHAIR_M, height_m)
        return pose, (_WALKER_PER_HEIGHT[0] * height_m, _WALKER_PER_HEIGHT[1] * height_m, height_m)
    if attributes.get("number_of_wheels") == "2" and min(size[:2]) < _COLLAPSED_M:  # in adding the rider
        footprint = _BICYCLE_M if attributes.get("base_type", "").lower() == "bicycle" else _MOTORCYCLE_M
        return Pose((0.0, 0.0, pose.position[2])), (*footprint, height_m)
    return pose, size
