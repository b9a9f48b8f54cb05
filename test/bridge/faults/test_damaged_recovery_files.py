"""Whatever a recovery file holds, a start goes on, warns once, and loses nothing valid."""

import copy
import json
import os
import random
from pathlib import Path

import carla
import pytest

from carla_air_ros.ground.client import world_changes
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.sandbox import Sandbox

RELEASED = next((Path(__file__).parents[2] / "data" / "released").glob("*/carla-killed.json")).parent
SOUND = {kind: json.loads((RELEASED / f"{kind}-killed.json").read_text()) for kind in ("carla", "airsim")}
# None of these is valid anywhere in a file.
NONSENSE = [float("nan"), float("-inf"), 1e300, -(10**30) - 0.5, "\ud800", "a\0:1", [[]], {"": [None]}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "carla_air_ros").mkdir()
    return tmp_path / "carla_air_ros"


def start(kind, is_ours=lambda _: True):
    """Do what a node does at its start. Return the entries that it got, and its warnings."""
    warnings = []
    journal = RecoveryJournal(kind, "host:2000", warnings.append)
    journal.dead_runs()
    found = list(journal.abandoned(is_ours))
    journal.close(is_settled=True)
    return found, warnings


def leaves(value, path=()):
    """Each plain value with its place. The items of a list share one place."""
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in leaves(item, (*path, key))}
    if isinstance(value, list):
        return {leaf for item in value for leaf in leaves(item, path)}
    return {(path, value)}


def spoilt(sound, rng):
    """A copy with one value replaced, and the leaves that are left."""
    changed = copy.deepcopy(sound)
    holder, key = changed, rng.choice(list(changed))
    if isinstance(holder[key], dict | list) and rng.random() < 0.7:
        holder = holder[key]
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    holder[key] = rng.choice(NONSENSE)
    return changed, leaves(changed) & leaves(sound)


@pytest.mark.parametrize("kind", SOUND)
def test_a_released_file_is_read_whole_and_without_a_warning(folder, kind):
    (folder / f"{kind}-x.json").write_text(json.dumps(SOUND[kind]))
    assert start(kind) == ([SOUND[kind]], [])


@pytest.mark.parametrize("kind", SOUND)
def test_what_is_of_no_use_is_named_once_and_set_aside(folder, kind):
    texts = [
        b"[]",
        b'{"version": 1}',
        b"",
        b"null",
        b"7",
        b'"text"',
        b"\xff\xfe\0",
        b"[" * 10**5,
        b"9" * 10**5,
    ]
    for number, text in enumerate(texts):
        (folder / f"{kind}-{number}.json").write_bytes(text)
    (folder / f"{kind}-folder.json").mkdir()
    (folder / f"{kind}-link.json").symlink_to("nowhere")
    os.mkfifo(folder / f"{kind}-pipe.json")
    names = [path.name for path in folder.iterdir()]
    found, warnings = start(kind)
    assert found == [] and len(warnings) == len(names) == len(list(folder.iterdir()))
    assert all(sum(name in warning for warning in warnings) == 1 for name in names)
    assert start(kind) == ([], [])


def test_a_later_format_is_left_to_its_release(folder):
    (path := folder / "carla-x.json").write_text(text := '{"version": 2, "actors": "other"}')
    assert start("carla") == ([], []) and path.read_text() == text


@pytest.mark.parametrize("kind", SOUND)
def test_a_spoilt_value_costs_only_itself_even_if_the_file_is_another_simulators(folder, kind):
    rng, path = random.Random(12), folder / f"{kind}-x.json"
    for _ in range(150):
        changed, left = spoilt(SOUND[kind], rng)
        if kind == "airsim" and changed["address"] != SOUND[kind]["address"]:
            continue  # nothing else says which simulator that file is about
        path.write_text(json.dumps(changed))
        _, (warning,) = start(kind, is_ours=lambda _: False)
        (entries,), later_warnings = start(kind)
        assert path.name in warning and later_warnings == []
        assert left <= leaves(entries), changed
        assert {place for place, _ in leaves(entries) - leaves(SOUND[kind])} <= {("address",)}, changed


def test_a_text_that_is_cut_off_keeps_what_came_before_and_invents_nothing(folder):
    text, path = json.dumps(SOUND["carla"]), folder / "carla-x.json"
    for length in (*range(0, len(text) - 80, 7), *range(len(text) - 80, len(text))):
        path.write_text(text[:length])
        found, (warning,) = start("carla")
        got = leaves(found)
        assert path.name in warning and got <= leaves(SOUND["carla"]), text[:length]
        for key in ("episode", "settings", "weather", "actors"):
            if f'"{key}": {json.dumps(SOUND["carla"][key])},' in text[:length]:
                assert leaves({key: SOUND["carla"][key]}) <= got
    assert start("carla") == ([], [])


def test_carla_can_undo_whatever_is_read(folder):
    rng = random.Random(5)
    plausible = [
        None,
        True,
        0,
        -1,
        1.5,
        2**31,
        2**32,
        2**64,
        "x",
        [],
        {},
        ["a", "b", 2**31],
        {"__class__": 1},
    ]
    with Sandbox() as sandbox:
        client = carla.Client("127.0.0.1", sandbox.carla_port, 1)
        client.set_timeout(30.0)
        world = client.get_world()
        for _ in range(80):
            changed = copy.deepcopy(SOUND["carla"])
            entry = key = rng.choice(
                ["settings", "applied", "weather", "spawning", "actors", "without_physics"]
            )
            holder = changed
            if isinstance(changed[key], dict) and rng.random() < 0.7:
                holder, key = changed[key], rng.choice(list(changed[key]))
            holder[key] = rng.choice([*plausible, *NONSENSE])
            (folder / "carla-x.json").write_text(json.dumps(changed))
            (entries,), _ = start("carla")
            world_changes.remove_leftovers(client, world, entries)
            if entry in ("settings", "applied"):
                world_changes.restore_after_map_load(world, entries)
            if entry in entries:
                world_changes.restore(world, {entry: entries[entry]})
        world_changes.restore(world, SOUND["carla"])
        assert world.wait_for_tick()
