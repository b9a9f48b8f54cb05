"""Matches names with a caller's regular expression, without holding up the bridge.

A short expression, such as `(.*)*x`, can take hours, and Python holds the GIL while it matches.
Only another process can be stopped.
"""

import functools
import json
import subprocess
import sys
from concurrent.futures import Future

from carla_air_ros.ros.fields import BadInput
from carla_air_ros.workers import Worker, finished

MAX_CPU_S = 1
_PROGRAM = f"""
import json, re, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, ({MAX_CPU_S}, {MAX_CPU_S}))
expression, names = json.load(sys.stdin)
try:
    print(json.dumps(list(filter(re.compile(expression).search, names))))
except (re.error, OverflowError, RecursionError) as error:
    sys.exit(str(error))
"""


@functools.cache
def _worker() -> Worker:
    return Worker("name filter", lambda _: None)  # its jobs report through their futures


def _match(expression: str, names: list[str]) -> list[str]:
    command = [sys.executable, "-I", "-S", "-W", "ignore", "-c", _PROGRAM]
    done = subprocess.run(command, input=json.dumps([expression, names]), capture_output=True, text=True)
    if done.returncode < 0:
        raise BadInput(
            f"the filter was stopped after {MAX_CPU_S} s of processor time; use fewer repeats such as `.*`"
        )
    if done.returncode:
        raise BadInput(f"the filter is not a valid regular expression: {done.stderr.strip()}")
    return json.loads(done.stdout)


def matching(expression: str, names: list[str]) -> "Future[list[str]]":
    """The names in which the expression is found. The future fails with `BadInput` for a bad expression."""
    return _worker().submit(_match, expression, names) if expression else finished(names)
