"""Adds a drone to a running AirSim."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.drone_client import check_state
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.server_threads import ServerThreads, then_on
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.rpc import RemoteError
from carla_air_ros.workers import WorkQueue, then


def _stem(name: str) -> str:
    """A name without its trailing number, which Unreal stores separately."""
    return re.sub(r"_[0-9]+$", "", name)


def check_name(name: str, existing: Iterable[str]) -> None:
    """Refuse a name that clashes with one of Unreal's. AirSim checks nothing, and Unreal ignores case."""
    taken, stem = [*existing, "None"], _stem(name)
    # A second actor of one name ends Unreal.
    if clash := next((other for other in taken if other.lower() == name.lower()), None):
        raise BadInput(
            f"Unreal Engine has the name '{clash}' already, and it ignores case; choose another name"
        )
    # Unreal also respells a name whose stem it knows, and AirSim then misses that drone's settings.
    if clash := next((s for s in map(_stem, taken) if s != stem and s.lower() == stem.lower()), None):
        raise BadInput(f"Unreal spells '{stem}' as '{clash}', and it ignores case; use its spelling")


class Spawner:
    """Spawns drones. `on_added` is called for each, before the drone's first command."""

    def __init__(
        self, threads: ServerThreads, work_queue: WorkQueue, fleet: Fleet, on_added: Callable[[], None]
    ) -> None:
        self._threads, self._work_queue, self._fleet, self._on_added = threads, work_queue, fleet, on_added

    def spawn(self, name: str, start: Pose) -> Future[None]:
        """Spawn a drone that hovers at a pose in `map`. This takes two ticks."""
        if not self._fleet.drones:
            raise BadInput(
                "the drones' origin in map is not measured yet, which takes a few ticks; try again then"
            )
        check_state(Motion(start))
        default = self._fleet.default
        player_start = frames.subtract(
            default.origin_in_map, frames.map_from_ned_vector(default.spec.start_ned.position)
        )
        pose_ned = airsim_types.to_pose(frames.ned_from_map_pose(start, player_start))

        def add_to_airsim(similar_names: list[str]) -> Future[None]:
            check_name(name, [*similar_names, *(drone.state.spec.name for drone in self._fleet)])
            added = self._threads.submit("simAddVehicle", name, "simpleflight", pose_ned, "", is_urgent=True)
            return then_on(self._work_queue, added, add_to_fleet)

        def add_to_fleet(is_added: bool) -> None:
            if not is_added:
                raise RemoteError(f"AirSim refused to add '{name}'")
            drone = self._fleet.add(name)
            drone.state.start = start
            self._on_added()
            drone.controller.place(Motion(start))

        pattern = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in _stem(name)) + "(_[0-9]+)?"
        # The second call is queued as soon as the first is answered, so it goes out before the next tick.
        checked = then(self._threads.submit("simListSceneObjects", pattern, is_urgent=True), add_to_airsim)
        return then_on(self._work_queue, checked, lambda added: added)
