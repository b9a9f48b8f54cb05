"""What all verbs share: the choice of the verb, and output that nobody reads."""

import contextlib
import os
import subprocess
import sys

import pytest

from carla_air_ros.__main__ import VERBS

COMMAND = [sys.executable, "-m", "carla_air_ros"]
WORK = """
import signal, sys
import carla_air_ros.__main__ as program

def verb(_):
    for _ in range(10_000):
        print("output" * 10)
        print("progress", file=sys.stderr, flush=True)
    return 7 if signal.getsignal(signal.SIGPIPE) == signal.SIG_IGN else 8

program._imported, sys.argv[1:] = lambda _: verb, ["record"]
sys.exit(program.main())
"""


@contextlib.contextmanager
def closed_pipe():
    """What `head` leaves behind."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        yield pipe


@pytest.mark.parametrize("words", ["--help", "bridge --help"])
def test_a_verb_piped_into_head_ends_quietly(words):
    with closed_pipe() as pipe:
        done = subprocess.run([*COMMAND, *words.split()], stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_verb_whose_reader_has_left_runs_to_its_end_and_sockets_cannot_kill_it(unbuffered):
    with closed_pipe() as pipe:
        variables = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        assert (
            subprocess.run([sys.executable, "-c", WORK], stdout=pipe, stderr=pipe, env=variables).returncode
            == 7
        )


def test_a_misspelt_verb_is_named():
    done = subprocess.run([*COMMAND, "brigde"], capture_output=True, text=True)
    assert done.returncode == 2 and "there is no verb 'brigde'; did you mean 'bridge'?" in done.stderr
    assert all(verb in done.stderr for verb in VERBS)
