"""Finds the drones that other clients add, and the heading of the map's player start."""

import time
from collections.abc import Callable
from concurrent.futures import Future

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.fleet import Fleet
from carla_air_ros.aerial.server_threads import ServerThreads, then_on
from carla_air_ros.workers import WorkQueue

LIST_PERIOD_S = 2.0


class Discovery:
    """Asks AirSim's game thread about the fleet. Each call is answered at a tick, so none is awaited."""

    def __init__(
        self, threads: ServerThreads, work_queue: WorkQueue, fleet: Fleet, on_added: Callable[[], None]
    ) -> None:
        self._threads, self._work_queue, self._fleet, self._on_added = threads, work_queue, fleet, on_added
        self._listing: Future[list[str]] | None = None
        self._list_at = 0.0

    def start(self) -> None:
        """Begin, once the fleet has the drones of AirSim's settings."""
        self._list_at = time.monotonic() + LIST_PERIOD_S
        if not all(drone.state.spec.start_yaw_is_given for drone in self._fleet):
            names = self._threads.submit("simListSceneObjects", "PlayerStart.*")
            then_on(self._work_queue, names, self._request_player_start)

    def _request_player_start(self, names: list[str]) -> None:
        if len(names) == 1:  # of several player starts, it is not known which one AirSim took
            pose = self._threads.submit("simGetObjectPose", names[0])
            then_on(self._work_queue, pose, self._on_player_start)

    def _on_player_start(self, pose_ned: airsim_types.Struct) -> None:
        yaw_ned = frames.yaw_of(airsim_types.quaternion_of(pose_ned["orientation"]))
        if abs(yaw_ned) < 4:  # an unknown object has NaN
            self._fleet.set_start_yaw(frames.map_from_ned_yaw(yaw_ned))

    def poll_vehicle_list(self) -> None:
        """Add the drones that are new in AirSim's last list, or request the next list when it is due."""
        if self._listing is not None and self._listing.done():
            names, self._listing = self._listing.result(), None
            if new := set(names) - {drone.state.spec.name for drone in self._fleet}:
                for name in sorted(new):
                    self._fleet.add(name)
                self._on_added()
        elif self._listing is None and time.monotonic() >= self._list_at:
            self._listing = self._threads.submit("listVehicles")
            self._list_at = time.monotonic() + LIST_PERIOD_S
