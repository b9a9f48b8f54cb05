"""Follows docs/tutorial.md as a reader does: saves each file, runs each command, and compares the output."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from carla_air_ros.client import connect
from carla_air_ros.client.domains import free_domain, host_only_variables

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs" / "tutorial.md").read_text()
TIMEOUT_S = 180


class Terminal:
    """One command of the page."""

    def __init__(self, command, folder, variables):
        self._log = folder / f"terminal_{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                f"exec {command}", shell=True, cwd=folder, env=variables, stdout=log, stderr=subprocess.STDOUT
            )

    def await_output(self, pattern):
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            has_ended = self.process.poll() is not None
            if found := re.search(pattern, self._log.read_text()):
                return found
            assert not has_ended and time.monotonic() < deadline, self._log.read_text()
            time.sleep(0.1)

    def await_end(self):
        assert self.process.wait(TIMEOUT_S) == 0, self._log.read_text()

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(40)
        finally:
            self.process.kill()


def test_the_tutorial_works_from_top_to_bottom(tmp_path):
    # The tests run inside scripts/env already, so here it only runs its arguments.
    (scripts := tmp_path / "scripts").mkdir()
    for name, text in (("env", '#!/bin/sh\nexec "$@"\n'), ("demo", (ROOT / "scripts/demo").read_text())):
        (scripts / name).write_text(text)
        (scripts / name).chmod(0o755)
    ports = {"2000": "0", "41451": "0"}  # the sandbox picks free ones, in place of the page's
    languages = []
    with free_domain() as domain_id, contextlib.ExitStack() as running:
        variables = os.environ | host_only_variables(domain_id) | {"PYTHONUNBUFFERED": "1"}
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        for before, language, block in re.findall(r"(.*?)```(\w*)\n(.*?)```", PAGE, re.DOTALL):
            languages.append(language)
            if language == "sh":
                command = re.sub("2000|41451", lambda port: ports[port[0]], block)
                terminal = Terminal(command, tmp_path, variables)
                running.callback(terminal.interrupt)
                if not re.search(r"leave the \w+ running:\s*$", before):
                    terminal.await_end()
            elif language == "text":
                found = terminal.await_output(re.sub("2000|41451", r"(\\d+)", re.escape(block.strip())))
                ports.update(zip(ports, found.groups(), strict=False))
            else:
                (tmp_path / re.search(r"Save\s+this\s+\w+\s+as\s+`(\S+)`:\s*$", before)[1]).write_text(block)
            if language == "text" and "NED origin" in block:
                assert_topics_exist(domain_id)
    assert languages.count("sh") == languages.count("text") >= 6
    assert (tmp_path / "demo.png").stat().st_size > 10_000


def assert_topics_exist(domain_id):
    listed = {
        (topic, (kind,)) for topic, kind in re.findall(r"^\| `(/\S+)` \| `(\S+)` \|", PAGE, re.MULTILINE)
    }
    with connect(domain_id=domain_id) as sim:
        graph = sim.node.node.get_topic_names_and_types
        sim.node.wait(
            lambda: listed and listed <= {(name, tuple(kinds)) for name, kinds in graph()}, str(listed)
        )
