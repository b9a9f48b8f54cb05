"""What only AirSim's game thread knows of the fleet: new drones, free names and the start heading."""

import re
import time
from collections.abc import Callable
from concurrent.futures import Future

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.fleet import Hangar
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.rpc import RemoteError
from carla_air_ros.workers import then

LIST_PERIOD_S = 2.0


def _stem(name: str) -> str:
    """Unreal stores a name's trailing number apart from the rest."""
    return re.sub(r"_[0-9]+$", "", name)


class Discovery:
    """Adds drones to the hangar. Each of its calls is answered at a tick. `on_added` hears of new drones."""

    def __init__(self, context: AerialContext, hangar: Hangar, on_added: Callable[[], None]) -> None:
        self._context, self._hangar, self._on_added = context, hangar, on_added
        self._listing: Future | None = None
        self._list_at = time.monotonic() + LIST_PERIOD_S
        if not all(spec.start_yaw_is_given for spec in context.airsim_settings.drones.values()):
            self._after(context.threads.submit("simListSceneObjects", "PlayerStart.*"), self._ask_start)

    def _after(self, call: Future, use: Callable) -> Future:
        """Use an answer on the aerial thread, once that is free."""
        done: Future = Future()
        work_queue = self._context.ros.work_queue
        call.add_done_callback(
            lambda _: then(work_queue.submit(lambda: use(call.result())), lambda v: v, done)
        )
        return done

    def _ask_start(self, names: list[str]) -> None:
        """Of several player starts, it is not known which one AirSim took."""
        if len(names) == 1:
            self._after(self._context.threads.submit("simGetObjectPose", names[0]), self._take_start)

    def _take_start(self, pose_ned: airsim_types.Struct) -> None:
        yaw_ned = frames.yaw_of(airsim_types.quaternion_of(pose_ned["orientation"]))
        if abs(yaw_ned) < 4:  # an unknown object has NaN
            self._hangar.set_start_yaw(frames.map_from_ned_yaw(yaw_ned))

    def on_tick(self) -> None:
        """Find the drones that other clients add."""
        if self._listing is not None and self._listing.done():
            names, self._listing = self._listing.result(), None
            if new := set(names) - {aircraft.drone.spec.name for aircraft in self._hangar.fleet.values()}:
                for name in sorted(new):
                    self._hangar.add_later(name)
                self._on_added()
        elif self._listing is None and time.monotonic() >= self._list_at:
            self._listing = self._context.threads.submit("listVehicles")
            self._list_at = time.monotonic() + LIST_PERIOD_S

    def spawn(self, name: str, start: Pose) -> Future:
        """It takes two ticks, and then hovers where it was asked for."""
        hangar, threads = self._hangar, self._context.threads
        default = next(iter(hangar.fleet.values())).drone
        player_start = frames.subtract(
            default.origin_in_map, frames.map_from_ned_vector(default.spec.start_ned.position)
        )
        pose_ned = airsim_types.to_pose(frames.ned_from_map_pose(start, player_start))
        stem = _stem(name)

        def add(namesakes: list[str]) -> Future:
            # AirSim checks nothing, and a second actor of one name ends Unreal, which ignores case.
            taken = [*namesakes, "None", *(own.drone.spec.name for own in hangar.fleet.values())]
            if clash := next((other for other in taken if other.lower() == name.lower()), None):
                raise BadInput(f"Unreal has the name '{clash}' already, and it ignores case")
            # It also respells a name whose stem it knows, and AirSim then misses that drone's settings.
            if clash := next((s for s in map(_stem, taken) if s != stem and s.lower() == stem.lower()), None):
                raise BadInput(f"Unreal spells '{stem}' as '{clash}', and it ignores case; use its spelling")
            added = threads.submit("simAddVehicle", name, "simpleflight", pose_ned, "", is_urgent=True)
            return self._after(added, settle)

        def settle(is_added: bool) -> bool:
            if not is_added:
                raise RemoteError(f"AirSim refused to add '{name}'")
            aircraft = hangar.add_later(name)
            aircraft.drone.start = start
            self._on_added()
            aircraft.pilot.place(Motion(start))
            return True

        pattern = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in stem) + "(_[0-9]+)?"
        # The next call is queued at once, so that it goes out before the next tick.
        checked = then(threads.submit("simListSceneObjects", pattern, is_urgent=True), add)
        return self._after(checked, lambda added: added)
