"""The controls for the whole world: play, pause, step, reset and the weather."""

from collections.abc import Callable
from typing import Any

from carla_air_ros.client import weather_presets
from carla_air_ros.client.node import ClientNode, required_type
from carla_air_ros.ros.fields import Fields
from carla_air_ros.ros.simulation_interfaces import service_type
from carla_air_ros.tools.view.context import ViewContext

SET_STATE, STEP, RESET = "set_simulation_state", "step_simulation", "reset_simulation"
UNCHANGED = "(unchanged)"


class SimulationControls:
    """The buttons that call the `simulation_interfaces` services, and the list of weathers."""

    def __init__(self, context: ViewContext, node: ClientNode, on_reset: Callable[[], object]) -> None:
        self._context, self._on_reset, gui = context, on_reset, context.server.gui
        for service in (SET_STATE, STEP, RESET):  # a server may drop its answer to a client that is new
            node.client(service, service_type(service))
        states = required_type("simulation_interfaces/msg/SimulationState")
        play, pause = ({"state": {"state": s}} for s in (states.STATE_PLAYING, states.STATE_PAUSED))
        # The default scope would also delete what the user's programs have spawned.
        reset = {"scope": required_type(service_type(RESET)).Request.SCOPE_STATE}
        actions: dict[str, Callable[[], None]] = {
            "Play": lambda: self._call("play", SET_STATE, play),
            "Pause": lambda: self._call("pause", SET_STATE, pause),
            "Step": lambda: context.outbox.call(
                SET_STATE, service_type(SET_STATE), pause, lambda _: self._call("step", STEP, {"steps": 1})
            ),
            "Reset": lambda: self._call("reset", RESET, reset),
        }
        buttons = gui.add_button_group("Simulation", list(actions))
        buttons.on_click(self._if_bridge(lambda label: actions[label]()))
        self._weather: Any = gui.add_dropdown("Weather", [UNCHANGED, *weather_presets()])
        self._weather.on_update(self._if_bridge(self._set_weather))

    def update(self) -> None:
        if not self._context.has_bridge:  # the next one has a weather of its own
            self._weather.value = UNCHANGED

    def _if_bridge(self, act: Callable[[str], None]) -> Callable[[Any], Any]:
        """A control's callback. A command must not wait for a bridge, and then surprise the user."""

        def refuse(_: str) -> None:
            self._context.status.tell("There is no bridge that could take this command.")

        return self._context.inbox.value_callback(lambda v: (act if self._context.has_bridge else refuse)(v))

    def _call(self, verb: str, service: str, request: Fields) -> None:
        def on_answer(answer: Any) -> None:
            result = answer.result
            if result.result not in (result.RESULT_OK, getattr(answer, "ALREADY_IN_TARGET_STATE", None)):
                self._context.status.tell(f"The simulation did not {verb}: {result.error_message}.")
            elif service == RESET:
                self._weather.value = UNCHANGED  # the reset has undone the choice
                self._on_reset()

        self._context.outbox.call(service, service_type(service), request, on_answer)

    def _set_weather(self, preset: str) -> None:
        if preset != UNCHANGED:
            self._context.outbox.publish("carla/set_weather", "std_msgs/msg/String", {"data": preset})
