"""A Python client in a process of its own, which a test drives line by line."""

# It runs each line of its input, and answers with one line.
SCRIPT = """
import ctypes, signal, sys
from carla_air_ros import BridgeError
from carla_air_ros.client import connect
signal.signal(signal.SIGINT, signal.default_int_handler)
with connect(node_name="my_script") as sim:
    for line in sys.stdin:
        try:
            exec(line)
            print("done", flush=True)
        except BridgeError as error:
            print(error, flush=True)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
"""


def run(script, line):
    print(line, file=script.stdin, flush=True)
    return script.stdout.readline().strip()


def state(system):
    return system.ros.do("/get_simulation_state").state.state
