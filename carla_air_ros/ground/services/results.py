"""How the `simulation_interfaces` services report success and failure."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Fields, find_type
from carla_air_ros.ros.simulation_interfaces import service_type

# None without the package. No service is offered then, so nothing reads it.
Result = find_type("simulation_interfaces/msg/Result")


class Refused(Exception):
    """A request that cannot be carried out. `code` is a constant of `Result`, or of the response."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def result(code: int, reason: str) -> Fields:
    return {"result": {"result": code, "error_message": reason}}


def success(**fields: Any) -> Fields:
    return {**result(Result.RESULT_OK, ""), **fields}


def refusal(error: BaseException) -> Fields:
    return result(error.code if isinstance(error, Refused) else Result.RESULT_OPERATION_FAILED, str(error))


def create_service(group: EndpointGroup, name: str, answer: Callable[[Any], Fields | Future]) -> None:
    """Offer a service under its standard name, unless the installed version of the package lacks it."""
    if Result is None or find_type(service_type(name)) is not None:
        group.create_service(name, service_type(name), answer, refusal)
