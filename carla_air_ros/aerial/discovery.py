"""Finds the drones that other clients add, and the heading of the map's player start."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future

from carla_air_ros import frames
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.reply_checker import ReplyError
from carla_air_ros.aerial.server_threads import ServerThreads, then_on
from carla_air_ros.frames import Pose
from carla_air_ros.workers import WorkQueue

LIST_PERIOD_S = 2.0
MAX_PLAYER_START_SEARCHES = 10


class Discovery:
    """Asks AirSim's game thread about the fleet. Each call is answered at a tick, so none is awaited."""

    def __init__(
        self, threads: ServerThreads, work_queue: WorkQueue, fleet: Fleet, on_added: Callable[[], None]
    ) -> None:
        self._threads, self._work_queue, self._fleet, self._on_added = threads, work_queue, fleet, on_added
        self._listing: Future[list[str]] | None = None
        self._list_at = 0.0
        self._search: Future | None = None  # for the player start
        self._searches = 0

    def start(self) -> None:
        """Begin, once the fleet has the drones of AirSim's settings."""
        self._list_at = time.monotonic() + LIST_PERIOD_S
        if not all(drone.state.spec.start_yaw_is_given for drone in self._fleet):
            self._search_player_start()

    def _search_player_start(self) -> None:
        self._searches += 1
        names = self._threads.submit("simListSceneObjects", "PlayerStart.*")
        self._search = then_on(self._work_queue, names, self._request_player_start)

    def _request_player_start(self, names: list[str]) -> Future | None:
        if len(names) != 1:  # of several player starts, it is not known which one AirSim took
            return None
        pose = self._threads.submit("simGetObjectPose", names[0])
        return then_on(self._work_queue, pose, self._on_player_start)

    def _on_player_start(self, pose_ned: Pose) -> None:
        self._fleet.set_start_yaw(frames.map_from_ned_yaw(frames.yaw_of(pose_ned.orientation)))

    def poll_vehicle_list(self, skipped_s: float = 0.0) -> None:
        """Add the drones that are new in AirSim's last list, or request the next list when it is due.

        Time that a step has skipped counts as passed, since a new drone's physics would skip it too.
        """
        self._list_at -= skipped_s
        if self._listing is not None and self._listing.done():
            listing, self._listing = self._listing, None
            if not listing.exception():
                self._add_new(listing.result())
        elif self._listing is None and time.monotonic() >= self._list_at:
            self._listing = self._threads.submit("listVehicles")
            self._list_at = time.monotonic() + LIST_PERIOD_S
            search = self._search
            if search and search.done() and search.exception() and self._searches < MAX_PLAYER_START_SEARCHES:
                self._search_player_start()

    def _add_new(self, names: list[str]) -> None:
        known = {drone.state.spec.name for drone in self._fleet}
        for name in sorted(set(names) - known):
            with contextlib.suppress(ReplyError):  # the next list has this drone again
                self._fleet.add(name)
        if len(self._fleet.drones) > len(known):
            self._on_added()
