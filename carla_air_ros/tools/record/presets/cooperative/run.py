"""A run of the cooperative preset: its episodes, one after another, and what it says about them."""

import argparse
import contextlib
import hashlib
import sys
from pathlib import Path
from typing import Any

from carla_air_ros.client import SandboxConfig, Simulation
from carla_air_ros.errors import INTERRUPTED, BridgeError, ConfigError
from carla_air_ros.tools.command_line import open_simulation
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.overhangs import overhangs_of
from carla_air_ros.tools.record.output import Output
from carla_air_ros.tools.record.presets.cooperative.agents import Agents, sandbox_settings
from carla_air_ros.tools.record.presets.cooperative.episode import EpisodeHook
from carla_air_ros.tools.record.presets.cooperative.folder import RunFolder
from carla_air_ros.tools.record.presets.cooperative.layout import Demand
from carla_air_ros.tools.record.presets.cooperative.plan import Plan, plan_episode
from carla_air_ros.tools.record.presets.weather import restore_weather_at_exit
from carla_air_ros.tools.record.reader import Dataset
from carla_air_ros.tools.record.recorder import Recorder
from carla_air_ros.tools.sandbox_setup import BARE_RIG

LONGEST_EPISODE_S = 3600
_LEASE_END_S = 6.0  # the bridge takes about 4 s to notice that a client was killed
# With the files that the flags name, these are what an episode depends on.
_STORED = (
    *("scenario", "cars", "drones", "traffic", "drone_height", "seed", "weather", "ticks", "every"),
    *("cameras", "image_size", "depth", "lidar_points", "semantic_lidar"),
    *("labels", "image_format", "compress", "sandbox"),
)
_GO_ON = "Give the same command again to go on."


def _content_of(document: str | None) -> str | None:
    """A file's checksum, so that it may be moved but not edited. A shipped rig has only its name."""
    with contextlib.suppress(OSError, RuntimeError):
        if document is not None:
            checksum = hashlib.sha256(Path(document).expanduser().read_bytes()).hexdigest()
            return f"a file with the checksum {checksum[:16]}"
    return document


def stored_options(options: argparse.Namespace) -> dict[str, Any]:
    """The options that a run must keep, by the names of their flags, as JSON has them."""
    values = {name: getattr(options, name) for name in _STORED}
    values |= {"image_size": "{}x{}".format(*options.image_size), "weather": ",".join(options.weather)}
    values |= {name: _content_of(getattr(options, name)) for name in ("map", "rig", "settings")}
    values["traffic"] = list(options.traffic)
    return {name.replace("_", "-"): value for name, value in values.items()}


def _say(text: str) -> None:
    print(text, flush=True)


