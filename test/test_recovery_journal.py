"""The recovery journal, with runs that really die."""

import subprocess
import sys

import pytest

from carla_air_ros.recovery_journal import RecoveryJournal

DYING_RUN = """
import os, signal
from carla_air_ros.recovery_journal import RecoveryJournal
journal = RecoveryJournal("carla", "host:2000", print)
journal.note(run="first")
journal.note(actors=list(range(500)))
journal.note(actors=[7, 9])
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "carla_air_ros"


def start(kind="carla"):
    return RecoveryJournal(kind, "host:2000", pytest.fail)


def abandoned(journal, is_ours=lambda _: True):
    return [entries.get("actors") for entries in journal.abandoned(is_ours)]


def test_a_killed_run_leaves_its_last_entries_to_exactly_one_successor():
    assert subprocess.run([sys.executable, "-c", DYING_RUN]).returncode == -9
    successor = start()
    assert abandoned(start("airsim")) == abandoned(successor, lambda e: e["address"] == "other:2000") == []
    assert successor.dead_runs() == {"first"}
    assert abandoned(successor) == [[7, 9]]
    assert abandoned(successor) == []


def test_a_living_run_keeps_its_file():
    first, second = start(), start()
    first.note(run="first", actors=[3])
    assert abandoned(second) == [] and second.dead_runs() == set()


@pytest.mark.parametrize("is_settled, left", [(True, []), (False, [[3]])])
def test_only_an_unsettled_run_leaves_its_file(is_settled, left):
    journal = start()
    journal.note(actors=[3])
    journal.close(is_settled)
    assert abandoned(start()) == left


def test_a_folder_that_cannot_be_made_costs_only_a_warning(folder):
    folder.write_text("a file is in the way")
    warnings = []
    journal = RecoveryJournal("carla", "host:2000", warnings.append)
    journal.note(actors=[3])
    assert len(warnings) == 1 and str(folder) in warnings[0]
