"""A process that freezes with the GIL held exits, and says what was seen."""

import contextlib
import signal
import socket
import subprocess
import sys
import threading

import msgpack
import pytest

PROGRAM = """
import ctypes, fcntl, sys, termios, time
from carla_air_ros.watchdog import Watchdog, Watched
watchdog = Watchdog(Watched("$verb", "CARLA", "127.0.0.1", int(sys.argv[1]), ("ping",), float(sys.argv[2])))
watchdog.feed()
while any(fcntl.ioctl(watchdog._reporter.stdin, termios.FIONREAD, bytes(4))):  # its child is still starting
    watchdog.feed()
    time.sleep(0.01)
print(flush=True)
def stuck_here():
    ctypes.PyDLL(None).sleep(60)
while True:
    stuck_here()
"""


def answer(listener):
    with contextlib.suppress(OSError), listener.accept()[0] as client:
        client.sendall(msgpack.packb([1, msgpack.unpackb(client.recv(99))[1], None, True]))


@pytest.mark.parametrize("cause", ["silent server", "own fault", "suspension"])
def test_a_frozen_process_exits_and_names_the_cause(cause):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        if cause != "silent server":
            threading.Thread(target=answer, args=(listener,), daemon=True).start()
        command = [sys.executable, "-c", PROGRAM, str(port), "2"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            process.stdout.readline()
            if cause == "suspension":
                process.send_signal(signal.SIGSTOP)
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(2.5)
                process.send_signal(signal.SIGCONT)
            text = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and text.startswith("$verb: ")
    assert (f"lost CARLA at 127.0.0.1:{port} (no reply" in text) == (cause == "silent server")
    assert ("in stuck_here" in text) == (cause == "own fault")
    assert ("was suspended" in text) == (cause == "suspension")
