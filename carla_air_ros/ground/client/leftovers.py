"""Undoes what earlier runs that died have left in the world."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from carla_air_ros import recovery_entries
from carla_air_ros.ground.client import world_changes
from carla_air_ros.ground.client.ownership import Ownership
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.ros.endpoints import NodeInterface

# A dead run's last step may still pause the game once, at the first tick.
TICKS_TO_SETTLE = 3

# It unpauses AirSim, notes the drones that the dead run controlled, and returns whether AirSim is connected.
ReleaseDrones = Callable[[Sequence[str]], bool]


class Leftovers:
    """The changes of dead runs, as this host's recovery files and the copy in the server list them."""

    def __init__(
        self, ros: NodeInterface, client: Any, ownership: Ownership, release_drones: ReleaseDrones
    ) -> None:
        self._ros, self._client, self._world = ros, client, client.get_world()
        self._ownership, self._release_drones = ownership, release_drones

    def clean_up(self, journal: RecoveryJournal) -> None:
        reading = recovery_entries.read(self._ownership.inherited_text)
        inherited = reading.entries if reading else {}
        runs = {None, inherited.get("run"), *(claim.run for claim in self._ownership.predecessors)}
        episode, address = self._world.id, journal.entries["address"]
        for entries in journal.abandoned(lambda e: e.get("episode") == episode or e["address"] == address):
            if "run" in entries and entries["run"] == inherited.get("run"):
                entries, inherited = {**inherited, **entries}, {}
            if entries.get("run") in runs:
                self._undo(entries)
            elif entries.get("episode") == episode:  # a bridge on another host has restored the world since
                world_changes.destroy(self._client, entries.get("actors", []))
        self._undo(inherited)

    def _undo(self, entries: dict[str, Any]) -> None:
        world, log = self._world, self._ros.log
        if entries.get("episode") != world.id:
            if world_changes.restore_after_map_load(world, entries):
                log.warn("an earlier bridge left its settings before the map was changed; restored them")
            return
        count = world_changes.remove_leftovers(self._client, world, entries)
        if "settings" in entries:
            self._restore_and_settle(entries)
        else:
            world_changes.restore(world, entries)
        restored = " and the ".join(name for name in ("settings", "weather") if name in entries)
        log.warn(
            f"an earlier bridge ended without cleaning up; this bridge has removed its {count} actors"
            + (f", and restored the {restored}" if restored else "")
        )

    def _restore_and_settle(self, entries: dict[str, Any]) -> None:
        """Restore the settings, and wait until a world that ran by itself does so again."""
        world, is_synchronous = self._world, entries["settings"].get("synchronous_mode", True)
        while not self._ros.work_queue.closed:
            self._ownership.require()
            has_airsim = self._release_drones(entries.get("controlled", ()))  # their pause freezes CARLA too
            with contextlib.suppress(RuntimeError):
                world_changes.restore(world, entries)
                for _ in range(0 if is_synchronous else TICKS_TO_SETTLE):
                    world.wait_for_tick(self._ownership.claim.silence_s)
                if world.get_settings().synchronous_mode != is_synchronous:
                    world_changes.restore(world, entries)  # CARLA-Air forced it at the old run's last tick
                return
            world.get_settings()  # this raises if the server is silent
            self._ros.log.warn(self._stall(has_airsim), key="leftovers", period_s=30.0)
        raise InterruptedError

    def _stall(self, has_airsim: bool) -> str:
        if not has_airsim:
            return (
                "CARLA makes no tick, and no aerial node is connected to AirSim to end an earlier bridge's "
                "pause. Run the aerial node; if it runs, its status in /diagnostics says what it waits for."
            )
        who = "".join(f" ({claim.who})" for claim in self._ownership.predecessors)
        return (
            "CARLA makes no tick, although AirSim is not paused. CARLA-Air waits for each client that has "
            f"ticked until its connection closes. End the earlier bridge{who} and any script that ticks, or "
            "restart the simulator if that bridge's host is down."
        )
