"""Show the simulation in a web browser, and steer it from there. Whoever can reach the port can steer."""

import argparse
import contextlib
import math

from carla_air_ros.allocator import keep_freed_memory
from carla_air_ros.client import SandboxConfig
from carla_air_ros.tools.command_line import Parser, open_simulation, until_stopped, whole_number
from carla_air_ros.tools.sandbox_setup import QUICK_SETTINGS
from carla_air_ros.tools.view.server import DEFAULT_HOST, DEFAULT_PORT
from carla_air_ros.tools.view.viewer import serve_view

VERB = "view"


def _serve(options: argparse.Namespace) -> None:
    with contextlib.ExitStack() as undo:
        view = undo.enter_context(serve_view(options.namespace, host=options.host, port=options.port))
        invitation = f"Open {view.url} in a web browser. Press Ctrl+C to end the view."
        if options.sandbox:
            paced = SandboxConfig(airsim_settings=QUICK_SETTINGS, parameters={"real_time_factor": 1.0})
            simulation = undo.enter_context(open_simulation(VERB, options, paced))
            print(invitation, flush=True)
            simulation.node.spin_until(view.loop.done, math.inf)  # it raises if the sandbox's bridge ends
        else:
            print(invitation, flush=True)
        view.loop.result()


def main(arguments: list[str]) -> int:
    parser = Parser(VERB, __doc__)
    parser.add_argument(
        "--port",
        type=whole_number(0, 65535),
        metavar="N",
        help=f"the page's port (default: the first free port from {DEFAULT_PORT} on)",
    )
    parser.add_argument(
        "--host",
        default=DEFAULT_HOST,
        metavar="ADDRESS",
        help="the address to listen on (default: %(default)s, which only this computer can reach)",
    )
    options = parser.parse(arguments)
    keep_freed_memory()
    return until_stopped(lambda: _serve(options))
