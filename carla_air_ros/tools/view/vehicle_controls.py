"""The controls for one vehicle: a goal, take-off and landing, the autopilot, and steering by hand."""

import math
from collections.abc import Callable
from typing import Any

from carla_air_ros import frames
from carla_air_ros.client.node import ClientNode
from carla_air_ros.tools.vehicle_graph import Vehicle
from carla_air_ros.tools.view.context import ViewContext
from carla_air_ros.tools.view.hand_control import HandControl
from carla_air_ros.tools.view.inbox import Choice
from carla_air_ros.tools.view.picking import first_hit
from carla_air_ros.tools.view.scenery import Town
from carla_air_ros.tools.view.stage import Stage
from carla_air_ros.tools.view.vehicles import Fleet

SET_GOAL, CANCEL_GOAL = "Set a goal", "Click in the town, or here to cancel"
# The service of each button, and the words for its start, its success and its failure.
_MANOEUVRES = {
    "Take off": ("takeoff_trigger", "is taking off", "has taken off", "did not take off"),
    "Land": ("land_trigger", "is landing", "has landed", "did not land"),
}


class VehicleControls:
    """The choice of a vehicle, and its commands. `take_over` gets its name before each command."""

    def __init__(
        self,
        context: ViewContext,
        node: ClientNode,
        stage: Stage,
        town: Town,
        take_over: Callable[[str], object],
    ) -> None:
        self._context, self._stage, self._town, self._take_over = context, stage, town, take_over
        self._vehicle: Vehicle | None = None
        self._position_in_map = frames.ZERO
        gui, inbox = context.server.gui, context.inbox
        with gui.add_folder("Steer"):
            self._choice = Choice(gui, inbox, "Vehicle")
            self._goal_button = gui.add_button(SET_GOAL, disabled=True)
            self._flight_buttons = gui.add_button_group("Flight", list(_MANOEUVRES), visible=False)
            self._autopilot_buttons = gui.add_button_group("Autopilot", ["On", "Off"], visible=False)
            self.hand_control = HandControl(context, node, take_over)
        self._goal_button.on_click(inbox.callback(lambda _: self._await_goal(not self._awaits_goal)))
        self._flight_buttons.on_click(inbox.value_callback(self._manoeuvre))
        self._autopilot_buttons.on_click(inbox.value_callback(self._set_autopilot))

    @property
    def _awaits_goal(self) -> bool:
        return self._goal_button.label == CANCEL_GOAL

    def update(self, fleet: Fleet) -> None:
        drawn = fleet.by_name.get(self._choice.offer(list(fleet.by_name)))
        self._vehicle = vehicle = None if drawn is None else drawn.vehicle
        if drawn is not None and drawn.pose_in_map is not None:
            self._position_in_map = drawn.pose_in_map.position
        self._goal_button.disabled = vehicle is None
        self._flight_buttons.visible = vehicle is not None and vehicle.is_drone
        self._autopilot_buttons.visible = vehicle is not None and not vehicle.is_drone
        if vehicle is None:
            self._await_goal(False)
        self.hand_control.update(vehicle)

    def rest(self) -> None:
        """No page is open."""
        self._await_goal(False)
        self.hand_control.update(None)

    def _await_goal(self, awaits: bool) -> None:
        if awaits == self._awaits_goal:
            return
        self._goal_button.label, self._goal_button.color = (
            (CANCEL_GOAL, "orange") if awaits else (SET_GOAL, None)
        )
        scene: Any = self._context.server.scene  # its annotations omit coroutines, which it accepts
        if awaits:
            scene.on_click()(self._context.inbox.callback(self._send_goal))
        else:
            scene.remove_click_callback()

    def _send_goal(self, click: Any) -> None:
        context, vehicle = self._context, self._vehicle
        if vehicle is None or not self._awaits_goal:
            return
        ray_in_map = self._stage.ray_in_map(click.ray_origin, click.ray_direction)
        if (goal_in_map := first_hit(*ray_in_map, self._town.triangles_in_map)) is None:
            context.status.tell("That click has hit the sky. Click on the ground.")
            return
        self._await_goal(False)
        east_m, north_m, _ = frames.subtract(goal_in_map, self._position_in_map)
        pose = frames.Pose(goal_in_map, frames.quaternion_from_rpy(0.0, 0.0, math.atan2(north_m, east_m)))
        self._take_over(vehicle.name)
        context.outbox.publish(
            vehicle.goal_topic,
            "geometry_msgs/msg/PoseStamped",
            {"header": {"frame_id": context.tree.fixed_frame}, "pose": pose},
        )
        self._announce(f"Planning the route of {vehicle.name}...")

    def _manoeuvre(self, label: str) -> None:
        if (drone := self._vehicle) is None or not drone.is_drone:
            return
        service, start, success, failure = _MANOEUVRES[label]

        def on_answer(answer: Any) -> None:
            outcome = success if answer.success else f"{failure}: {answer.message.rstrip('.')}"
            self._context.status.tell(f"{drone.name} {outcome}.")

        self._take_over(drone.name)
        self._context.outbox.call(f"{drone.prefix}/{service}", "std_srvs/srv/Trigger", {}, on_answer)
        self._announce(f"{drone.name} {start}.")

    def _set_autopilot(self, label: str) -> None:
        if (car := self._vehicle) is None or car.is_drone:
            return
        self._take_over(car.name)
        topic = f"{car.prefix}/enable_autopilot"
        self._context.outbox.publish(topic, "std_msgs/msg/Bool", {"data": label == "On"})
        self._announce(f"The autopilot of {car.name} is {label.lower()}.")

    def _announce(self, sentence: str) -> None:
        """Answer a command at once. Its outcome can take many seconds."""
        self._context.status.tell(sentence)
        self._context.status.mention_pause()
