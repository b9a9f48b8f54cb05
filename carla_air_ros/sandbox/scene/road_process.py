"""Builds the roads of a user's map in a child process, since CARLA's reader can crash or loop for ever."""

import os
import pickle
import resource
import signal
import subprocess
import sys

from ..options import Refusal
from .roads import Roads

_MAX_CPU_S = 60  # CPU time, so that a busy machine refuses no valid map
_MAX_MEMORY_BYTES = 4 << 30
_PLACE = "reading "  # begins the lines in which the child says what it reads next


def build_roads(text: str, max_cpu_s: int = _MAX_CPU_S) -> Roads:
    """The roads of this OpenDRIVE text, or a `Refusal` that says what is wrong with it."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", __name__, str(max_cpu_s)]
    child = subprocess.run(command, input=text.encode(), capture_output=True, env=environment)
    if child.returncode == 0:
        if isinstance(result := pickle.loads(child.stdout), Refusal):
            raise result
        return result
    lines = child.stderr.decode(errors="replace").splitlines()
    places = [line.removeprefix(_PLACE) for line in lines if line.startswith(_PLACE)]
    if child.returncode == -signal.SIGXCPU:
        outcome = f"was stopped after {max_cpu_s} s of CPU time"
    elif child.returncode < 0:
        outcome = f"crashed ({signal.strsignal(-child.returncode)})"
    else:
        outcome = f"failed ({''.join(lines[-1:])})"
    raise Refusal(f"CARLA's OpenDRIVE reader {outcome} on {places[-1] if places else 'this file'}")


def _main(max_cpu_s: int) -> None:
    limits = {
        resource.RLIMIT_CPU: max_cpu_s,
        resource.RLIMIT_DATA: _MAX_MEMORY_BYTES,
        resource.RLIMIT_CORE: 0,
    }
    for kind, most in limits.items():
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # the carla module prints its warnings
        text = sys.stdin.buffer.read().decode()
        try:
            roads = Roads("map", text, lambda place: print(_PLACE + place, flush=True))
        except Refusal as refusal:
            pickle.dump(refusal, answer)
        else:
            pickle.dump(roads, answer)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
