"""The launcher of child processes, with real children."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from carla_air_ros import child_process

ECHO = """
import signal, sys, time
import carla_air_ros
if "stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("ready", flush=True)
for line in sys.stdin:
    print(line, end="", flush=True)
time.sleep(60)
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return lambda *arguments, **options: child_process.start_module(
        "echo", *arguments, environment={"PYTHONPATH": str(tmp_path)}, cwd="/", **pipes, **options
    )


def test_a_child_outlives_the_thread_that_started_it(start):
    with ThreadPoolExecutor(1) as pool:
        child = pool.submit(start, ends_with_parent=True).result()
    with child:
        child.stdin.write("still here\n")
        assert [child.stdout.readline() for _ in range(2)] == ["ready\n", "still here\n"]
        child_process.stop(child, 30)
    assert child.returncode == -signal.SIGTERM


def test_a_child_that_ignores_sigterm_is_killed(start):
    with start("stubborn") as child:
        assert child.stdout.readline() == "ready\n"
        child_process.stop(child, 0.1)
    assert child.returncode == -signal.SIGKILL


def test_a_child_ends_with_a_killed_parent(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    code = (
        "import sys; from carla_air_ros.child_process import start_module;"
        "start_module('echo', ends_with_parent=True, cwd=sys.argv[1]).wait()"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        assert len(psutil.Process(parent.pid).children()) == 1
        parent.kill()
        assert parent.communicate(timeout=20)[0] == b""  # the child holds the pipe open while it lives


def test_a_failed_start_raises_in_the_caller(tmp_path):
    with pytest.raises(FileNotFoundError):
        child_process.start_module("echo", ends_with_parent=True, cwd=tmp_path / "absent")