class _Run:
    """The episodes of one connection."""

    def __init__(self, simulation: Simulation, options: argparse.Namespace, folder: RunFolder) -> None:
        self._simulation, self._options, self._folder = simulation, options, folder
        if not (simulation.can_step and simulation.step_s):
            raise ConfigError(
                "the cooperative preset must step the world. That needs a bridge that makes the ticks "
                "itself, and drones without an external autopilot."
            )
        if (duration_s := options.ticks * options.every * simulation.step_s) > LONGEST_EPISODE_S:
            raise ConfigError(
                f"an episode would last {duration_s:,.0f} s, and the limit is {LONGEST_EPISODE_S:,} s. "
                "Ask for fewer --ticks and more --episodes."
            )
        simulation.node.spin_until(lambda: not simulation.other_holder, _LEASE_END_S)
        simulation.hold()
        simulation.protect_spawned()
        self._network = network = LaneNetwork(*simulation.opendrive())
        self._agents = agents = Agents(simulation, options.cars, options.drones)
        folder.require_world(
            {
                "map": f"{network.name} with the checksum {network.checksum[:16]}",
                "fixed_delta_seconds": simulation.step_s,
                "agents": [*agents.car_names, *agents.drone_names],
            }
        )
        self._overhangs = overhangs_of(simulation)
        counts = (options.cars, options.drones, options.traffic[0], options.traffic[1])
        self._demand = Demand(options.scenario, *counts, duration_s, options.drone_height)

    def _plan(self, index: int) -> Plan:
        return plan_episode(self._network, self._overhangs.heights_m, self._demand, self._options.seed, index)

    def _set_up(self) -> str:
        simulation, agents = self._simulation, self._agents
        if agents.new_drones and not simulation.is_own:
            _say(
                f"adding {', '.join(agents.new_drones)}. "
                "AirSim cannot remove a drone, so each stays until AirSim ends."
            )
        if agents.bystanders:
            _say(
                f"no episode moves the world's other bodies ({len(agents.bystanders)}, such as "
                f"{agents.bystanders[0]}), so they may be in the way, and an episode may not repeat"
            )
        restore_weather_at_exit(simulation)
        agents.gather()
        return agents.equip(self._options)

    def record(self) -> bool:
        """Record the episodes that the folder lacks. False if a signal has ended the run."""
        lacking = self._folder.lacking(self._options.episodes)
        self._plan(lacking[0])  # what it refuses is refused before anything has changed
        sensors = self._set_up()
        self._folder.begin(self._options.episodes)
        return all(self._record_episode(index, sensors) for index in lacking)

    def _record_episode(self, index: int, sensors: str) -> bool:
        options, folder, plan = self._options, self._folder, self._plan(index)
        weather = options.weather[index % len(options.weather)]
        where = "along a route" if plan.junction is None else f"at junction {plan.junction}"
        _say(f"episode {index} ({index + 1:,} of {options.episodes:,}): {where}, {weather}")
        attribute = {"index": index, "seed": options.seed, "weather": weather, "scenario": options.scenario}
        hook = EpisodeHook(self._network, self._agents, plan, attribute)
        output = Output(folder.unfinished, True, options.compress, options.image_format)
        with contextlib.closing(Recorder(self._simulation, may_step=True, every=options.every)) as recorder:
            recorder.subscribe(sensors, options.labels)
            recorder.record(output, options.ticks, [hook], {"preset": options.preset})
            if recorder.statistics.was_interrupted:
                return False
            if defects := recorder.defects(output, options.labels):
                raise BridgeError(f"episode {index} is incomplete: {'; '.join(defects)}")
        folder.finish(index)
        for line in recorder.statistics.summary(folder.episode(index), folder.episode(index).stat().st_size):
            _say(f"  {line}")
        _say(f"  the cars drove {', '.join(f'{driven_m:.0f}' for driven_m in hook.driven_m)} m")
        hook.clear_away()
        return True


def _summary(folder: RunFolder) -> str:
    """Of all finished episodes, also those of earlier runs."""
    ticks = size_bytes = 0
    with_gaps: dict[str, int] = {}
    for path in (paths := [folder.episode(index) for index in folder.finished()]):
        try:
            with Dataset(path, ()) as dataset:
                ticks, size_bytes = ticks + len(dataset), size_bytes + path.stat().st_size
                with_gaps |= {path.name: len(dataset.gaps)} if dataset.gaps else {}
        except (OSError, ValueError) as error:
            raise BridgeError(f"{error}. Delete that file, and the same command records it anew.") from None
    gaps = ", ".join(f"{count:,} in {name}" for name, count in with_gaps.items())
    return (
        f"{folder.path}: {len(paths):,} episode{'s' * (len(paths) != 1)}, {ticks:,} ticks, "
        f"{size_bytes / 1e6:,.0f} MB, {size_bytes / 1e6 / max(ticks, 1):.2f} MB per tick, "
        f"{f'gaps: {gaps}' if gaps else 'no gaps'}"
    )


def _record_lacking(options: argparse.Namespace, folder: RunFolder) -> bool:
    sandbox = SandboxConfig(airsim_settings=sandbox_settings(options.drones), rig=BARE_RIG, seed=options.seed)
    try:
        with open_simulation("record", options, sandbox) as simulation:
            return _Run(simulation, options, folder).record()
    except KeyboardInterrupt:
        return False
    except ConfigError:
        raise
    except BridgeError as error:
        raise BridgeError(f"{str(error).rstrip('.')}. {_state(options, folder)}") from None


def _state(options: argparse.Namespace, folder: RunFolder) -> str:
    done = options.episodes - len(folder.lacking(options.episodes))
    return f"{folder.path} holds {done:,} of {options.episodes:,} episodes. {_GO_ON}"


def record_episodes(options: argparse.Namespace) -> int:
    folder = RunFolder(options.output, stored_options(options), options.overwrite)
    with folder.claimed():
        lacking = folder.lacking(options.episodes)
        if kept := options.episodes - len(lacking):
            _say(f"{folder.path} holds {kept:,} of {options.episodes:,} episodes already")
        if lacking and not _record_lacking(options, folder):
            print(f"record: interrupted. {_state(options, folder)}", file=sys.stderr)
            return INTERRUPTED
        _say(_summary(folder))
    return 0
