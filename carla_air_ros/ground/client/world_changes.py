"""What the bridge has changed in CARLA's world, and the way to undo it: its own run's, or a dead one's."""

from typing import Any

import carla

from carla_air_ros.ground.client.ownership import Ownership
from carla_air_ros.ground.client.weather import WEATHER_FIELDS, set_weather
from carla_air_ros.recovery_journal import RecoveryJournal

_TIMING = ("synchronous_mode", "fixed_delta_seconds", "max_substep_delta_time", "max_substeps")


def _values(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _assigned(target: Any, values: dict[str, Any], names: tuple[str, ...]) -> Any:
    for name in values.keys() & names:
        setattr(target, name, values[name])
    return target


def restore(world: Any, entries: dict[str, Any]) -> None:
    if "weather" in entries:
        set_weather(world, _assigned(world.get_weather(), entries["weather"], WEATHER_FIELDS))
    if entries.get("frozen_lights"):
        world.freeze_all_traffic_lights(False)
        world.reset_all_traffic_lights()
    if "settings" in entries:
        world.apply_settings(_assigned(world.get_settings(), entries["settings"], _TIMING))
    world.get_settings()  # a round trip, so that the calls that do not wait have left


def restore_after_map_load(world: Any, entries: dict[str, Any]) -> bool:
    """Restore the settings if a map load has kept the run's own, and return whether it had."""
    is_kept = "settings" in entries and entries.get("applied") == _values(world.get_settings(), _TIMING)
    if is_kept:
        restore(world, {"settings": entries["settings"]})
    return is_kept


def destroy(client: Any, actor_ids: list[int]) -> int:
    """Destroy actors, and count those that existed. `Actor.destroy` skips one that no snapshot shows yet."""
    commands = [carla.command.DestroyActor(actor_id) for actor_id in actor_ids]
    return sum(not response.error for response in client.apply_batch_sync(commands)) if commands else 0


def _switch_physics(client: Any, actor_ids: list[int], is_on: bool) -> None:
    """Switch the actors' physics. A batch skips actors that are gone."""
    if actor_ids:
        client.apply_batch_sync([carla.command.SetSimulatePhysics(actor_id, is_on) for actor_id in actor_ids])


def remove_leftovers(client: Any, world: Any, entries: dict[str, Any]) -> int:
    """Destroy a dead run's actors, and count them. Ids are never reused within an episode."""
    _switch_physics(client, entries.get("without_physics", []), True)  # other clients' cars live on
    actor_ids = list(entries.get("actors", ()))
    if spawning := entries.get("spawning"):  # it died before it had the id
        type_id, role, last_id = spawning
        later = world.get_actors(list(range(last_id + 1, last_id + 1001)))
        same = (a.id for a in later if (a.type_id, a.attributes.get("role_name", "")) == (type_id, role))
        actor_ids += sorted(same)[:1]
    return destroy(client, sorted(actor_ids, reverse=True))


class WorldChanges:
    """The bridge's changes to the world. Each is written to the recovery journal before it is made."""

    def __init__(self, journal: RecoveryJournal, world: Any, ownership: Ownership, ticks: bool) -> None:
        self._journal, self._world, self._ownership, self._ticks = journal, world, ownership, ticks
        self._actor_ids: list[int] = []
        self._last_id = 0
        journal.note(episode=world.id)

    def apply_settings(self, wanted: Any) -> None:
        if "settings" not in self._journal.entries:
            self._journal.note(settings=_values(self._world.get_settings(), _TIMING))
        self._ownership.require(is_stored=True)
        self._world.apply_settings(wanted)
        self._journal.note(applied=_values(self._world.get_settings(), _TIMING))

    def save_weather(self) -> None:
        if "weather" not in self._journal.entries:
            self._journal.note(weather=_values(self._world.get_weather(), WEATHER_FIELDS))
            self._ownership.require(is_stored=True)

    @property
    def saved_weather(self) -> Any:
        return carla.WeatherParameters(**self._journal.entries["weather"])

    def note_frozen_lights(self, are_any: bool) -> None:
        if are_any != self._journal.entries.get("frozen_lights", False):
            self._journal.note(frozen_lights=are_any)
            self._ownership.require(is_stored=True)

    def switch_physics(self, client: Any, actor_id: int, is_on: bool) -> None:
        others = [other for other in self._journal.entries.get("without_physics", ()) if other != actor_id]
        self._journal.note(without_physics=[*others, actor_id])
        _switch_physics(client, [actor_id], is_on)
        if is_on:
            self._journal.note(without_physics=others)

    def spawn(self, blueprint: Any, transform: Any, parent: Any) -> Any:
        role = blueprint.get_attribute("role_name").as_str() if blueprint.has_attribute("role_name") else ""
        self._last_id = max([self._last_id, *(state.id for state in self._world.get_snapshot())])
        self._journal.note(spawning=(blueprint.id, role, self._last_id))
        self._ownership.require(is_stored=self._ticks)  # a world that runs by itself answers slowly
        try:
            actor = self._world.spawn_actor(blueprint, transform, parent)
        except RuntimeError as error:
            if "time-out" not in str(error):
                self._journal.note(spawning=None)
            raise
        self._last_id = actor.id
        self._actor_ids.append(actor.id)
        self._journal.note(spawning=None, actors=self._actor_ids)
        return actor

    def note_controlled(self, drones: tuple[str, ...]) -> None:
        """Note the drones whose API control the aerial node has switched on, for a successor elsewhere."""
        if drones and drones != self._journal.entries.get("controlled"):
            self._journal.note(controlled=drones)

    def destroy_remaining(self, client: Any) -> None:
        destroy(client, self._actor_ids[::-1])

    def forget(self, actor_ids: list[int]) -> None:
        for actor_id in actor_ids:
            self._actor_ids.remove(actor_id)
        self._journal.note(actors=self._actor_ids)
