"""How the `simulation_interfaces` services say yes and no."""

from collections.abc import Callable
from typing import Any

from carla_air_ros.ros.endpoints import EndpointGroup

UNSUPPORTED, OK, NOT_FOUND, INCORRECT_STATE, FAILED = range(5)
DONE = {"result": (OK,)}


class Refused(Exception):
    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def serve(group: EndpointGroup, name: str, answer: Callable[[Any], Any]) -> None:
    """Offer a service under its standard name, from which its type follows."""

    def refusal(error: Exception) -> dict:
        return {"result": (error.code if isinstance(error, Refused) else FAILED, str(error))}

    group.create_service(name, f"simulation_interfaces/srv/{name.title().replace('_', '')}", answer, refusal)
