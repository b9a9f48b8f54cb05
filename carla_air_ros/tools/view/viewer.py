"""The view's loop, and `serve_view`, which runs it on a thread."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import viser
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from carla_air_ros.client.domains import checked_domain, users_domain
from carla_air_ros.client.node import ClientNode, required_type
from carla_air_ros.names import as_namespace
from carla_air_ros.ros.frame_lookup import TF_MESSAGE
from carla_air_ros.ros.simulation_interfaces import service_type
from carla_air_ros.tools.vehicle_graph import find_vehicles
from carla_air_ros.tools.view.context import ViewContext
from carla_air_ros.tools.view.goals_process import GoalsProcess
from carla_air_ros.tools.view.inbox import Choice, Inbox
from carla_air_ros.tools.view.outbox import Outbox
from carla_air_ros.tools.view.paths import Paths
from carla_air_ros.tools.view.readers import read_transforms
from carla_air_ros.tools.view.scenery import Town, Traffic
from carla_air_ros.tools.view.sensors import Sensors
from carla_air_ros.tools.view.server import DEFAULT_HOST, listen, run_script, url_of, web_server
from carla_air_ros.tools.view.simulation_controls import SimulationControls
from carla_air_ros.tools.view.stage import Stage
from carla_air_ros.tools.view.status import Status
from carla_air_ros.tools.view.subscriptions import Subscriptions
from carla_air_ros.tools.view.vehicle_controls import VehicleControls
from carla_air_ros.tools.view.vehicles import GET_ENTITY_STATE, Fleet

TITLE, WHOLE_TOWN, PANEL_WIDTH_PX = "CARLA-Air", "(whole town)", 330
PERIOD_S, SENSOR_PERIOD_S, GRAPH_PERIOD_S, IDLE_PERIOD_S = 0.05, 0.1, 1.0, 0.2
# In a crowded world, the view updates less often. It must leave the processor to the simulation.
MOST_CPU_SHARE, LONGEST_PERIOD_S = 0.15, 0.3
_TF_QOS = {
    "tf_static": QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL),
    "tf": QoSProfile(depth=40, reliability=ReliabilityPolicy.BEST_EFFORT),
}


class Viewer:
    """The loop that copies the ROS graph into the pages, and the pages' commands into the graph.

    All pages show the same scene. viser keeps only the newest unsent value of each property, so a slow page
    skips updates, and neither blocks this loop nor fills the memory.
    """

    def __init__(
        self,
        server: viser.ViserServer,
        node: ClientNode,
        goals: GoalsProcess,
        absence: str,
        take_over: Callable[[str], object],
        on_reset: Callable[[], object],
    ) -> None:
        self._node, self._goals, gui = node, goals, server.gui
        self._graph_due_at = self._sensors_due_at = 0.0
        gui.configure_theme(show_logo=False, show_share_button=False)
        gui.set_panel_label(TITLE)
        gui.main_panel.dock_right()
        gui.main_panel.set_width(PANEL_WIDTH_PX)
        run_script(server, f"document.title = {TITLE!r};")
        subscriptions = Subscriptions(node)
        status = Status(gui, subscriptions, absence)
        self._context = context = ViewContext(
            server, Inbox(), Outbox(node, status.tell), subscriptions, status
        )
        self._stage, self._town, self._traffic = Stage(server), Town(context), Traffic(context)
        self._fleet, self._paths = Fleet(context), Paths(context)
        self._simulation_controls = SimulationControls(context, node, on_reset)
        self._followed = Choice(gui, context.inbox, "Follow")
        self._controls = VehicleControls(context, node, self._stage, self._town, take_over)
        self._sensors = Sensors(context)

    def run(self, stopping: threading.Event) -> None:
        context = self._context
        try:
            while not stopping.is_set():
                started_at, cpu_s = time.monotonic(), time.thread_time()
                context.inbox.handle_events()
                if is_watched := bool(context.server.get_clients()):
                    with context.server.atomic():
                        self._draw(started_at)
                    self._controls.update(self._fleet)
                else:
                    self._controls.rest()
                context.subscriptions.end_unused()
                context.outbox.update()
                fair_s = min((time.thread_time() - cpu_s) / MOST_CPU_SHARE, LONGEST_PERIOD_S)
                period_s = max(PERIOD_S if is_watched else IDLE_PERIOD_S, fair_s)
                remaining_s = max(started_at + period_s - time.monotonic(), 0.005)
                self._node.spin_until(stopping.is_set, remaining_s, period_s)
        finally:
            self._controls.hand_control.stop()

    def _draw(self, now: float) -> None:
        context = self._context
        if now >= self._graph_due_at:
            self._graph_due_at = now + GRAPH_PERIOD_S
            context.topic_types = self._node.topics()
            self._fleet.set_vehicles(find_vehicles(self._node))
            self._simulation_controls.update()
            self._paths.find_topics()
            self._sensors.find_topics()
            if failure := self._goals.failure:
                context.status.warn("goals", failure)
        for topic, qos in _TF_QOS.items():
            for data in context.subscriptions.take(topic, TF_MESSAGE, qos):
                with context.status.reading(topic):
                    context.tree.add(read_transforms(data))
        context.status.update(context.has_bridge)
        for display in (self._town, self._traffic, self._fleet, self._paths):
            display.update()
        if is_due := now >= self._sensors_due_at:
            self._sensors_due_at = now + SENSOR_PERIOD_S - PERIOD_S / 2
        self._sensors.update(is_due)
        drawn = self._fleet.by_name.get(self._followed.offer([*self._fleet.by_name, WHOLE_TOWN]))
        if drawn is None:
            self._stage.show_whole(self._town.centre_in_map, self._town.radius_m)
        elif drawn.pose_in_map is not None:
            self._stage.follow(drawn.vehicle.name, drawn.pose_in_map, drawn.vehicle.is_drone)


class View(NamedTuple):
    """A view that is being served."""

    url: str
    loop: "Future[None]"

    def check(self) -> None:
        """Raise the error that has ended the view, if there is one."""
        if self.loop.done():
            self.loop.result()


@contextlib.contextmanager
def serve_view(
    namespace: str = "",
    domain_id: int | None = None,
    host: str = DEFAULT_HOST,
    port: int | None = None,
    on_take_over: Callable[[str], object] = lambda _: None,
    on_reset: Callable[[], object] = lambda: None,
) -> Iterator[View]:
    """Serve the view from a thread and a ROS node of its own, and print nothing.

    Without a `port`, the view takes the first free one from 8080 on. `on_take_over` gets a vehicle's name,
    on the view's thread, before each command that the view sends to that vehicle. `on_reset` runs on that
    thread after each reset by the view.
    """
    namespace = as_namespace(namespace)
    domain_id = users_domain() if domain_id is None else checked_domain(domain_id)
    for type_name in (TF_MESSAGE, service_type(GET_ENTITY_STATE)):
        required_type(type_name)
    absence = f"Waiting for a bridge in the namespace {namespace or '/'} of ROS domain {domain_id}."
    with contextlib.ExitStack() as undo:
        listener = undo.enter_context(listen(host, port))
        url = url_of(listener)
        node = undo.enter_context(contextlib.closing(ClientNode("view", namespace, domain_id)))
        goals = undo.enter_context(contextlib.closing(GoalsProcess(namespace, domain_id)))
        server = undo.enter_context(web_server(listener))
        viewer = Viewer(server, node, goals, absence, on_take_over, on_reset)
        thread, stopping = undo.enter_context(ThreadPoolExecutor(1, "view")), threading.Event()
        undo.callback(stopping.set)
        view = View(url, thread.submit(viewer.run, stopping))
        yield view
    view.check()
