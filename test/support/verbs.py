"""Runs one of the package's verbs beside a `System`, and reads its output."""

import contextlib
import os
import subprocess
import sys


@contextlib.contextmanager
def started_python(system, *arguments, stdin=subprocess.PIPE):
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(system.domain_id)}
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def started(system, *arguments):
    return started_python(system, "-m", "carla_air_ros", *arguments, stdin=None)


def finished(system, *arguments, code=0):
    with started(system, *arguments) as process:
        output = process.communicate()[0]
    assert process.returncode == code and "Traceback" not in output, output
    return output


def read_until(process, text):
    lines = []
    while text not in "".join(lines):
        lines.append(process.stdout.readline())
        assert lines[-1], "".join(lines)
    return "".join(lines)
