"""A fleet's endpoints must not cost the executor one turn each, since each turn goes through all of them."""

import threading
import time

import rclpy
import rclpy.executors

from carla_air_ros.messages.commands import failure
from carla_air_ros.parameters import AerialParameters
from carla_air_ros.ros.node import BridgeNode
from support.domains import new_domain


class CountingExecutor(rclpy.executors.SingleThreadedExecutor):
    """An executor that counts how often it is woken."""

    wakes = 0

    def wake(self):
        self.wakes += 1


class FleetNode(BridgeNode):
    """A node that makes the endpoints of some vehicles on its own thread."""

    def _set_up(self):
        pass

    def _run(self):
        self._ros.work_queue.run_until(time.monotonic() + 120)

    def add_vehicles(self, count):
        for number in range(count):
            group = self._ros.group(f"vehicle{number}")
            group.create_publisher("odometry", "nav_msgs/msg/Odometry")
            group.subscribe_setpoint("cmd_vel", "geometry_msgs/msg/Twist", print)
            group.create_service("takeoff", "std_srvs/srv/Trigger", dict, failure)


def test_a_whole_fleet_wakes_the_executor_once():
    context, done = rclpy.Context(), threading.Event()
    context.init(domain_id=new_domain())
    node, executor = (
        FleetNode("fleet", AerialParameters, {"context": context}),
        CountingExecutor(context=context),
    )
    try:
        executor.add_node(node)
        work_queue, executor.wakes = node._ros.work_queue, 0
        work_queue.post(lambda: node.add_vehicles(10) or work_queue.post(done.set))
        assert done.wait(60) and executor.wakes == 1
    finally:
        node.destroy_node()
        context.shutdown()
