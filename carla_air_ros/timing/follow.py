"""The loop for a world that another client ticks, or that runs by itself."""

import collections
import time
from typing import Any

from carla_air_ros.link.ends import GroundEnd
from carla_air_ros.link.protocol import TickMode
from carla_air_ros.timing.loop import IDLE_PERIOD_S, AerialTicks, GroundSide
from carla_air_ros.workers import WorkQueue

MAX_WAITING_TICKS = 8


def follow(ground: GroundSide, work_queue: WorkQueue, link: GroundEnd) -> None:
    aerial = AerialTicks(link)
    snapshots: collections.deque[Any] = collections.deque(maxlen=MAX_WAITING_TICKS)

    def arrive(snapshot: Any) -> None:
        snapshots.append(snapshot)
        work_queue.post(lambda: None)

    ground.listen(arrive)
    while not work_queue.closed:
        work_queue.run_until(time.monotonic() + IDLE_PERIOD_S, lambda: bool(snapshots))
        if snapshots:
            tick = ground.publish(snapshots.popleft())
            ground.before_tick(is_awaited=False)
            aerial.wait(IDLE_PERIOD_S)
            aerial.send(tick, TickMode.FOLLOWED)
        else:
            ground.idle()
