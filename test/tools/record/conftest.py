"""The `record` verb as a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


class Recorder:
    def __init__(self, domain_id, arguments, folder, prefix=()):
        self._log = folder / f"recorder-{id(self)}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "carla_air_ros", "record", *map(str, arguments)],
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, "ROS_DOMAIN_ID": str(domain_id), "PYTHONPATH": search_path()},
                cwd=folder,
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def is_running(self):
        return self.process.poll() is None

    def exits(self, code=0):
        assert self.process.wait(240) == code and "Traceback" not in self.log, self.log
        return self.log


def search_path():
    return os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


@pytest.fixture
def record(tmp_path):
    """Starts one in `tmp_path`."""
    started = []

    def start(domain_id, *arguments, **options):
        started.append(Recorder(domain_id, arguments, tmp_path, **options))
        return started[-1]

    yield start
    for recorder in started:
        recorder.process.kill()
        recorder.process.wait()
