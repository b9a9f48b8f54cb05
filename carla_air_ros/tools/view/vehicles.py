"""Draws the cars and drones from their `robot_description`."""

import time
from typing import Any

from std_msgs.msg import String

from carla_air_ros.client.node import LATCHED, TIMEOUT_S
from carla_air_ros.frames import Pose
from carla_air_ros.rig.reserved_names import DESCRIPTION_TOPIC
from carla_air_ros.ros.fields import decode_message, pose_of
from carla_air_ros.ros.simulation_interfaces import service_type
from carla_air_ros.tools.vehicle_graph import Vehicle
from carla_air_ros.tools.view.context import ViewContext
from carla_air_ros.tools.view.stage import node_name, place, rgb_bytes, wxyz
from carla_air_ros.tools.view.urdf import Model, Shape, read_urdf

STRING, GET_ENTITY_STATE = "std_msgs/msg/String", "get_entity_state"
ASKING_PERIOD_S = 0.5
CAR_LABEL_HEIGHT_M, DRONE_LABEL_HEIGHT_M = 3.0, 0.7


class DrawnVehicle:
    """One car or drone in the scene."""

    def __init__(self, context: ViewContext, vehicle: Vehicle) -> None:
        self.vehicle = vehicle
        self.pose_in_map: Pose | None = None
        self._context, self._model = context, Model("", {})
        self._node = context.server.scene.add_frame(self._node_name(), show_axes=False, visible=False)
        self._links: dict[str, Any] = {}
        self._tf_pose: Pose | None = None
        self._asks_at = 0.0
        context.server.scene.add_label(
            self._node_name("label"),
            vehicle.name,
            position=(0.0, 0.0, DRONE_LABEL_HEIGHT_M if vehicle.is_drone else CAR_LABEL_HEIGHT_M),
            anchor="bottom-center",
            font_screen_scale=1.2,
        )

    def _node_name(self, *names: object) -> str:
        return node_name("vehicles", self.vehicle.prefix, *names)

    def remove(self) -> None:
        self._node.remove()

    def update(self) -> None:
        context, topic = self._context, f"{self.vehicle.prefix}/{DESCRIPTION_TOPIC}"
        if (data := context.subscriptions.newest(topic, STRING, LATCHED)) is not None:
            with context.status.reading(topic):
                self._build(read_urdf(decode_message(String, data).data))
        if not self._model.root:
            return
        tf_pose, last_tf_pose = context.tree.pose(self._model.root), self._tf_pose
        self._tf_pose = tf_pose
        if tf_pose is not None and tf_pose != last_tf_pose:
            self.pose_in_map = tf_pose
        elif (tf_pose is None or context.status.is_paused) and time.monotonic() > self._asks_at:
            self._ask_for_pose()
        if self.pose_in_map is not None:
            place(self._node, self.pose_in_map)
            self._node.visible = True
        for link, node in self._links.items():
            if link != self._model.root:
                in_root = context.tree.pose(link, parent=self._model.root)
                place(node, in_root or Pose())
                node.visible = in_root is not None

    def _ask_for_pose(self) -> None:
        """TF is silent during a pause, even after a reset. It may also wait for the user's localizer."""
        tf_pose = self._tf_pose

        def on_answer(answer: Any) -> None:
            if answer.result.result == answer.result.RESULT_OK:  # the bridge logs each refusal
                self._asks_at = time.monotonic() + ASKING_PERIOD_S
                if self._tf_pose == tf_pose:
                    self.pose_in_map = pose_of(answer.state.pose)

        self._asks_at = time.monotonic() + TIMEOUT_S
        request = {"entity": self.vehicle.name}
        self._context.outbox.call(
            GET_ENTITY_STATE, service_type(GET_ENTITY_STATE), request, on_answer, on_failure=lambda _: None
        )

    def _build(self, model: Model) -> None:
        if model == self._model:
            return
        for node in self._links.values():
            node.remove()
        self._model, self._links = model, {}
        for link_number, (link, shapes) in enumerate(model.shapes.items()):
            self._links[link] = self._context.server.scene.add_frame(self._node_name(link_number), False)
            for number, shape in enumerate(shapes):
                self._add_shape(self._node_name(link_number, number), shape)

    def _add_shape(self, name: str, shape: Shape) -> None:
        scene = self._context.server.scene
        look: dict[str, Any] = {
            "color": rgb_bytes(shape.rgba),
            "opacity": shape.rgba[3] if shape.rgba[3] < 1 else None,
            "position": shape.pose.position,
            "wxyz": wxyz(shape.pose.orientation),
        }
        if shape.kind == "box":
            scene.add_box(name, dimensions=(shape.size_m[0], shape.size_m[1], shape.size_m[2]), **look)
        elif shape.kind == "cylinder":
            scene.add_cylinder(name, radius=shape.size_m[0], height=shape.size_m[1], **look)
        else:
            scene.add_icosphere(name, radius=shape.size_m[0], subdivisions=2, **look)


class Fleet:
    """The vehicles that the bridge has now, by name. The cars come first."""

    def __init__(self, context: ViewContext) -> None:
        self._context = context
        self.by_name: dict[str, DrawnVehicle] = {}

    def set_vehicles(self, vehicles: list[Vehicle]) -> None:
        known = {drawn.vehicle: drawn for drawn in self.by_name.values()}
        self.by_name = {
            name: known.pop(vehicle) if vehicle in known else DrawnVehicle(self._context, vehicle)
            for name, vehicle in {vehicle.name: vehicle for vehicle in vehicles}.items()
        }
        for drawn in known.values():
            drawn.remove()

    def update(self) -> None:
        for drawn in self.by_name.values():
            drawn.update()
