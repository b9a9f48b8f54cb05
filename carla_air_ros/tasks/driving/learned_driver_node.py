"""Drives a car by a learned policy, along the route commands of `drive --plan-only` or of the benchmark."""

import argparse
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message

from carla_air_ros.client import Car, Simulation, connect, raw_image_array, raw_stamp_ns, required_type
from carla_air_ros.client.domains import users_domain
from carla_air_ros.errors import ConfigError
from carla_air_ros.names import is_token
from carla_air_ros.ros.fields import stamp_of, vector_of
from carla_air_ros.tasks.driving.ego_vehicle import CONTROL_TYPE, send_control, take_control
from carla_air_ros.tasks.driving.learned_drivers import (
    BLIND,
    KINDS,
    Driver,
    Inputs,
    checked_policy,
    new_driver,
)
from carla_air_ros.tasks.driving.pipeline import FULL_BRAKE, PAPERS_STEP_S, VehicleControl
from carla_air_ros.tasks.driving.route_publisher import COMMAND, DISTANCE, HAS_ROUTE
from carla_air_ros.tasks.policies import Policy
from carla_air_ros.tools.command_line import NodeParser, until_stopped
from carla_air_ros.tools.lanes.route import Command

VERB = "learned_driver"
_LATCHED = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)  # a short gap must show
_COMMANDS = {command.value: command for command in Command}


class _Reader:
    """One input topic, whose messages are taken when an image comes."""

    def __init__(self, simulation: Simulation, topic: str, type_name: str, qos: QoSProfile | int) -> None:
        self.topic = simulation.node.node.resolve_topic_name(topic)
        self._queue, self._type = simulation.node.queue(topic, type_name, qos), required_type(type_name)
        self._last: Any = self._type()

    def take(self) -> list[Any]:
        messages = [deserialize_message(raw, self._type) for raw in self._queue.take()]
        self._last = messages[-1] if messages else self._last
        return messages

    def newest_data(self) -> Any:
        self.take()
        return self._last.data


class LearnedDriverNode:
    """The ROS node of a learned driver. It reads only that driver's inputs, and answers each image."""

    def __init__(self, simulation: Simulation, car: Car, kind: str, policy: Policy | None) -> None:
        self._node, self._kind, self._policy = simulation.node, kind, policy
        self._camera, reads_more = KINDS[kind]
        self._driver: Driver | None = None
        self._damage_n_s = 0.0

        def of_route(name_and_type: tuple[str, str]) -> _Reader:
            return _Reader(simulation, f"carla/{car.name}/{name_and_type[0]}", name_and_type[1], _LATCHED)

        def of_sensor(type_id: str, name: str, depth: int) -> _Reader:
            sensor = car.require_sensor(type_id, name)
            return _Reader(simulation, sensor.topic, sensor.type_name, depth)

        simulation.protect_spawned()
        self._has_route, self._command = of_route(HAS_ROUTE), of_route(COMMAND)
        self._speed = of_sensor("sensor.pseudo.speedometer", "speedometer", 1)
        self._distance = of_route(DISTANCE) if reads_more else None
        self._collisions = of_sensor("sensor.other.collision", "collision", 100) if reads_more else None
        self.trigger = self._camera.mount_on(car).topic if self._camera else "clock"
        type_name = "sensor_msgs/msg/Image" if self._camera else "rosgraph_msgs/msg/Clock"
        self.ticks: list[bytes] = []
        self._node.subscribe(self.trigger, type_name, lambda raw: self.ticks.append(raw), 1, raw=True)

    def _update_route(self) -> None:
        for message in self._has_route.take():
            if not message.data:
                self._driver = None
            elif self._driver is None:
                self._driver, self._damage_n_s = new_driver(self._kind, self._policy), 0.0
        if not self._node.node.count_publishers(self._has_route.topic):  # the planner was killed
            self._driver = None

    def _with_image(self, inputs: Inputs, raw: bytes) -> Inputs:
        if (camera := self._camera) is None:
            return inputs
        if (image := raw_image_array(raw)).shape != (camera.height_px, camera.width_px, 4):
            raise ConfigError(
                f"{self.trigger} must be a colour camera of {camera.width_px}x{camera.height_px}"
            )
        return inputs._replace(image=image[..., 2::-1])

    def answer(self) -> tuple[VehicleControl, int]:
        """The pedals for the newest tick, and that tick's stamp."""
        raw, self.ticks = self.ticks[-1], []
        for event in self._collisions.take() if self._collisions else ():
            self._damage_n_s += math.hypot(*vector_of(event.normal_impulse))
        self._update_route()
        inputs = Inputs(
            raw_stamp_ns(raw),
            self._speed.newest_data(),
            _COMMANDS.get(self._command.newest_data(), Command.FOLLOW_LANE),
            distance_m=self._distance.newest_data() if self._distance else 0.0,
            damage_n_s=self._damage_n_s,
        )
        control = self._driver.control(self._with_image(inputs, raw)) if self._driver else FULL_BRAKE
        return control, inputs.stamp_ns


def _sender(simulation: Simulation, car: Car, topic: str | None) -> Callable[[VehicleControl, int], None]:
    if topic is None:
        take_control(simulation, car)
        return functools.partial(send_control, car)

    def send(control: VehicleControl, stamp_ns: int) -> None:
        simulation.node.publish(
            topic, CONTROL_TYPE, {"header": {"stamp": stamp_of(stamp_ns)}, **control._asdict()}
        )

    simulation.node.publisher(topic, CONTROL_TYPE)
    return send


def _serve(options: argparse.Namespace) -> None:
    policy = checked_policy(options.driver, options.policy)
    name = f"{options.driver}_driver"
    with connect(namespace=options.namespace, domain_id=users_domain(), node_name=name) as simulation:
        if policy and simulation.step_s != PAPERS_STEP_S:
            print(
                f"{VERB}: the policies are trained with ticks of {PAPERS_STEP_S:g} s, but the bridge's "
                f"fixed_delta_seconds is {simulation.step_s:g}",
                file=sys.stderr,
            )
        car = simulation.car(options.car, sensors=())
        driver = LearnedDriverNode(simulation, car, options.driver, policy)
        send = _sender(
            simulation, car, options.output
        )  # last, since its publisher tells that the node is ready
        print(f"{name} drives {car.name} while a planner publishes a route", flush=True)
        while True:
            if simulation.node.spin_until(lambda: driver.ticks, 2.0):
                send(*driver.answer())
            else:
                simulation.node.require_bridge()


def main(arguments: list[str]) -> int:
    parser = NodeParser(VERB, __doc__)
    parser.add_argument("driver", choices=KINDS, help=f"{BLIND} is a baseline without a camera")
    parser.add_argument("--policy", metavar="FILE.onnx", help="a policy from `train` (the shipped one)")
    parser.add_argument("--car", metavar="NAME", help="the car to drive (the first)")
    parser.add_argument("--output", metavar="TOPIC", help="publish the pedals here, and not to the car")
    options = parser.parse(arguments)
    if options.output is not None and not all(map(is_token, options.output.removeprefix("/").split("/"))):
        parser.error(f"--output '{options.output}' is not the name of a ROS topic")
    if options.policy and options.driver == BLIND:
        parser.error(f"the driver {BLIND} has no policy")
    return until_stopped(lambda: _serve(options))
