"""The naming rule of the `simulation_interfaces` services."""


def service_type(service: str) -> str:
    """The type of the service with a standard name, such as `step_simulation`."""
    return f"simulation_interfaces/srv/{service.title().replace('_', '')}"
